"""May this actor do this to this thread?

An actor is an owner, who reaches their own threads for as long as they may chat about the subject,
or a member of staff, who may do what their permissions allow to the threads in their scope.
Who pays is a separate matter: see ``Identity.payer``.
"""

from collections.abc import Mapping
from typing import Any, Literal, Protocol

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils.module_loading import import_string
from django.utils.translation import gettext

from conversation_kit.assistants import PendingCall, call_hook, call_hook_blocking, get_assistant
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.conf import conf
from conversation_kit.conversations.threads import StoredThread, read_thread
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.identity import Identity, User
from conversation_kit.models import Approval, Attachment, Run, Thread
from conversation_kit.requests import RunRequest

from . import subjects

StaffAction = Literal["view", "read", "stop", "approve", "reply", "delete"]

#: The permissions that each action of staff needs, besides ``view``, which any of them gives.
STAFF_PERMISSIONS: Mapping[StaffAction, list[str]] = {
    "view": ["view_thread"],
    "read": ["read_thread"],
    "stop": ["stop_thread"],
    # A call's arguments are words, and nobody should approve what they cannot see.
    "approve": ["approve_thread", "read_thread"],
    "reply": ["reply_thread", "read_thread"],
    "delete": ["delete_thread"],
}


class Owned(Protocol):
    """A thread's row, or as much of it as says whose it is."""

    @property
    def owner_id(self) -> Any: ...
    @property
    def guest(self) -> str: ...


def owner_columns(identity: Identity) -> dict[str, Any]:
    """Return what a thread or an upload holds if it is theirs."""
    if identity.user.pk is not None:
        return {"owner_id": identity.user.pk}
    return {"owner_id": None, "guest": identity.guest}


def owns(identity: Identity, thread: Owned) -> bool:
    return all(getattr(thread, name) == value for name, value in owner_columns(identity).items())


def owner_of(thread_id: str) -> Identity | None:
    """Return who a thread's runs are for, when nobody in particular is asking."""
    threads = Thread.objects.select_related("owner").defer("conversation")
    if (row := threads.filter(pk=thread_id).first()) is None:
        return None
    if row.owner:
        return Identity(user=row.owner)
    if row.guest:
        network = row.runs.exclude(payer="").values_list("payer", flat=True).last()
        return Identity(guest=row.guest, network=network or "")
    return Identity()


def own_threads(identity: Identity) -> QuerySet[Thread]:
    return Thread.objects.filter(_owned_by(identity))


def open_threads(identity: Identity) -> QuerySet[Thread]:
    """Return their own threads, without those whose subject they have lost. Calls hooks."""
    return own_threads(identity).filter(subjects.still_open(identity))


def own_attachments(identity: Identity) -> QuerySet[Attachment]:
    return Attachment.objects.filter(_owned_by(identity))


async def open_thread(thread_id: str, identity: Identity) -> StoredThread:
    """Read a thread that is open to them, or new. Any other raises ``ThreadNotFound``."""
    stored = await own_thread(thread_id, identity)
    await subjects.asubject_for(RunRequest(thread_id=thread_id, identity=identity), stored.row)
    return stored


async def own_thread(thread_id: str, identity: Identity) -> StoredThread:
    """``open_thread``, for a caller that looks the subject up itself."""
    stored = await read_thread(thread_id)
    check_owns(thread_id, identity, stored.row, stored.history.text)
    return stored


def check_owns(
    thread_id: str, identity: Identity, row: Thread | None, text: str | None = None
) -> None:
    # Text that was put straight into the store has no owner, and is not there for the taking.
    thread = row or (None if text is None else Thread())
    if thread and not owns(identity, thread):
        raise ThreadNotFound(thread_id)


def staff_may(user: User, action: StaffAction) -> bool:
    def has(codename: str) -> bool:
        return bool(user.has_perm(f"conversation_kit.{codename}"))

    if action == "view":  # Whoever may do anything with threads has to be able to find them.
        return any(has(needed[0]) for needed in STAFF_PERMISSIONS.values())
    return all(map(has, STAFF_PERMISSIONS[action]))


def in_staff_scope(user: User, threads: QuerySet[Thread]) -> QuerySet[Thread]:
    """Narrow threads to those that ``CONVERSATION_KIT_STAFF_SCOPE`` lets this person reach."""
    scope = _staff_scope(user)
    # By key, since its joins must not repeat a row.
    return threads if scope is None else threads.filter(pk__in=scope.values("pk"))


