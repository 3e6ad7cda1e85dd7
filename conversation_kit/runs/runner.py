"""One live run, from its committed prompt to its stored answer. No socket is involved."""

import asyncio
import logging
from dataclasses import replace
from typing import TYPE_CHECKING

from channels.db import aclose_old_connections
from pydantic_ai.exceptions import RunCancelled
from pydantic_core import to_jsonable_python

from conversation_kit import signals
from conversation_kit.conf import conf
from conversation_kit.models import Run
from conversation_kit.text.cleaning import database_safe

from . import approvals, failures
from .claim import Claim
from .ending import Ending
from .journal import Checkpoint, Lease
from .log import RunLog
from .settle import announce, settle
from .turn import Turn

if TYPE_CHECKING:
    from .hub import Hub

logger = logging.getLogger("conversation_kit")

#: How long an agent gets to wind down, in case a tool ignores its cancellation.
CANCEL_SECONDS = 1.0
#: How long to keep trying to store an answer before leaving it to the journal.
SETTLE_SECONDS = 60.0


class Runner:
    def __init__(self, hub: "Hub", claim: Claim) -> None:
        self.hub, self.claim, self.request, self.run = hub, claim, claim.request, claim.run
        self.log = RunLog(claim.run, claim.request.thread_id, claim.opening)
        self.turn = Turn(claim, self.log, self._before_tool)
        self.lease = Lease(
            run=claim.run.pk,
            revision=lambda: self.turn.revision,
            checkpoint=lambda: Checkpoint(self.turn.messages(), self.log.since(1)).dump(),
            halt=self.halt,
        )
        self._halted: asyncio.Future[Ending] = asyncio.get_running_loop().create_future()
        hub.runners.add(self)
        hub.heartbeat.hold(self.lease)
        hub.audience.introduce(self.log, claim.request)
        self.task = hub.spawn(self._live(), localized=True)

    def halt(self, status: Run.Status, code: str = "") -> None:
        """End the run early, unless it is ending already."""
        if status == Run.Status.INTERRUPTED:
            code = "interrupted"
        if not self._halted.done():
            self._halted.set_result(Ending(status=status, code=code))

    async def _live(self) -> None:
        try:
            await announce(signals.run_started, self.run)
            ending = await self._answer()
            messages, usage = self.turn.messages(), self.turn.measured_usage()
            await self._store(replace(ending, messages=messages, usage=usage))
        finally:
            self.hub.heartbeat.release(self.lease)
            self.hub.runners.discard(self)
            self.hub.audience.hand_over(self.log)
        if self.turn.supervision.ran_tools:  # Async ORM calls leave their connection open.
            await aclose_old_connections()

    async def _before_tool(self) -> None:
        await self.hub.heartbeat.save(self.lease)
        if self._halted.done():  # That write may have found the run stopped, or taken over.
            raise asyncio.CancelledError

    async def _answer(self) -> Ending:
        if self.claim.still_waiting:  # Nothing runs, so there is nothing to halt.
            return Ending(status=Run.Status.PAUSED)
        answering = asyncio.create_task(self._run_agent())
        timer = asyncio.get_running_loop().call_later(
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

    async def _run_agent(self) -> Ending:
        try:
            await self.turn.run()
            if deferred := self.turn.supervision.deferred:
                asked = await approvals.ask(self.request, deferred)
                return Ending(status=Run.Status.PAUSED, asked=asked)
        except RunCancelled:  # By one of the agent's own tools or hooks.
            return Ending(status=Run.Status.STOPPED)
        except Exception as error:
            code = failures.code_for(error)
            logger.exception("Run %s on thread %s failed: %s", self.run, self.log.thread_id, code)
            text = database_safe(f"{type(error).__name__}: {error}"[:10_000])
            return Ending(status=Run.Status.FAILED, code=code, error=text)
        return Ending(status=Run.Status.FINISHED)

    async def _store(self, ending: Ending) -> None:
        loop = asyncio.get_running_loop()
        deadline, pause = loop.time() + SETTLE_SECONDS, 0.1
        while True:
            try:
                stored = await settle(self.run, ending)
                break
            except Exception:
                if loop.time() > deadline:
                    logger.exception("Left run %s to be settled from its journal", self.run)
                    self.log.abandon("not_saved")
                    return
                logger.warning("Could not store run %s; retrying", self.run, exc_info=pause == 0.1)
                self.turn.revision += 1  # If only the store is down, the journal gets the answer.
                await asyncio.sleep(pause)
                pause = min(pause * 2, 2)
        if stored is not None:
            pending = self.claim.calls if self.claim.still_waiting else ending.asked
            output = to_jsonable_python(self.turn.structured_output, bytes_mode="base64")
            self.log.finish(self.run, stored, pending, output)
