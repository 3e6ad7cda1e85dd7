"""A run's events, in a form that anyone can join at any point."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.messages import ModelMessage

from conversation_kit import history
from conversation_kit.history import endings, transcript
from conversation_kit.history.transcript import Entry
from conversation_kit.models import Approval, Run
from conversation_kit.models.runs import CUT_SHORT

from .events import (
    ActivitiesAdded,
    EntryClosed,
    EntryOpened,
    Event,
    Outcome,
    ProgressChanged,
    ResultAdded,
    RunEnded,
    RunStarted,
    TextAdded,
    activities_added,
    heading,
    open_calls,
    result_added,
)

# A character can take six bytes in JSON, and this many still fit in a frame.
MAX_DELTA_CHARS = 64 * 1024


class RunLog:
    """One run's events: append-only, with each entry's text merged and only the latest progress.

    A position counts the characters of text and one for every other event, so it means the
    same in every process however the text was cut. Copies of the log, from the channel layer
    or a checkpoint, can therefore arrive late, twice or not at all, with no gap and no repeat.
    """

    def __init__(self, run: Run, thread_id: str, messages: Sequence[ModelMessage]) -> None:
        """``messages`` are a live run's opening, or the conversation that holds a settled run."""
        self.number, self.key, self.run_id = run.pk, run.key, run.client_id
        self.thread_id, self.replaces = thread_id, run.replaces
        self.position = 0
        self.outcome: Outcome | None = None
        #: What is stored differs from the events, so clients redraw after them.
        self.diverged = False
        self._events: list[Event] = []
        self._changed = asyncio.Event()
        own = self._own(messages)
        asked = next(history.prompts_newest_first(own), 0) if self.replaces else 0
        #: What a redo keeps ahead of its question. It is shown with the earlier turns.
        self.before = own[:asked]
        entries = self._entries(own)
        self.prompt = next((entry for entry in entries if entry.kind == "user"), None)
        self.append([RunStarted(thread_id, run.client_id, self.prompt, run.request_id)])
        if run.live:
            self.append(remainder([], entries)[0])

    @property
    def ended(self) -> bool:
        return self.outcome is not None

    def append(self, events: Iterable[Event]) -> None:
        if self.ended:
            return
        for event in events:
            if isinstance(event, TextAdded):
                self._append_text(event)
            elif isinstance(event, ProgressChanged):
                self._append_progress(event)
            else:
                self._events.append(event)
            if isinstance(event, RunEnded):
                self.outcome = event.outcome
            self.position += _length(event)
        self.wake_readers()

    def merge(self, start: int, events: Sequence[Event]) -> bool:
        """Take what is new from another copy's events. Returns false if they leave a gap."""
        if start > self.position:
            return False
        self.append(_last(events, start + sum(map(_length, events)) - self.position))
        return True

    def since(self, position: int) -> list[Event]:
        return _last(self._events, self.position - position)

    async def follow(self, position: int = 0) -> AsyncIterator[list[Event]]:
        """Yield the events from a position to the run's end. Slow readers get longer texts."""
        while position < self.position or not self.ended:
            if position < self.position:
                events, position = self.since(position), self.position
                yield events
            else:
                await self.changed()

    async def changed(self) -> None:
        await self._changed.wait()

    def wake_readers(self) -> None:
        self._changed.set()
        self._changed.clear()

    def finish(
        self,
        run: Run,
        messages: Sequence[ModelMessage],
        pending: Sequence[Approval] = (),
        output: Any = None,
    ) -> None:
        """End the log with whatever the stored messages have that it lacks."""
        if self.ended:
            return
        own = self._own(messages)
        entries = self._entries(own)
        events, self.diverged = remainder(self._events, entries)
        kept_old_turn = bool(self.replaces) and run.status in CUT_SHORT
        marks = [history.marks(message) for message in own]
        self.diverged |= run.retried or kept_old_turn or any("edited" in mark for mark in marks)
        self.diverged |= any(entry.notes for entry in entries)  # No event carries them.
        # A redraw lists the calls that were set aside, which are no part of how this run ended.
        self.diverged |= bool(self.before) or any(call.set_aside for call in pending)
        self.append(events)
        outcome = Outcome(
            status=Run.Status(run.status),
            cause=run.error_code,
            message=endings.own_message(run.error_code, run.error),
            will_retry=run.retried,
            truncated=bool(marks) and marks[-1].get("ending") == "truncated",
            open_calls=open_calls(call for call in pending if not call.set_aside),
            output=output,
        )
        self.append([RunEnded(self.thread_id, self.run_id, outcome)])

    def abandon(self, cause: str) -> None:
        outcome = Outcome(status=Run.Status.FAILED, cause=cause)
        self.append([RunEnded(self.thread_id, self.run_id, outcome)])

    def _own(self, messages: Sequence[ModelMessage]) -> list[ModelMessage]:
        key = str(self.key)
        return [message for message in messages if message.run_id == key]

    def _entries(self, own: Sequence[ModelMessage]) -> list[Entry]:
        return [entry for entry in transcript.entries(own) if entry.position[0] >= len(self.before)]

    def _append_text(self, event: TextAdded) -> None:
        text, last = event.text, self._events[-1]
        if isinstance(last, TextAdded) and last.entry.id == event.entry.id:
            text = last.text + text
            self._events.pop()
        cuts = range(0, len(text), MAX_DELTA_CHARS)
        self._events += [TextAdded(event.entry, text[cut : cut + MAX_DELTA_CHARS]) for cut in cuts]

    def _append_progress(self, event: ProgressChanged) -> None:
        if isinstance(last := self._events[-1], ProgressChanged):
            self._events[-1] = replace(event, count=last.count + event.count)
        else:
            self._events.append(event)


