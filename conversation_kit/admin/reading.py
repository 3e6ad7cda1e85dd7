"""What a thread's page shows: the transcript, with runs, feedback and replaced turns in place."""

import base64
import hashlib
import heapq
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django.core.paginator import Paginator
from django.db.models.functions import Length
from django.http import HttpRequest
from django.urls import NoReverseMatch
from django.utils.html import escape
from django.utils.safestring import SafeString
from pydantic_ai.messages import ModelMessage

from conversation_kit import markdown
from conversation_kit.broadcast.checkpoints import Checkpoint
from conversation_kit.conversations.backends import StoreFailed, get_backend
from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.history.transcript import Entry
from conversation_kit.models import ArchivedTurn, Feedback, Run, Thread
from conversation_kit.models.runs import waiting_attempts, waiting_posts
from conversation_kit.rendering import documents
from conversation_kit.runs import queue
from conversation_kit.text.cleaning import database_safe
from conversation_kit.transports.ag_ui import encoder

from . import figures
from .activities import ShownActivity
from .landing import Sought, archived_entries, archived_messages
from .marking import marked

logger = logging.getLogger("conversation_kit")

ENTRIES_PER_PAGE = 50
RUNS_PER_PAGE = 20
#: Longer texts are cut on the page, and whole in the downloads.
MAX_CHARACTERS = 100_000
MAX_RAW_CHARACTERS = 20_000
PICTURES = {"image/png", "image/jpeg", "image/gif", "image/webp"}


@dataclass(frozen=True, slots=True)
class ShownFile:
    """A file of an entry, with its address if it can be fetched."""

    label: str
    url: str = ""
    is_picture: bool = False


@dataclass(frozen=True, slots=True)
class ShownRun:
    """A run, with its figures written out."""

    run: Run

    @property
    def tokens(self) -> str:
        return f"{figures.number(self.run.input_tokens)} + {figures.number(self.run.output_tokens)}"

    @property
    def cost(self) -> str:
        return figures.dollars(self.run.cost, self.run.cost is None)

    @property
    def seconds(self) -> float | None:
        start, end = self.run.started_at, self.run.finished_at
        return (end - start).total_seconds() if end else None


@dataclass(frozen=True, kw_only=True, slots=True)
class ShownEntry:
    """An entry, with all that the page says about it."""

    entry: Entry
    speaker: str
    #: The model that wrote an answer.
    model: str
    html: SafeString
    is_markdown: bool
    is_cut: bool
    is_sought: bool
    tool_name: SafeString
    remarks: Sequence[str]
    files: Sequence[ShownFile]
    activities: Sequence[ShownActivity]
    feedback: Feedback | None


Item = Entry | ArchivedTurn | ShownRun


