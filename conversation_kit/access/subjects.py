"""Which of the site's objects someone may chat about. The assistant's ``get_subjects`` says."""

from typing import Any

from django.core.exceptions import ValidationError
from django.db import router
from django.db.models import Model, Q, QuerySet
from django.http import Http404

from conversation_kit.assistants import call_hook, call_hook_blocking, get_assistant, is_default
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.conf import conf
from conversation_kit.identity import Identity
from conversation_kit.models import Thread
from conversation_kit.models.subjects import MAX_SUBJECT_KEY_CHARS, being_about, key_of, type_of

Subjects = QuerySet[Any] | None


def in_use() -> bool:
    return not all(is_default(get_assistant(alias).get_subjects) for alias in conf.AGENTS)


def offered_to(identity: Identity, alias: str) -> Subjects:
    if alias not in conf.AGENTS:
        return None
    return _usable(call_hook_blocking(get_assistant(alias).get_subjects, identity.user), identity)


async def aoffered_to(identity: Identity, alias: str) -> Subjects:
    if alias not in conf.AGENTS:
        return None
    return _usable(await call_hook(get_assistant(alias).get_subjects, identity.user), identity)


def find(subjects: Subjects, key: str) -> Model | None:
    """Look a key up as a client sent it."""
    if subjects is None or "\0" in key or len(key) > MAX_SUBJECT_KEY_CHARS:
        return None
    # Not from a replica, which may lack a new object or still show an old membership.
    primary = subjects.using(subjects._db or router.db_for_write(subjects.model))  # type: ignore[attr-defined]
    try:
        found: Model | None = next(iter(primary.filter(pk=key)[:1]), None)
    except (ValueError, ValidationError):  # It is not that kind of key.
        return None
    if found is not None:
        type_of(subjects.model)  # Cached from here on, so that async code can compare types.
    return found


def named(identity: Identity, alias: str, key: str) -> Model:
    """Return the subject that a request to a view names."""
    if (subject := find(offered_to(identity, alias), key)) is None:
        raise Http404
    return subject


async def afind(identity: Identity, alias: str, key: str) -> Model | None:
    subjects = await aoffered_to(identity, alias)
    return None if subjects is None else await in_site_thread(find, subjects, key)


def is_about(thread: Thread, subject: Model) -> bool:
    theirs = type_of(subject._meta.model).pk, key_of(subject)
    return (thread.subject_type_id, thread.subject_id) == theirs


def still_open(identity: Identity) -> Q:
    """Match the threads that have no subject, or one that their assistant still offers."""
    condition = Q(subject_type=None)
    for alias in conf.AGENTS:
        if (subjects := offered_to(identity, alias)) is not None:
            condition |= Q(agent=alias) & being_about(subjects)
    return condition


def _usable(subjects: object, identity: Identity) -> Subjects:
    if subjects is None:
        return None
    if not isinstance(subjects, QuerySet):
        raise TypeError(f"get_subjects returns a queryset or None, not {type(subjects).__name__}.")
    is_the_site = identity.user.pk is None and not identity.guest
    return subjects.model._base_manager.all() if is_the_site else subjects
