"""``chat``'s functions that call no model: posting, and handing a thread to a person and back."""

import uuid

from asgiref.sync import sync_to_async
from django.db.models import Model
from django.utils.translation import gettext

from conversation_kit import runs
from conversation_kit.access import policy
from conversation_kit.assistants import Assistant, call_hook_blocking, get_assistant
from conversation_kit.concurrency import blocking
from conversation_kit.conf import conf
from conversation_kit.db.transactions import kit_connection
from conversation_kit.exceptions import ThreadNotFound
from conversation_kit.identity import User
from conversation_kit.middleware import limits
from conversation_kit.models import Thread
from conversation_kit.runs import handover, new_threads
from conversation_kit.runs.hub import loop_answering
from conversation_kit.text.cleaning import as_title, database_safe

from . import arguments as checked
from . import calls
from .arguments import Id

MAX_NAME_CHARS = 100


def post(
    thread_id: Id,
    text: str,
    *,
    by: User = None,
    user: User = None,
    agent: str = "default",
    subject: Model | None = None,
    post_id: Id | None = None,
) -> bool:
    """Add a message from the site, or from the person ``by``, and call no model.

    It is written in the caller's transaction, if there is one. The same ``post_id`` posts once,
    and then returns ``False``. Raises ``Refused`` or ``ThreadNotFound``.
    """
    is_new, due = _write(thread_id, text, by, user, agent, subject, post_id)
    if due:
        _deliver(due)
    return is_new


async def apost(
    thread_id: Id,
    text: str,
    *,
    by: User = None,
    user: User = None,
    agent: str = "default",
    subject: Model | None = None,
    post_id: Id | None = None,
) -> bool:
    """The async form of ``post``."""
    is_new, due = await sync_to_async(_write)(thread_id, text, by, user, agent, subject, post_id)
    if due:
        await runs.deliver_posts(due)
    return is_new


def hand_over(thread_id: Id, *, reason: str = "") -> None:
    """Have the thread wait for a person. From a tool, that run still finishes its answer."""
    handover.hand_over(checked.thread_id(thread_id), checked.text("reason", reason))


async def ahand_over(thread_id: Id, *, reason: str = "") -> None:
    """The async form of ``hand_over``."""
    await sync_to_async(hand_over)(thread_id, reason=reason)


def take_over(thread_id: Id, *, by: User, instead_of: User = None) -> bool:
    """Give the thread to a person, and stop its live run. Returns ``False`` if they had it.

    Raises ``Refused`` if someone else has it, unless that is the person ``instead_of``.
    """
    threads = Thread.objects.defer("conversation")
    if (thread := threads.filter(pk=checked.thread_id(thread_id)).first()) is None:
        raise ThreadNotFound(thread_id)
    person = checked.saved_user(by)
    colleague = None if instead_of is None else checked.saved_user(instead_of)
    return handover.take_over(thread.pk, person, _name_in(thread, person), colleague)


async def atake_over(thread_id: Id, *, by: User, instead_of: User = None) -> bool:
    """The async form of ``take_over``."""
    return await sync_to_async(take_over)(thread_id, by=by, instead_of=instead_of)


def hand_back(thread_id: Id) -> bool:
    """Give the thread to the assistant, from the next prompt on. Returns ``False`` if it had it."""
    return handover.hand_back(checked.thread_id(thread_id))


async def ahand_back(thread_id: Id) -> bool:
    """The async form of ``hand_back``."""
    return await sync_to_async(hand_back)(thread_id)


def _write(
    thread_id: Id,
    text: str,
    by: User,
    user: User,
    agent: str,
    subject: Model | None,
    post_id: Id | None,
) -> tuple[bool, str]:
    """Return whether the post is new and, unless it has yet to be committed, the thread's id."""
    author = None if by is None else checked.saved_user(by)
    key = str(uuid.uuid4()) if post_id is None else checked.identifier("post_id", post_id)
    request = calls.asking(thread_id, text, user, agent, None, subject).for_owner()
    limits.check_sizes(request)
    with new_threads.own_or_new(request, title=as_title(request.prompt)) as thread:
        name = _name_in(thread, author) if author else ""
        is_new = runs.post(thread, request.prompt, key, author, name)
    if not checked.in_transaction():
        return is_new, request.thread_id
    kit_connection().on_commit(lambda: _deliver(thread.pk), robust=True)
    return is_new, ""


def _deliver(thread_id: str) -> None:
    loop = loop_answering(thread_id) or blocking.callers_loop()
    blocking.submit(runs.deliver_posts(thread_id), loop).result()


def _name_in(thread: Thread, person: User) -> str:
    """Return a person's display name, if the thread is one that they may reach."""
    if person.pk != thread.owner_id and not policy.reaches(person, thread.pk):
        raise ThreadNotFound(thread.pk)
    assistant = get_assistant(thread.agent) if thread.agent in conf.AGENTS else Assistant()
    name = call_hook_blocking(assistant.get_display_name, person)
    return database_safe(str(name).strip() or gettext("Support"))[:MAX_NAME_CHARS]
