"""One live run, from its committed prompt to its stored answer. No socket is involved."""

import asyncio
import logging
from dataclasses import replace
from functools import partial
from typing import Any

from django.db import InterfaceError, OperationalError
from django.dispatch import Signal
from pydantic_ai.exceptions import RunCancelled

from conversation_kit import signals
from conversation_kit.agent import api_keys, failures
from conversation_kit.agent.around import around_run
from conversation_kit.agent.call import AgentCall
from conversation_kit.agent.claims import Claim
from conversation_kit.agent.metering import OverBudget
from conversation_kit.assistants import run_seconds
from conversation_kit.billing import budgets
from conversation_kit.broadcast.checkpoints import Checkpoint
from conversation_kit.broadcast.events import SiteEvent
from conversation_kit.broadcast.log import RunLog
from conversation_kit.concurrency.tasks import Background, give_a_moment
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.exceptions import Refused
from conversation_kit.middleware import limits
from conversation_kit.models import Run
from conversation_kit.text.cleaning import database_safe

from . import approvals, inputs
from .announcing import announce_run
from .changes import Ending
from .leases import RETRY_SECONDS, Heartbeat, Lease
from .lifecycle import Settled, note_call, note_usage, settle
from .preparing import prepare_again

logger = logging.getLogger("conversation_kit")

#: How long an agent gets to wind down, in case a tool ignores its cancellation.
CANCEL_SECONDS = 1.0
POLL_SECONDS = 0.05
#: How long to keep trying to store an answer before leaving it to its checkpoint.
SETTLE_SECONDS = 60.0


