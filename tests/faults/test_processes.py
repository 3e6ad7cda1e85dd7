"""One promise at a time, across two Daphne processes with a PostgreSQL and a Redis of their own."""

import asyncio
import itertools
from contextlib import AsyncExitStack, suppress

import pytest

from tests.support.agents import call, hold, say, script
from tests.support.sockets import text_of

from .cluster import LEASE_SECONDS, Cluster, Unreachable, frozen, open_socket
from .screen import Screen, lines_of, messages_in

pytestmark = pytest.mark.services

numbers = itertools.count()


class Chat:
    """A new thread of a new user."""

    def __init__(self, cluster, stack):
        self.cluster, self.stack = cluster, stack
        self.id, self.cookie = f"t{next(numbers)}", None

    async def open(self, server):
        self.cookie = self.cookie or await self.cluster.sign_in(self.id)
        socket = await open_socket(server, self.id, self.cookie)
        self.stack.push_async_callback(socket.close)
        socket.thread = await socket.receive()
        return socket

    async def begin(self, server, *steps):
        """Open a socket, and ask on it until the first words come."""
        socket = await self.open(server)
        await socket.send({"prompt": script(say("So far"), *steps), "runId": "first"})
        socket.frames = await socket.until("TEXT_MESSAGE_CONTENT")
        return socket

    async def stored(self, once=lambda stored: True):
        async with asyncio.timeout(30):
            while True:
                with suppress(Unreachable):  # The view's pool takes a while after an outage.
                    if once(stored := await self.cluster.call(f"stored/{self.id}")):
                        return stored
                await asyncio.sleep(0.05)

    async def lines(self):
        return lines_of(messages_in((await self.stored())["conversation"]))


def checkpointed(words):
    return lambda stored: words in stored["runs"][-1]["checkpoint"]


@pytest.fixture(scope="class")
def cluster(request, tmp_path_factory):
    options = {"layer": "pubsub", **getattr(request, "param", {})}
    options["CONVERSATION_KIT_SHUTDOWN_SECONDS"] = 3
    with Cluster(tmp_path_factory.mktemp("cluster"), **options) as cluster:
        yield cluster


@pytest.fixture
async def new_chat(cluster):
    async with AsyncExitStack() as stack:
        yield lambda: Chat(cluster, stack)


@pytest.fixture
def chat(new_chat):
    return new_chat()


def on(*sites):
    names = ["-".join(site.values()) for site in sites]
    return pytest.mark.parametrize("cluster", sites, indirect=True, ids=names)


@on(*({"layer": layer} for layer in ["pubsub", "core", "lossy-pubsub", "lossy-core", "none"]))
class TestOnEveryLayer:
    async def test_rejoining_has_no_gap_and_no_repeat(self, cluster, chat, gate):
        words = say(" {n}", 40, 0.02)
        await chat.begin(cluster.a, words, call("whoami"), words, hold(gate))
        late = []
        for _ in range(5):
            late.append(await chat.open(cluster.b))
            await asyncio.sleep(0.2)
        gate.touch()

        screens = [Screen(socket.thread, *await socket.until()).lines for socket in late]

        assert screens == [await chat.lines()] * 5

    async def test_a_stop_from_the_other_process_stores_what_was_seen(self, cluster, chat):
        await chat.begin(cluster.a, say(" {n}", 5000, 0.02))
        other = await chat.open(cluster.b)
        frames = await other.until("TEXT_MESSAGE_CONTENT")

        await other.send({"type": "stop"})

        frames += await other.until()
        assert frames[-1]["outcome"] == {"type": "cancelled"}
        assert Screen(*frames).lines == await chat.lines()

    async def test_two_tabs_approve_once(self, cluster, chat):
        first = await chat.begin(cluster.a, call("refund", label=f"{chat.id}/r"))
        await first.until()
        second = await chat.open(cluster.b)
        [interrupt] = second.thread["interrupts"]

        await asyncio.gather(*(tab.answer(interrupt, approved=True) for tab in [first, second]))

        stored = await chat.stored(lambda stored: not stored["runs"][-1]["live"])
        assert (stored["tool_runs"], len(stored["runs"])) == ([f"{chat.id}/r"], 2)

    @pytest.mark.parametrize("what", ["thread", "owner"])
    async def test_deleting_from_the_other_process(self, cluster, chat, gate, what):
        sockets = [await chat.begin(cluster.a, hold(gate)), await chat.open(cluster.b)]

        await cluster.call(f"delete-{what}/{chat.id}", cluster.b)
        gate.touch()

        assert {await socket.close_code() for socket in sockets} <= {4401, 4404}
        assert not (await chat.stored())["exists"]


