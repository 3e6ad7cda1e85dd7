"""The routes for an owner's threads: the list, one thread, its messages and their feedback."""

from collections.abc import Sequence
from datetime import datetime
from itertools import chain
from typing import Annotated, Any, Literal

from django.conf import settings
from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.utils import timezone
from django.utils.translation import gettext
from pydantic import BaseModel, Field, StringConstraints
from pydantic_ai.messages import ModelMessage

from conversation_kit.access import auditing, policy, subjects
from conversation_kit.conversations import archive
from conversation_kit.conversations.backends import StoreFailed, get_backend
from conversation_kit.db.transactions import lock_thread, write_transaction
from conversation_kit.exceptions import Refused, unreadable
from conversation_kit.history import ParsedHistory, paging, transcript
from conversation_kit.identity import Identity
from conversation_kit.middleware.screening import screened_text
from conversation_kit.models import Feedback, Thread
from conversation_kit.models.subjects import being_about
from conversation_kit.rendering import cards, documents
from conversation_kit.requests import RunRequest
from conversation_kit.runs.queue import waiting_on
from conversation_kit.search.finding import Search
from conversation_kit.search.terms import spans, terms_of
from conversation_kit.search.words import best_match, is_said, words_of
from conversation_kit.text.cleaning import as_title, database_safe
from conversation_kit.transports.ag_ui import encoder
from conversation_kit.transports.socket.html_frames import feedback_on, html_of

from .decorators import body_as, route

PAGE_THREADS = 30
MAX_TITLE_CHARS = 200
MAX_COMMENT_CHARS = 2000
EXCERPT_CHARS = 120
EXCERPT_LEAD_CHARS = 16


class Renaming(BaseModel):
    """The body of a request to rename a thread."""

    title: Annotated[str, StringConstraints(strip_whitespace=True, max_length=MAX_TITLE_CHARS)]


class Verdict(BaseModel):
    """The body of a request to rate an answer."""

    rating: Literal["up", "down"]
    #: Without one, an earlier comment stays only if the rating does.
    comment: str | None = Field(default=None, max_length=MAX_COMMENT_CHARS)


@route("GET")
def thread_list(request: HttpRequest, identity: Identity) -> HttpResponse:
    threads = policy.open_threads(identity).order_by("-updated_at", "-id")
    if agent := request.GET.get("agent"):
        threads = threads.filter(agent=database_safe(agent))
    if key := request.GET.get("subject"):
        threads = threads.filter(being_about(subjects.named(identity, agent or "default", key)))
    if request.GET.get("unread"):
        threads = threads.filter(unread=True)
    if cursor := request.GET.get("before"):
        threads = threads.filter(_before(cursor))
    if terms := terms_of(request.GET.get("q", "")):
        search = Search(threads, terms)
        search.in_column("title")
        search.in_conversations(staff=False)
        threads = search.found()
    columns = ["title", "updated_at", "agent", "unread", "subject_type", "subject_id"]
    rows = threads.only(*columns).prefetch_related("subject")[: PAGE_THREADS + 1]
    found: list[dict[str, Any]] = [
        {
            "id": row.pk,
            "title": row.title,
            "updatedAt": row.updated_at.isoformat(),
            "allowDelete": policy.may_delete(row.agent),
            "unread": row.unread,
            "subject": "" if row.subject is None else as_title(str(row.subject), MAX_TITLE_CHARS),
        }
        for row in rows
    ]
    older = "{updatedAt}~{id}".format(**found[-2]) if len(found) > PAGE_THREADS else None
    shown = found[:PAGE_THREADS]
    for row in shown if terms else ():
        row["match"] = _match(row["id"], terms)
        if row["match"]:
            auditing.note_read(str(row["id"]), identity.user, "page")
    return JsonResponse({"threads": shown, "older": older})


@route("PATCH", "DELETE")
def thread(request: HttpRequest, identity: Identity, thread_id: str) -> HttpResponse:
    own = _own(thread_id, identity)
    if request.method == "DELETE":
        policy.check_may_delete(get_object_or_404(own.only("agent")).agent)
        with write_transaction():
            if not own.only("pk").delete()[0]:
                raise Http404
        return HttpResponse(status=204)
    asker = RunRequest(thread_id=thread_id, identity=identity)
    title = screened_text(asker, body_as(Renaming, request).title, "prompt")
    if not (title := as_title(title, MAX_TITLE_CHARS)):
        raise Refused("invalid", gettext("The title is empty."))
    if not own.update(title=title, title_by=Thread.TitleBy.OWNER):
        raise Http404
    return JsonResponse({"id": thread_id, "title": title})


@route("GET")
def message_list(request: HttpRequest, identity: Identity, thread_id: str) -> HttpResponse:
    return _page_of(request, identity, thread_id, _messages_of(_own(thread_id, identity)))


@route("GET")
def version_counts(request: HttpRequest, identity: Identity, thread_id: str) -> HttpResponse:
    own = _own(thread_id, identity)
    if not archive.replaced(thread_id).exists():
        return JsonResponse({"counts": {}})
    versions = archive.replaced_by_question(thread_id, _messages_of(own))
    return JsonResponse({"counts": {question: len(keys) for question, keys in versions.items()}})


@route("GET")
def earlier_version(
    request: HttpRequest, identity: Identity, thread_id: str, message_id: str, number: int
) -> HttpResponse:
    """The turns that a question took the place of, as the owner saw them."""
    messages = _messages_of(_own(thread_id, identity))
    keys = archive.replaced_by_question(thread_id, messages).get(message_id, [])
    if not 1 <= number <= len(keys):
        raise Http404
    turn = get_object_or_404(archive.replaced(thread_id), pk=keys[number - 1])
    return _page_of(
        request, identity, thread_id, archive.as_it_was(messages, turn), start=turn.position
    )


