"""An answer that asked for retries is finished after a crash or a shutdown."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.db import DataError, OperationalError, connection
from pydantic_ai import Agent, Tool, ToolAnnotations

from conversation_kit import chat
from conversation_kit.models import ArchivedTurn, Run, Thread
from conversation_kit.runs import leases
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.agents import call, hold, say, script
from tests.support.crashes import crash
from tests.support.servers import DAPHNE
from tests.support.sockets import text_of
from tests.support.stored import eventually, is_idle, parts_of, stored_messages, words_of

UVICORN = "-m uvicorn --host 127.0.0.1 --port {port} conversation_kit.asgi:application"
finished = Run.objects.filter(status="finished").exists


@pytest.mark.parametrize("command", [DAPHNE, UVICORN], ids=["daphne", "uvicorn"])
async def test_a_restarted_server_finishes_the_answer_unasked(serve, connect, gate, command):
    command = command.replace("conversation_kit.asgi", "tests.support.own_asgi_with_lifespan")
    server = await sync_to_async(serve)(command=command, CONVERSATION_KIT_LEASE_SECONDS=3)
    socket = await connect(server=server)
    prompt = script(call("record", label="a"), say("Half"), hold(gate), say(" whole"))
    await socket.send({"prompt": prompt, "retry": True})
    await socket.send({"prompt": "Next", "ifBusy": "queue"})
    await socket.until("queued")
    await eventually(Run.objects.filter(checkpoint__contains='"content":"Half"').exists)

    server.kill()
    gate.touch()
    await asyncio.to_thread(server.start)

    await eventually(lambda: Run.objects.filter(status="finished").count() == 2, 30)
    assert words_of(await stored_messages()) == [prompt, "Half whole", "Next", "You said: Next"]
    assert await ToolRun.objects.acount() == 1
    assert "Half" in (await ArchivedTurn.objects.aget()).messages


async def test_a_shutdown_hands_the_run_on_without_waiting_for_its_lease(serve, connect, gate):
    settings = {"CONVERSATION_KIT_SHUTDOWN_SECONDS": 0, "CONVERSATION_KIT_LEASE_SECONDS": 3600}
    server = await sync_to_async(serve)(**settings)
    socket = await connect(server=server)
    await socket.send({"prompt": script(say("Half"), hold(gate), say(" whole")), "retry": True})
    await socket.until("TEXT_MESSAGE_CONTENT")

    server.process.terminate()
    assert (await socket.until())[-1]["willRetry"] is True
    gate.touch()

    assert text_of(await (await connect()).until()) == "Half whole"


READ_ONLY = ToolAnnotations(read_only=True)


@pytest.mark.parametrize(
    ("options", "repeated"),
    [
        ({"annotations": READ_ONLY}, True),
        ({"annotations": ToolAnnotations(idempotent=True)}, True),
        ({}, False),
        ({"annotations": READ_ONLY, "metadata": {"annotations": {"readOnlyHint": True}}}, False),
        ({"annotations": READ_ONLY, "requires_approval": True}, False),
    ],
    ids=["read-only", "idempotent", "unmarked", "by an MCP server", "approved"],
)
async def test_a_call_of_unknown_outcome_runs_again_only_if_marked(
    connect, hub, use_agent, options, repeated
):
    ran, begun = [], asyncio.Event()

    async def quick() -> str:
        ran.append("quick")
        return "quick"

    async def slow() -> str:
        ran.append("slow")
        if not begun.is_set():
            await asyncio.sleep(0.2)
            begun.set()
            await asyncio.sleep(60)
        return "slow"

    use_agent(Agent(agents.model, tools=[quick, Tool(slow, **options)]))
    socket = await connect()
    await socket.send({"prompt": script(call("quick"), call("slow")), "retry": True})
    if options.get("requires_approval"):
        [interrupt] = (await socket.until())[-1]["outcome"]["interrupts"]
        entry = {
            "interruptId": interrupt["id"],
            "status": "resolved",
            "payload": {"approved": True},
        }
        await socket.send({"resume": [entry], "retry": True})
    await begun.wait()

    await crash(hub)

    assert (await socket.until())[-1].get("willRetry", False) == repeated
    if repeated:
        assert text_of(await socket.until()) == "Done."
        assert sorted(p.content for p in parts_of(agents.requests[-1], "tool-return")) == [
            "quick",
            "slow",
        ]
    results = parts_of(await stored_messages(), "tool-return")
    assert {part.tool_name: part.outcome for part in results} == {
        "quick": "success",
        "slow": "success" if repeated else "interrupted",
    }
    assert sorted(ran) == ["quick", "slow", *["slow"] * repeated]


async def test_an_approved_call_is_not_repeated_when_the_words_after_it_are(connect, hub, gate):
    socket = await connect()
    frames = await socket.ask(script(call("refund", label="a"), say("Half"), hold(gate)))
    [interrupt] = frames[-1]["outcome"]["interrupts"]
    entry = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}
    await socket.send({"resume": [entry], "retry": True})
    await socket.until("TEXT_MESSAGE_CONTENT")

    await crash(hub)
    gate.touch()

    await eventually(finished)
    assert await ToolRun.objects.acount() == 1
    stored = await stored_messages()
    assert (words_of(stored)[1:], len(parts_of(stored, "tool-return"))) == (["Half"], 1)


async def test_a_run_that_keeps_killing_its_process_ends(connect, hub, gate):
    socket, endings = await connect(), []
    await socket.send({"prompt": script(say("Half"), hold(gate)), "retry": True})

    for _ in range(3):
        await socket.until("TEXT_MESSAGE_CONTENT")
        await crash(hub)
        endings.append((await socket.until())[-1].get("willRetry"))

    assert endings == [True, True, None]
    assert words_of(await stored_messages())[1:] == ["Half"]


@pytest.mark.parametrize("meanwhile", ["deleted", "barred"])
async def test_what_happens_in_the_gap_wins(connect, hub, gate, use_agent, meanwhile):
    socket = await connect()
    await socket.send({"prompt": script(say("Half"), hold(gate)), "retry": True})
    await socket.until("TEXT_MESSAGE_CONTENT")
    dispatch, hub.dispatch = hub.dispatch, None
    use_agent(type("Barred", (agents.Scripted,), {"can_chat": lambda self, user: False}))

    await crash(hub)
    if meanwhile == "deleted":
        await Thread.objects.all().adelete()
    dispatch("t")

    await eventually(is_idle)
    assert len(agents.requests) == 1
    if meanwhile == "barred":
        assert (await Run.objects.aget(attempt=2)).error_code == "forbidden"
    else:
        assert not await Run.objects.exclude(input="").aexists()


async def test_a_database_that_fails_as_access_is_checked_again_ends_only_that_attempt(
    connect, hub, gate, use_agent
):
    socket, errors = await connect(), [OperationalError("the database system is starting up")]
    await socket.send({"prompt": script(say("Half"), hold(gate), say(" whole")), "retry": True})
    await socket.until("TEXT_MESSAGE_CONTENT")

    class Unlucky(agents.Scripted):
        def get_budgets(self, user):
            if errors:
                raise errors.pop()
            return []

    use_agent(Unlucky)
    await crash(hub)
    gate.touch()

    await eventually(is_idle)
    statuses = [run.status async for run in Run.objects.order_by("attempt")]
    assert statuses == ["interrupted", "interrupted", "finished"]
    assert words_of(await stored_messages())[1:] == ["Half whole"]


async def test_a_command_starts_no_waiting_prompt(user, hub):
    await chat.asubmit("waiting", "Hi", user=user)

    await chat.aask("t", script(["wait", 1.3], say("Done")), user=user)

    assert not await Run.objects.filter(thread="waiting").aexists()


async def test_a_checkpoint_too_large_for_the_database_costs_only_its_run(
    connect, monkeypatch, hub
):
    def refusing(execute, sql, params, many, context):
        if any(isinstance(param, str) and len(param) > 5000 for param in params or ()):
            raise DataError("Got a packet bigger than 'max_allowed_packet' bytes")
        return execute(sql, params, many, context)

    async def in_heartbeat_thread(function, *args, **kwargs):
        def call_it():
            with connection.execute_wrapper(refusing):
                return function(*args, **kwargs)

        return await unpatched(call_it)

    unpatched = leases.in_heartbeat_thread
    monkeypatch.setattr(leases, "in_heartbeat_thread", in_heartbeat_thread)
    monkeypatch.setattr(leases, "BATCH_CHARS", 5000)
    for thread_id, words in [("large", 5000), ("small", 1)]:
        socket = await connect(thread_id)
        await socket.send({"prompt": script(say("Word " * words), ["wait", 60])})
        await socket.until("TEXT_MESSAGE_CONTENT")
    before = {run.thread_id: run.heartbeat_at async for run in Run.objects.all()}

    await hub.heartbeat.beat()

    async for run in Run.objects.all():
        assert run.heartbeat_at > before[run.thread_id]
        assert ("Word" in run.checkpoint) == (run.thread_id == "small")
