"""Which threads hold every term of a query, in their words or in what they are known by."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from django.contrib.auth import get_user_model
from django.db.models import Exists, F, Model, OuterRef, Q, QuerySet

from conversation_kit.conversations.backends import StoreFailed, get_backend
from conversation_kit.db import encryption
from conversation_kit.db.batches import batches
from conversation_kit.db.expressions import Holds, among
from conversation_kit.history import ParsedHistory
from conversation_kit.models import ArchivedTurn, Feedback, Passage, Thread
from conversation_kit.models.words import words_fields

from . import index
from .terms import terms_in
from .words import passages

logger = logging.getLogger("conversation_kit")

Threads = QuerySet[Thread]


class Search:
    """One search of some threads. Each ``in_…`` method looks in one more place."""

    def __init__(self, threads: Threads, terms: Sequence[str]) -> None:
        self.given, self.terms = threads, terms
        self.threads = threads.order_by()
        #: For each term, the ids of the threads that have it.
        self.holders: dict[str, set[str]] = {term: set() for term in terms}
        #: How many threads the store could not load.
        self.failed = 0

    def found(self) -> Threads:
        return self.given.filter(among(self._complete())) if self.terms else self.given

    def in_column(self, name: str) -> None:
        threads = self.threads.filter(self._might_hold(Thread, [name]))
        self._note(threads.values_list("pk", name))

    def in_owners(self) -> None:
        users = get_user_model()
        wanted = {users.USERNAME_FIELD, users.get_email_field_name()}
        wanted |= {"first_name", "last_name", "name", "full_name"}
        names = [
            f.name for f in users._meta.concrete_fields if f.name in wanted and not f.is_relation
        ]
        owned = self.threads.filter(
            owner__in=users._default_manager.filter(self._might_hold(users, names))
        )
        self._note(owned.values_list("pk", *(f"owner__{name}" for name in names)))

    def in_comments(self) -> None:
        comments = Feedback.objects.filter(self._might_hold(Feedback, ["comment"]))
        self._note(comments.values_list("thread", "comment"))

    def in_conversations(self, *, staff: bool) -> None:
        """Look here last, since what was found elsewhere need not be read."""
        if get_backend().keeps_text_in_row:
            self._in_passages(staff)
        else:
            self._in_store(staff)

    def _in_passages(self, staff: bool) -> None:
        sum(index.rebuild(index.outdated(self.threads)))
        readable = Passage.objects.all() if staff else Passage.objects.filter(staff_only=False)
        if encryption.in_use():
            for batch in batches(readable.filter(thread__in=self.threads.values("pk"))):
                self._note_passages(batch)
            return
        own, candidates = readable.filter(thread=OuterRef("pk")), self.threads
        for term in sorted(self.terms, key=len, reverse=True):  # The longest is likely the rarest.
            holding = candidates.filter(Exists(own.filter(Holds(F("text"), term))))
            self.holders[term].update(holding.values_list("pk", flat=True))
            candidates = self.threads.filter(among(self.holders[term]))

    def _in_store(self, staff: bool) -> None:
        archiving = set(
            self.threads.filter(archived_turns__isnull=False).values_list("pk", flat=True)
        )
        for thread_id in set(self.threads.values_list("pk", flat=True)) - self._complete():
            try:
                history = ParsedHistory.parse(get_backend().read_text(thread_id))
            except StoreFailed:
                logger.exception("A search left out thread %s", thread_id)
                self.failed += 1
                continue
            archived = ArchivedTurn.objects.filter(thread=thread_id)
            found = passages(thread_id, history, archived if thread_id in archiving else ())
            self._note_passages(passage for passage in found if staff or not passage.staff_only)

    def _note_passages(self, found: Iterable[Passage]) -> None:
        for passage in found:
            for term in self.terms:
                if term in passage.text and not isinstance(passage.text, encryption.Sealed):
                    self.holders[term].add(passage.thread_id)

    def _complete(self) -> set[str]:
        return set.intersection(*self.holders.values())

    def _note(self, rows: Iterable[Sequence[Any]]) -> None:
        for thread_id, *values in rows:
            words = (str(v) for v in values if v and not isinstance(v, encryption.Sealed))
            for term in terms_in(" ".join(words), self.terms):
                self.holders[term].add(thread_id)

    def _might_hold(self, model: type[Model], columns: Sequence[str]) -> Q:
        """Let the database rule out plain ASCII, on which all agree. The rest is folded here."""
        if encryption.in_use() and any(field.name in columns for field in words_fields(model)):
            return Q()
        return Q(*(c for column in columns for c in self._conditions(column)), _connector=Q.OR)

    def _conditions(self, column: str) -> Iterator[tuple[str, str]]:
        yield f"{column}__regex", "[^ -~]"
        for term in filter(str.isascii, self.terms):
            yield f"{column}__icontains", max(term.split(), key=len)
