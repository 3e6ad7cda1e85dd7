"""How much of a conversation the model is sent. The record itself always stays whole."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace
from typing import Any

from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.messages import (
    CompactionRecord,
    ModelMessage,
    ModelRequest,
    SystemPromptPart,
    ToolReturnPart,
    UserPromptPart,
)

from conversation_kit import history

from .redo import words_and_files

#: The mark on a summary: how many of the turns stored before it the compaction kept as they were.
KEPT_TURNS = "kept_turns"
REJECTED_CHARS = 1000


def last_turns(messages: Sequence[ModelMessage], count: int) -> Sequence[ModelMessage]:
    """Keep the system prompt and the last ``count`` turns, each from its question on."""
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


def shortened_if_rejected(message: ModelMessage) -> ModelMessage:
    """Shorten a prompt that the model turned down, or it would fail every later turn too."""
    if not (isinstance(message, ModelRequest) and history.marks(message).get("rejected")):
        return message
    text, files = words_and_files(message)
    if len(text) <= REJECTED_CHARS and not files:
        return message
    note = f"{text[:REJECTED_CHARS]}\n[The rest of this message could not be accepted.]"
    parts = [UserPromptPart(note) if isinstance(p, UserPromptPart) else p for p in message.parts]
    return replace(message, parts=parts)


def copied_for_processors(
    messages: list[ModelMessage], agent: AbstractAgent[Any, Any]
) -> list[Any]:
    """Copy the messages if a history processor might edit them, since other chats share them."""
    capabilities: list[object] = []
    agent.root_capability.apply(capabilities.append)
    if not any(isinstance(capability, ProcessHistory) for capability in capabilities):
        return messages
    copies: list[Any] = [copy(message) for message in messages]
    for message in copies:
        message.parts = [copy(part) for part in message.parts]
    return copies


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
