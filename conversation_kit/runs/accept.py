"""The way in for every request: access, the middleware, and then the claim."""

import asyncio
import logging
import uuid
from dataclasses import replace

from django.db import Error as DatabaseError

from conversation_kit import signals
from conversation_kit.access import policy
from conversation_kit.concurrency.sharing import working_for
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, ThreadNotFound, busy, unavailable
from conversation_kit.identity import Identity
from conversation_kit.middleware.chain import chain
from conversation_kit.models import Run, Thread
from conversation_kit.models.subjects import key_of
from conversation_kit.requests import RunRequest
from conversation_kit.storage.threads import StoredThread

from . import approvals
from .admission import admit
from .claim import Claim, Outdated, claim
from .execute import Runner
from .hub import get_hub, nudge
from .queue import Queued
from .settle import announce
from .stopping import request_stop

logger = logging.getLogger("conversation_kit")

CLAIM_ATTEMPTS = 5


async def start(request: RunRequest) -> Runner | Queued:
    """Commit a request, and set its run going or leave it waiting.

    Raises ``Refused`` or ``ThreadNotFound``.
    """
    try:
        with working_for(request.identity.payer, request.thread_id):
            request = await admit(request, await read(request))
            started: Runner | Queued = await chain(tuple(conf.MIDDLEWARE), commit)(request)
    except ThreadNotFound:
        raise
    except Refused as refusal:
        if not request.waited:  # It may yet be accepted, and ``dispatch`` knows.
            await announce_refusal(request, refusal)
        raise
    except Exception as error:
        logger.exception("Could not start a run on thread %s", request.thread_id)
        raise unavailable() from error
    return started


async def stop(thread_id: str, identity: Identity, run_id: str | None = None) -> None:
    """Stop the thread's live run, or withdraw a waiting prompt, if it is theirs."""
    runner = get_hub().runner_on(thread_id)
    if runner and runner.request.identity.owner_key == identity.owner_key:
        is_meant = run_id in {None, runner.run.client_id, runner.run.request_id}
        if is_meant and runner.halt(Run.Status.STOPPED):
            return
    await in_database_thread(request_stop, thread_id, run_id=run_id, identity=identity)


async def read(request: RunRequest) -> StoredThread:
    stored = await policy.own_thread(request.thread_id, request.identity)
    if stored.live and await get_hub().recover(request.thread_id):
        stored = await policy.own_thread(request.thread_id, request.identity)
    return stored


async def commit(request: RunRequest) -> Runner | Queued:
    """The handler after the last middleware."""
    # Shielded: a caller that goes away must not leave a committed prompt with nobody running it.
    return await asyncio.shield(get_hub().spawn(_commit(request), localized=True))


async def announce_refusal(request: RunRequest, refusal: Refused) -> None:
    ids = {"thread_id": request.thread_id, "run_id": request.run_id}
    await announce(signals.run_refused, refusal=refusal, **ids)


async def _commit(request: RunRequest) -> Runner | Queued:
    hub, key = get_hub(), uuid.uuid4()
    if hub.draining:
        raise unavailable()
    with hub.claiming(key):
        claimed = await _claim(request, key, hub.id)
        if isinstance(claimed, Claim):
            return Runner(hub, claimed).start()
    nudge(request.thread_id)
    return claimed


async def _claim(request: RunRequest, key: uuid.UUID, holder: uuid.UUID) -> Claim | Queued:
    for attempts_left in reversed(range(CLAIM_ATTEMPTS)):
        await approvals.authorize(request)
        try:
            return await in_database_thread(claim, request, key, holder)
        except Outdated:
            pass
        except DatabaseError:  # Lost a race to create the thread, or had a dead connection.
            if not attempts_left:
                raise
        stored = await read(request)
        if stored.row and not request.stored.row and not _was_meant(stored.row, request):
            break  # Created meanwhile, with rules that this request has not passed.
        request = replace(request, stored=stored)
    raise busy()


def _was_meant(thread: Thread, request: RunRequest) -> bool:
    key = None if request.subject is None else key_of(request.subject)
    return (thread.agent, thread.subject_id) == (request.agent, key)
