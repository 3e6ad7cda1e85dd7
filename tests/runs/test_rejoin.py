"""Several sockets on one thread, in one process."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.db import OperationalError
from hypothesis import given, settings
from hypothesis import strategies as st

from conversation_kit.broadcast.events import EntryOpened, ResultAdded, TextAdded
from conversation_kit.broadcast.log import RunLog, remainder
from conversation_kit.history.transcript import Entry
from conversation_kit.models import Run, Thread
from conversation_kit.runs import execute
from conversation_kit.stores import DjangoConversationStore, get_store
from conversation_kit.transports.ag_ui import encoder
from tests.faults.screen import Screen, lines_of
from tests.support.agents import call, hold, say, script
from tests.support.sockets import text_of, types_of
from tests.support.stored import stored_messages, words_of


async def test_a_socket_that_opens_at_any_moment_sees_the_run_once(any_store, connect):
    first = await connect()
    await first.ask("Earlier")
    await first.send(
        {"prompt": script(say("{n} ", 20, 0.01), call("whoami"), say("{n} ", 9, 0.01))}
    )
    await first.until("RUN_STARTED")
    late = []
    for _ in range(15):
        late.append(await connect())
        await asyncio.sleep(0.02)
    await first.until()
    await first.send({"prompt": "Last", "runId": "last"})

    await first.until()
    expected = lines_of(await stored_messages())
    for socket in late:
        screen = Screen(socket.thread)
        while (frames := await socket.until())[0]["runId"] != "last":
            screen.show(*frames)
        assert screen.show(*frames).lines == expected


async def test_of_two_prompts_at_once_one_is_busy(connect, gate):
    sockets = [await connect(), await connect()]
    frames = [{"prompt": script(say(name), hold(gate)), "runId": name} for name in "ab"]

    await asyncio.gather(*(s.send(frame) for s, frame in zip(sockets, frames, strict=True)))
    heard = [asyncio.create_task(socket.until("refused")) for socket in sockets]
    [loser], [winner] = await asyncio.wait(heard, return_when=asyncio.FIRST_COMPLETED)
    winner.cancel()

    assert loser.result()[-1]["code"] == "busy"
    assert (await Run.objects.aget()).client_id != loser.result()[-1]["runId"]


@pytest.mark.parametrize("how", ["queryset", "owner", "store"])
async def test_deleting_mid_run_stops_it_for_good(any_store, connect, hub, user, gate, how):
    socket = await connect()
    await socket.send({"prompt": script(say("So far"), hold(gate))})
    await socket.until("TEXT_MESSAGE_CONTENT")
    [live] = hub.runners

    if how == "store":
        await DjangoConversationStore().delete("t")
    else:
        await (user if how == "owner" else Thread.objects.all()).adelete()

    assert await socket.close_code() in {4401, 4404}
    await asyncio.wait_for(live.task, 10)
    assert not await Thread.objects.aexists()
    assert await get_store().load("t") is None


async def test_a_stale_tab_cannot_bring_a_thread_back(connect):
    await (await connect()).ask("Hello")
    await Thread.objects.all().adelete()

    assert await (await connect(join=False)).close_code() == 4404


async def test_finished_is_sent_only_once_the_answer_is_stored(any_store, connect, monkeypatch):
    attempts, settle = [], execute.settle

    async def flaky(*args):
        attempts.append(await get_store().load("t"))
        if len(attempts) < 3:
            raise OperationalError
        return await settle(*args)

    monkeypatch.setattr(execute, "settle", flaky)
    frames = await (await connect()).ask("Hello")

    assert (attempts, frames[-1]["type"]) == ([None] * 3, "RUN_FINISHED")
    assert words_of(await stored_messages()) == ["Hello", "You said: Hello"]


async def test_an_answer_that_cannot_be_stored_is_an_error(connect, monkeypatch):
    async def down(*args):
        raise OperationalError

    monkeypatch.setattr(execute, "settle", down)
    monkeypatch.setattr(execute, "SETTLE_SECONDS", 0.2)

    frames = await (await connect()).ask("Hello")

    assert frames[-1]["code"] == "not_saved"
    assert "RUN_FINISHED" not in types_of(frames)
    assert "Hello" in await sync_to_async(lambda: Run.objects.get().prompt)()


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.text(min_size=1, max_size=5), min_size=1, max_size=8), st.randoms())
def test_copies_of_a_log_may_come_late_twice_or_never(deltas, chance):
    entry = Entry(kind="assistant", id="m")
    log, copy = (RunLog(Run(client_id="r"), "t", []) for _ in range(2))
    notices = []
    for event in [EntryOpened(entry), *(TextAdded(entry, text) for text in deltas)]:
        log.append([event])
        start = chance.randint(1, log.position)
        notices.append((start, log.since(start)))

    for notice in chance.choices(notices, k=len(notices)):
        copy.merge(*notice)
        assert "".join(deltas).startswith(text_of(encoder.frames(copy.since(0))))
    copy.merge(1, log.since(1))

    assert copy.since(0) == log.since(0)


@pytest.mark.parametrize(("stored_as", "redraw"), [("success", False), ("interrupted", True)])
def test_clients_redraw_if_a_result_that_they_saw_was_lost_in_a_crash(stored_as, redraw):
    sent = [ResultAdded(Entry(kind="result", id="r", outcome="success"))]

    assert remainder(sent, [Entry(kind="result", id="r", outcome=stored_as)]) == (
        [],
        redraw,
    )
