"""A thread's entries, arranged as the page arranges them, for a template that runs no script."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from conversation_kit import markdown
from conversation_kit.history import endings
from conversation_kit.history.activities import StoredCard, StoredDownload, StoredSource
from conversation_kit.history.transcript import Entry

from . import cards
from .documents import readable

STATES = {
    "": _("Waiting"),
    "later": _("Its result follows later"),
    "success": _("Done"),
    "failed": _("Failed"),
    "denied": _("Denied"),
    "withdrawn": _("Withdrawn"),
    "interrupted": _("Interrupted"),
    "retried": _("Retried"),
    "skipped": _("Skipped"),
}
ENDINGS = {
    "stopped": _("This answer was stopped."),
    "truncated": _("This answer reached its length limit."),
}


@dataclass(slots=True)
class Row:
    """A message or a thought, or a tool's call with its result."""

    entry: Entry
    result: Entry | None = None

    @property
    def text(self) -> str:
        is_markdown = self.entry.kind in {"assistant", "reasoning"}
        return markdown.render(self.entry.text) if is_markdown else readable(self.entry)

    @property
    def label(self) -> str:
        return str(capfirst(self.entry.tool_name.replace("_", " ")))

    @property
    def state(self) -> str:
        if self.result is None:
            return ""
        return "withdrawn" if self.result.withdrawn else self.result.outcome

    @property
    def state_in_words(self) -> str:
        return str(STATES.get(self.state, self.state))

    @property
    def result_text(self) -> str:
        return readable(self.result) if self.result else ""

    @property
    def cards(self) -> list[str]:
        return [cards.render(a) for a in self._last.activities if isinstance(a, StoredCard)]

    @property
    def files(self) -> list[str]:
        """Only names: the files themselves stay their owner's."""
        made = (a.name for a in self._last.activities if isinstance(a, StoredDownload))
        return [*(file.name or file.media_type for file in self._last.files), *made]

    @property
    def _last(self) -> Entry:
        return self.result or self.entry


@dataclass(slots=True)
class Turn:
    """A question and all that answers it."""

    rows: list[Row] = field(default_factory=list)
    sources: list[StoredSource] = field(default_factory=list)
    ending: str = ""
    ending_in_words: str = ""


def turns_of(entries: Iterable[Entry]) -> list[Turn]:
    turns: list[Turn] = []
    calls: dict[str, Row] = {}
    for entry in entries:
        if entry.kind == "user" or not turns:
            turns.append(Turn())
        turn = turns[-1]
        if entry.kind != "result":
            turn.rows.append(row := Row(entry))
            calls[entry.tool_call_id] = row
        elif call := calls.get(entry.tool_call_id):
            call.result = entry
        for source in (a for a in entry.activities if isinstance(a, StoredSource)):
            if not any(_is_same(source, listed) for listed in turn.sources):
                turn.sources.append(source)
        if entry.ending:
            turn.ending = entry.ending
            turn.ending_in_words = str(
                ENDINGS.get(entry.ending) or entry.message or endings.message_for(entry.cause)
            )
    return turns


def _is_same(one: StoredSource, other: StoredSource) -> bool:
    return (one.url or one.title or one.excerpt) == (other.url or other.title or other.excerpt)
