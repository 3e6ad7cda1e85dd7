"""Entries and runs in the words of AG-UI 1.0, as plain dictionaries ready for JSON."""

import base64
import json
from collections.abc import Iterable
from typing import Any

from django.urls import NoReverseMatch, reverse
from pydantic_core import to_json

from conversation_kit.broadcast.events import (
    ActivitiesAdded,
    EntryClosed,
    EntryOpened,
    Event,
    OpenCall,
    ProgressChanged,
    ResultAdded,
    RunEnded,
    RunStarted,
    SiteEvent,
    TextAdded,
)
from conversation_kit.history import MARKS, endings
from conversation_kit.history.activities import size_of
from conversation_kit.history.notes import Note
from conversation_kit.history.paging import INLINE_FILE_BYTES
from conversation_kit.history.transcript import Entry, File
from conversation_kit.models import Approval, Run
from conversation_kit.text.cleaning import clip

from . import activities

Frame = dict[str, Any]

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
CLOSING_TYPES = {
    "assistant": ["TEXT_MESSAGE_END"],
    "reasoning": ["REASONING_MESSAGE_END", "REASONING_END"],
    "call": ["TOOL_CALL_END"],
}


def encode(frame: Frame) -> str:
    return to_json(frame, inf_nan_mode="null").decode()


def messages(entries: Iterable[Entry], thread_id: str) -> list[Frame]:
    return [
        m for entry in entries for m in [message(entry, thread_id), *activities.messages(entry)]
    ]


def message(entry: Entry, thread_id: str) -> Frame:
    text = clip(entry.text, TEXT_BYTES - size_of(entry.activities))
    result: Frame = {"id": entry.id, "role": entry.kind, "content": text}
    result |= _present(name=entry.author)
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
    if metadata := _marks(entry, text, **_ending(entry), files=entry.kind != "user" and files):
        result["metadata"] = metadata
    return result


def _marks(entry: Entry, sent: str, **more: object) -> Frame:
    return _present(
        clientSupplied=entry.client_supplied,
        clipped=len(sent) < len(entry.text),
        output=entry.kind == "result" and entry.is_output,
        withdrawn=entry.withdrawn,
        post=entry.author is not None,
        notes=notes(entry.notes),
        **more,
    )


def notes(found: Iterable[Note]) -> list[Frame]:
    return [{"code": note.code, "message": note.message} for note in found]


def _ending(entry: Entry) -> Frame:
    if entry.cause in {"", endings.USUAL_CAUSES.get(entry.ending)}:
        return {"ending": entry.ending}
    message = entry.message or endings.message_for(entry.cause)
    return {"ending": entry.ending, "cause": entry.cause, "message": message}


def file_url(entry: Entry, number: int, thread_id: str) -> str:
    """Return where the thread's owner fetches one of an entry's files."""
    if attachment_id := entry.files[number].attachment_id:
        return reverse("conversation_kit:attachment", args=[attachment_id])
    return reverse("conversation_kit:file", args=[thread_id, entry.id, number])


def _file_parts(entry: Entry, thread_id: str) -> list[Frame]:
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


