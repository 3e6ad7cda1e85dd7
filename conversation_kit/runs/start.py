"""Starting and stopping a run."""

import asyncio
import logging
import uuid
from dataclasses import replace

from django.db import Error as DatabaseError
from django.utils.translation import gettext

from conversation_kit.access import policy
from conversation_kit.assistants import Assistant, get_assistant
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, ThreadNotFound, unavailable
from conversation_kit.identity import Identity
from conversation_kit.middleware.chain import chain
from conversation_kit.models import Run
from conversation_kit.requests import RunRequest
from conversation_kit.storage.threads import StoredThread

from . import approvals
from .claim import Claim, Outdated, claim
from .hub import get_hub, request_stop
from .runner import Runner
from .settle import recover

logger = logging.getLogger("conversation_kit")

CLAIM_ATTEMPTS = 5


async def start(request: RunRequest) -> Runner:
    """Commit the prompt and set its run going. Raises ``Refused`` or ``ThreadNotFound``."""
    try:
        stored = await _read(request)
        request = await _admit(request, stored)
        runner: Runner = await chain(tuple(conf.MIDDLEWARE), _accept)(request)
    except (Refused, ThreadNotFound):
        raise
    except Exception as error:
        logger.exception("Could not start a run on thread %s", request.thread_id)
        raise unavailable() from error
    return runner


async def stop(thread_id: str, identity: Identity, run_id: str | None = None) -> None:
    """Stop the thread's live run, if it has one and is theirs."""
    for runner in get_hub().runners:
        ours = runner.log.thread_id == thread_id and run_id in {None, runner.log.run_id}
        if ours and runner.request.identity.owner_key == identity.owner_key:
            runner.halt(Run.Status.STOPPED)
            return
    await in_database_thread(request_stop, thread_id, run_id=run_id, identity=identity)


async def _read(request: RunRequest) -> StoredThread:
    stored = await policy.open_thread(request.thread_id, request.identity)
    hub = get_hub()
    if stored.live and await recover(request.thread_id, hub.id, sparing=hub.audience.local):
        stored = await policy.open_thread(request.thread_id, request.identity)
    return stored


async def _admit(request: RunRequest, stored: StoredThread) -> RunRequest:
    alias = stored.row.agent if stored.row else request.agent
    if alias not in conf.AGENTS:
        raise Refused("invalid", gettext("This site has no agent of that name."))
    assistant: Assistant = get_assistant(alias)
    await policy.check_may_chat(replace(request, agent=alias))
    sent = request.untrusted
    return replace(
        request,
        agent=alias,
        stored=stored,
        tools=sent.tools if assistant.accept_client_tools else (),
        context=sent.context if assistant.accept_client_context else (),
        state=sent.state if assistant.accept_client_state else None,
    )


async def _accept(request: RunRequest) -> Runner:
    # Shielded: a caller that goes away must not leave a committed prompt with nobody running it.
    return await asyncio.shield(get_hub().spawn(_launch(request), localized=True))


async def _launch(request: RunRequest) -> Runner:
    hub, key = get_hub(), uuid.uuid4()
    if hub.draining:
        raise unavailable()
    hub.audience.local.add(key)
    try:
        return Runner(hub, await _claim(request, key, hub.id))
    except BaseException:
        hub.audience.local.discard(key)
        raise


async def _claim(request: RunRequest, key: uuid.UUID, holder: uuid.UUID) -> Claim:
    for attempts_left in reversed(range(CLAIM_ATTEMPTS)):
        await approvals.authorize(request)
        try:
            return await in_database_thread(claim, request, key, holder)
        except Outdated:
            pass
        except DatabaseError:  # Lost a race to create the thread, or had a dead connection.
            if not attempts_left:
                raise
        stored = await _read(request)
        if stored.row and stored.row.agent != request.agent:
            break  # Created meanwhile, for an agent whose rules this request has not passed.
        request = replace(request, stored=stored)
    raise Refused("busy", gettext("An answer is still being written."))
