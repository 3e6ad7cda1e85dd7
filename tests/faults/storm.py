"""Many clients on a cluster while its parts are killed, frozen and restarted.

The seed fixes the faults, their order and each thread's steps. Timing is the machine's.
"""

import asyncio
import itertools
import json
import random
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from .checker import ATOMIC, check, cut_runs
from .clients import TURNS, Visit
from .cluster import LEASE_SECONDS, Unreachable, frozen
from .tabs import until

SERVER_FAULTS = ["kill", "freeze", "terminate"]
FAULTS = [*SERVER_FAULTS, "restart-postgres", "crash-postgres", "restart-redis", "freeze-redis"]


@dataclass
class Report:
    threads: int = 0
    deleted: int = 0
    runs: int = 0
    tool_runs: int = 0
    atomic_runs: int = 0
    #: The runs of the threads that are left, by status.
    endings: Counter = field(default_factory=Counter)
    #: How the runs that asked for retries ended, by what cut them short.
    cut: dict = field(default_factory=lambda: defaultdict(Counter))
    #: The prompts that were told to wait, and those that the site submitted.
    queued: int = 0
    submitted: int = 0
    posts: int = 0
    takeovers: int = 0
    faults: Counter = field(default_factory=Counter)
    #: A thread id, a kind and a detail each.
    problems: list = field(default_factory=list)


class Storm:
    """With ``seeking``, it ends as soon as the checker finds that kind of problem."""

    def __init__(
        self,
        cluster,
        *,
        seed,
        runs,
        faults,
        kinds=FAULTS,
        turns=TURNS,
        clients=12,
        patience=120,
        seeking=None,
    ):
        self.cluster, self.seed, self.runs = cluster, seed, runs
        self.turns, self.clients, self.patience = turns, clients, patience
        self.seeking, self._found = seeking, False
        chance = random.Random(seed)
        kinds = [kind for kind in kinds if cluster.redis or "redis" not in kind]
        # Every kind comes up once before any comes up again.
        order = itertools.chain.from_iterable(
            chance.sample(kinds, len(kinds)) for _ in range(faults)
        )
        self.plan = [
            (kind, chance.choice(cluster.servers), chance.uniform(0.2, 2 * LEASE_SECONDS))
            for kind in itertools.islice(order, faults)
        ]
        self.report, self.visits = Report(), []
        self._recovering = defaultdict(asyncio.Lock)

    async def run(self):
        cookies = [await self.cluster.sign_in(f"client-{n}") for n in range(self.clients)]
        async with asyncio.TaskGroup() as group:
            self._chats = [group.create_task(self._chat(*client)) for client in enumerate(cookies)]
            for number, (kind, server, seconds) in enumerate(self.plan, 1):
                # Spread over the runs, and never onto a cluster that is still idle from the last.
                due = max(self.runs * number // (len(self.plan) + 1), self._accepted() + 5)
                await until(lambda due=due: self._accepted() >= due or self._over())
                if self._over():
                    break
                target = server if kind in SERVER_FAULTS else kind.partition("-")[2]
                await self._recovering[target].acquire()
                injecting = group.create_task(self._inject(kind, server, seconds))
                injecting.add_done_callback(lambda _, t=target: self._recovering[t].release())
        for visit in () if self.seeking else self.visits:
            await self._check(visit.told)
        return self.report

    def _accepted(self):
        return sum(len(visit.told.accepted) for visit in self.visits)

    def _over(self):
        return self._found or any(
            kind == "stuck" for visit in self.visits for kind, _ in visit.told.problems
        )

    async def _chat(self, client, cookie):
        for number in itertools.count():
            enough = self._accepted() >= self.runs and self.report.faults.total() == len(self.plan)
            if enough or self._over():
                return
            thread_id = f"c{client}t{number}"
            chance = random.Random(f"{self.seed} {thread_id}")
            self.visits.append(
                visit := Visit(self.cluster, cookie, thread_id, chance, self.patience)
            )
            await visit.pay(self.turns)
            if self.seeking:
                await self._check(visit.told)
                if any(kind == self.seeking for _, kind, _ in self.report.problems):
                    self._found = True
                    for chat in self._chats:
                        chat.cancel()

    async def _inject(self, kind, server, seconds):
        postgres, redis = self.cluster.postgres, self.cluster.redis
        match kind:
            case "kill":
                await asyncio.to_thread(server.restart)
            case "terminate":
                server.process.terminate()
                await asyncio.to_thread(server.process.wait, self.patience)
                await asyncio.to_thread(server.start)
            case "freeze":  # From just short of the lease to three times it.
                with frozen(server.process):
                    await asyncio.sleep(LEASE_SECONDS - 0.5 + seconds)
            case "freeze-redis":
                with frozen(redis.process):
                    await asyncio.sleep(seconds)
            case "restart-redis":
                await asyncio.to_thread(redis.stop)
                await asyncio.sleep(seconds)
                await asyncio.to_thread(redis.start)
            case "restart-postgres" | "crash-postgres":
                await asyncio.to_thread(postgres.stop, crash=kind == "crash-postgres")
                await asyncio.sleep(seconds / 2)
                await asyncio.to_thread(postgres.start)
        self.report.faults[kind] += 1

    async def _check(self, told):
        async with asyncio.timeout(self.patience):
            while True:
                with suppress(Unreachable):
                    stored = await self.cluster.call(f"stored/{told.thread_id}")
                    break
                await asyncio.sleep(0.2)
        report = self.report
        report.threads += 1
        report.deleted += told.deleted
        report.runs += len(told.accepted)
        report.tool_runs += len(stored["tool_runs"])
        report.atomic_runs += sum(label.endswith(ATOMIC) for label in stored["tool_runs"])
        report.endings.update(run["status"] for run in stored["runs"])
        report.queued += len(
            {frame["runId"] for _, frame in told.frames if frame["type"] == "queued"}
        )
        report.submitted += len(told.rolled_back)  # Each goes with one that is committed.
        report.posts += len(told.posts)
        report.takeovers += len(told.to_a_person)
        cuts, problems = list(cut_runs(told, stored)), list(check(told, stored))
        for cause, ending in cuts:
            report.cut[cause][ending] += 1
        report.problems += [(told.thread_id, *problem) for problem in problems]
        if problems or any(ending == "out of attempts" for _, ending in cuts):
            evidence = json.dumps(
                {"told": asdict(told), "stored": stored}, default=sorted, indent=1
            )
            (self.cluster.directory / f"{told.thread_id}.evidence.json").write_text(evidence)
