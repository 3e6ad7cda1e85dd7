"""Entries and runs in the words of AG-UI 1.0, as plain dictionaries ready for JSON."""

import base64
import json
from collections.abc import Iterable, Sequence
from typing import Any

from django.urls import NoReverseMatch, reverse
from pydantic_core import to_json

from conversation_kit.history.transcript import INLINE_FILE_BYTES, Entry, File
from conversation_kit.models import Approval
from conversation_kit.text.cleaning import clip

Event = dict[str, Any]

PROTOCOL_VERSION = "1.0"
MAX_FRAME_BYTES = 512 * 1024

# Shares of one frame. Whatever is clipped to fit stays whole in the conversation.
TEXT_BYTES = 400 * 1024
FILES_BYTES = 68 * 1024
INTERRUPTS_BYTES = 32 * 1024

DECISION_SCHEMA = {
    "type": "object",
    "properties": {
        "approved": {"type": "boolean"},
        "reason": {"type": "string"},
        "editedArgs": {"type": "object"},
    },
    "required": ["approved"],
}

DELTA_TYPES = {
    "assistant": "TEXT_MESSAGE_CONTENT",
    "reasoning": "REASONING_MESSAGE_CONTENT",
    "call": "TOOL_CALL_ARGS",
}


def encode(frame: Event) -> str:
    return to_json(frame, inf_nan_mode="null").decode()


def message(entry: Entry, thread_id: str) -> Event:
    text = clip(entry.text, TEXT_BYTES)
    result: Event = {"id": entry.id, "role": entry.kind, "content": text}
    files = _file_parts(entry, thread_id)
    if entry.kind == "call":
        function = {"name": entry.tool_name, "arguments": text}
        call = {"id": entry.tool_call_id, "type": "function", "function": function}
        result = {"id": entry.id, "role": "assistant", "toolCalls": [call]}
    elif entry.kind == "result":
        result |= {"role": "tool", "toolCallId": entry.tool_call_id}
        if entry.outcome != "success":
            result["error"] = entry.outcome
    elif entry.kind == "user" and files:
        result["content"] = [{"type": "text", "text": text}, *files] if text else files
    if metadata := _marks(entry, text, ending=entry.ending, files=entry.kind != "user" and files):
        result["metadata"] = metadata
    return result


def _marks(entry: Entry, sent: str, **more: object) -> Event:
    marks = {
        "clientSupplied": entry.client_supplied,
        "clipped": len(sent) < len(entry.text),
        "output": entry.kind == "result" and entry.is_output,
        **more,
    }
    return {key: value for key, value in marks.items() if value}


def file_url(entry: Entry, number: int, thread_id: str) -> str:
    """Return where the thread's owner fetches one of an entry's files."""
    if attachment_id := entry.files[number].attachment_id:
        return reverse("conversation_kit:attachment", args=[attachment_id])
    return reverse("conversation_kit:file", args=[thread_id, entry.id, number])


def _file_parts(entry: Entry, thread_id: str) -> list[Event]:
    parts, room = [], FILES_BYTES
    for number, file in enumerate(entry.files):
        try:
            source = _inline(file, room) or {
                "type": "url",
                "value": file.url or file_url(entry, number, thread_id),
            }
        except NoReverseMatch:  # The site has the socket but not the kit's URLs.
            continue
        kind = file.media_type.partition("/")[0]
        part = {
            "type": kind if kind in {"image", "audio", "video"} else "document",
            "source": {**source, "mimeType": file.media_type},
            **({"metadata": {"name": file.name}} if file.name else {}),
        }
        if (size := len(to_json(part))) <= room:
            parts.append(part)
            room -= size
    return parts


