"""What a live run has done so far, in the form that outlives its process."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic_ai.messages import ModelMessage
from pydantic_core import from_json, to_json

from conversation_kit import history
from conversation_kit.billing.recording import Use
from conversation_kit.history.steps import marked_if_lasting
from conversation_kit.history.withholding import without_withheld_words
from conversation_kit.models import Run

from . import events
from .events import Event

logger = logging.getLogger("conversation_kit")

VERSION = 3

#: ``repeatable``: the site says that it may run again. ``lasting``: approved, or destructive.
#: ``atomic``: lasting if it commits, and ``Run.committed`` says whether it has.
Effect = Literal["repeatable", "once", "lasting", "atomic"]
#: Stands among the calls for the agent's output function, which has no call id.
OUTPUT = ""
_USES = TypeAdapter(list[Use])


@dataclass(frozen=True, slots=True)
class Progress:
    """An answer as far as it has got."""

    #: What the agent has added.
    messages: Sequence[ModelMessage] = ()
    #: The open step's calls that have begun, by id. ``None`` if any may have.
    begun: Mapping[str, Effect] | None = field(default_factory=dict)
    #: What each model has used, the answering one first.
    used: Sequence[Use] = ()

    def effect_of(self, tool_call_id: str) -> Effect | None:
        """Return ``None`` for a call that is known not to have begun."""
        return "once" if self.begun is None else self.begun.get(tool_call_id)

    def marked(self, message: ModelMessage) -> ModelMessage:
        """Give the open step's results their effect."""
        return marked_if_lasting(message, lambda r: self.effect_of(r.tool_call_id) == "lasting")


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The value of ``Run.checkpoint``."""

    #: For whoever settles the run after a crash.
    progress: Progress = field(default_factory=Progress)
    #: The log after its first event, and the output, for watchers that the channel layer fails.
    events: Sequence[Event] = ()
    output: Any = None

    def dump(self) -> str:
        data = {
            "version": VERSION,
            "begun": self.progress.begun,
            "used": self.progress.used,
            "log": events.dump(self.events),
            "output": self.output,
        }
        messages = [*map(without_withheld_words, self.progress.messages)]
        fields = to_json(data, inf_nan_mode="null").decode()
        return f'{fields[:-1]},"messages":{history.dump(messages)}}}'

    @classmethod
    def of(cls, run: Run) -> "Checkpoint":
        if not run.checkpoint:
            return cls()
        try:
            data = from_json(run.checkpoint)
            messages = history.load(data.get("messages", []))
            if data.get("version") not in {2, VERSION}:  # Each has its messages in this place.
                return cls(Progress(messages, begun=None))
            progress = Progress(
                messages, data["begun"], _USES.validate_python(data.get("used", ()))
            )
            if data["version"] == 2:  # It names the whole run's calls, and marks no result.
                progress = Progress([*map(progress.marked, messages)], data["begun"])
            return cls(progress, events.load(data["log"]), data["output"])
        except (ValueError, TypeError, KeyError, AttributeError):
            # Raising would leave the thread busy for ever.
            logger.error("Ignored the checkpoint of run %s, which cannot be read", run)
            return cls(Progress(begun=None))
