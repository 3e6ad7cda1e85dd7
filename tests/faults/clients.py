"""People with two tabs each, who note down everything that they are told."""

import asyncio
import itertools
from contextlib import suppress

from websockets.exceptions import WebSocketException

from tests.support.agents import call, say, script
from tests.support.sockets import Closed

from .checker import Finished, Told
from .cluster import Unreachable, open_socket
from .screen import BadOrder, Screen

NOT_FOUND = 4404
#: Few enough that a whole thread fits in the first frame.
MAX_TURNS = 5
RESEND_SECONDS = 2


async def until(condition, seconds=None):
    """Wait for a condition, and return whether it came true in time."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.02)
    return bool(condition())


class Tab:
    """Keeps a socket open on one thread, to whichever server will have it."""

    def __init__(self, visit):
        self.visit, self.told = visit, visit.told
        self.screen, self.socket, self.turned_away = Screen(), None, False
        #: The screen at the end of each run.
        self.ended = {}

    async def stay_open(self):
        visit = self.visit
        while True:
            with suppress(OSError, WebSocketException):
                server = visit.chance.choice(visit.cluster.servers)
                socket = await open_socket(server, self.told.thread_id, visit.cookie)
                try:
                    while True:
                        self._note(await socket.receive(timeout=None))
                        self.socket = socket
                except Closed as closed:
                    self.turned_away |= closed.code == NOT_FOUND
                except BadOrder as error:
                    self.told.problems.append(("invalid stream", str(error)))
                finally:
                    self.socket = None
                    await socket.close()
            await asyncio.sleep(0.2)

    async def send(self, frame):
        if self.socket:
            with suppress(OSError, WebSocketException):
                await self.socket.send(frame)

    async def reload(self):
        if self.socket:
            await self.socket.close()

    def _note(self, frame):
        told, run_id = self.told, self.screen.run_id or frame.get("runId")
        told.frames.append((self.visit.tabs.index(self), frame))
        self.screen.show(frame)
        match frame:
            case {"type": "RUN_STARTED"}:
                told.accepted.add(run_id)
            case {"type": "refused", "code": "duplicate"}:
                told.accepted.add(frame["runId"])
            case {"type": "refused", "code": code}:
                self.visit.refusals[frame["runId"]] = code
            case {"type": "RUN_FINISHED", "outcome": {"type": outcome}}:
                told.finished.append(Finished(run_id, outcome, self.screen.last_run))
                self.ended[run_id] = self.screen.lines
            case {"type": "RUN_ERROR"}:
                self.ended[run_id] = self.screen.lines


class Visit:
    """One thread, from its first prompt until it is left or deleted."""

    def __init__(self, cluster, cookie, thread_id, chance, patience):
        self.cluster, self.cookie, self.chance, self.patience = cluster, cookie, chance, patience
        self.told = Told(thread_id)
        self.tabs = [Tab(self), Tab(self)]
        self.refusals = {}
        self._numbers = itertools.count()

    async def pay(self):
        chance = self.chance
        turns = [self.ask, self.reload, self.stop, self.send_twice, self.send_two, self.edit]
        turns += [self.use_tool, self.approve_twice, self.approve_twice, self.resend_old]
        steps = [self.ask, *chance.choices(turns, k=chance.randrange(MAX_TURNS))]
        steps.append(self.delete if chance.random() < 0.2 else self.leave)
        async with asyncio.TaskGroup() as group:
            readers = [group.create_task(tab.stay_open()) for tab in self.tabs]
            for step in steps:
                try:
                    await asyncio.wait_for(step(), self.patience)
                except TimeoutError:
                    self.told.problems.append(("stuck", f"{step.__name__} never ended"))
                    break
            for reader in readers:
                reader.cancel()

    async def ask(self, *steps, **fields):
        return await self._see_out(await self._submit(self._prompt(*steps, **fields)))

    async def use_tool(self):
        await self.ask(call("record", label=self._label(), seconds=self.chance.random() / 2))

    async def reload(self):
        run_id = await self._submit(self._prompt())
        for tab in self.tabs:
            await asyncio.sleep(self.chance.random() / 2)
            await tab.reload()
        await self._see_out(run_id)

    async def stop(self):
        run_id = await self._submit(self._prompt(call("record", label=self._label(), seconds=0.3)))
        await asyncio.sleep(self.chance.random())
        await self.chance.choice(self.tabs).send({"type": "stop", "runId": run_id})
        await self._see_out(run_id)

    async def send_twice(self):
        await self._from_both_tabs([self._prompt()] * 2)

    async def send_two(self):
        await self._from_both_tabs([self._prompt(), self._prompt()])

    async def resend_old(self):
        run_id, prompt = self.chance.choice(list(self.told.prompts.items()))
        await self.chance.choice(self.tabs).send({"runId": run_id, "prompt": prompt})
        await self.ask()

    async def edit(self):
        shown = self.chance.choice(self.tabs).screen.messages
        if questions := [key for key, (role, _) in shown.items() if role == "user"]:
            await self.ask(replace=self.chance.choice(questions))

    async def approve_twice(self):
        await self.ask(call("refund", label=(label := self._label()), seconds=0.3))
        asked = [interrupt for tab in self.tabs for interrupt in tab.screen.interrupts]
        asked = [i for i in asked if i["metadata"]["arguments"]["label"] == label]
        if asked and self.chance.random() < 0.85:  # Otherwise the next prompt denies it.
            entry = {"interruptId": asked[0]["id"], "status": "resolved"}
            resume = [entry | {"payload": {"approved": True}}]
            frames = [{"runId": self._label(), "resume": resume} for _ in self.tabs]
            self.told.approvals[label] = [frame["runId"] for frame in frames]
            await self._from_both_tabs(frames)

    async def delete(self):
        await self._submit(self._prompt())
        await asyncio.sleep(self.chance.random())
        self.told.deleted = True
        while True:
            with suppress(Unreachable):
                server = self.chance.choice(self.cluster.servers)
                await self.cluster.call(f"delete-thread/{self.told.thread_id}", server)
                break
            await asyncio.sleep(0.2)
        await until(lambda: all(tab.turned_away for tab in self.tabs))
        stale = self._prompt()
        for tab in self.tabs:  # Each has reconnected, or been turned away again.
            await until(lambda tab=tab: tab.socket, 0.5)
            await tab.send(stale)
        await asyncio.sleep(0.2)

    async def leave(self):
        """Ask until both tabs have seen one answer out, and note what they show."""
        while True:
            run_id = await self.ask()
            await until(lambda: all(run_id in tab.ended for tab in self.tabs), 3)  # noqa: B023
            outcomes = [done.outcome for done in self.told.finished if done.run_id == run_id]
            if "success" in outcomes and all(run_id in tab.ended for tab in self.tabs):
                self.told.screens = [tab.ended[run_id] for tab in self.tabs]
                return

    def _label(self):
        return f"{self.told.thread_id}/{next(self._numbers)}"

    def _prompt(self, *steps, **fields):
        run_id, words = self._label(), self.chance.randrange(1, 30)
        speech = say(run_id + ":{n} ", words, 0.04)
        self.told.prompts[run_id] = script(speech, *steps)
        self.told.answers[run_id] = "".join(f"{run_id}:{n} " for n in range(words))
        return {"runId": run_id, "prompt": self.told.prompts[run_id], **fields}

    async def _from_both_tabs(self, frames):
        for run_id in await asyncio.gather(*map(self._submit, frames, self.tabs)):
            await self._see_out(run_id)

    async def _submit(self, frame, tab=None):
        """Resend under the same run id until it is accepted, or is certain not to be."""
        run_id = frame["runId"]

        def answered():
            return run_id in self.told.accepted or run_id in self.refusals

        while True:
            await until(lambda: any(tab.socket for tab in self.tabs))
            await (tab or self.chance.choice([t for t in self.tabs if t.socket])).send(frame)
            await until(answered, RESEND_SECONDS)
            if run_id in self.told.accepted:
                return run_id
            if self.refusals.pop(run_id, None) == "invalid":
                return None
            tab = None
            await asyncio.sleep(0.2)

    async def _see_out(self, run_id):
        """Wait for a run's end, which tabs that were away may only find in a new snapshot."""

        def idle():
            return all(tab.socket and not tab.screen.run_id for tab in self.tabs)

        while run_id and not await until(lambda: any(run_id in t.ended for t in self.tabs), 1):
            if idle():
                break
        return run_id
