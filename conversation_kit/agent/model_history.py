"""How much of a conversation the agent is given. The record itself always stays whole."""

import pickle
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from itertools import takewhile
from typing import Any

from pydantic_ai.agent import AbstractAgent, Agent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.exceptions import UserError
from pydantic_ai.messages import (
    CompactionRecord,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
)
from pydantic_ai.models import Model, infer_model

from conversation_kit import history
from conversation_kit.assistants import Assistant
from conversation_kit.history import KEPT_TURNS, asides, authors, steps

from . import arguments, request, tokens
from .claims import Claim

RETURN = "[The conversation goes on with you.]"
WAITING = history.Result("interrupted", "This call has no result yet.")
LATE = "[An earlier call now has its result.]"
#: With fewer messages, Pydantic AI's passes over a history hold up no other chat.
MANY_MESSAGES = 1000


@dataclass(frozen=True, slots=True)
class OpenStep:
    """The step that a run goes on from. The agent's history has to end in its open calls."""

    response: ModelResponse
    #: The results that the agent was not given.
    results: Sequence[ModelMessage]
    #: What people said while the calls waited.
    asides: Sequence[ModelMessage]

    def restored_in(self, messages: list[ModelMessage]) -> list[ModelMessage]:
        for index, message in reversed([*enumerate(messages)]):
            if isinstance(message, ModelResponse) and message.timestamp == self.response.timestamp:
                results = [*takewhile(lambda m: m.kind == "request", messages[index + 1 :])]
                whole = [self.response, *self.results, *results, *self.asides]
                later = messages[index + 1 + len(results) :]
                return request.taking_turns([*messages[:index], *whole, *later])
        return messages


@dataclass(frozen=True, slots=True)
class Given:
    """The history of one run."""

    messages: list[ModelMessage]
    step: OpenStep | None
    #: Older messages that the model has no room for. They are only there to be summarized.
    backlog: Sequence[ModelMessage]
    #: Whether the next turn's request will begin with the same messages.
    keeps_its_start: bool


def history_for(claim: Claim, assistant: Assistant, model: Model | str | None) -> Given:
    """Turn the stored conversation into the agent's history. ``request_for`` does the rest."""
    messages, held = asides.split_off(_stored(claim))
    summary, messages = _since_summary(messages)
    messages, keeps_its_start = _in_window(messages, assistant, own_turns=0 if claim.prompt else 1)
    backlog, messages = _within_reach([*summary, *messages], assistant.agent, model)
    messages, held = as_the_model_reads(_copied(messages)), as_the_model_reads(_copied(held))
    messages = list(_with_calls_answered(messages, last_is_open=not claim.prompt))
    messages, step = _resumable(messages, held, decided=bool(claim.calls))
    if claim.prompt:  # The agent adds the prompt itself.
        messages = request.taking_turns([*messages, claim.opening[-1]])[:-1]
    else:
        messages = request.taking_turns(_ending_in_a_request(messages))
    return Given(messages, step, backlog, keeps_its_start)


def _stored(claim: Claim) -> list[ModelMessage]:
    opening = claim.opening[:-1] if claim.prompt else claim.opening
    # Pydantic AI refuses a history that holds the id of the run it is given to.
    messages = [*_recent(claim.past), *(replace(message, run_id=None) for message in opening)]
    if edited := arguments.with_edits(messages, claim.calls):
        messages[edited[0]] = edited[1]
    return messages


def _recent(messages: Sequence[ModelMessage]) -> Sequence[ModelMessage]:
    """Pass over what the latest summary is sure to stand for, so that no step takes time on it."""
    turns = None
    for index in reversed(range(len(messages))):
        if turns is None:
            turns = history.marks(messages[index]).get(KEPT_TURNS)
        # Only a question to the model is sure to have no call open before it.
        elif history.starts_turn(messages[index]) and not asides.is_aside(messages[index]):
            if turns <= 0:
                return messages[index:]
            turns -= 1
    return messages


def _since_summary(messages: list[ModelMessage]) -> tuple[list[ModelMessage], list[ModelMessage]]:
    """Return the latest summary, if any, and the messages that it does not stand for.

    A provider's own compaction needs none of this: its model cuts the history there itself.
    """
    for index in reversed(range(len(messages))):
        if (turns := history.marks(messages[index]).get(KEPT_TURNS)) is not None:
            kept = messages[_start_of_last(messages[:index], turns) : index]
            kept = [_without_system_prompt(m) for m in kept if KEPT_TURNS not in history.marks(m)]
            return [messages[index]], [*(m for m in kept if m.parts), *messages[index + 1 :]]
    return [], messages


def _in_window(
    messages: list[ModelMessage], assistant: Assistant, own_turns: int
) -> tuple[list[ModelMessage], bool]:
    """Keep the system prompt and the window's turns, leaving out a multiple of its step."""
    if assistant.history_window is None:
        return messages, True
    count, step = assistant.history_window + own_turns, max(assistant.history_step, 1)
    if step > 1:
        count += max(sum(map(history.starts_turn, messages)) - count, 0) % step
    start = _start_of_last(messages, count)
    # It moves on with the turn after the one that fills it.
    turns = sum(map(history.starts_turn, messages[start:])) - own_turns
    stays = turns < assistant.history_window + step - 1
    return [*history.system_request(messages), *messages[start:]] if start else messages, stays


