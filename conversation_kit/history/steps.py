"""The steps of a turn. A step is a response that calls tools, and the results of its calls."""

from collections.abc import Iterator, Sequence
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


def carried(message: ModelMessage, run_id: str) -> ModelMessage:
    """Return a step's message as part of a later run, which does not pay for it again."""
    bare = unmarked(message, "ending", "cause", "answer", "edited")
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
