"""Which of the site's objects someone may chat about. The assistant's ``get_subjects`` says."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import Model, Q, QuerySet
from django.http import Http404
from django.utils.translation import gettext

from conversation_kit.assistants import call_hook_blocking, get_assistant, is_default
from conversation_kit.concurrency.workers import in_database_thread, in_site_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.identity import Identity
from conversation_kit.models import Thread
from conversation_kit.models.subjects import MAX_SUBJECT_KEY_CHARS, being_about, key_of, type_of
from conversation_kit.requests import RunRequest

Subjects = QuerySet[Any] | None


class SubjectLost(ThreadNotFound):
    """The thread is theirs, but what it is about no longer is."""


def owner_lost_subject() -> Refused:
    """What ``SubjectLost`` means to someone who acts on the thread, and is not its owner."""
    return Refused(
        "forbidden", gettext("The chat's owner no longer has access to what it is about.")
    )


def has_subjects(alias: str) -> bool:
    return alias in conf.AGENTS and not is_default(get_assistant(alias).get_subjects)


def in_use() -> bool:
    return any(map(has_subjects, conf.AGENTS))


def offered_to(identity: Identity, alias: str) -> Subjects:
    if alias not in conf.AGENTS:
        return None
    subjects: object = call_hook_blocking(get_assistant(alias).get_subjects, identity.user)
    if subjects is None:
        return None
    if not isinstance(subjects, QuerySet):
        raise TypeError(f"get_subjects returns a queryset or None, not {type(subjects).__name__}.")
    is_the_site = identity.user.pk is None and not identity.guest
    everything = subjects.model._base_manager.all()
    if subjects.query.is_sliced or subjects.query.combinator:  # Neither can be filtered.
        subjects = everything.filter(pk__in=[subject.pk for subject in subjects])
    return everything if is_the_site else subjects


def still_open(identity: Identity) -> Q:
    """Match the threads that have no subject, or one that their assistant still offers."""
    condition = Q(subject_type=None)
    for alias in conf.AGENTS:
        if (subjects := offered_to(identity, alias)) is not None:
            condition |= Q(agent=alias) & being_about(subjects)
    return condition


def named(identity: Identity, alias: str, key: str) -> Model:
    """Return the subject that a request to a view names."""
    if (subject := _find(offered_to(identity, alias), key)) is None:
        raise Http404
    return subject


def subject_for(request: RunRequest, thread: Thread | None) -> Model | None:
    """Return what a thread is about, or will be. Raises ``ThreadNotFound`` unless theirs."""
    own_key = (thread and thread.subject_id) or ""
    if not (own_key or request.subject_key):
        return None
    subjects = offered_to(request.identity, thread.agent if thread else request.agent)
    own = _find(subjects, own_key)
    if own_key and not is_about(thread, own):
        raise SubjectLost(request.thread_id)
    if not request.subject_key:
        return own
    asked = own if request.subject_key == own_key else _find(subjects, request.subject_key)
    # From Python comes the object itself, and another model may have the same key.
    if asked is None or request.subject not in (None, asked) or own not in (None, asked):
        raise ThreadNotFound(request.thread_id)
    return own if thread else asked


async def asubject_for(request: RunRequest, thread: Thread | None) -> Model | None:
    if not (request.subject_key or (thread and thread.subject_id)):
        return None
    return await in_site_thread(subject_for, request, thread)


def check_needs_none(request: RunRequest) -> None:
    """Refuse a new thread without a subject, if its assistant has subjects."""
    if offered_to(request.identity, request.agent) is not None:
        raise Refused("invalid", gettext("A new chat with this assistant needs a subject."))


def is_about(thread: Thread | None, subject: Model | None) -> bool:
    if thread is None or subject is None:
        return False
    theirs = type_of(subject._meta.model).pk, key_of(subject)
    return (thread.subject_type_id, thread.subject_id) == theirs


class SubjectWatch:
    """Asks again, for as long as a socket or a stream is open, whether the subject is theirs."""

    def __init__(self) -> None:
        self._thread: Thread | None = None  # Kept, since its subject never changes.

    async def check(self, request: RunRequest) -> None:
        if self._thread is None and (request.subject_key or in_use()):
            rows = Thread.objects.filter(pk=request.thread_id)
            columns = rows.only("agent", "subject_type", "subject_id")
            self._thread = await in_database_thread(columns.first)
        await asubject_for(request, self._thread)


def _find(subjects: Subjects, key: str) -> Model | None:
    """Look a key up as a client sent it."""
    if subjects is None or "\0" in key or not 0 < len(key) <= MAX_SUBJECT_KEY_CHARS:
        return None
    # Not from a replica, which may lack a new object or still show an old membership.
    primary = subjects.using(subjects._db or router.db_for_write(subjects.model))  # type: ignore[attr-defined]
    try:
        found: Model | None = next(iter(primary.filter(pk=key)[:1]), None)
    except (ValueError, ValidationError):  # It is not that kind of key.
        return None
    return found
