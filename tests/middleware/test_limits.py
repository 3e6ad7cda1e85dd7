import asyncio
from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone
from pydantic_ai.ui.ag_ui import AGUIAdapter

from conversation_kit.concurrency import tasks
from conversation_kit.middleware import sanitize
from conversation_kit.models import Run, Thread
from tests.support.agents import script, wait
from tests.support.sockets import text_of
from tests.support.stored import stored_messages


async def code_of(socket, prompt="hi", **fields):
    return (await socket.ask(prompt, **fields))[-1].get("code")


async def test_the_prompt_limit_counts_characters(connect):
    socket = await connect()

    assert await code_of(socket, "x" * 100_001) == "too_large"
    assert not await Thread.objects.aexists()
    assert len(text_of(await socket.ask("注" * 100_000))) > 100_000


async def test_the_history_limit_applies_to_history_that_is_used(connect, settings):
    settings.CONVERSATION_KIT_MAX_HISTORY_BYTES = 1000
    part = {"part_kind": "user-prompt", "content": "注" * 400}
    history = [{"kind": "request", "parts": [part]}]
    socket = await connect()

    assert await code_of(socket, history=history) == "too_large"
    assert await code_of(socket) is None
    assert await code_of(socket, history=history) is None


def full_form(count, words):
    roles = ["user", "assistant"]
    messages = [{"id": str(n), "role": roles[n % 2], "content": words} for n in range(count + 1)]
    return {"threadId": "t", "runId": str(count), "messages": messages}


async def test_a_seed_is_measured_as_sent_and_read_only_if_it_is_used(connect, monkeypatch):
    socket, loaded = await connect(), []
    load = AGUIAdapter.load_messages
    monkeypatch.setattr(AGUIAdapter, "load_messages", lambda m: loaded.append(m) or load(m))

    for form, cause in [(full_form(900, "x" * 1000), "512.0"), (full_form(2050, "x"), "2,048")]:
        await socket.send(form)
        assert cause in (await socket.receive())["message"]
    assert len(loaded) == 4  # Each time, the new question and the one before it.

    await socket.send(full_form(1000, "x" * 70))
    assert (await socket.until())[-1]["type"] == "RUN_FINISHED"
    assert len(await stored_messages()) == 1002

    loaded.clear()
    await socket.send(full_form(3000, "Again"))
    assert (await socket.until())[-1]["type"] == "RUN_FINISHED"
    assert len(loaded) == 2


async def test_other_work_goes_on_while_a_seed_is_read_and_sanitized(connect, monkeypatch):
    socket, order = await connect(), []

    def noted(work):
        def run(*args, **kwargs):
            order.append("seed")
            asyncio.get_running_loop().call_soon(order.append, "other")
            return work(*args, **kwargs)

        return run

    monkeypatch.setattr(tasks, "TURN_SECONDS", 0)
    monkeypatch.setattr(AGUIAdapter, "load_messages", noted(AGUIAdapter.load_messages))
    monkeypatch.setattr(sanitize, "sanitize_messages", noted(sanitize.sanitize_messages))
    await socket.send(full_form(10, "Hi"))
    await socket.until()

    assert order[-38:] == ["seed", "other"] * 19
    assert len(await stored_messages()) == 12


@pytest.mark.parametrize("form", ["short", "full"])
async def test_what_a_seed_drops_does_not_count(connect, settings, form):
    settings.CONVERSATION_KIT_MAX_HISTORY_BYTES = 2000
    result = {"content": "x" * 3000, "tool_name": "look", "tool_call_id": "c"}
    if form == "short":
        parts = [
            {"part_kind": "tool-return", **result},
            {"part_kind": "user-prompt", "content": "a"},
        ]
        frame = {"prompt": "a", "history": [{"kind": "request", "parts": parts}]}
    else:
        frame = full_form(2, "a")
        function = {"name": "look", "arguments": "{}"}
        frame["messages"][1]["toolCalls"] = [{"id": "c", "type": "function", "function": function}]
        tool = {"id": "r", "role": "tool", "toolCallId": "c", "content": result["content"]}
        frame["messages"].insert(2, tool)
    socket = await connect()

    await socket.send(frame)

    assert (await socket.until())[-1]["type"] == "RUN_FINISHED"


@pytest.mark.parametrize("stray", [{"role": "user", "content": ""}, {"parts": []}])
async def test_a_stray_key_hides_no_words_from_the_history_limit(connect, settings, stray):
    settings.CONVERSATION_KIT_MAX_HISTORY_BYTES = 1000
    part = stray | {"part_kind": "user-prompt", "content": "x" * 2000}
    history = [stray | {"kind": "request", "parts": [part]}]

    assert await code_of(await connect(), history=history) == "too_large"


def trusting(get_response):
    return lambda request: get_response(replace(request, history=[*request.untrusted.history]))


async def test_the_history_limit_holds_behind_a_sites_own_sanitizer(connect, settings):
    settings.CONVERSATION_KIT_MAX_HISTORY_BYTES = 1000
    limits = "conversation_kit.middleware.LimitsMiddleware"
    settings.CONVERSATION_KIT_MIDDLEWARE = [f"{__name__}.trusting", limits]
    part = {"part_kind": "user-prompt", "content": "x" * 2000}
    history = [{"kind": "request", "parts": [part]}]

    assert await code_of(await connect(), history=history) == "too_large"


async def test_a_full_thread_still_opens(connect, settings):
    settings.CONVERSATION_KIT_MAX_THREAD_BYTES = 500
    socket = await connect()

    assert [await code_of(socket), await code_of(socket)] == [None, "too_large"]
    assert len((await connect()).thread["messages"]) == 2


async def test_runs_a_minute(connect, settings, stranger):
    settings.CONVERSATION_KIT_RATE_LIMIT = 2
    first, second = await connect("a"), await connect("b")
    await first.ask("hi", runId="r")
    await first.ask("hi")

    assert await code_of(first, runId="r") == "duplicate"
    await Thread.objects.all().adelete()
    assert await code_of(second) == "rate_limited"
    assert not await Thread.objects.aexists()
    assert await code_of(await connect("c", who=stranger)) is None
    await Run.objects.aupdate(started_at=timezone.now() - timedelta(seconds=61))
    assert await code_of(second) is None


async def test_racing_runs_in_two_processes_share_no_slot(connect, serve, settings):
    settings.CONVERSATION_KIT_MAX_LIVE_RUNS = 3
    server = serve(CONVERSATION_KIT_MAX_LIVE_RUNS=3)
    sockets = [await connect(f"t{n}", server=server if n % 2 else None) for n in range(12)]
    await asyncio.gather(*(socket.send({"prompt": script(wait(60))}) for socket in sockets))
    firsts = [await socket.receive(30) for socket in sockets]

    assert sorted(frame.get("code", "") for frame in firsts) == [""] * 3 + ["rate_limited"] * 9
    assert await Thread.objects.acount() == 3
