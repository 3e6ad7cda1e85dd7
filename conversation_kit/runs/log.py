"""A run's AG-UI events, in a form that anyone can join at any point."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Sequence
from typing import Any

from pydantic_ai.messages import ModelMessage
from pydantic_core import to_json

from conversation_kit.history import transcript
from conversation_kit.models import Approval, Run
from conversation_kit.transports.ag_ui import encoder
from conversation_kit.transports.ag_ui.encoder import Event

from . import failures

# A character can take six bytes in JSON, and this many still fit in a frame.
MAX_DELTA_CHARS = 64 * 1024

DELTA_TYPES = frozenset(encoder.DELTA_TYPES.values())
FINAL_TYPES = frozenset({"RUN_FINISHED", "RUN_ERROR"})


class RunLog:
    """Append-only, with each message's deltas merged.

    A position counts the characters of deltas and one for every other event, so it means the
    same in every process however the deltas were cut. Copies of the log, from the channel layer
    or a checkpoint, can therefore arrive late, twice or not at all, with no gap and no repeat.
    """

    def __init__(self, run: Run, thread_id: str, opening: Sequence[ModelMessage]) -> None:
        self.number, self.key, self.run_id = run.pk, run.key, run.client_id
        self.thread_id, self.replaces = thread_id, run.replaces
        self.position = 0
        self.ended = False
        #: What is stored differs from the events, so clients redraw after them.
        self.diverged = False
        self._events: list[Event] = []
        self._changed = asyncio.Event()
        prompts = (e for e in self._own_entries(opening) if e.kind == "user")
        self.append([encoder.run_started(thread_id, run.client_id, next(prompts, None))])

    def append(self, events: Iterable[Event]) -> None:
        if self.ended:
            return
        for event in events:
            if event["type"] in DELTA_TYPES:
                self._append_delta(event)
            else:
                self._events.append(event)
                self.ended = event["type"] in FINAL_TYPES
            self.position += _length(event)
        self._changed.set()
        self._changed.clear()

    def merge(self, start: int, events: Sequence[Event]) -> bool:
        """Take what is new from another copy's events. Returns false if they leave a gap."""
        if start > self.position:
            return False
        self.append(_last(events, start + sum(map(_length, events)) - self.position))
        return True

    def since(self, position: int) -> list[Event]:
        return _last(self._events, self.position - position)

    async def follow(self, position: int = 0) -> AsyncIterator[list[Event]]:
        """Yield the events from a position to the run's end. Slow readers get larger deltas."""
        while position < self.position or not self.ended:
            if position < self.position:
                events, position = self.since(position), self.position
                yield events
            else:
                await self._changed.wait()

    def finish(
        self,
        run: Run,
        messages: Sequence[ModelMessage],
        pending: Sequence[Approval] = (),
        output: Any = None,
    ) -> None:
        """End the log with whatever the stored messages have that it lacks."""
        if not self.ended:
            entries = self._own_entries(messages)
            events, self.diverged = encoder.remainder(self._events, entries)
            self.diverged |= bool(self.replaces and not entries)  # The old turn stayed.
            self.append([*events, self._final_event(run, pending, output)])

    def abandon(self, code: str) -> None:
        self.append([failures.error_event(code)])

    def _own_entries(self, messages: Sequence[ModelMessage]) -> list[transcript.Entry]:
        key = str(self.key)
        return transcript.entries([message for message in messages if message.run_id == key])

    def _append_delta(self, event: Event) -> None:
        text, last = event["delta"], self._events[-1]
        if last == event | {"delta": last.get("delta")}:
            text = self._events.pop()["delta"] + text
        # New dictionaries, because readers may still hold the old one.
        cuts = range(0, len(text), MAX_DELTA_CHARS)
        self._events += [event | {"delta": text[cut : cut + MAX_DELTA_CHARS]} for cut in cuts]

    def _final_event(self, run: Run, pending: Sequence[Approval], output: Any) -> Event:
        if run.error_code:
            return failures.error_event(run.error_code)
        stopped = run.status == Run.Status.STOPPED
        event = encoder.run_finished(self.thread_id, self.run_id, pending, stopped=stopped)
        fits = output is not None and len(to_json(output)) <= encoder.TEXT_BYTES
        return {**event, "result": output} if fits else event


def _length(event: Event) -> int:
    return len(event["delta"]) if event["type"] in DELTA_TYPES else 1


def _last(events: Sequence[Event], length: int) -> list[Event]:
    tail = []
    for event in reversed(events):
        if length <= 0:
            break
        whole = _length(event) <= length
        tail.append(event if whole else event | {"delta": event["delta"][-length:]})
        length -= _length(event)
    return tail[::-1]
