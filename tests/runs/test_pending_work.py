"""Work that waits: through passing limits, between attempts, and when it is withdrawn."""

from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.db import connection
from django.db.models.functions import Now

from conversation_kit import chat, runs
from conversation_kit.exceptions import Refused, RunFailed
from conversation_kit.files.thread_files import stored_files
from conversation_kit.middleware import limits
from conversation_kit.models import ArchivedTurn, Attachment, PendingWork, Run
from conversation_kit.runs import dispatch, execute, retries
from conversation_kit.stores import InMemoryConversationStore, get_store
from tests.support.agents import hiccup, hold, say, script
from tests.support.sockets import text_of
from tests.support.staffing import add_upload
from tests.support.stored import eventually, is_idle, stored_messages, words_of


async def test_a_passing_limit_only_delays_a_submitted_prompt(connect, user, gate, settings):
    settings.CONVERSATION_KIT_MAX_LIVE_RUNS = 2
    await connect()
    for number in range(4):
        await chat.asubmit(f"t{number}", script(hold(gate), say("Done")), user=user)
    put_off = PendingWork.objects.filter(due_at__range=(Now(), Now() + timedelta(seconds=15)))
    await eventually(lambda: put_off.count() == Run.objects.count() == 2)

    gate.touch()

    await eventually(is_idle)
    assert [run.status async for run in Run.objects.all()] == ["finished"] * 4


@pytest.fixture
async def between_attempts(connect, gate, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 300)
    socket = await connect()
    frames = await socket.ask(script(hiccup(gate), say("Whole")), retry=True, runId="r")
    assert frames[-1]["willRetry"] and await Run.objects.acount() == 1
    return socket


async def test_a_tab_that_opens_between_attempts_gets_the_question_once(between_attempts, connect):
    late = await connect()
    started = await late.receive()
    assert started["parentRunId"] == "r" and "Whole" in started["input"]["messages"][0]["content"]
    assert (await late.ask("Too soon"))[-1]["code"] == "busy"
    await chat.apost("other", "Takes the next number")

    await PendingWork.objects.aupdate(due_at=Now())

    for socket, starts in [(late, 0), (between_attempts, 1)]:
        frames = await socket.until("RUN_FINISHED")
        assert text_of(frames) == "Whole"
        assert [frame["type"] for frame in frames].count("RUN_STARTED") == starts
    assert text_of(await late.ask("Next")) == "You said: Next"


async def test_a_stop_between_attempts_keeps_the_question(between_attempts):
    await between_attempts.send({"type": "stop", "runId": "r"})

    assert (await between_attempts.until())[-1]["outcome"] == {"type": "cancelled"}
    assert len(words_of(await stored_messages())) == 1


async def test_a_withdrawn_prompts_files_are_unsent_again(connect, user, gate):
    old, new = [await sync_to_async(add_upload)(user, name=name) for name in ["old", "new"]]
    socket, both = await connect(), [str(old.pk), str(new.pk)]
    await socket.send({"prompt": script(hold(gate), say("Done")), "attachments": both[:1]})
    await socket.send({"prompt": "Next", "runId": "r", "ifBusy": "queue", "attachments": both})
    await socket.until("queue")
    assert [file.name for file in await sync_to_async(stored_files)("t")] == ["old"]

    await socket.send({"type": "stop", "runId": "r"})
    await socket.until("queue")

    threads = {row.name: row.thread_id async for row in Attachment.objects.all()}
    assert threads == {"old": "t", "new": None}
    await socket.send({"prompt": "Again", "ifBusy": "queue", "attachments": both})
    await socket.until("queued")
    gate.touch()
    await eventually(is_idle)
    assert len(await sync_to_async(stored_files)("t")) == 2


async def test_a_save_that_never_succeeds_frees_the_thread_and_keeps_the_words(
    connect, hub, settings, monkeypatch
):
    async def save_only_short(thread_id, text):
        if "Enormous" in text:
            raise ValueError("Too long")
        await InMemoryConversationStore.save(get_store(), thread_id, text)

    settings.CONVERSATION_KIT_STORE = "conversation_kit.stores.InMemoryConversationStore"
    monkeypatch.setattr(get_store(), "save", save_only_short)
    monkeypatch.setattr(execute, "SETTLE_SECONDS", 0)
    socket = await connect()
    assert (await socket.ask("Enormous"))[-1]["code"] == "not_saved"

    await hub.heartbeat.beat()  # Waits for one that was under way.
    await Run.objects.aupdate(heartbeat_at=Now() - timedelta(hours=1))

    await eventually(is_idle)
    assert "You said: Enormous" in (await ArchivedTurn.objects.aget()).messages
    assert text_of(await socket.ask("Short")) == "You said: Short"


async def test_a_store_that_saves_nothing_is_waited_for(connect, hub, settings, monkeypatch):
    async def down(thread_id, text):
        raise ConnectionError

    settings.CONVERSATION_KIT_STORE = "conversation_kit.stores.InMemoryConversationStore"
    monkeypatch.setattr(execute, "SETTLE_SECONDS", 0)
    with monkeypatch.context() as patch:
        patch.setattr(get_store(), "save", down)
        with pytest.raises(RunFailed, match="not_saved"):
            await chat.aask("t", "Hi")
        await hub.heartbeat.beat()  # Waits for one that was under way.
        await Run.objects.aupdate(heartbeat_at=Now() - timedelta(hours=1))
        with pytest.raises(ConnectionError):
            await hub.recover("t")

    await Run.objects.aupdate(heartbeat_at=Now() - timedelta(hours=1))
    await hub.recover("t")

    assert words_of(await stored_messages()) == ["Hi", "You said: Hi"]


async def test_work_that_cannot_be_started_starves_no_other(connect, user, monkeypatch):
    monkeypatch.setattr(dispatch, "THREADS_PER_SWEEP", 2)
    monkeypatch.setattr(dispatch, "SWEEP_SECONDS", 0.02)
    monkeypatch.setattr(runs, "nudge", lambda thread_id: None)
    for name in "abcd":
        await chat.asubmit(name, "Hi", user=user)
    await PendingWork.objects.exclude(thread="d").aupdate(input="?", passed_middleware=True)

    await connect()

    await eventually(Run.objects.filter(thread="d", status="finished").exists)


@pytest.mark.skipif(connection.vendor != "mysql", reason="Only MySQL limits a statement")
async def test_a_thread_is_too_large_before_mysql_would_refuse_it(hub, user, settings):
    packet = await sync_to_async(limits.largest_statement)()
    settings.CONVERSATION_KIT_MAX_THREAD_BYTES = packet * 2
    await chat.aask("t", "Hi", user=user)
    await get_store().save("t", await get_store().load("t") + " " * (packet // 2))

    with pytest.raises(Refused, match="too_large"):
        await chat.aask("t", "More")
