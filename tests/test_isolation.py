"""Whatever one user's tools, or the site's code, are waiting for, other chats go on.

Nothing here is timed: the slow code waits until its test is over.
"""

import threading
import time
from contextlib import ExitStack, suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import connection
from django.test import AsyncClient
from psycopg_pool import PoolTimeout
from pydantic_ai import Agent

from conversation_kit import markdown, signals
from conversation_kit.assistants import Assistant
from conversation_kit.concurrency import sharing, tasks
from conversation_kit.conf import conf
from conversation_kit.models import Run
from conversation_kit.transports import sign_in
from tests.accounts.models import Account
from tests.support import agents, staffing
from tests.support.agents import call, hold, say, script
from tests.support.http import Stream, post, turn
from tests.support.sockets import text_of
from tests.support.stored import eventually

with_a_pool = pytest.mark.skipif(connection.vendor != "postgresql", reason="needs Django's pool")

#: What the sign-in hook does before it answers. It may return "revoked".
before_sign_in = bool


def authenticate(request):
    if before_sign_in() != "revoked":
        return Account.objects.filter(email=request.headers.get("X-User")).first()
    return None


class Stall:
    """Blocks every caller until it is released."""

    def __init__(self):
        self.callers, self.released = [], threading.Event()

    def __call__(self, *args, **kwargs):
        self.callers.append(threading.current_thread())
        self.released.wait(100)


@pytest.fixture
def stall(hub):
    stall = Stall()
    yield stall
    stall.released.set()


@pytest.fixture
def site(use_agent, settings, stall):
    """Has every kind of sync code, and each uses the database."""
    agent = Agent(agents.model, instructions=lambda: f"{Account.objects.count()} accounts")
    agent.tool_plain(name="stall")(lambda query=False: stall(query and Account.objects.count()))
    agent.tool_plain(name="count")(lambda: Account.objects.count())

    class Site(Assistant):
        def can_chat(self, user):
            return Account.objects.filter(pk=user.pk).exists()

    Site.agent = agent
    use_agent(Site)
    settings.CONVERSATION_KIT_AUTHENTICATE = f"{__name__}.authenticate"


async def crowd(connect, owners, step):
    for number in range(owners):
        owner = await Account.objects.acreate(email=f"{number}@example.com")
        socket = await connect(f"crowd-{number}", who=owner)
        await socket.send({"prompt": script(*[step] * 12)})
        await socket.until("TOOL_CALL_END")


