"""People with two tabs each, and all that they do. Most ask for retries, as the page does."""

import asyncio
import itertools
import json
from contextlib import suppress
from urllib.parse import urlencode

from tests.support.agents import anew, call, hiccup, reuse_ids, say, script

from .checker import ATOMIC, MAX_ATTEMPTS, Told
from .cluster import Unreachable
from .tabs import Tab, until

#: Few enough that a whole thread fits in the first frame.
MAX_TURNS = 5
RESEND_SECONDS = 2
#: The methods of ``Visit`` that a turn is drawn from.
TURNS = """
    ask reload stop send_twice send_two edit resend_old use_tool use_slow_tool use_tools
    approve_twice approve_twice queue_up submit withdraw walk_away
    meet_a_hiccup meet_an_outage post take_over
    book book stop_booking approve_atomic
""".split()  # noqa: SIM905


class Visit:
    """One thread, from its first prompt until it is left or deleted."""

    def __init__(self, cluster, cookie, thread_id, chance, patience):
        self.cluster, self.cookie, self.chance, self.patience = cluster, cookie, chance, patience
        self.told = Told(thread_id)
        self.retry, self.away = chance.random() < 0.8, False
        self.reuses_ids = chance.random() < 0.5
        self.tabs = [Tab(self), Tab(self)]
        self.refusals = {}
        self._numbers = itertools.count()

    async def pay(self, turns):
        chance = self.chance
        names = ["ask", *chance.choices(turns, k=chance.randrange(MAX_TURNS))]
        steps = [getattr(self, name) for name in names]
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

    async def use_slow_tool(self):
        await self.ask(call("record", label=self._label(), seconds=1.5))

    async def use_tools(self):
        """One that must not run again, and then a slow one that may."""
        once, repeatable = self._label(), self._label()
        await self.ask(
            call("record", label=once), say("And:"), call("look_up", label=repeatable, seconds=1.5)
        )

    async def book(self):
        """Atomic calls: two in one step, and then a third."""
        first, second, third = (self._atomic("book") for _ in range(3))
        await self.ask(first, second, say("And:"), third)

    async def stop_booking(self):
        run_id = await self._submit(self._prompt(booking := self._atomic("book")))
        shown = ["call", json.dumps(booking[2])]
        await until(lambda: any(shown in tab.screen.messages.values() for tab in self.tabs), 3)
        await asyncio.sleep(self.chance.random() / 2)
        await self._stop(run_id)
        await self._see_out(run_id)

    async def approve_atomic(self):
        """Two atomic calls that need approval."""
        await self._approve_twice(self._atomic("pay"), self._atomic("pay"))

    async def meet_a_hiccup(self):
        await self.ask(hiccup(self._tally()))

    async def meet_an_outage(self):
        frame = self._prompt(hiccup(self._tally(), times=MAX_ATTEMPTS))
        self.told.hopeless.add(frame["runId"])
        await self._see_out(await self._submit(frame))

    async def queue_up(self):
        frames = [self._prompt(), *(self._prompt(ifBusy="queue") for _ in range(2))]
        self.told.queues.append([await self._submit(frame) for frame in frames])
        await self._until_all_is_answered()

    async def withdraw(self):
        await self._submit(self._prompt())
        await self._stop(await self._submit(self._prompt(ifBusy="queue")))
        await self._until_all_is_answered()

    async def submit(self):
        """The site's own code sends a prompt, and another in a transaction that fails."""
        first, frame = await self._submit(self._prompt()), self._prompt(retry=True)
        self.told.rolled_back.add(undone := self._label())
        await self._call("submit", run_id=undone, prompt="Never mind", roll_back=1)
        await self._call("submit", run_id=frame["runId"], prompt=frame["prompt"])
        self.told.accepted.add(frame["runId"])
        self.told.queues.append([first, frame["runId"]])
        await self._until_all_is_answered()

    async def post(self):
        """The site posts twice during an answer, and repeats itself as a retried task would."""
        await self._submit(self._prompt())
        first = await self._post()
        await self._post()
        await self._until_all_is_answered()
        await self._call("post", text=first)
        await self._until_all_is_answered()

    async def take_over(self):
        self.told.stopped.add(await self._submit(self._prompt()))
        await asyncio.sleep(self.chance.random())
        await self._call("take-over")
        self.told.to_a_person.add((frame := self._prompt(ifBusy="queue"))["runId"])
        await self._submit(frame)
        await self._post(by_staff=1)
        await self._until_all_is_answered()
        await self._call("hand-back")

    async def walk_away(self):
        await self._submit(self._prompt())
        self.away = True
        for tab in self.tabs:
            await tab.reload()
        await self._until_all_is_answered()
        self.away = False

    async def reload(self):
        run_id = await self._submit(self._prompt())
        for tab in self.tabs:
            await asyncio.sleep(self.chance.random() / 2)
            await tab.reload()
        await self._see_out(run_id)

    async def stop(self):
        run_id = await self._submit(self._prompt(call("record", label=self._label(), seconds=0.3)))
        await asyncio.sleep(self.chance.random())
        await self._stop(run_id)
        await self._see_out(run_id)

    async def send_twice(self):
        await self._from_both_tabs([self._prompt()] * 2)

    async def send_two(self):
        await self._from_both_tabs([self._prompt(), self._prompt()])

    async def resend_old(self):
        run_id, prompt = self.chance.choice(list(self.told.prompts.items()))
        retry = run_id in self.told.retried
        await self.chance.choice(self.tabs).send(
            {"runId": run_id, "prompt": prompt, "retry": retry}
        )
        await self.ask()

    async def edit(self):
        shown = self.chance.choice(self.tabs).screen.messages
        if questions := [key for key, (role, _) in shown.items() if role == "user"]:
            await self.ask(replace=self.chance.choice(questions))

    async def approve_twice(self):
        await self._approve_twice(call("refund", label=self._label(), seconds=0.3))

    async def delete(self):
        await self._submit(self._prompt())
        await self._submit(self._prompt(ifBusy="queue"))
        await asyncio.sleep(self.chance.random())
        self.told.deleted = True
        await self._call("delete-thread")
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
                await until(lambda: not any(tab.screen.queued for tab in self.tabs))
                return

    async def _approve_twice(self, *calls):
        await self.ask(*calls)
        labels = [arguments["label"] for _, _, arguments in calls]
        shown = (interrupt for tab in self.tabs for interrupt in tab.screen.interrupts)
        asked = {i["id"] for i in shown if i["metadata"]["arguments"]["label"] in labels}
        if asked and self.chance.random() < 0.85:  # Otherwise the next prompt denies it.
            yes = {"status": "resolved", "payload": {"approved": True}}
            resume = [{"interruptId": key, **yes} for key in sorted(asked)]
            frames = [self._request(resume=resume) for _ in self.tabs]
            self.told.approvals[labels[0]] = [frame["runId"] for frame in frames]
            await self._from_both_tabs(frames)

    def _atomic(self, tool):
        return call(tool, label=f"{self._label()}{ATOMIC}", seconds=self.chance.random() / 2)

    def _tally(self):
        return self.cluster.directory / self._label().replace("/", "-")

    def _label(self):
        return f"{self.told.thread_id}/{next(self._numbers)}"

    def _prompt(self, *steps, **fields):
        frame = self._request(**fields)
        run_id, words = frame["runId"], self.chance.randrange(1, 30)
        speech = say(run_id + ":{n} ", words, 0.04)
        habits = [*[anew()] * ("replace" in fields), *[reuse_ids()] * self.reuses_ids]
        self.told.prompts[run_id] = script(*habits, speech, *steps)
        self.told.answers[run_id] = "".join(f"{run_id}:{n} " for n in range(words))
        return frame | {"prompt": self.told.prompts[run_id]}

    def _request(self, **fields):
        frame = {"runId": self._label(), **({"retry": True} if self.retry else {}), **fields}
        if frame.get("retry"):
            self.told.retried.add(frame["runId"])
        return frame

    async def _post(self, **query):
        await self._call("post", text=(text := f"Post {self._label()}"), **query)
        self.told.posts.append(text)
        return text

    async def _stop(self, run_id):
        self.told.stopped.add(run_id)
        await self.chance.choice(self.tabs).send({"type": "stop", "runId": run_id})

    async def _call(self, view, **query):
        while True:
            with suppress(Unreachable):
                server = self.chance.choice(self.cluster.servers)
                path = f"{view}/{self.told.thread_id}?{urlencode(query)}"
                return await self.cluster.call(path, server)
            await asyncio.sleep(0.2)

    async def _until_all_is_answered(self):
        while (await self._call("busy"))["busy"]:
            await asyncio.sleep(0.5)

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
            if self.refusals.pop(run_id, None) in {"invalid", "forbidden"}:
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