def _staff_scope(user: User) -> QuerySet[Thread] | None:
    """Return ``None`` for no limit, as when the site's function filters nothing out."""
    if not conf.STAFF_SCOPE:
        return None
    scope = call_hook_blocking(import_string(conf.STAFF_SCOPE), user, Thread.objects.all())
    if not (isinstance(scope, QuerySet) and issubclass(scope.model, Thread)):
        raise TypeError("CONVERSATION_KIT_STAFF_SCOPE has to return a queryset of threads.")
    query = scope.query
    is_narrowed = query.where or query.is_sliced or query.combinator or query.distinct_fields
    return scope if is_narrowed else None


def reaches(user: User, thread_id: str) -> bool:
    thread = Thread.objects.filter(pk=thread_id)
    return not conf.STAFF_SCOPE or in_staff_scope(user, thread).exists()


def of_threads_in_scope(user: User) -> Q:
    """Match the rows that belong to a thread in this person's scope."""
    return Q() if (scope := _staff_scope(user)) is None else Q(thread__in=scope.values("pk"))


def usage_in_scope(user: User) -> Q:
    """Match the usage of the threads in their scope, and of those threads' billing accounts."""
    if not (of_threads := of_threads_in_scope(user)):
        return of_threads
    accounts = Run.objects.filter(of_threads).exclude(account="").values("account")
    return of_threads | Q(account__in=accounts)


def reads_as_staff(identity: Identity) -> bool:
    """Whether they may read other people's threads outside the admin, such as their files."""
    return getattr(identity.user, "is_staff", False) and staff_may(identity.user, "read")


def readable_threads(identity: Identity) -> QuerySet[Thread]:
    own = open_threads(identity)
    if not reads_as_staff(identity):
        return own
    return own | in_staff_scope(identity.user, Thread.objects.all())


def reads_as_staff_in(identity: Identity, thread_id: str) -> bool:
    """Whether they may also read what the thread's owner is not shown."""
    return reads_as_staff(identity) and reaches(identity.user, thread_id)


def readable_attachments(identity: Identity) -> QuerySet[Attachment]:
    sent = Exists(readable_threads(identity).filter(pk=OuterRef("thread")))
    return Attachment.objects.filter(Q(_owned_by(identity), thread=None) | sent)


def may_delete(alias: str) -> bool:
    return alias not in conf.AGENTS or get_assistant(alias).allow_delete


def check_may_delete(alias: str) -> None:
    if not may_delete(alias):
        raise Refused("forbidden", gettext("This chat cannot be deleted."))


def check_may_attach(alias: str) -> None:
    """An upload need not name its agent. Then it is enough that one of them takes files."""
    aliases = [alias] if alias in conf.AGENTS else conf.AGENTS
    if not any(get_assistant(alias).allow_attachments for alias in aliases):
        raise Refused("forbidden", gettext("This chat does not take files."))


def check_may_redo(alias: str) -> None:
    if not get_assistant(alias).allow_redo:
        raise Refused("forbidden", gettext("Messages in this chat cannot be edited or redone."))


async def check_in_scope(actor: User, thread_id: str) -> None:
    """For someone who acts on another's thread from outside the admin."""
    if conf.STAFF_SCOPE and not await in_site_thread(reaches, actor, thread_id):
        raise ThreadNotFound(thread_id)


async def check_may_chat(request: RunRequest) -> None:
    if not await call_hook(get_assistant(request.agent).can_chat, request.user):
        raise _no_access()


async def check_may_still_chat(request: RunRequest) -> None:
    """For a request that was stored, and whose sender is not here to show their sign-in."""
    is_deactivated = request.user.pk is not None and not request.user.is_active
    if is_deactivated or request.agent not in conf.AGENTS:
        raise _no_access()
    await check_may_chat(request)


async def may_approve(
    actor: User, request: RunRequest, approval: Approval, arguments: Mapping[str, Any]
) -> bool:
    call = PendingCall(
        name=approval.tool_name,
        arguments=arguments,
        thread_id=request.thread_id,
        owner=request.user,
    )
    return bool(await call_hook(get_assistant(request.agent).can_approve, actor, call))


def _no_access() -> Refused:
    return Refused("forbidden", gettext("You do not have access to this assistant."))


def _owned_by(identity: Identity) -> Q:
    return Q(**owner_columns(identity))