async def asks_and_stops(socket, gate):
    await socket.send({"prompt": script(say("So far"), hold(gate))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    await socket.send({"type": "stop"})
    return (await socket.until())[-1]["outcome"] == {"type": "cancelled"}


async def test_a_run_gets_a_third_of_the_tool_threads_and_an_owner_half(
    site, stall, connect, stranger
):
    sockets = [await connect(f"t{number}") for number in range(4)]
    await sockets[0].send({"prompt": script(*[call("stall")] * 40)})
    await eventually(lambda: len(stall.callers) >= 11)
    assert text_of(await sockets[1].ask(script(call("count")))) == "Done."
    assert len(stall.callers) == 11

    for socket in sockets[1:]:
        await socket.send({"prompt": script(*[call("stall")] * 5)})
    await eventually(lambda: len(stall.callers) >= 16)
    assert text_of(await (await connect("s", who=stranger)).ask(script(call("count")))) == "Done."
    assert len(stall.callers) == 16

    for socket in sockets:
        await socket.send({"type": "stop"})
        await socket.until()
    stall.released.set()
    assert text_of(await sockets[0].ask(script(call("count")))) == "Done."
    assert len(stall.callers) == 16  # A stopped run's waiting calls never start.


async def test_hooks_run_while_every_tool_thread_is_taken(site, stall, connect, gate):
    await crowd(connect, 9, call("stall"))
    await eventually(lambda: len(stall.callers) == conf.TOOL_THREADS)

    assert await asks_and_stops(await connect(), gate)


@with_a_pool
async def test_slow_tools_leave_the_pool_to_the_site(site, stall, connect, gate):
    await crowd(connect, 6, call("stall", query=True))
    await eventually(lambda: len(stall.callers) > connection.pool.max_size)

    assert await asks_and_stops(await connect(), gate)
    stall.released.set()
    await eventually(lambda: Run.objects.filter(status="finished").count() == 6, 30)


@with_a_pool
async def test_the_kit_works_while_the_site_holds_the_whole_pool(connect, gate):
    socket = await connect()
    await Run.objects.aexists()  # The test keeps one connection for itself.
    with ExitStack() as stack:
        pool = connection.pool
        for _ in range(pool.max_size):
            with suppress(PoolTimeout):
                stack.callback(pool.putconn, pool.getconn(timeout=0.5))
        assert pool.get_stats()["pool_available"] == 0

        await socket.send({"prompt": script(say("So far"), hold(gate))})
        await eventually(Run.objects.filter(checkpoint__contains="So far").exists)
        await socket.send({"type": "stop"})

        assert (await socket.until())[-1]["outcome"] == {"type": "cancelled"}


async def test_a_slow_sign_in_check_holds_up_no_words_and_no_stop_but_still_counts(
    site, stall, connect, user, gate, monkeypatch
):
    monkeypatch.setattr(sign_in, "RECHECK_SECONDS", 0.01)
    steps, headers = [say("a"), hold(gate), say("b"), hold(f"{gate}-never")], {"X-User": user.email}
    socket = await connect(who=None, headers=headers)
    stream = Stream(await post(AsyncClient(), turn(script(*steps)), **headers))
    await socket.until("TEXT_MESSAGE_CONTENT")
    await stream.until("TEXT_MESSAGE_CONTENT")

    monkeypatch.setitem(globals(), "before_sign_in", lambda: stall() or "revoked")
    await eventually(lambda: stall.callers)
    gate.touch()

    monkeypatch.setattr(sign_in, "RECHECK_SECONDS", 60)  # One check is under way, and no more.
    for listener in [socket, stream]:
        assert text_of(await listener.until("TEXT_MESSAGE_CONTENT")) == "b"
    await socket.send({"type": "stop"})
    assert (await socket.until())[-1]["outcome"] == {"type": "cancelled"}
    await stream.until()
    stall.released.set()
    assert await socket.close_code() == 4401


@pytest.mark.parametrize("signal", ["run_started", "run_finished"])
async def test_a_slow_receiver_does_not_hold_up_stop(stall, connect, gate, signal):
    socket = await connect()
    getattr(signals, signal).connect(stall)
    try:
        await socket.send({"prompt": script(hold(gate))})
        await socket.until("RUN_STARTED")
        await socket.send({"type": "stop"})

        assert (await socket.until())[-1]["outcome"] == {"type": "cancelled"}
        await eventually(lambda: stall.callers)
    finally:
        getattr(signals, signal).disconnect(stall)


async def test_a_chats_tabs_check_their_sign_in_two_at_a_time(
    site, stall, connect, stranger, monkeypatch
):
    monkeypatch.setattr(sharing, "LONGEST_WAIT_SECONDS", 100)
    monkeypatch.setitem(globals(), "before_sign_in", stall)
    tabs = [await connect(join=False) for _ in range(6)]
    await eventually(lambda: len(stall.callers) >= 2)
    monkeypatch.setitem(globals(), "before_sign_in", bool)

    assert (await (await connect("s", who=stranger)).ask("Hello"))[-1]["type"] == "RUN_FINISHED"
    assert len(stall.callers) == 2

    stall.released.set()
    assert [(await tab.receive())["type"] for tab in tabs] == ["thread"] * 6


@pytest.mark.parametrize("who_goes_on", ["a prompt", "a new tab"])
async def test_checks_that_hang_do_not_hold_up_a_chats_other_tabs(
    site, stall, connect, monkeypatch, who_goes_on
):
    monkeypatch.setattr(sharing, "LONGEST_WAIT_SECONDS", 100 if who_goes_on == "a prompt" else 0.01)
    socket, *others = [await connect() for _ in range(3)]
    monkeypatch.setitem(globals(), "before_sign_in", stall)
    for tab in others:
        await (tab.send({"type": "ping"}) if who_goes_on == "a prompt" else connect(join=False))
    await eventually(lambda: len(stall.callers) == 2)
    monkeypatch.setitem(globals(), "before_sign_in", bool)

    if who_goes_on == "a new tab":
        socket = await connect()

    assert (await socket.ask("Hello"))[-1]["type"] == "RUN_FINISHED"


async def test_a_prompt_whose_type_is_null_waits_for_its_sign_in_check(
    site, connect, user, monkeypatch
):
    socket = await connect(who=None, headers={"X-User": user.email})
    monkeypatch.setattr(tasks, "MOMENT_SECONDS", 0)
    monkeypatch.setitem(globals(), "before_sign_in", lambda: time.sleep(0.3) or "revoked")

    await socket.send({"type": None, "prompt": "Hello"})

    assert await socket.close_code() == 4401
    assert not await Run.objects.aexists()


async def test_one_chats_rendering_holds_up_no_others(stall, connect, user, stranger, monkeypatch):
    def slow_for_some(text):
        if text.startswith("slow"):
            stall()
        return render(text)

    render = markdown.render
    monkeypatch.setattr(markdown, "render", slow_for_some)
    for thread_id, owner in [("slow", user), ("quick", stranger)]:
        said = staffing.turn("Hello", f"{thread_id} " * 1000) * 10
        await sync_to_async(staffing.save_thread)(thread_id, said, owner)
    tabs = [await connect("slow", query="html=1", join=False) for _ in range(8)]
    await eventually(lambda: stall.callers)

    await (await connect("quick", who=stranger, query="html=1")).until("ready")
    assert len(stall.callers) == 1

    stall.released.set()
    for tab in tabs:
        await tab.until("ready")
