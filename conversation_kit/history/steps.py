"""The steps of a turn. A step is a response that calls tools, and the results of its calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from pydantic_ai.messages import ModelMessage, ModelRequest, ModelResponse, ToolReturnPart

from .asides import is_aside
from .marking import KEPT_TURNS, marked, marks, unmarked
from .turns import prompt_of

#: Begins with the response.
Step = list[ModelMessage]


def steps_in(messages: Sequence[ModelMessage]) -> Iterator[Step]:
    """Yield the steps whose response is whole. Some of their calls may have no result."""
    for index, message in enumerate(messages):
        if not isinstance(message, ModelResponse) or message.state == "interrupted":
            continue
        if any(call.tool_kind != "output" for call in message.tool_calls):
            yield [message, *results_after(messages, index)]


def results_in(messages: Sequence[ModelMessage]) -> list[ToolReturnPart]:
    parts = (part for message in messages for part in message.parts)
    return [part for part in parts if isinstance(part, ToolReturnPart)]


def may_have_run(result: ToolReturnPart) -> bool:
    return result.outcome not in {"denied", "skipped"}


def marked_if_lasting(
    message: ModelMessage, is_lasting: Callable[[ToolReturnPart], bool]
) -> ModelMessage:
    """Mark a message that has the result of an approved or destructive call that may have run."""
    if any(map(is_lasting, filter(may_have_run, results_in([message])))):
        return marked(message, lasting=True)
    return message


def is_late(message: ModelMessage) -> bool:
    """Whether a response repeats calls that had been set aside, to go on with them."""
    return bool(marks(message).get("late"))


def split_late(
    messages: Sequence[ModelMessage],
) -> tuple[Sequence[ModelMessage], Sequence[ModelMessage]]:
    """Split a run's messages after the calls that it was given to go on with, if there are any."""
    end = max((index + 1 for index, m in enumerate(messages) if is_late(m)), default=0)
    return messages[:end], messages[end:]


def carried(message: ModelMessage, run_id: str) -> ModelMessage:
    """Return a step's message as part of a later run, which does not pay for it again."""
    bare = unmarked(message, "ending", "cause", "told", "answer", "edited")
    if isinstance(bare, ModelRequest):
        bare = replace(bare, state="complete")
    return replace(marked(bare, carried=True), run_id=run_id)


def results_after(messages: Sequence[ModelMessage], index: int) -> Iterator[ModelMessage]:
    for later in range(index + 1, len(messages)):
        if is_aside(message := messages[later]):
            continue
        if isinstance(message, ModelResponse) or prompt_of(message):
            return
        if KEPT_TURNS not in marks(message):  # A summary is true only where it stands.
            yield message