@on({"store": "column"}, {"store": "files"})
class TestFaults:
    async def test_a_crash_keeps_finished_results_and_reruns_no_tool(self, cluster, chat):
        done, unknown = f"{chat.id}/done", f"{chat.id}/unknown"
        await chat.begin(
            cluster.a, call("record", label=done), call("record", label=unknown, seconds=60)
        )
        watcher = await chat.open(cluster.b)
        await chat.stored(checkpointed(f"recorded {done}"))

        await asyncio.to_thread(cluster.a.restart)

        assert (await watcher.until())[-1]["code"] == "interrupted"
        assert text_of(await watcher.ask("again")) == "You said: again"
        stored = await chat.stored()
        results = [text for role, text in await chat.lines() if role == "tool"]
        assert results[0] == f"recorded {done}"
        assert "may or may not have taken effect" in results[1]
        assert sorted(stored["tool_runs"]) == [done, unknown]

    async def test_an_approval_survives_a_restart(self, cluster, chat):
        await (await chat.begin(cluster.a, call("refund", label=f"{chat.id}/r"))).until()

        await asyncio.to_thread(cluster.a.restart)

        socket = await chat.open(cluster.a)
        assert text_of(await socket.answer(socket.thread["interrupts"][0], approved=True))
        assert (await chat.stored())["tool_runs"] == [f"{chat.id}/r"]

    async def test_a_stalled_process_writes_nothing_when_it_wakes(self, cluster, chat, gate):
        sleeper = await chat.begin(cluster.a, hold(gate), call("record", label=f"{chat.id}/late"))
        watcher = await chat.open(cluster.b)
        await chat.stored(checkpointed("So far"))

        with frozen(cluster.a.process):
            assert (await watcher.until(timeout=LEASE_SECONDS * 5))[-1]["code"] == "interrupted"
            await watcher.ask("meanwhile")
            before = await chat.stored()
            gate.touch()

        assert (await sleeper.until())[-1]["code"] == "interrupted"
        assert text_of(await sleeper.until()) == "You said: meanwhile"
        assert await chat.stored() == before

    async def test_sigterm_lets_runs_finish_and_settles_the_rest(self, cluster, new_chat, gate):
        quick, endless, refused = new_chat(), new_chat(), new_chat()
        finishing = await quick.begin(cluster.a, hold(gate), say(", and the rest"))
        await endless.begin(cluster.a, hold(f"{gate}-never"))
        idle = await refused.open(cluster.a)

        cluster.a.process.terminate()
        await asyncio.sleep(0.5)
        assert (await idle.ask("Too late"))[-1]["code"] == "unavailable"
        gate.touch()

        assert (await finishing.until())[-1]["outcome"] == {"type": "success"}
        await asyncio.to_thread(cluster.a.process.wait, 30)
        assert (await endless.stored())["runs"][0]["status"] == "interrupted"
        assert (await endless.lines())[-1] == ("assistant", "So far")
        await asyncio.to_thread(cluster.a.start)

    async def test_without_redis_runs_finish_and_stop(self, cluster, chat, gate):
        near, far = await chat.begin(cluster.a, hold(gate), say("!")), await chat.open(cluster.b)

        await asyncio.to_thread(cluster.redis.stop)
        try:
            gate.touch()
            assert text_of(near.frames + await near.until()) == "So far!"
            assert text_of(await far.until()) == "So far!"
            await near.send({"prompt": script(hold(f"{gate}-never"))})
            await far.until("RUN_STARTED")
            await far.send({"type": "stop"})
            assert (await far.until())[-1]["outcome"] == {"type": "cancelled"}
        finally:
            await asyncio.to_thread(cluster.redis.start)

    async def test_a_database_outage_at_the_end_of_a_run(self, cluster, chat, gate):
        socket = await chat.begin(cluster.a, hold(gate), say("!"))

        await asyncio.to_thread(cluster.postgres.stop)
        try:
            gate.touch()
            await socket.until("TEXT_MESSAGE_END")
            with pytest.raises(TimeoutError):
                await socket.receive(timeout=1)
        finally:
            await asyncio.to_thread(cluster.postgres.start)

        assert (await socket.until(timeout=30))[-1]["type"] == "RUN_FINISHED"
        assert (await chat.lines())[-1] == ("assistant", "So far!")

    async def test_an_outage_longer_than_the_lease_cuts_no_run(self, cluster, new_chat, gate):
        chats = [new_chat(), new_chat()]
        sockets = [
            await chat.begin(server, hold(gate), say("!"))
            for chat, server in zip(chats, [cluster.a, cluster.b], strict=True)
        ]

        await asyncio.to_thread(cluster.postgres.stop)
        try:
            await asyncio.sleep(LEASE_SECONDS + 1)
        finally:
            await asyncio.to_thread(cluster.postgres.start)
        await asyncio.sleep(3)  # Each process sweeps, and finds the other's lease lapsed.
        gate.touch()

        for chat, socket in zip(chats, sockets, strict=True):
            assert (await socket.until(timeout=30))[-1]["type"] == "RUN_FINISHED"
            assert (await chat.lines())[-1] == ("assistant", "So far!")