class Runner:
    """Executes one claim in this process, and settles it however it ends."""

    task: asyncio.Task[None]

    def __init__(self, claim: Claim, log: RunLog, heartbeat: Heartbeat, tasks: Background) -> None:
        # Reference cycles keep an ended run until a full collection. So it must not hold the
        # thread's text, whether directly or through the quotas, or old copies would pile up.
        request = replace(claim.request, stored=claim.request.stored.without_text(), quotas=())
        claim = replace(claim, request=request)
        self.claim, self.request, self.run, self.log = claim, request, claim.run, log
        self._heartbeat, self._tasks = heartbeat, tasks
        note = partial(note_call, claim.run)
        self.call = AgentCall(claim, self.log, self._write_ahead, note, self._check_budgets)
        self.lease = Lease(
            run=claim.run.pk,
            revision=lambda: self.call.revision,
            checkpoint=lambda: Checkpoint(self.call.progress(), self.log.since(1)).dump(),
            used=partial(self.call.meter.used, under_way=False),
            halt=self.halt,
        )
        #: What the agent raised, if it did.
        self.error: Exception | None = None
        #: The run as it was stored, once it is.
        self.stored: Settled | None = None
        self._halted: asyncio.Future[Ending] = tasks.loop.create_future()
        heartbeat.hold(self.lease)

    @property
    def handover(self) -> str:
        return self.stored.handover if self.stored else ""

    def halt(self, status: Run.Status, cause: str = "") -> bool:
        """End the run early. Returns false if it is ending already."""
        if self._halted.done():
            return False
        cause = "interrupted" if status == Run.Status.INTERRUPTED else cause
        self._halted.set_result(Ending(status=status, cause=cause))
        return True

    async def execute(self) -> None:
        try:
            await self._announce(signals.run_started, self.run)
            ending = await self._answer()
            await self._store(replace(ending, progress=self.call.progress()))
        finally:
            self._heartbeat.release(self.lease)

    async def _answer(self) -> Ending:
        if self.claim.still_waiting:  # Nothing runs, so there is nothing to halt.
            return Ending(status=Run.Status.PAUSED)
        if self.run.kind != Run.Kind.ANSWER:
            return Ending(status=Run.Status.FINISHED)
        if self.run.stop_requested:  # Between two attempts.
            return Ending(status=Run.Status.STOPPED)
        if self._halted.done():
            return self._halted.result()
        answering = asyncio.create_task(self._attempt())
        timer = self._tasks.loop.call_later(
            run_seconds(self.run.agent), self.halt, Run.Status.FAILED, "timeout"
        )
        try:
            await asyncio.wait([answering, self._halted], return_when=asyncio.FIRST_COMPLETED)
            while not answering.done() and self._stop_waits(until=timer.when()):
                await asyncio.wait([answering], timeout=POLL_SECONDS)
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

    def _stop_waits(self, until: float) -> bool:
        """A stop lets an approved or destructive call end, so that its outcome is known."""
        is_stop = self._halted.result().status == Run.Status.STOPPED and not self.lease.lost
        return is_stop and self.call.awaits_lasting_call and self._tasks.loop.time() < until

    async def _attempt(self) -> Ending:
        try:
            return await self._check_again() or await around_run(self.request, self._call_agent)
        except Exception as error:
            return self._failed(error)

    async def _call_agent(self) -> Ending:
        try:
            await self.call.run()
            if deferred := self.call.deferred:
                asked = await approvals.ask(self.request, deferred, self.call.hooks.tools)
                return Ending(status=Run.Status.PAUSED, asked=asked)
        except RunCancelled:  # By one of the agent's own tools or hooks.
            return Ending(status=Run.Status.STOPPED)
        except OverBudget as error:
            return Ending(status=Run.Status.FAILED, cause="over_budget", error=error.told)
        except Exception as error:
            return self._failed(error)  # Here, so that it is logged with the site's own tags.
        if cause := self.call.fault:
            logger.warning("Run %s on thread %s failed: %s", self.run, self.log.thread_id, cause)
            return Ending(status=Run.Status.FAILED, cause=cause)
        return Ending(status=Run.Status.FINISHED)

    def _failed(self, error: Exception) -> Ending:
        self.error, cause = error, failures.cause_of(error)
        summary = f"Run {self.run} on thread {self.log.thread_id} failed: {cause}"
        api_keys.log_failure(summary, error)
        details = api_keys.hidden_in(f"{type(error).__name__}: {error}", error)
        return Ending(
            status=Run.Status.FAILED,
            cause=cause,
            error=database_safe(details[:10_000]),
            retry_after=failures.retry_after(error),
        )

    async def _check_again(self) -> Ending | None:
        """End a request that has lost its access, or its budget, while it waited."""
        if self.request.work:
            try:
                self.request = await prepare_again(self.request)
                if not ((stored := inputs.load(self.run.input)) and stored.by_approver):
                    self.request = replace(self.request, caps=await limits.caps_on(self.request))
                    if self.request.caps:
                        await in_database_thread(budgets.check, self.request.caps)
                self.call.claim = replace(self.claim, request=self.request)
            except Refused as refusal:
                return Ending(status=Run.Status.FAILED, cause=refusal.code, error=refusal.message)
            except (InterfaceError, OperationalError):  # Not the agent's fault, and it passes.
                logger.warning("Cannot check run %s again", self.run, exc_info=True)
                return Ending(status=Run.Status.INTERRUPTED, cause="interrupted")
        return None

    async def _check_budgets(self) -> None:
        """Show other runs what this one has used, and end it if together that is too much."""
        while caps := self.request.caps:
            try:
                await in_database_thread(note_usage, self.run, self.call.meter.used())
                return await in_database_thread(budgets.check, caps, self.run.started_at)
            except Refused as refusal:
                raise OverBudget(refusal.message) from None
            except (InterfaceError, OperationalError):  # It waits, as a tool's call would.
                await asyncio.sleep(RETRY_SECONDS)
        return None

    async def _announce(self, signal: Signal, run: Run) -> None:
        """Send a signal, and wait for its receivers unless the run is halted."""
        if signal.has_listeners(Run) and run.kind == Run.Kind.ANSWER:
            sending = self._tasks.spawn(announce_run(signal, run), localized=True)
            waits: list[asyncio.Future[Any]] = [sending, self._halted]
            await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await (sending if self._halted.cancelled() else give_a_moment(sending))

    async def _write_ahead(self) -> bool:
        """Save the checkpoint, and say whether the run may go on."""
        await self._heartbeat.save(self.lease)
        return not self._halted.done()  # That write may have found it stopped, or taken over.

    async def _store(self, ending: Ending) -> None:
        output, events = self.call.structured_output, self.log.since(1)
        if output is not None or any(isinstance(event, SiteEvent) for event in events):
            ending = replace(
                ending, last_checkpoint=Checkpoint(events=events, output=output).dump()
            )
        deadline, pause = self._tasks.loop.time() + SETTLE_SECONDS, 0.1
        while True:
            try:
                self.stored = await settle(self.run, ending)
                break
            except Exception:
                if self._tasks.loop.time() > deadline:
                    logger.exception("Left run %s to be settled from its checkpoint", self.run)
                    self.log.abandon("not_saved")
                    return
                logger.warning("Could not store run %s; retrying", self.run, exc_info=pause == 0.1)
                self.call.revision += 1  # If only the store is down, the checkpoint gets it all.
                await asyncio.sleep(pause)
                pause = min(pause * 2, 2)
        if not self.run.live:
            await self._announce(signals.run_finished, self.run)
        if self.stored:
            pending = [*self.claim.pending, *ending.asked]
            self.log.finish(self.run, self.stored.messages, pending, output)