def _page_of(
    request: HttpRequest,
    identity: Identity,
    thread_id: str,
    messages: Sequence[ModelMessage],
    start: int = 0,
) -> HttpResponse:
    try:
        page = paging.page(messages, request.GET.get("before"))
    except ValueError:
        raise bad_cursor() from None
    entries = cards.rendered([entry for entry in page.entries if entry.position[0] >= start])
    content: dict[str, Any] = {
        "messages": encoder.messages(entries, thread_id),
        "older": page.older if len(entries) == len(page.entries) else None,
        "html": html_of(entries) | cards.render_all(cards.cards_in(entries)),
        **feedback_on(entries, thread_id),
    }
    auditing.note_read(thread_id, identity.user, "page")
    return HttpResponse(encoder.encode(content), content_type="application/json")


@route("GET")
def waiting_prompt(
    request: HttpRequest, identity: Identity, thread_id: str, run_id: str
) -> HttpResponse:
    """The whole of a prompt, which a frame may have clipped."""
    _own(thread_id, identity)
    for waiting in waiting_on(thread_id):
        if waiting.run_id == run_id:
            auditing.note_read(thread_id, identity.user, "page")
            return JsonResponse({"prompt": waiting.prompt})
    raise Http404


@route("GET")
def download(
    request: HttpRequest, identity: Identity, thread_id: str, extension: str
) -> HttpResponse:
    """The owner's copy of a thread: what the page shows them, and no more."""
    if extension not in {"json", "md"}:
        raise Http404
    own = _own(thread_id, identity)
    row, entries = (
        get_object_or_404(own.defer("conversation")),
        transcript.entries(_messages_of(own)),
    )
    write = documents.as_json if extension == "json" else documents.as_markdown
    auditing.note_read(thread_id, identity.user, "download")
    return documents.as_download(write(row, entries), thread_id, extension)


@route("PUT", "DELETE")
def feedback(
    request: HttpRequest, identity: Identity, thread_id: str, message_id: str
) -> HttpResponse:
    own = _own(thread_id, identity)
    entry = transcript.find(_messages_of(own), message_id)
    if entry is None or entry.kind not in {"assistant", "call"}:
        raise Http404
    verdict = body_as(Verdict, request) if request.method == "PUT" else None
    if verdict and verdict.comment:
        asker = RunRequest(thread_id=thread_id, identity=identity)
        verdict.comment = screened_text(asker, verdict.comment, "reason")
    answer: dict[str, Any] = {"thread_id": thread_id, "message_id": message_id}
    with write_transaction():
        if not (lock_thread(thread_id) and own.exists()):  # Deleted since it was read.
            raise Http404
        if verdict is None:
            Feedback.objects.filter(**answer).delete()
        else:
            columns: dict[str, Any] = {"rating": verdict.rating, "created_at": timezone.now()}
            if verdict.comment is not None:
                columns["comment"] = database_safe(verdict.comment).strip()
            Feedback.objects.filter(**answer).exclude(rating=verdict.rating).update(comment="")
            Feedback.objects.update_or_create(**answer, defaults=columns)
    return HttpResponse(status=204)


def readable_entry(thread_id: str, message_id: str, identity: Identity) -> transcript.Entry:
    """Find an entry for the thread's owner, or for staff who may read it."""
    staff = policy.reads_as_staff_in(identity, thread_id)
    threads = policy.readable_threads(identity).filter(pk=thread_id)
    messages = _messages_of(threads)
    earlier = (
        archive.as_it_was(messages, turn) for turn in archive.replaced(thread_id).iterator(1)
    )
    for version in chain([messages], earlier):
        if entry := transcript.find(version, message_id, staff=staff):
            return entry
    raise Http404


def _own(thread_id: str, identity: Identity) -> QuerySet[Thread]:
    """Return the thread as a plain query, which can be locked without its subject's tables."""
    if not policy.open_threads(identity).filter(pk=thread_id).exists():
        raise Http404
    return policy.own_threads(identity).filter(pk=thread_id)


def _messages_of(one_thread: QuerySet[Thread]) -> Sequence[ModelMessage]:
    if (thread_id := one_thread.values_list("pk", flat=True).first()) is None:
        raise Http404
    history = get_backend().read(thread_id)
    if history.problem:
        raise unreadable(history.problem)
    return history.messages


def _match(thread_id: str, terms: Sequence[str]) -> dict[str, Any] | None:
    """Name the message to open a found thread at, and the words in it as they were written."""
    try:
        messages = ParsedHistory.parse(get_backend().read_text(thread_id)).messages
    except StoreFailed:  # The title matched. Opening the thread will say what is wrong.
        return None
    entry = best_match(filter(is_said, transcript.newest_first(messages)), terms)
    if entry is None:
        return None
    text = words_of(entry)
    places = spans(text, terms)
    start = max(0, places[0][0] - EXCERPT_LEAD_CHARS) if places else 0
    return {
        "messageId": entry.id,
        "words": list(dict.fromkeys(text[a:b] for a, b in places)),
        "excerpt": ("…" if start else "") + as_title(text[start:], EXCERPT_CHARS),
    }


def _before(cursor: str) -> Q:
    text, _, thread_id = database_safe(cursor).partition("~")
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise bad_cursor() from None
    if bool(moment.tzinfo) != settings.USE_TZ or moment.year in {1, 9999}:
        raise bad_cursor()
    # The first half alone lets the database start in the middle of its index.
    return Q(updated_at__lte=moment) & (Q(updated_at__lt=moment) | Q(id__lt=thread_id))


def bad_cursor() -> Refused:
    return Refused("invalid", gettext("“before” is not a cursor that this site gave out."))
