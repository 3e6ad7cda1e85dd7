"""One answer as the chunks of a UI message stream, from a run's events or from stored entries.

The client holds all that answers a question in one message, however many runs that took. The
message is a single step to it, so that ``reset-step`` can take back all of it.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic_ai.messages import BinaryContent
from pydantic_core import from_json

from conversation_kit.broadcast.events import (
    ActivitiesAdded,
    EntryClosed,
    EntryOpened,
    Event,
    OpenCall,
    ProgressChanged,
    ResultAdded,
    SiteEvent,
    TextAdded,
)
from conversation_kit.history import endings
from conversation_kit.history.activities import Activity, StoredSource
from conversation_kit.history.transcript import Entry
from conversation_kit.models import Approval
from conversation_kit.transports.ag_ui import encoder as ag_ui
from conversation_kit.transports.ag_ui.activities import content_of

Chunk = dict[str, Any]

#: After a question's id, it makes the id of the message that answers it.
ANSWER_SUFFIX = "-answer"
#: Tells apart the calls of one answer that a provider gave the same id.
REPEAT_SUFFIX = re.compile(r"~\d+$")

PART_TYPES = {"assistant": "text", "reasoning": "reasoning"}
FINISH_REASONS = {"stopped": "interrupted", "truncated": "length"}


@dataclass(slots=True)
class Call:
    """A tool's part in the message, until it has its result."""

    id: str
    name: str
    arguments: str = ""
    #: Whether the client has the approval that the call was paused for.
    was_asked: bool = False

    def input(self, *, is_clients: bool = False) -> Chunk:
        # The client's ``onToolCall`` gets every call that is not marked as run elsewhere.
        about = {"toolName": self.name, "input": _value(self.arguments)}
        return self.chunk("input-available", **about, providerExecuted=not is_clients)

    def chunk(self, name: str, **fields: object) -> Chunk:
        return {"type": f"tool-{name}", "toolCallId": self.id, **fields}


class Answer:
    """Encodes what answers one question, and remembers what the client has been told."""

    def __init__(self, thread_id: str, question_id: str) -> None:
        self.thread_id, self.question_id = thread_id, question_id
        self.id = question_id + ANSWER_SUFFIX
        #: A result came for a call in an earlier message, which no chunk can change.
        self.changed_earlier = False
        self._calls: dict[str, Call] = {}
        self._times_used: Counter[str] = Counter()
        self._answer_id = ""
        self._notes: list[Chunk] = []

    def start(self) -> Chunk:
        return {"type": "start", "messageId": self.id}

    def go_on_from(self, entries: Iterable[Entry]) -> None:
        """Take note of what the client already has."""
        self.stored(entries)
        for call in self._calls.values():
            call.was_asked = True

    def stored(self, entries: Iterable[Entry]) -> list[Chunk]:
        entries = list(entries)
        self._notes += ag_ui.notes(note for entry in entries for note in entry.notes)
        return [chunk for entry in entries for chunk in self._whole(entry)]

    def live(self, events: Iterable[Event]) -> list[Chunk]:
        return [chunk for event in events for chunk in self._chunks(event)]

    def waiting(self, open_calls: Sequence[OpenCall]) -> list[Chunk]:
        """Say who has to answer each call that has no result."""
        chunks, by_id = [], {call.tool_call_id: call for call in open_calls}
        asks = {ask["toolCallId"]: ask for ask in ag_ui.interrupts(open_calls)}
        for call_id, call in self._calls.items():
            if waits := by_id.get(call_id):
                call.arguments = waits.arguments  # As they will run.
            chunks.append(call.input(is_clients=bool(waits and waits.kind == Approval.Kind.CLIENT)))
            if ask := asks.get(call_id):
                about = {"approvalId": ask["id"], "approvalDescriptor": ask["metadata"]}
                chunks.append(call.chunk("approval-request", **about))
        return chunks

    def metadata(self, ending: str, cause: str, message: str) -> Chunk:
        message = message or (cause and endings.message_for(cause))
        known = {"answerId": self._answer_id, "ending": ending, "cause": cause, "message": message}
        return {name: value for name, value in {**known, "notes": self._notes}.items() if value}

    def finish(self, ending: str, cause: str, message: str) -> Chunk:
        usual = "error" if cause else "tool-calls" if self._calls else "stop"
        return {
            "type": "finish",
            "finishReason": FINISH_REASONS.get(ending, usual),
            "messageMetadata": self.metadata(ending, cause, message),
        }

    def _whole(self, entry: Entry) -> list[Chunk]:
        events: list[Event] = []
        if entry.kind == "result":
            if entry.tool_call_id not in self._calls:
                return []
            events = [ResultAdded(entry)]
        elif entry.text:
            events = [EntryOpened(entry), TextAdded(entry, entry.text), EntryClosed(entry)]
        return [*self.live([*events, ActivitiesAdded(entry)]), *files(entry, self.thread_id)]

    def _chunks(self, event: Event) -> list[Chunk]:
        match event:
            case TextAdded(entry, text) if entry.kind == "call":
                call = self._calls[entry.tool_call_id]
                call.arguments += text
                return [call.chunk("input-delta", inputTextDelta=text)]
            case TextAdded(entry, text):
                return [{"type": f"{PART_TYPES[entry.kind]}-delta", "id": entry.id, "delta": text}]
            case EntryOpened(entry):
                return [self._opening(entry)]
            case EntryClosed(entry) if entry.kind == "call":
                return [self._calls[entry.tool_call_id].input()]
            case EntryClosed(entry):
                return [{"type": f"{PART_TYPES[entry.kind]}-end", "id": entry.id}]
            case ResultAdded(entry) if entry.tool_call_id in self._calls:
                if entry.is_output and entry.outcome == "success":
                    self._answer_id = entry.id
                return _result(self._calls.pop(entry.tool_call_id), entry)
            case ResultAdded():
                self.changed_earlier = True
            case ActivitiesAdded(entry):
                shown, call_id = entry.activities_by_id.items(), self._id_of(entry.tool_call_id)
                return [_activity(key, activity, call_id) for key, activity in shown]
            case ProgressChanged(texts=texts):
                reports = ({"toolCallId": self._id_of(k), "text": v} for k, v in texts.items())
                return [passing("progress", report) for report in reports]
            case SiteEvent({"type": "CUSTOM", "name": name} as data):
                return [passing(name, data.get("value"))]
            case SiteEvent(data):
                return [passing("ag-ui", data)]
        return []

    def _opening(self, entry: Entry) -> Chunk:
        if entry.kind != "call":
            self._answer_id = entry.id if entry.kind == "assistant" else self._answer_id
            return {"type": f"{PART_TYPES[entry.kind]}-start", "id": entry.id}
        self._times_used[entry.tool_call_id] += 1
        call = Call(self._id_of(entry.tool_call_id), entry.tool_name)
        self._calls[entry.tool_call_id] = call
        return call.chunk("input-start", toolName=call.name, providerExecuted=True)

    def _id_of(self, call_id: str) -> str:
        times = self._times_used[call_id]
        return f"{call_id}~{times}" if times > 1 or REPEAT_SUFFIX.search(call_id) else call_id


