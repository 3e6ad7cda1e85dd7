"""The extra frames that carry HTML, for sockets that ask with ``?html=1``."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from conversation_kit import markdown
from conversation_kit.broadcast.events import ActivitiesAdded, Event, RunEnded, RunStarted
from conversation_kit.concurrency.workers import (
    in_database_thread,
    in_rendering_thread,
    in_site_thread,
)
from conversation_kit.history import endings
from conversation_kit.history.transcript import Entry
from conversation_kit.models import Feedback, Run
from conversation_kit.models.runs import CUT_SHORT
from conversation_kit.rendering import cards
from conversation_kit.rendering.streaming import LiveMarkdown, Patch
from conversation_kit.runs import Snapshot
from conversation_kit.text.cleaning import clip
from conversation_kit.transports.ag_ui import encoder
from conversation_kit.transports.ag_ui.encoder import Frame

from . import decisions
from .call_frames import call_frames

T = TypeVar("T")

# A character can take six bytes in JSON, and this many still fit in a frame.
FRAME_CHARS = 64 * 1024
# Code of this length takes some milliseconds to highlight.
EVENT_LOOP_CHARS = 2048
MAX_UNDONE = 20


class HtmlFrames:
    """One for each such socket. It returns all the frames that are sent, the plain ones too."""

    __slots__ = ("_growing", "_is_joining", "thread_id")

    def __init__(self, thread_id: str) -> None:
        self.thread_id = thread_id
        self._growing: dict[str, LiveMarkdown] = {}
        self._is_joining = True

    async def for_snapshot(self, snapshot: Snapshot, frame: Frame) -> list[Frame]:
        entries, frames = snapshot.page.entries, [frame]
        length = sum(len(entry.text) for entry in entries)
        answers = await _render(partial(html_of, entries), length)
        for message_id, html in (answers | await _cards_of(entries)).items():
            frames += _frames(message_id, Patch(0, 0, html))
        frames += await call_frames(snapshot.open_calls, self.thread_id)
        ready: Frame = {"type": "ready", "live": snapshot.live, "ratings": {}}
        ready |= {"agent": snapshot.agent, "subject": snapshot.subject}
        self._is_joining &= snapshot.live
        if entries or snapshot.live:
            ready |= await in_database_thread(_stored_beside, entries, self.thread_id)
        if snapshot.page.older or any(entry.kind == "call" for entry in entries):
            frames += await decisions.frames_for(self.thread_id)
        return [*frames, ready]

    async def for_events(self, events: list[Event]) -> list[Frame]:
        frames = []
        if isinstance(first := events[0], RunStarted) and not first.prompt:  # As after a decision.
            frames += await decisions.frames_for(self.thread_id)
        html = await _cards_of([e.entry for e in events if isinstance(e, ActivitiesAdded)])
        open_calls = events[-1].outcome.open_calls if isinstance(events[-1], RunEnded) else ()
        for event in encoder.frames(events):
            match event["type"]:
                case "TEXT_MESSAGE_START" | "REASONING_MESSAGE_START":
                    self._growing[event["messageId"]] = LiveMarkdown()
                case "TEXT_MESSAGE_CONTENT" | "REASONING_MESSAGE_CONTENT":
                    if answer := self._growing.get(event["messageId"]):
                        answer.add(event["delta"])
                case "TEXT_MESSAGE_END" | "REASONING_MESSAGE_END":
                    frames += await self._finish(event["messageId"])
                case "RUN_FINISHED" | "RUN_ERROR":
                    frames += await call_frames(open_calls, self.thread_id)
                    for message_id in list(self._growing):
                        frames += await self._finish(message_id)
            frames.append(event)
            if event["type"] == "ACTIVITY_SNAPSHOT" and (key := event["messageId"]) in html:
                frames += _frames(key, Patch(0, 0, html[key]))
        for message_id, answer in self._growing.items():
            if answer.due:
                frames += _frames(message_id, await _render(answer.patch, answer.open_length))
        if self._is_joining:  # These were all that the live run had done.
            self._is_joining = False
            frames.append({"type": "joined"})
        return frames

    async def _finish(self, message_id: str) -> list[Frame]:
        if (answer := self._growing.pop(message_id, None)) is None:
            return []
        length = EVENT_LOOP_CHARS if answer.may_rewrite else answer.open_length
        return _frames(message_id, await _render(answer.last_patch, length))


def html_of(entries: Sequence[Entry]) -> dict[str, str]:
    return {
        entry.id: markdown.render(clip(entry.text, encoder.TEXT_BYTES))
        for entry in entries
        if entry.kind in {"assistant", "reasoning"}
    }


def feedback_on(entries: Sequence[Entry], thread_id: str) -> Frame:
    rows = Feedback.objects.filter(thread=thread_id, message_id__in=[e.id for e in entries])
    given = list(rows.only("message_id", "rating", "comment"))
    return {
        "ratings": {row.message_id: row.rating for row in given},
        "comments": {row.message_id: row.comment for row in given if row.comment},
    }


def _stored_beside(entries: Sequence[Entry], thread_id: str) -> Frame:
    # A redo that was cut short leaves no trace in the messages, and its tab may have been away.
    redos = Run.objects.filter(thread=thread_id, status__in=CUT_SHORT, retried=False)
    latest = redos.exclude(replaces="").order_by("-pk")[:MAX_UNDONE]
    undone = [
        {"runId": first or own}
        | ({"code": cause, "message": endings.message_for(cause)} if cause else {})
        for first, own, cause in latest.values_list("request_id", "client_id", "error_code")
    ]
    return feedback_on(entries, thread_id) | {"undone": undone}


async def _cards_of(entries: Sequence[Entry]) -> dict[str, str]:
    found = cards.cards_in(entries)
    return await in_site_thread(cards.render_all, found) if found else {}


async def _render(job: Callable[[], T], length: int) -> T:
    return job() if length < EVENT_LOOP_CHARS else await in_rendering_thread(job)


def _frames(message_id: str, patch: Patch) -> list[Frame]:
    frame = {"type": "html", "messageId": message_id}
    cuts = range(0, len(patch.html) or 1, FRAME_CHARS)
    *parts, last = [frame | {"html": patch.html[cut : cut + FRAME_CHARS]} for cut in cuts]
    place = {"block": patch.block, "row": patch.row, "tail": patch.tail}
    return [*(part | {"more": True} for part in parts), last | place]
