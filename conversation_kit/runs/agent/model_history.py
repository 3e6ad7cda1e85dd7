"""How much of a conversation the model is sent. The record itself always stays whole."""

from collections.abc import Sequence
from dataclasses import is_dataclass, replace
from functools import cache
from typing import Any

from pydantic_ai.agent import AbstractAgent, Agent
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    CompactionRecord,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    SystemPromptPart,
    ToolReturnPart,
    UserPromptPart,
)

from conversation_kit import history
from conversation_kit.history import KEPT_TURNS, asides
from conversation_kit.text.json_values import SCALARS

from .sendable import OpenStep

OPENER = "[The conversation begins.]"
RETURN = "[The conversation goes on with you.]"


def with_asides_told(
    messages: Sequence[ModelMessage], turns: int | None
) -> tuple[list[ModelMessage], list[ModelMessage]]:
    """Return the history with its posts named, and the asides that follow the open step.

    What comes before the last ``turns`` is left as it is, so that a window bounds the time too.
    """
    start = 0 if turns is None else _start_of_last(messages, turns)
    while start and (asides.is_aside(messages[start]) or not _starts_turn(messages[start])):
        start -= 1  # Only a question to the model is sure to have no call open before it.
    recent = messages[start:]
    told = [asides.as_the_model_reads(m) if isinstance(m, ModelResponse) else m for m in recent]
    told, held = asides.split_off(told) if any(map(asides.is_aside, told)) else (told, [])
    return [*messages[:start], *told], held


def ending_in_a_request(messages: list[ModelMessage]) -> list[ModelMessage]:
    if not (messages and asides.is_post(messages[-1])):
        return messages
    return [*messages, ModelRequest([UserPromptPart(RETURN)])]


def opened_by_the_user(messages: Sequence[ModelMessage]) -> Sequence[ModelMessage]:
    """Some providers refuse a history in which the assistant speaks first."""
    for index, message in enumerate(messages):
        if isinstance(message, ModelResponse):
            opener = ModelRequest([UserPromptPart(OPENER, timestamp=message.timestamp)])
            return [*messages[:index], opener, *messages[index:]]
        if not all(isinstance(part, SystemPromptPart) for part in message.parts):
            break
    return messages


def last_turns(messages: Sequence[ModelMessage], count: int, step: int) -> Sequence[ModelMessage]:
    """Keep the system prompt and at least ``count`` turns, leaving out a multiple of ``step``."""
    if step > 1:
        count += max(sum(map(_starts_turn, messages)) - count, 0) % step
    if not (start := _start_of_last(messages, count)):
        return messages
    system = history.system_prompt(messages)
    return [*([ModelRequest(system)] if system else []), *messages[start:]]


def since_summary(messages: Sequence[ModelMessage]) -> Sequence[ModelMessage]:
    """Leave out what the latest summary stands for, which Pydantic AI would send again.

    A provider's own compaction needs none of this: its model cuts the history there itself.
    """
    for index in reversed(range(len(messages))):
        if (turns := history.marks(messages[index]).get(KEPT_TURNS)) is not None:
            before = [m for m in messages[:index] if KEPT_TURNS not in history.marks(m)]
            kept = [_without_system_prompt(m) for m in before[_start_of_last(before, turns) :]]
            kept = [message for message in kept if message.parts]
            return [messages[index], *kept, *messages[index + 1 :]]
    return messages


def resumable(
    messages: list[ModelMessage], held: list[ModelMessage], *, decided: bool
) -> tuple[list[ModelMessage], OpenStep | None]:
    """End the history where the agent goes on, and return what it must not see until then.

    Without decisions, an agent that is given a history that ends in calls runs every one of them.
    """
    calls = history.unanswered_calls(messages)
    is_half_finished = bool(calls) and not decided and isinstance(messages[-1], ModelRequest)
    if not (held or is_half_finished):
        return messages, None
    start, response = next(
        (n, m) for n, m in reversed([*enumerate(messages)]) if isinstance(m, ModelResponse)
    )
    if not is_half_finished:
        return messages, OpenStep(response, (), ending_in_a_request(held))
    step = OpenStep(response, messages[start + 1 :], ending_in_a_request(held))
    return [*messages[:start], replace(response, parts=calls)], step


def copied_for_hooks(messages: Sequence[ModelMessage], agent: AbstractAgent[Any, Any]) -> list[Any]:
    """Copy the messages if the site's code might edit them, since later runs share them."""
    return [_copied(message) for message in messages] if has_hooks(agent) else list(messages)


def has_hooks(agent: AbstractAgent[Any, Any]) -> bool:
    return not _kinds_of_capability(agent) <= _kinds_of_a_bare_agent()


def _kinds_of_capability(agent: AbstractAgent[Any, Any]) -> set[type]:
    capabilities: list[AbstractCapability[Any]] = []
    agent.root_capability.apply(capabilities.append)
    return set(map(type, capabilities))


@cache
def _kinds_of_a_bare_agent() -> set[type]:
    return _kinds_of_capability(Agent())


def _copied(value: Any) -> Any:
    """Like ``deepcopy`` for messages, at a tenth of its cost."""
    if isinstance(value, list):
        return [_copied(item) for item in value]
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    if not (is_dataclass(value) and hasattr(value, "__dict__")):
        return value
    twin = object.__new__(type(value))
    vars(twin).update(vars(value))
    for name, field in vars(value).items():
        if type(field) not in SCALARS:
            vars(twin)[name] = _copied(field)
    return twin


def with_summary_marked(
    message: ModelMessage, compactions: Sequence[CompactionRecord], run_id: str
) -> ModelMessage:
    for record in compactions:
        if isinstance(message, ModelRequest) and record.part in message.parts:
            tail = (record.replaced or [])[len(record.summarized or []) :]
            stored = [kept for kept in tail if kept.run_id != run_id]
            turns = sum(_starts_turn(kept) or not n for n, kept in enumerate(stored))
            return history.marked(message, **{KEPT_TURNS: turns})
    return message


def _without_system_prompt(message: ModelMessage) -> ModelMessage:
    if not isinstance(message, ModelRequest):
        return message
    return replace(message, parts=[p for p in message.parts if not isinstance(p, SystemPromptPart)])


def _start_of_last(messages: Sequence[ModelMessage], turns: int) -> int:
    start = len(messages)
    while start and turns > 0:
        start -= 1
        turns -= _starts_turn(messages[start])
    return start


def _starts_turn(message: ModelMessage) -> bool:
    # Words that came with a tool's result are in the middle of a turn.
    results = (part for part in message.parts if isinstance(part, ToolReturnPart))
    return history.prompt_of(message) is not None and not any(results)
