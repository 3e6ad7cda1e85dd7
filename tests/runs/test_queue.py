"""Prompts that wait their turn, from a client or from ``chat.submit``."""

from dataclasses import replace

import pytest
from asgiref.sync import sync_to_async
from django.db import transaction

from conversation_kit import chat, signals
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.models import ArchivedTurn, PendingWork, Run, Thread
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.agents import call, fail, hold, say, script
from tests.support.crashes import crash
from tests.support.http import post, turn
from tests.support.sockets import text_of
from tests.support.stored import eventually, is_idle, stored_messages, words_of


@pytest.fixture
async def busy(connect, gate):
    """A socket whose thread is in the middle of an answer."""
    socket = await connect()
    await socket.send({"prompt": script(say("First"), hold(gate)), "runId": "first"})
    await socket.until("TEXT_MESSAGE_CONTENT")
    return socket


async def queue(socket, prompt, **fields):
    await socket.send({"prompt": prompt, "runId": prompt[:9], "ifBusy": "queue", **fields})
    return (await socket.until("queued", "refused"))[-1]


async def all_settled():
    await eventually(is_idle)
    return words_of(await stored_messages())


def moderation(get_response):
    async def middleware(request):
        if "password" in request.prompt:
            raise Refused("moderated", "Not here.")
        state = object() if request.prompt == "unstorable" else None
        return await get_response(replace(request, prompt=request.prompt + "!", state=state))

    return middleware


@pytest.fixture
def moderated(settings):
    settings.CONVERSATION_KIT_MIDDLEWARE = [f"{__name__}.moderation"]


async def test_prompts_show_in_every_tab_and_run_in_order(any_store, busy, connect, gate):
    other = await connect()

    assert await queue(busy, "a") == {"type": "queued", "runId": "a"}
    assert (await other.until("queue"))[-1]["queued"] == [{"runId": "a", "prompt": "a"}]
    await queue(busy, "b")
    assert [item["runId"] for item in (await connect()).thread["queued"]] == ["a", "b"]
    assert (await queue(busy, "a"))["code"] == "duplicate"
    gate.touch()

    assert [(await other.until())[-1]["runId"] for _ in range(3)] == ["first", "a", "b"]
    assert (await all_settled())[1:] == ["First", "a", "You said: a", "b", "You said: b"]
    assert words_of(agents.requests[-1])[-2:] == ["You said: a", "b"]


async def test_on_a_free_thread_a_prompt_does_not_wait(connect):
    assert text_of(await (await connect()).ask("a", ifBusy="queue")) == "You said: a"


async def test_a_waiting_prompt_can_be_withdrawn(busy, gate):
    await queue(busy, "a")
    await busy.until("queue")

    await busy.send({"type": "stop", "runId": "a"})

    assert (await busy.until("queue"))[-1]["queued"] == []
    gate.touch()
    assert (await busy.until())[-1]["outcome"] == {"type": "success"}
    assert (await all_settled())[1:] == ["First"]


@pytest.mark.parametrize("how", ["stop", "crash"])
async def test_the_rest_go_on_after_any_ending(busy, hub, how):
    for prompt in [script(fail()), "b"]:
        await queue(busy, prompt)

    await (busy.send({"type": "stop"}) if how == "stop" else crash(hub))

    assert (await all_settled())[-3:] == [script(fail()), "b", "You said: b"]


async def test_a_prompt_waits_for_the_owners_own_approval(connect):
    socket = await connect()
    frames = await socket.ask(script(call("refund", label="a")))
    assert (await queue(socket, "thanks"))["type"] == "queued"

    await socket.answer(frames[-1]["outcome"]["interrupts"][0], approved=True)

    assert (await all_settled())[1:] == ["Done.", "thanks", "You said: thanks"]
    assert await ToolRun.objects.acount() == 1


