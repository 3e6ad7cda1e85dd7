"""The way in for every request: access, the middleware, and then ``lifecycle.advance``."""

import asyncio
import logging
import uuid
from dataclasses import replace
from functools import partial

from django.db import Error as DatabaseError
from django.db.models import Q

from conversation_kit.access import policy
from conversation_kit.agent.claims import Claim
from conversation_kit.billing import budgets
from conversation_kit.concurrency.sharing import working_for
from conversation_kit.concurrency.workers import in_database_thread, in_site_thread
from conversation_kit.conf import conf
from conversation_kit.conversations.threads import StoredThread
from conversation_kit.db.transactions import kit_connection
from conversation_kit.exceptions import Refused, ThreadNotFound, busy, duplicate, unavailable
from conversation_kit.identity import Identity
from conversation_kit.middleware import screening
from conversation_kit.middleware.chain import chain
from conversation_kit.middleware.limits import RateLimit
from conversation_kit.models import Run, Thread
from conversation_kit.models.subjects import key_of
from conversation_kit.requests import RunRequest

from . import approvals, lifecycle
from .announcing import announce_refusal
from .execute import Runner
from .hub import get_hub, nudge
from .lifecycle import Queued
from .preparing import prepare

logger = logging.getLogger("conversation_kit")

ADVANCE_TRIES = 5


async def start(request: RunRequest) -> Runner | Queued:
    """Commit a request, and set its run going or leave it waiting.

    Raises ``Refused`` or ``ThreadNotFound``.
    """
    try:
        with working_for(request.identity.payer, request.thread_id):
            request = await prepare(request, await read(request))
            started: Runner | Queued = await chain(tuple(conf.MIDDLEWARE), _screen_and_commit)(
                request
            )
    except ThreadNotFound:
        raise
    except Refused as refusal:
        if not request.work:  # It may yet be accepted, and ``dispatch`` knows.
            await announce_refusal(request, refusal)
        raise
    except Exception as error:
        logger.exception("Could not start a run on thread %s", request.thread_id)
        raise unavailable() from error
    return started


async def stop(thread_id: str, identity: Identity, run_id: str | None = None) -> None:
    """Stop the thread's answer, or withdraw a waiting prompt, if it is theirs."""
    runner = get_hub().runner_on(thread_id)
    if runner and runner.request.identity.owner_key == identity.owner_key:
        is_meant = run_id in {None, runner.run.client_id, runner.run.request_id}
        if is_meant and runner.halt(Run.Status.STOPPED):
            return
    await in_database_thread(request_stop, thread_id, run_id=run_id, identity=identity)


def request_stop(
    thread_id: str, *, run_id: str | None = None, identity: Identity | None = None
) -> bool:
    """``stop`` from sync code, in the caller's transaction. Says if there was anything to stop."""
    owner = Q(**policy.owner_columns(identity)) if identity else Q()
    if found := lifecycle.request_stop(thread_id, run_id, owner):
        kit_connection().on_commit(partial(nudge, thread_id))
    return found


async def read(request: RunRequest) -> StoredThread:
    stored = await policy.own_thread(request.thread_id, request.identity)
    if stored.live and await get_hub().recover(request.thread_id):
        stored = await policy.own_thread(request.thread_id, request.identity)
    return stored


async def _screen_and_commit(request: RunRequest) -> Runner | Queued:
    """The handler after the last middleware. A submitted prompt was screened as it came."""
    if screening.is_on(request.agent) and not request.work:
        await in_database_thread(_check_limits_early, request)
        request = await in_site_thread(screening.screened, request)
    return await commit(request)


def _check_limits_early(request: RunRequest) -> None:
    """Spare the hook a request that ``advance`` would refuse. The site's quotas run only there."""
    try:
        for quota in request.quotas:
            if isinstance(quota, RateLimit):
                quota()
        budgets.check(request.caps)
    except Refused:
        # A client that sends a request again has to learn that the first was accepted.
        if Run.objects.filter(thread=request.thread_id, client_id=request.run_id).exists():
            raise duplicate() from None
        approvals.refuse_repeats(request)
        raise


async def commit(request: RunRequest) -> Runner | Queued:
    # Shielded: a caller that goes away must not leave a committed prompt with nobody running it.
    return await asyncio.shield(get_hub().spawn(_commit(request), localized=True))


async def _commit(request: RunRequest) -> Runner | Queued:
    hub, key = get_hub(), request.work.run_key() if request.work else uuid.uuid4()
    if hub.draining:
        raise unavailable()
    with hub.claiming(key):
        outcome = await _advance(request, key, hub.id)
        if isinstance(outcome, Claim):
            return hub.run(outcome)
    nudge(request.thread_id)
    return outcome


async def _advance(request: RunRequest, key: uuid.UUID, holder: uuid.UUID) -> Claim | Queued:
    for tries_left in reversed(range(ADVANCE_TRIES)):
        request = await approvals.authorize(request)
        try:
            return await in_database_thread(lifecycle.advance, request, key, holder)
        except lifecycle.Outdated:
            pass
        except DatabaseError:  # Lost a race to create the thread, or had a dead connection.
            if not tries_left:
                raise
        stored = await read(request)
        if stored.row and not request.stored.row and not _was_meant(stored.row, request):
            break  # Created meanwhile, with rules that this request has not passed.
        request = replace(request, stored=stored)
    raise busy()


def _was_meant(thread: Thread, request: RunRequest) -> bool:
    key = None if request.subject is None else key_of(request.subject)
    return (thread.agent, thread.subject_id) == (request.agent, key)