def _within_reach(
    messages: list[ModelMessage], agent: AbstractAgent[Any, Any], model: Model | str | None
) -> tuple[list[ModelMessage], list[ModelMessage]]:
    """Split off what is far past the model's window, unless the agent's hooks have to see it."""
    window = None
    if model and len(messages) > MANY_MESSAGES and not has_hooks(agent):
        with suppress(UserError):  # The run reports it.
            window = infer_model(model).context_window
    if not (window and tokens.start_of_last(messages, window)):
        return [], messages
    start = min(tokens.start_of_last(messages, window // 4), _start_of_last(messages, 2))
    return messages[:start], [*history.system_request(messages), *messages[start:]]


def as_the_model_reads(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    return [authors.as_the_model_reads(m) if isinstance(m, ModelResponse) else m for m in messages]


def _with_calls_answered(
    messages: Sequence[ModelMessage], *, last_is_open: bool
) -> Iterator[ModelMessage]:
    """Providers want each result right after its call, even one that came later, or has not."""
    called: set[str] = set()
    for index, message in enumerate(messages):
        if isinstance(message, ModelRequest):
            yield from _with_late_results_told(message, called)
            continue
        yield message
        if called := {call.tool_call_id for call in message.tool_calls}:
            end = index + 1
            while end < len(messages) and isinstance(messages[end], ModelRequest):
                end += 1
            parts = (part for later in messages[index + 1 : end] for part in later.parts)
            answered = {getattr(part, "tool_call_id", None) for part in parts}
            waiting = [call for call in message.tool_calls if call.tool_call_id not in answered]
            if waiting and not (last_is_open and end == len(messages)):
                yield history.closing_results(waiting, dict.fromkeys(called, WAITING))


def _with_late_results_told(message: ModelRequest, called: set[str]) -> Iterator[ModelRequest]:
    late = [r for r in steps.results_in([message]) if r.tool_call_id not in called]
    if rest := [part for part in message.parts if not any(part is result for result in late)]:
        yield replace(message, parts=rest) if late else message
    if late:
        yield request.note(f"{LATE}\n{request.told_in_words(late)}", message)


def _resumable(
    messages: list[ModelMessage], held: list[ModelMessage], *, decided: bool
) -> tuple[list[ModelMessage], OpenStep | None]:
    """End the history where the agent goes on, and return what it must not see until then.

    Without decisions, an agent that is given a history that ends in calls runs every one of them.
    """
    calls = history.unanswered_calls(messages)
    if not calls:
        return [*messages, *held], None
    is_half_finished = not decided and isinstance(messages[-1], ModelRequest)
    if not (held or is_half_finished):
        return messages, None
    start, response = next(
        (n, m) for n, m in reversed([*enumerate(messages)]) if isinstance(m, ModelResponse)
    )
    if not is_half_finished:
        return messages, OpenStep(response, (), _ending_in_a_request(held))
    step = OpenStep(response, messages[start + 1 :], _ending_in_a_request(held))
    return [*messages[:start], replace(response, parts=calls)], step


def _ending_in_a_request(messages: list[ModelMessage]) -> list[ModelMessage]:
    if not (messages and asides.is_post(messages[-1])):
        return messages
    return [*messages, request.note(RETURN, messages[-1])]


def has_hooks(agent: AbstractAgent[Any, Any]) -> bool:
    return not _kinds_of_capability(agent) <= _kinds_of_a_bare_agent()


def _kinds_of_capability(agent: AbstractAgent[Any, Any]) -> set[type]:
    capabilities: list[AbstractCapability[Any]] = []
    agent.root_capability.apply(capabilities.append)
    return set(map(type, capabilities))


@cache
def _kinds_of_a_bare_agent() -> set[type]:
    return _kinds_of_capability(Agent())


def _copied(messages: list[ModelMessage]) -> list[ModelMessage]:
    """A tool or a hook may edit its messages, and the cache shares them with later readers."""
    copies: list[ModelMessage] = pickle.loads(pickle.dumps(messages))  # noqa: S301
    return copies  # ``deepcopy`` takes more than twice as long.


def with_summaries_marked(
    added: Sequence[ModelMessage], compactions: Sequence[CompactionRecord]
) -> Iterator[ModelMessage]:
    """Note on each of a run's summaries how many of the turns stored before it were kept."""
    for index, message in enumerate(added):
        for record in compactions:
            if isinstance(message, ModelRequest) and record.part in message.parts:
                kept = (record.replaced or [])[len(record.summarized or []) :]
                later = {history.turn_time(m) for m in added[index:]} - {None}
                before = takewhile(lambda m, later=later: history.turn_time(m) not in later, kept)  # type: ignore[misc]
                turns = sum(history.starts_turn(m) or not n for n, m in enumerate(before))
                message = history.marked(message, **{KEPT_TURNS: turns})
        yield message


def _without_system_prompt(message: ModelMessage) -> ModelMessage:
    if not isinstance(message, ModelRequest):
        return message
    return replace(message, parts=[p for p in message.parts if not isinstance(p, SystemPromptPart)])


def _start_of_last(messages: Sequence[ModelMessage], turns: int) -> int:
    start = len(messages)
    while start and turns > 0:
        start -= 1
        turns -= history.starts_turn(messages[start])
    return start