class Reader:
    """The words of one thread. Only for staff who may read them."""

    def __init__(self, thread: Thread, runs: Sequence[ShownRun], sought: Sought) -> None:
        self.thread, self.sought = thread, sought
        self.found: Entry | None = None
        try:
            self.record = ParsedHistory.parse(get_backend().read_text(thread.pk))
        except StoreFailed as error:
            logger.exception("The admin could not show thread %s", thread.pk)
            self.record = ParsedHistory(problem=str(error))
        self.entries = transcript.entries(self.record.messages, staff=True)
        self.standing = {entry.id for entry in self.entries}
        self.runs = {str(shown.run.key): shown for shown in runs}
        self.feedback = {feedback.message_id: feedback for feedback in thread.feedback.all()}

    def context(self, request: HttpRequest) -> dict[str, Any]:
        timeline = list(self._timeline())
        pages = paged(request, "page", timeline, ENTRIES_PER_PAGE, showing=self._seek(timeline))
        raw = self.record.text or ""
        return {
            "pages": pages,
            "items": [self._item(item) for item in pages["page"]],
            "unsettled": [] if pages["page"].has_next() else self._unsettled(),
            "waiting": queue.waiting_on(self.thread.pk),
            "waiting_posts": [
                self._shown(entry)
                for post in waiting_posts().filter(thread=self.thread).order_by("pk")
                for entry in transcript.entries(ParsedHistory.parse(post.messages).messages)
            ],
            "problem": self.record.problem,
            "raw": database_safe(raw[:MAX_RAW_CHARACTERS]),
            "raw_is_cut": len(raw) > MAX_RAW_CHARACTERS,
        }

    def _seek(self, timeline: Sequence[Item]) -> int:
        """Find the entry that was sought, and return its item's index, or else the last."""
        if self.sought:
            places = [(n, entry) for n, item in enumerate(timeline) for entry in _entries_in(item)]
            self.found = self.sought.among([entry for _, entry in places])
            return next((n for n, entry in places if entry is self.found), len(timeline) - 1)
        return len(timeline) - 1

    def _timeline(self) -> Iterator[Item]:
        messages = self.record.messages
        last_messages = {message.run_id: index for index, message in enumerate(messages)}
        turns = self.thread.archived_turns.defer("messages").order_by("position", "pk")
        ends = sorted((at, key) for key, at in last_messages.items() if key in self.runs)
        placed: Iterator[tuple[int, Any]] = heapq.merge(  # Stable, so ties keep this order.
            ((turn.position, turn) for turn in turns),
            ((entry.position[0], entry) for entry in self.entries),
            ((index, self.runs[key]) for index, key in ends),
            key=lambda pair: pair[0],
        )
        return (item for _, item in placed)

    def _item(self, item: Item) -> dict[str, Any]:
        if isinstance(item, Entry):
            return {"shown": self._shown(item, self.record.messages, stored=True)}
        if isinstance(item, ShownRun):
            return {"run": item}
        messages = archived_messages(item)
        entries = [self._shown(e, messages) for e in transcript.entries(messages, staff=True)]
        is_open = any(e.is_sought or e.feedback or "<mark>" in e.html for e in entries)
        return {"turn": item, "entries": entries, "is_open": is_open}

    def _unsettled(self) -> list[ShownEntry]:
        """Return the live run's question, and its answer as of the last checkpoint."""
        waiting = waiting_attempts().filter(thread=self.thread).first()
        run = waiting.as_attempt() if waiting else self.thread.runs.filter(live=True).first()
        if run is None:
            return []
        asked = transcript.entries(ParsedHistory.parse(run.prompt).messages, staff=True)
        so_far = transcript.entries(Checkpoint.of(run).progress.messages, staff=True)
        answer = [entry for entry in so_far if entry.kind not in {"user", "system"}]
        return [self._shown(entry) for entry in [*asked, *answer]]

    def _shown(
        self, entry: Entry, source: Sequence[ModelMessage] = (), *, stored: bool = False
    ) -> ShownEntry:
        text, terms = documents.readable(entry), self.sought.terms
        is_superseded = not stored and entry.id in self.standing  # Another has taken its id.
        is_markdown = entry.kind in {"assistant", "reasoning"}
        html = (markdown.render if is_markdown else escape)(text[:MAX_CHARACTERS])
        message = source[entry.position[0]] if source and entry.kind == "assistant" else None
        return ShownEntry(
            entry=entry,
            speaker=documents.speaker(entry),
            model=getattr(message, "model_name", None) or "",
            html=marked(html, terms),
            is_markdown=is_markdown,
            is_sought=entry == self.found,
            tool_name=marked(escape(entry.tool_name), terms),
            is_cut=len(text) > MAX_CHARACTERS,
            remarks=documents.remarks(entry),
            files=[self._file(entry, n, stored) for n in range(len(entry.files))],
            activities=[ShownActivity.of(activity) for activity in entry.activities],
            feedback=None if is_superseded else self.feedback.get(entry.id),
        )

    def _file(self, entry: Entry, number: int, stored: bool) -> ShownFile:
        file = entry.files[number]
        label, is_picture = file.name or file.url or file.media_type, file.media_type in PICTURES
        if file.url:  # On another site: offered, and never fetched unasked.
            is_web = file.url.lower().startswith(("http://", "https://"))
            return ShownFile(label, file.url if is_web else "")
        try:
            if stored or file.attachment_id:
                return ShownFile(label, encoder.file_url(entry, number, self.thread.pk), is_picture)
        except NoReverseMatch:  # The site has not included the kit's URLs.
            pass
        if is_picture and file.data:
            data = base64.b64encode(file.data).decode()
            return ShownFile(label, f"data:{file.media_type};base64,{data}", is_picture)
        return ShownFile(label)


def version_of(thread: Thread) -> str:
    """Return a text that changes whenever the thread's page would."""
    runs = thread.runs.order_by("-pk").values_list("pk", "status", Length("checkpoint"))
    rows = [runs[:1], thread.feedback.values_list("pk", "created_at").order_by("pk")]
    rows.append(thread.pending_work.values_list("pk").order_by("pk"))
    state = (thread.updated_at, thread.title, thread.handover, thread.taken_by_id, *map(list, rows))
    return hashlib.sha256(repr(state).encode()).hexdigest()


def _entries_in(item: Item) -> Sequence[Entry]:
    if isinstance(item, ArchivedTurn):
        return archived_entries(item)
    return [item] if isinstance(item, Entry) else []


def paged(
    request: HttpRequest, name: str, items: Any, size: int, *, showing: int = 0
) -> dict[str, Any]:
    """Return the page that the query parameter ``name`` asks for, and links to the others.

    Without the parameter, it is the page that has the item at the index ``showing``.
    """
    paginator = Paginator(items, size, orphans=size // 2)
    page = paginator.get_page(request.GET.get(name, showing // size + 1))
    links = []
    for number in paginator.get_elided_page_range(page.number):
        query = request.GET.copy()
        query[name] = str(number)
        is_link = isinstance(number, int) and number != page.number
        links.append((number, f"?{query.urlencode()}#{name}" if is_link else ""))
    return {"page": page, "links": links}