def _inline(file: File, room: int) -> Frame | None:
    if 0 < len(file.data) <= min(INLINE_FILE_BYTES, room * 3 // 4 - 2048):
        return {"type": "data", "value": base64.b64encode(file.data).decode()}
    return None


def interrupts(calls: Iterable[OpenCall]) -> list[Frame]:
    asks = [call for call in calls if call.kind == Approval.Kind.APPROVAL]
    return [_interrupt(call, INTERRUPTS_BYTES // len(asks)) for call in asks]


def _interrupt(call: OpenCall, room: int) -> Frame:
    metadata = {"toolName": call.tool_name, "canApprove": call.owner_may_approve}
    tools_own = json.loads(call.metadata)
    kits_own = tools_own.pop(MARKS, {})
    metadata |= _present(hasForm="form" in kits_own, hasPreview="preview" in kits_own)
    metadata |= _present(setAside=call.is_set_aside)
    if len(call.arguments.encode() + to_json(tools_own)) <= room:
        metadata = {**tools_own, **metadata, "arguments": json.loads(call.arguments)}
    return {
        "id": call.key,
        "reason": "tool_call",
        "toolCallId": call.tool_call_id,
        "message": f"Approve {call.tool_name}?",
        "responseSchema": DECISION_SCHEMA,
        "metadata": metadata,
    }


def frames(events: Iterable[Event]) -> list[Frame]:
    return [frame for event in events for frame in _frames(event)]


def _frames(event: Event) -> list[Frame]:
    match event:
        case TextAdded(entry, text):
            return [{"type": DELTA_TYPES[entry.kind], **_subject(entry), "delta": text}]
        case EntryOpened(entry):
            return _opening(entry)
        case EntryClosed(entry):
            return [{"type": name, **_subject(entry)} for name in CLOSING_TYPES[entry.kind]]
        case ResultAdded(entry):
            return [_result(entry)]
        case ActivitiesAdded(entry):
            return activities.added(entry)
        case ProgressChanged():
            return activities.progress(event)
        case SiteEvent(data):
            return [data]
        case RunStarted():
            return [_run_started(event)]
        case RunEnded():
            return [_run_ended(event)]


def _run_started(event: RunStarted) -> Frame:
    ids = {"threadId": event.thread_id, "runId": event.run_id}
    asked = [message(event.prompt, event.thread_id)] if event.prompt else []
    return {
        "type": "RUN_STARTED",
        **ids,
        **_present(parentRunId=event.request_id),
        "protocolVersion": PROTOCOL_VERSION,
        "input": {**ids, "messages": asked, "tools": [], "context": []},
    }


def _run_ended(event: RunEnded) -> Frame:
    ended = event.outcome
    if ended.cause:
        return error(ended.cause) | _present(message=ended.message, willRetry=ended.will_retry)
    outcome: Frame = {"type": "cancelled" if ended.status == Run.Status.STOPPED else "success"}
    if asks := interrupts(ended.open_calls):
        outcome = {"type": "interrupt", "interrupts": asks}
    else:
        ids = [call.tool_call_id for call in ended.open_calls if call.kind == Approval.Kind.CLIENT]
        outcome |= _present(pendingToolCallIds=ids)
    return {
        "type": "RUN_FINISHED",
        "threadId": event.thread_id,
        "runId": event.run_id,
        "outcome": outcome,
        **({} if ended.output is None else {"result": ended.output}),
        **_present(metadata=ended.truncated and {"ending": "truncated"}),
    }


def error(cause: str) -> Frame:
    return {"type": "RUN_ERROR", "code": cause, "message": endings.message_for(cause)}


def _opening(entry: Entry) -> list[Frame]:
    if entry.kind == "assistant":
        post = _present(name=entry.author, metadata=entry.author is not None and {"post": True})
        return [{"type": "TEXT_MESSAGE_START", "messageId": entry.id, "role": "assistant", **post}]
    if entry.kind == "reasoning":
        return [
            {"type": "REASONING_START", "messageId": entry.id},
            {"type": "REASONING_MESSAGE_START", "messageId": entry.id, "role": "reasoning"},
        ]
    named = {"toolCallName": entry.tool_name, "parentMessageId": entry.id}
    return [{"type": "TOOL_CALL_START", **_subject(entry), **named}]


def _result(entry: Entry) -> Frame:
    text = clip(entry.text, TEXT_BYTES)
    return {
        "type": "TOOL_CALL_RESULT",
        "messageId": entry.id,
        "role": "tool",
        "toolCallId": entry.tool_call_id,
        "content": text,
        "metadata": _marks(entry, text, outcome=entry.outcome),
    }


def _subject(entry: Entry) -> Frame:
    return {"toolCallId": entry.tool_call_id} if entry.kind == "call" else {"messageId": entry.id}


def _present(**fields: object) -> Frame:
    return {name: value for name, value in fields.items() if value}
