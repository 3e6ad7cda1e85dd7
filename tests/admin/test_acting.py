import re

import pytest
from asgiref.sync import sync_to_async

from conversation_kit import chat
from conversation_kit.models import Approval
from tests.accounts.models import ToolRun
from tests.support.agents import call, hold, say, script
from tests.support.staffing import THREADS, save_thread, staff_with, turn
from tests.support.stored import parts_of


@pytest.fixture
def waiting(user):
    """The address that answers a large refund."""
    prompt = script(call("refund", label="r", amount=500), say("Then"), call("whoami"))
    return f"{THREADS}t/approvals/{chat.ask('t', prompt, user=user).interrupts[0].id}/"


def results():
    return [part.content for part in parts_of(chat.get_messages("t"), "tool-return")]


def test_staff_approve_once_and_the_run_goes_on_as_the_customer(boss, staff, waiting):
    assert "Waiting for staff" in boss.get(f"{THREADS}t/change/").text

    for decision, told in [("approve", "was approved")] * 2 + [("deny", "was already approved")]:
        assert told in boss.post(waiting, {"decision": decision}, follow=True).text

    assert results() == ["refunded 500", "customer@example.com"]
    assert ToolRun.objects.count() == 1
    assert Approval.objects.get().decided_by == staff


def test_other_arguments_and_a_denial(boss, waiting, user):
    refused = boss.post(waiting, {"decision": "approve", "arguments": "{"})
    assert "not valid JSON" in refused.text

    boss.post(waiting, {"decision": "approve", "arguments": '{"label": "r", "amount": 200}'})
    [again] = chat.ask("t", script(call("refund", label="s", amount=500))).interrupts
    boss.post(f"{THREADS}t/approvals/{again.id}/", {"decision": "deny", "reason": "Too much"})

    assert results()[::2] == ["refunded 200", "Too much"]


def test_an_approved_call_that_never_ran_says_so(boss, staff, user):
    both = script(call("refund", label="a"), call("refund", label="b"))
    chat.approve("t", chat.ask("t", both, user=user).interrupts[0].id, by=staff)

    chat.ask("t", "Never mind")

    rows = re.findall(r"<tr>.*?</tr>", boss.get(f"{THREADS}t/change/").text, re.DOTALL)
    [approved] = [row for row in rows if "<td>Approved</td>" in row]
    assert staff.email in approved
    assert "The tool call did not run" in approved


@pytest.mark.parametrize("held", [["read_thread"], ["approve_thread"]])
def test_approving_needs_both_permissions(waiting, held):
    assert staff_with(*held).post(waiting, {"decision": "approve"}).status_code == 403
    assert not ToolRun.objects.exists()


async def test_staff_stop_a_live_run(connect, gate):
    socket = await connect()
    await socket.send({"prompt": script(say("So far"), hold(gate))})
    await socket.until("TEXT_MESSAGE_CONTENT")

    def stop(permission):
        return staff_with(permission).post(f"{THREADS}t/stop/").status_code

    assert await sync_to_async(stop)("view_thread") == 403
    assert await sync_to_async(stop)("stop_thread") == 302
    assert (await socket.until())[-1]["outcome"] == {"type": "cancelled"}


@pytest.mark.parametrize("extension", ["md", "json", "txt"])
def test_downloads_need_the_read_permission(user, extension):
    save_thread("t", turn("A secret"), user)
    url = f"{THREADS}t/download.{extension}"

    assert "A secret" in staff_with("read_thread").get(url).text
    assert staff_with("view_thread").get(url).status_code == 403
