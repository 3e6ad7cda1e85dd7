"""One live run, from its committed prompt to its stored answer. No socket is involved."""

import asyncio
import logging
from dataclasses import replace
from typing import Any, Self

from channels.db import aclose_old_connections
from django.db import InterfaceError, OperationalError
from django.dispatch import Signal
from pydantic_ai.exceptions import RunCancelled

from conversation_kit import signals
from conversation_kit.concurrency.sharing import working_for
from conversation_kit.concurrency.tasks import give_a_moment
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused
from conversation_kit.middleware import limits
from conversation_kit.models import Run
from conversation_kit.text.cleaning import database_safe

from . import api_keys, approvals, failures, inputs, titles
from .admission import readmit
from .agent.call import AgentCall
from .checkpoints import Checkpoint
from .claim import Claim
from .ending import Ending
from .events import SiteEvent
from .hub import Hub
from .leases import Lease
from .settle import announce_run, settle

logger = logging.getLogger("conversation_kit")

#: How long an agent gets to wind down, in case a tool ignores its cancellation.
CANCEL_SECONDS = 1.0
#: How long to keep trying to store an answer before leaving it to its checkpoint.
SETTLE_SECONDS = 60.0


class Runner:
    """Executes one claim in this process, and settles it however it ends."""

    task: asyncio.Task[None]

    def __init__(self, hub: Hub, claim: Claim) -> None:
        # Reference cycles keep an ended run until a full collection. So it must not hold the
        # thread's text, whether directly or through the quotas, or old copies would pile up.
        request = replace(claim.request, stored=claim.request.stored.without_text(), quotas=())
        claim = replace(claim, request=request)
        self.hub, self.claim, self.request, self.run = hub, claim, request, claim.run
        self.log = hub.broadcaster.log_for(claim.run, claim.request.thread_id, claim.opening)
        self.call = AgentCall(claim, self.log, self._write_ahead)
        self.lease = Lease(
            run=claim.run.pk,
            revision=lambda: self.call.revision,
            checkpoint=lambda: Checkpoint(self.call.progress(), self.log.since(1)).dump(),
            halt=self.halt,
        )
        #: What the agent raised, if it did.
        self.error: Exception | None = None
        #: ``Thread.handover`` when the run was stored.
        self.handover = ""
        self._halted: asyncio.Future[Ending] = hub.loop.create_future()

    def start(self) -> Self:
        self.hub.runners.add(self)
        self.hub.heartbeat.hold(self.lease)
        self.hub.broadcaster.introduce(self.log, self.request)
        with working_for(self.run.payer, self.log.thread_id):
            self.task = self.hub.spawn(self._execute(), localized=True)
        return self

    def halt(self, status: Run.Status, cause: str = "") -> bool:
        """End the run early. Returns false if it is ending already."""
        if self._halted.done():
            return False
        cause = "interrupted" if status == Run.Status.INTERRUPTED else cause
        self._halted.set_result(Ending(status=status, cause=cause))
        return True

    async def _execute(self) -> None:
        try:
            await self._announce(signals.run_started, self.run)
            ending = await self._answer()
            progress, usage = self.call.progress(), self.call.measured_usage()
            delegated = self.call.delegated_usage()
            await self._store(replace(ending, progress=progress, usage=usage, delegated=delegated))
        finally:
            self.hub.heartbeat.release(self.lease)
            self.hub.runners.discard(self)
            self.hub.broadcaster.hand_over(self.log)
        if self.run.retried:
            self.hub.changed(self.log.thread_id)
        if self.call.hooks.begun:  # A tool's async ORM calls leave their connection open.
            await aclose_old_connections()

    async def _answer(self) -> Ending:
        if self.claim.still_waiting:  # Nothing runs, so there is nothing to halt.
            return Ending(status=Run.Status.PAUSED)
        if self.run.kind != Run.Kind.ANSWER:
            return Ending(status=Run.Status.FINISHED)
        if self.run.stop_requested or self.request.stored.handover:  # Between two attempts.
            return Ending(status=Run.Status.STOPPED)
        if self._halted.done():
            return self._halted.result()
        answering = asyncio.create_task(self._call_agent())
        timer = self.hub.loop.call_later(
            conf.MAX_RUN_SECONDS, self.halt, Run.Status.FAILED, "timeout"
        )
        try:
            await asyncio.wait([answering, self._halted], return_when=asyncio.FIRST_COMPLETED)
        finally:
            timer.cancel()
            answering.cancel()
            self._halted.cancel()
        if not answering.done():
            await asyncio.wait([answering], timeout=CANCEL_SECONDS)
        if not self._halted.cancelled():
            finished = answering.done() and not answering.cancelled() and answering.result()
            if not finished or finished.status != Run.Status.FINISHED:
                return self._halted.result()
        return Ending(status=Run.Status.STOPPED) if answering.cancelled() else answering.result()

    async def _call_agent(self) -> Ending:
        try:
            if ending := await self._check_again():
                return ending
            await self.call.run()
            if deferred := self.call.deferred:
                asked = await approvals.ask(self.request, deferred, self.call.hooks.tools)
                return Ending(status=Run.Status.PAUSED, asked=asked)
        except RunCancelled:  # By one of the agent's own tools or hooks.
            return Ending(status=Run.Status.STOPPED)
        except Exception as error:
            self.error, cause = error, failures.cause_of(error)
            summary = f"Run {self.run} on thread {self.log.thread_id} failed: {cause}"
            api_keys.log_failure(summary, error, self.call.model)
            details = api_keys.hidden_in(f"{type(error).__name__}: {error}", self.call.model)
            return Ending(
                status=Run.Status.FAILED,
                cause=cause,
                error=database_safe(details[:10_000]),
                retry_after=failures.retry_after(error),
            )
        if cause := self.call.fault:
            logger.warning("Run %s on thread %s failed: %s", self.run, self.log.thread_id, cause)
            return Ending(status=Run.Status.FAILED, cause=cause)
        return Ending(status=Run.Status.FINISHED)

    async def _check_again(self) -> Ending | None:
        """End a request that has lost its access, or its budget, while it waited."""
        if self.request.waited or self.run.attempt > 1:
            try:
                self.request = await readmit(self.request)
                self.call.claim = replace(self.claim, request=self.request)
                if not ((stored := inputs.load(self.run.input)) and stored.by_approver):
                    await limits.check_budgets(self.request)
            except Refused as refusal:
                return Ending(status=Run.Status.FAILED, cause=refusal.code, error=refusal.message)
            except (InterfaceError, OperationalError):  # Not the agent's fault, and it passes.
                logger.warning("Cannot check run %s again", self.run, exc_info=True)
                return Ending(status=Run.Status.INTERRUPTED, cause="interrupted")
        return None

    async def _announce(self, signal: Signal, run: Run) -> None:
        """Send a signal, and wait for its receivers unless the run is halted."""
        if signal.has_listeners(Run) and run.kind == Run.Kind.ANSWER:
            sending = self.hub.spawn(announce_run(signal, run), localized=True)
            waits: list[asyncio.Future[Any]] = [sending, self._halted]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await (sending if self._halted.cancelled() else give_a_moment(sending))

    async def _write_ahead(self) -> None:
        await self.hub.heartbeat.save(self.lease)
        if self._halted.done():  # That write may have found the run stopped, or taken over.
            raise asyncio.CancelledError

    async def _store(self, ending: Ending) -> None:
        output, events = self.call.structured_output, self.log.since(1)
        if output is not None or any(isinstance(event, SiteEvent) for event in events):
            ending = replace(
                ending, last_checkpoint=Checkpoint(events=events, output=output).dump()
            )
        deadline, pause = self.hub.loop.time() + SETTLE_SECONDS, 0.1
        while True:
            try:
                stored = await settle(self.run, ending, self._announce)
                break
            except Exception:
                if self.hub.loop.time() > deadline:
                    logger.exception("Left run %s to be settled from its checkpoint", self.run)
                    self.log.abandon("not_saved")
                    return
                logger.warning("Could not store run %s; retrying", self.run, exc_info=pause == 0.1)
                self.call.revision += 1  # If only the store is down, the checkpoint gets it all.
                await asyncio.sleep(pause)
                pause = min(pause * 2, 2)
        if stored is not None:
            titles.begin(self.hub, self.run, self.request, stored.messages)
            pending = self.claim.calls if self.claim.still_waiting else ending.asked
            self.handover = stored.handover
            self.log.finish(self.run, stored.messages, pending, output)
