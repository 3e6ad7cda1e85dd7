"""Searching threads. The database narrows the field, and the parsed words decide."""

import json
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import BooleanField, ExpressionWrapper, Q
from django.http import HttpRequest
from django.utils.text import smart_split, unescape_string_literal
from django.utils.translation import gettext_lazy as _

from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.models import Feedback
from conversation_kit.rendering.documents import readable
from conversation_kit.storage.backends import StoreFailed, get_backend
from conversation_kit.text.cleaning import database_safe

from .listing import Threads

#: The most conversations that one search opens.
MAX_OPENED = 1000
MAX_TERMS = 10

logger = logging.getLogger("conversation_kit")


class Found(NamedTuple):
    threads: Threads
    #: False when older threads that might match were left unopened.
    complete: bool = True
    #: How many threads the store could not load.
    failed: int = 0


class ScopeFilter(admin.SimpleListFilter):
    """Holds the choice only. The search itself acts on it."""

    title = _("where to search")
    parameter_name = "scope"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("labels", _("Not in the conversation"))]

    def queryset(self, request: HttpRequest, queryset: Threads) -> Threads:
        return queryset


def terms_of(query: str) -> list[str]:
    """Split as Django's admin does: on spaces, except within quotes."""
    terms = []
    for term in smart_split(database_safe(query)):
        with suppress(ValueError):
            term = unescape_string_literal(term)
        terms.append(term)
    return [term for term in dict.fromkeys(terms) if term.strip()]


def by_labels(threads: Threads, terms: Sequence[str], *, may_read: bool) -> Found:
    return Found(threads.filter(*(_labelled(term, may_read=may_read) for term in terms)))


def by_words(threads: Threads, terms: Sequence[str]) -> Found:
    """Find the threads that have each term, in a label or in the conversation."""
    labelled = [_labelled(term, may_read=True) for term in terms]
    candidates = threads.exclude(*labelled)
    if get_backend().keeps_text_in_row:
        pairs = zip(labelled, terms, strict=True)
        candidates = candidates.filter(*(label | _might_hold(term) for label, term in pairs))
    flags = [ExpressionWrapper(label, BooleanField()) for label in labelled]
    rows = list(candidates.order_by("-updated_at").values_list("pk", *flags)[: MAX_OPENED + 1])
    matches, failed = [], 0
    for thread_id, *in_labels in rows[:MAX_OPENED]:
        try:
            words = _folded(
                "\n".join(_words(ParsedHistory.parse(get_backend().read_text(thread_id))))
            )
        except StoreFailed:
            logger.exception("A search left out thread %s", thread_id)
            failed += 1
            continue
        if all(hit or _folded(term) in words for term, hit in zip(terms, in_labels, strict=True)):
            matches.append(thread_id)
    found = threads.filter(Q(*labelled) | Q(pk__in=matches))
    return Found(found, len(rows) <= MAX_OPENED, failed)


def _labelled(term: str, *, may_read: bool) -> Q:
    users = get_user_model()
    names = {users.USERNAME_FIELD, users.get_email_field_name()}
    fields = [field.name for field in users._meta.concrete_fields if field.name in names]
    named = Q(*((f"{field}__icontains", term) for field in fields), _connector=Q.OR)
    found = Q(pk__icontains=term) | Q(owner__in=users._default_manager.filter(named))
    if may_read:
        commented = Feedback.objects.filter(comment__icontains=term).values("thread")
        found |= Q(title__icontains=term) | Q(pk__in=commented)
    return found


def _might_hold(term: str) -> Q:
    """Match the JSON text that could hold a term, however its writer escaped it."""
    condition = Q(conversation__isnull=False)
    for word in re.findall(r"[^\W_]+|[^\x00-\x7f\ufffd]", term)[:3]:
        # Databases fold the case of neither escapes nor, on SQLite, anything beyond ASCII.
        cases = {word} if word.isascii() else {word, word.lower(), word.upper(), word.title()}
        escaped = {json.dumps(case)[1:-1] for case in cases}
        twice = {text.replace("\\", "\\\\") for text in escaped}  # A call's arguments, as a string.
        spellings = sorted(cases | escaped | twice)
        condition &= Q(*(("conversation__icontains", text) for text in spellings), _connector=Q.OR)
    return condition


def _words(record: ParsedHistory) -> Iterator[str]:
    if record.problem:
        yield record.text or ""
    for entry in transcript.newest_first(record.messages, staff=True):
        if entry.kind != "system":  # It is the same in every thread.
            yield from (readable(entry), entry.tool_name, *(file.name for file in entry.files))


def _folded(text: str) -> str:
    return " ".join(database_safe(text).casefold().split())