def _inline(file: File, room: int) -> Event | None:
    if 0 < len(file.data) <= min(INLINE_FILE_BYTES, room * 3 // 4 - 2048):
        return {"type": "data", "value": base64.b64encode(file.data).decode()}
    return None


def interrupts(pending: Iterable[Approval]) -> list[Event]:
    asks = [a for a in pending if a.kind == a.Kind.APPROVAL and a.decision == a.Decision.OPEN]
    return [_interrupt(approval, INTERRUPTS_BYTES // len(asks)) for approval in asks]


def _interrupt(approval: Approval, room: int) -> Event:
    metadata = {"toolName": approval.tool_name, "canApprove": approval.owner_may_approve}
    if len((approval.arguments + approval.metadata).encode()) <= room:
        metadata = {
            **json.loads(approval.metadata),
            **metadata,
            "arguments": json.loads(approval.arguments),
        }
    return {
        "id": str(approval.key),
        "reason": "tool_call",
        "toolCallId": approval.tool_call_id,
        "message": f"Approve {approval.tool_name}?",
        "responseSchema": DECISION_SCHEMA,
        "metadata": metadata,
    }


def run_started(thread_id: str, run_id: str, prompt: Entry | None) -> Event:
    ids = {"threadId": thread_id, "runId": run_id}
    messages = [message(prompt, thread_id)] if prompt else []
    return {
        "type": "RUN_STARTED",
        **ids,
        "protocolVersion": PROTOCOL_VERSION,
        "input": {**ids, "messages": messages, "tools": [], "context": []},
    }


def run_finished(
    thread_id: str, run_id: str, pending: Sequence[Approval], *, stopped: bool = False
) -> Event:
    outcome: Event = {"type": "cancelled" if stopped else "success"}
    if asks := interrupts(pending):
        outcome = {"type": "interrupt", "interrupts": asks}
    elif calls := [call for call in pending if call.decision == Approval.Decision.OPEN]:
        outcome["pendingToolCallIds"] = [call.tool_call_id for call in calls]
    return {"type": "RUN_FINISHED", "threadId": thread_id, "runId": run_id, "outcome": outcome}


def opening(entry: Entry) -> list[Event]:
    """Return the events that begin an entry. A result has nothing after them."""
    if entry.kind == "assistant":
        return [{"type": "TEXT_MESSAGE_START", "messageId": entry.id, "role": "assistant"}]
    if entry.kind == "reasoning":
        return [
            {"type": "REASONING_START", "messageId": entry.id},
            {"type": "REASONING_MESSAGE_START", "messageId": entry.id, "role": "reasoning"},
        ]
    call = {"toolCallId": entry.tool_call_id}
    if entry.kind == "call":
        named = {"toolCallName": entry.tool_name, "parentMessageId": entry.id}
        return [{"type": "TOOL_CALL_START", **call, **named}]
    text = clip(entry.text, TEXT_BYTES)
    result = {"content": text, "metadata": _marks(entry, text, outcome=entry.outcome)}
    return [{"type": "TOOL_CALL_RESULT", "messageId": entry.id, "role": "tool", **call, **result}]


def delta(entry: Entry, text: str) -> list[Event]:
    return [{"type": DELTA_TYPES[entry.kind], **_subject(entry), "delta": text}] if text else []


def closing(entry: Entry) -> list[Event]:
    types = {
        "assistant": ["TEXT_MESSAGE_END"],
        "reasoning": ["REASONING_MESSAGE_END", "REASONING_END"],
        "call": ["TOOL_CALL_END"],
    }
    return [{"type": name, **_subject(entry)} for name in types[entry.kind]]


def _subject(entry: Entry) -> Event:
    return {"toolCallId": entry.tool_call_id} if entry.kind == "call" else {"messageId": entry.id}


def remainder(sent: Iterable[Event], stored: Sequence[Entry]) -> tuple[list[Event], bool]:
    """Return the events that take a stream from what was sent to what is stored.

    The flag is set when events cannot do that alone, and clients have to redraw.
    """
    told, unclosed = _replay(sent)
    events: list[Event] = []
    diverged = False
    for entry in stored:
        if entry.kind == "user":
            continue
        diverged |= bool(entry.files)
        text = told.pop(entry.id, None)
        # A result may have been sent and then lost with its process, before any checkpoint.
        diverged |= entry.kind == "result" and text not in {None, entry.outcome}
        if text is None:
            text = ""
            events += opening(entry)
            unclosed[entry.id] = entry
        if entry.kind == "result":
            unclosed.pop(entry.id, None)
        elif entry.id in unclosed and entry.text.startswith(text):
            events += delta(entry, entry.text[len(text) :]) + closing(unclosed.pop(entry.id))
        elif entry.text != text:
            diverged = True
    # First, because a stored call may reuse the id of one that was sent and then discarded.
    discarded = [event for entry in unclosed.values() for event in closing(entry)]
    return discarded + events, diverged or bool(told)


def _replay(events: Iterable[Event]) -> tuple[dict[str, str], dict[str, Entry]]:
    """Return the text sent so far for each entry id (a result's outcome), and those open."""
    told: dict[str, str] = {}
    unclosed: dict[str, Entry] = {}
    calls: dict[str, str] = {}
    for event in events:
        if event["type"] == "TOOL_CALL_START":
            calls[event["toolCallId"]] = event["parentMessageId"]
        key = event.get("messageId") or calls.get(event.get("toolCallId", ""), "")
        match event["type"]:
            case "TEXT_MESSAGE_START":
                unclosed[key] = Entry(kind="assistant", id=key)
            case "REASONING_START":
                unclosed[key] = Entry(kind="reasoning", id=key)
            case "TOOL_CALL_START":
                unclosed[key] = Entry(kind="call", id=key, tool_call_id=event["toolCallId"])
            case "TEXT_MESSAGE_END" | "REASONING_END" | "TOOL_CALL_END":
                unclosed.pop(key, None)
            case "TOOL_CALL_RESULT":
                told[key] = event["metadata"]["outcome"]
            case kind if kind not in DELTA_TYPES.values():
                continue
        told[key] = told.get(key, "") + event.get("delta", "")
    return told, unclosed