@pytest.mark.parametrize("limit", [{"MAX_WAITING_PROMPTS": 2}, {"RATE_LIMIT": 3}])
async def test_limits_apply_when_a_prompt_is_accepted(busy, settings, gate, limit):
    for name, value in limit.items():
        setattr(settings, f"CONVERSATION_KIT_{name}", value)

    codes = [(await queue(busy, prompt)).get("code") for prompt in "abc"]
    gate.touch()

    assert codes == [None, None, "rate_limited"]
    assert (await all_settled())[-1] == "You said: b"


async def test_a_prompt_may_wait_for_the_last_live_run_that_is_allowed(busy, connect, settings):
    settings.CONVERSATION_KIT_MAX_LIVE_RUNS = 1

    assert (await queue(busy, "a"))["type"] == "queued"
    assert (await queue(await connect("other"), "b"))["code"] == "rate_limited"


async def test_long_prompts_are_clipped_to_fit_a_frame(busy, connect):
    for letter in "abc":
        await queue(busy, letter * 9 + "語" * 90_000)

    assert [item["clipped"] for item in (await connect()).thread["queued"]] == [True] * 3


async def test_middleware_runs_once_and_what_cannot_be_stored_cannot_wait(busy, gate, moderated):
    assert (await queue(busy, "unstorable"))["code"] == "busy"
    await queue(busy, "a")
    gate.touch()

    assert (await all_settled())[-2] == "a!"
    assert (await chat.aask("t", "unstorable")).text == "You said: unstorable!"


async def test_access_is_checked_again_and_the_words_are_kept(busy, user, gate):
    await queue(busy, "a")
    await type(user).objects.aupdate(is_active=False)
    gate.touch()

    assert (await all_settled())[-1] == "a"
    assert (await Run.objects.aget(client_id="a")).error_code == "forbidden"


async def test_over_http_a_waiting_prompt_is_a_202(busy, async_client, user):
    await async_client.aforce_login(user)

    response = await post(async_client, turn("a", runId="a", forwardedProps={"ifBusy": "queue"}))

    assert (response.status_code, response.json()) == (202, {"type": "queued", "runId": "a"})


async def test_a_submitted_prompt_runs_only_if_its_transaction_commits(connect, user, moderated):
    def submit(prompt, commit):
        with transaction.atomic():
            run_id = chat.submit("t", prompt, user=user)
            transaction.set_rollback(not commit)
        return run_id

    socket = await connect()
    await sync_to_async(submit)("never", commit=False)
    assert not await Thread.objects.aexists()

    run_id = await sync_to_async(submit)("once", commit=True)

    assert (await socket.until())[-1]["runId"] == run_id
    assert await all_settled() == ["once!", "You said: once!"]
    assert (await Thread.objects.aget()).title == "once!"


async def test_a_submitted_prompt_that_is_refused_is_stored_and_signalled(connect, user, moderated):
    socket, heard = await connect(), []

    def receiver(run_id, refusal, **kwargs):
        heard.append((run_id, refusal.code))

    signals.run_refused.connect(receiver)
    await chat.asubmit("t", "My password", user=user, run_id="r")
    await chat.asubmit("t", "Next")

    assert (await socket.until())[-1]["code"] == "moderated"
    assert await all_settled() == ["Next!", "You said: Next!"]
    assert heard == [("r", "moderated")]
    assert "My password" in (await ArchivedTurn.objects.aget(reason="refused")).messages


def test_submit_checks_ownership_size_and_repeats_and_runs_nothing_itself(user, stranger):
    chat.submit("t", "Hi", user=user, run_id="r")

    with pytest.raises(ThreadNotFound):
        chat.submit("t", "Hi", user=stranger)
    with pytest.raises(Refused, match="too_large"):
        chat.submit("t", "x" * 100_001)
    with pytest.raises(Refused, match="duplicate"):
        chat.submit("t", "Hi", run_id="r")
    assert (PendingWork.objects.count(), Run.objects.count()) == (1, 0)
