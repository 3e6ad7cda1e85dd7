"""Writing an agent's events to the run's log, under the ids that the stored messages will have.

Pydantic AI's own translators make ids up at random, so a client could not match what it was
streamed with what it is sent after a reload.
"""

import logging
from collections.abc import Sequence

from ag_ui.core import BaseEvent, CustomEvent
from pydantic_ai import messages as ai
from pydantic_core import to_json

from conversation_kit.broadcast import events
from conversation_kit.broadcast.log import RunLog
from conversation_kit.history import transcript, withholding
from conversation_kit.history.transcript import Entry
from conversation_kit.text import json_values
from conversation_kit.text.cleaning import fix_surrogates

logger = logging.getLogger("conversation_kit")

# The run's own life cycle and messages are the kit's to tell.
SITE_EVENT_PREFIXES = ("CUSTOM", "STATE_", "ACTIVITY_", "STEP_", "RAW")
MAX_SITE_EVENT_BYTES = 512 * 1024


class Recorder:
    """Follows one step of the agent at a time, and logs what a reader sees of it."""

    def __init__(self, log: RunLog, opening: Sequence[ai.ModelMessage]) -> None:
        self.log = log
        self.name = transcript.EntryIds(str(log.key))
        for entry in transcript.entries([m for m in opening if m.run_id], staff=True):
            self.name.skip(entry)
        #: The response being streamed, and the results of the tools being run.
        self.parts: dict[int, ai.ModelResponsePart] = {}
        self.results: list[ai.ToolReturnPart] = []
        #: Whether the response's parts are kept out of the log until they are released.
        self.holding = False
        # By part index: its entry, and how many characters of it are in the log.
        self._entries: dict[int, Entry] = {}
        self._logged: dict[int, int] = {}
        self._open: set[int] = set()

    def record(self, event: ai.AgentStreamEvent) -> None:
        match event:
            case ai.PartDeltaEvent(index=index, delta=delta) if index in self.parts:
                self._grow(index, delta.apply(self.parts[index]))
            case ai.PartStartEvent(index=index, part=part):
                self._grow(index, part)
            case ai.PartEndEvent(part=ai.TextPart(), next_part_kind="text"):
                pass  # The next part goes on with the same message.
            case ai.PartEndEvent(index=index, part=ai.TextPart()):
                self._close(withholding.whole_text(self.parts, index)[0])
            # Parallel calls interleave, so a call's end is only certain with its response's.
            case ai.PartEndEvent(index=index, part=ai.ThinkingPart()):
                self._close(index)
            case ai.FunctionToolResultEvent(part=part) | ai.OutputToolResultEvent(part=part):
                self._record_result(part)
            case ai.ModelResponseRejectedEvent():
                self.begin_step()
            case ai.CustomEvent() if event.ui:
                payload = event.to_payload()
                if not isinstance(payload, BaseEvent):
                    payload = CustomEvent(name=event.name, value=json_values.json_safe(payload))
                self._pass_on(payload)

    def parts_in_order(self) -> list[ai.ModelResponsePart]:
        return [self.parts[index] for index in sorted(self.parts)]

    def release(self, parts: Sequence[ai.ModelResponsePart]) -> None:
        """Log these in place of the parts that were held."""
        self.begin_step()
        self.holding = False
        for index, part in enumerate(parts):
            if not isinstance(part, ai.TextPart) or not isinstance(parts[index - 1], ai.TextPart):
                self.end_step()
            self._grow(index, part)
        self.end_step()

    def record_progress(self, texts: dict[str, str]) -> None:
        self.log.append([events.ProgressChanged(str(self.log.key), texts)])

    def _record_result(self, part: ai.ToolReturnPart | ai.NativeToolReturnPart) -> None:
        if entry := transcript.entry_for(part):
            entry = self.name(entry)
            self.log.append([events.result_added(entry), *events.activities_added(entry)])
            extras = part.metadata if isinstance(part.metadata, Sequence) else [part.metadata]
            for extra in extras:
                if isinstance(extra, BaseEvent):
                    self._pass_on(extra)

    def begin_step(self) -> None:
        self.end_step()
        self.parts, self.results, self._entries, self._logged = {}, [], {}, {}

    def end_step(self) -> None:
        for index in sorted(self._open):
            self._close(index)

    def _grow(self, index: int, part: ai.ModelResponsePart) -> None:
        self.parts[index] = part
        if self.holding:
            return
        if isinstance(part, ai.NativeToolReturnPart):  # Of a tool that the provider runs itself.
            self.end_step()
            self._record_result(part)
            return
        if isinstance(part, ai.TextPart):
            index, part = withholding.whole_text(self.parts, index)
        if index not in self._entries:
            if (entry := transcript.entry_for(part)) is None:
                return
            self._entries[index] = events.heading(self.name(entry))
        if isinstance(part, ai.TextPart | ai.ThinkingPart):
            self._send(index, part.content)
        elif isinstance(part, ai.BaseToolCallPart):
            self._send(index, part.args if isinstance(part.args, str) else "")

    def _send(self, index: int, text: str) -> None:
        entry, added = self._entries[index], text[self._logged.get(index, 0) :]
        logged: list[events.Event] = [] if index in self._open else [events.EntryOpened(entry)]
        if added:
            logged.append(events.TextAdded(entry, fix_surrogates(added)))
        self._open.add(index)
        self._logged[index] = len(text)
        self.log.append(logged)

    def _close(self, index: int) -> None:
        if index in self._open:
            if isinstance(part := self.parts[index], ai.BaseToolCallPart):
                self._send(index, transcript.arguments_text(part))
            self._open.remove(index)
            self.log.append([events.EntryClosed(self._entries[index])])

    def _pass_on(self, event: BaseEvent) -> None:
        data = json_values.storable(event.model_dump(by_alias=True)) | {"type": event.type.value}
        if not data["type"].startswith(SITE_EVENT_PREFIXES):
            logger.warning("Dropped a %s event, which only the kit may send", data["type"])
        elif len(to_json(data)) > MAX_SITE_EVENT_BYTES:
            logger.warning("Dropped a %s event that is larger than a frame", data["type"])
        else:
            self.log.append([events.SiteEvent(data)])
