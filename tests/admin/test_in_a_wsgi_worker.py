"""A decision that a WSGI server takes is saved there, and a chat server goes on from it."""

import pytest
from asgiref.sync import sync_to_async

from conversation_kit import chat, runs
from conversation_kit.models import Approval, Run
from conversation_kit.transports import wsgi
from tests.accounts.models import ToolRun
from tests.support.agents import call, say, script
from tests.support.staffing import THREADS
from tests.support.stored import eventually, is_idle, stored_messages, words_of

REFUND = call("refund", label="r", amount=500)


@pytest.fixture
def decide(boss):
    @sync_to_async
    def decide(interrupt, decision="approve"):
        url = f"{THREADS}t/approvals/{interrupt.id}/"
        return boss.post(url, {"decision": decision}, follow=True, **{wsgi.KEY: True}).text

    return decide


@pytest.mark.parametrize("meanwhile", [False, True], ids=["at once", "after another question"])
async def test_an_approved_call_runs_once_and_only_in_a_server(decide, hub, user, meanwhile):
    [interrupt] = (await chat.aask("t", script(REFUND, say("Sent.")), user=user)).interrupts
    if meanwhile:
        await chat.asubmit("t", "Any news?")
        await runs.work_off("t")

    for _ in range(2):
        assert "The call was approved." in await decide(interrupt)
    await chat.asubmit("t", "Thanks")
    assert not await ToolRun.objects.aexists() and not hub.runners

    await runs.work_off("t")

    assert await ToolRun.objects.acount() == 1
    assert words_of(await stored_messages())[-2:] == ["Thanks", "You said: Thanks"]
    assert not await Run.objects.exclude(attempt=1, error_code="").aexists()


async def test_the_run_waits_for_the_last_of_several_decisions(decide, hub, user):
    prompt = script(REFUND, call("refund", label="s", amount=600), say("One sent."))
    first, second = (await chat.aask("t", prompt, user=user)).interrupts

    await decide(first)
    await eventually(is_idle)
    await decide(second, "deny")
    await runs.work_off("t")

    assert [run.label async for run in ToolRun.objects.all()] == ["r"]
    assert words_of(await stored_messages())[-1] == "One sent."


async def test_staff_can_stop_what_no_server_has_begun(decide, boss, hub, user):
    [interrupt] = (await chat.aask("t", script(REFUND), user=user)).interrupts
    assert "Stop the run" in await decide(interrupt)

    await sync_to_async(boss.post)(f"{THREADS}t/stop/")
    await runs.work_off("t")

    assert not await ToolRun.objects.aexists()
    assert (await Run.objects.alatest("pk")).status == "stopped"
    assert not await Approval.objects.filter(pending=True).aexists()
    assert (await chat.aask("t", "Hi")).text == "You said: Hi"
