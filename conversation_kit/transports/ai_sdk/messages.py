"""A thread as UI messages: one for each question, and one for all that answers it."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_ai.messages import ModelMessage

from conversation_kit.broadcast.events import OpenCall
from conversation_kit.history import paging, transcript
from conversation_kit.history.paging import Page
from conversation_kit.history.transcript import Entry

from . import encoder
from .encoder import Answer, Chunk

Message = dict[str, Any]
Part = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Turn:
    """A question and what answers it. A conversation may begin without a question."""

    question: Entry | None = None
    said: list[Entry] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.question.id if self.question else ""

    @property
    def ending(self) -> tuple[str, str, str]:
        last = self.said[-1] if self.said else self.question
        return (last.ending, last.cause, last.message) if last else ("", "", "")


def whole_turns(messages: Sequence[ModelMessage], before: str | None = None) -> Page:
    """Return a page that reaches back to a question, since a message cannot come in halves."""
    page = paging.page(messages, before)
    if page.older is None or (first := page.entries[0]).kind == "user":
        return page
    found = [*reversed(page.entries)]
    for entry in transcript.newest_first(messages, stop=first.position[0] + 1):
        if entry.position < first.position:
            if found[-1].kind == "user":
                return Page(found[::-1], paging.cursor_before(found[-1]))
            found.append(entry)
    return Page(found[::-1], None)


def turns_in(entries: Iterable[Entry]) -> list[Turn]:
    turns = [Turn()]
    for entry in entries:
        if entry.kind == "user":
            turns.append(Turn(entry))
        else:
            turns[-1].said.append(entry)
    return turns


def listing(
    thread_id: str, page: Page, open_calls: Sequence[OpenCall] = (), asked: Entry | None = None
) -> dict[str, Any]:
    """``asked`` is the question of the live run."""
    messages, turns = [], turns_in(page.entries)
    _move_to_last(turns, open_calls)
    for turn in turns:
        if turn.question:
            messages.append(_question(turn.question, thread_id))
        if turn.said or any(turn.ending):
            messages.append(_answer(turn, thread_id, open_calls if turn is turns[-1] else ()))
    if asked:  # Its own files have no address until it is stored.
        messages.append(_question(asked, thread_id, inline=True))
    return {"messages": messages, "older": page.older}


def _move_to_last(turns: Sequence[Turn], open_calls: Sequence[OpenCall]) -> None:
    """The client answers only its last message, and people may have talked since a pause."""
    waiting = {call.tool_call_id for call in open_calls}
    for turn in reversed(turns):
        if calls := [e for e in turn.said if e.kind == "call" and e.tool_call_id in waiting]:
            if turn is not turns[-1]:
                turn.said[:] = [entry for entry in turn.said if entry not in calls]
                turns[-1].said.extend(calls)
            return


def _question(entry: Entry, thread_id: str, *, inline: bool = False) -> Message:
    text = [{"type": "text", "text": entry.text}] if entry.text else []
    parts = [*encoder.files(entry, thread_id, inline=inline), *text]
    return {"id": entry.id, "role": "user", "parts": parts}


def _answer(turn: Turn, thread_id: str, open_calls: Sequence[OpenCall]) -> Message:
    answer = Answer(thread_id, turn.id)
    parts = _parts([*answer.stored(turn.said), *answer.waiting(open_calls)])
    metadata = answer.metadata(*turn.ending)
    return {"id": answer.id, "role": "assistant", "metadata": metadata, "parts": parts}


def _parts(chunks: Iterable[Chunk]) -> list[Part]:
    """Do as the client does with a stream, so that an answer is the same after a reload."""
    parts: list[Part] = []
    calls: dict[str, Part] = {}
    call: Part = {}
    for chunk in chunks:
        kind = chunk["type"]
        call = calls.get(chunk.get("toolCallId", ""), call)
        match kind:
            case "text-delta":
                parts.append({"type": "text", "text": chunk["delta"], "state": "done"})
            case "reasoning-delta":
                thought = {"id": chunk["id"], "text": chunk["delta"], "state": "done"}
                parts.append({"type": "reasoning", **thought})
            case "tool-input-start":
                calls[chunk["toolCallId"]] = {"type": f"tool-{chunk['toolName']}"}
                parts.append(calls[chunk["toolCallId"]])
            case "tool-approval-request":
                call |= {"state": "approval-requested", "approval": {"id": chunk["approvalId"]}}
                if "approvalDescriptor" in chunk:
                    call["approval"]["descriptor"] = chunk["approvalDescriptor"]
            case "tool-approval-response":
                call["approval"] |= {"approved": chunk["approved"], "reason": chunk["reason"]}
            case _ if kind.endswith(("-start", "-delta", "-end")):
                pass
            case _ if kind.startswith("tool-"):
                call |= {name: chunk[name] for name in chunk.keys() - {"type", "toolName"}}
                call["state"] = kind.removeprefix("tool-")
            case _:
                parts.append(chunk)
    return parts