def files(entry: Entry, thread_id: str, *, inline: bool = False) -> list[Chunk]:
    """A file's chunk is also its part."""
    found = []
    for number, file in enumerate(entry.files):
        url = file.url or ag_ui.file_url(entry, number, thread_id)
        if inline and file.data:
            url = BinaryContent(file.data, media_type=file.media_type).data_uri
        name = {"filename": file.name} if file.name and entry.kind == "user" else {}
        found.append({"type": "file", "url": url, "mediaType": file.media_type, **name})
    return found


def passing(name: str, data: object) -> Chunk:
    """Data for the client's ``onData``, which the message does not keep."""
    return {"type": f"data-{name}", "data": data, "transient": True}


def error(message: str) -> Chunk:
    return {"type": "error", "errorText": message}


def _activity(key: str, activity: Activity, call_id: str) -> Chunk:
    """Like a file's, its chunk is also its part."""
    call = {"toolCallId": call_id} if call_id else {}
    if not isinstance(activity, StoredSource):
        return {"type": f"data-{activity.kind}", "id": key, "data": call | content_of(activity)}
    source: Chunk = {
        "sourceId": key,
        "title": activity.title,
        "providerMetadata": {"conversation_kit": call | {"excerpt": activity.excerpt}},
    }
    if activity.url:
        return {"type": "source-url", "url": activity.url, **source}
    return {"type": "source-document", "mediaType": "text/plain", **source}


def _result(call: Call, result: Entry) -> list[Chunk]:
    if result.outcome == "success":
        return [call.chunk("output-available", output=_value(result.text), providerExecuted=True)]
    if result.outcome != "denied":
        return [call.chunk("output-error", errorText=result.text, providerExecuted=True)]
    if call.was_asked:
        return [call.chunk("output-denied")]
    # The client's types promise that a denied part has an approval.
    denial = {"approvalId": result.id, "approved": False, "reason": result.text}
    return [
        call.chunk("approval-request", approvalId=result.id),
        {"type": "tool-approval-response", **denial},
        call.chunk("output-denied"),
    ]


def _value(text: str) -> Any:
    """Return an object or a list as such, and anything else as the text that the model has."""
    with suppress(ValueError):
        if isinstance(value := from_json(text, allow_inf_nan=False), dict | list):
            return value
    return text