def remainder(sent: Sequence[Event], stored: Sequence[Entry]) -> tuple[list[Event], bool]:
    """Return the events that take a reader from what was sent to what is stored.

    The flag is set when events cannot do that alone, and clients have to redraw.
    """
    told, unclosed = _replay(sent)
    shown = {event.entry.id for event in sent if isinstance(event, ActivitiesAdded)}
    events: list[Event] = []
    diverged = False
    for entry in (entry for entry in stored if entry.kind != "user"):
        diverged |= bool(entry.files)
        text = told.pop(entry.id, None)
        activities = [] if entry.id in shown else activities_added(entry)
        if entry.kind == "result":
            # It may have been sent and then lost with its process, before any checkpoint.
            diverged |= text not in {None, entry.outcome}
            events += [result_added(entry)] if text is None else []
            events += activities
            continue
        if text is None:
            text, unclosed[entry.id] = "", heading(entry)
            events.append(EntryOpened(unclosed[entry.id]))
        if entry.id in unclosed and entry.text.startswith(text):
            opened, rest = unclosed.pop(entry.id), entry.text[len(text) :]
            events += [TextAdded(opened, rest)] if rest else []
            events.append(EntryClosed(opened))
        elif entry.text != text:
            diverged = True
        events += activities
    # First, because a stored call may reuse the id of one that was sent and then discarded.
    discarded = [EntryClosed(entry) for entry in unclosed.values()]
    return [*discarded, *events], diverged or bool(told)


def _replay(events: Iterable[Event]) -> tuple[dict[str, str], dict[str, Entry]]:
    """Return the text sent so far for each entry id (a result's outcome), and those open."""
    told: dict[str, str] = {}
    unclosed: dict[str, Entry] = {}
    for event in events:
        match event:
            case EntryOpened(entry):
                told.setdefault(entry.id, "")
                unclosed[entry.id] = entry
            case TextAdded(entry, text):
                told[entry.id] += text
            case EntryClosed(entry):
                del unclosed[entry.id]
            case ResultAdded(entry):
                told[entry.id] = entry.outcome
    return told, unclosed


def _length(event: Event) -> int:
    if isinstance(event, TextAdded):
        return len(event.text)
    return event.count if isinstance(event, ProgressChanged) else 1


def _last(events: Sequence[Event], length: int) -> list[Event]:
    tail: list[Event] = []
    for event in reversed(events):
        if length <= 0:
            break
        if isinstance(event, TextAdded) and len(event.text) > length:
            tail.append(TextAdded(event.entry, event.text[-length:]))
        elif isinstance(event, ProgressChanged):
            tail.append(replace(event, count=min(event.count, length)))
        else:
            tail.append(event)
        length -= _length(event)
    return tail[::-1]
