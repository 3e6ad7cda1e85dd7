"""Prompts that wait their turn, and requests that come too late."""

from playwright.async_api import expect

from conversation_kit import chat as python_chat
from conversation_kit.models import Approval
from tests.accounts.models import ToolRun
from tests.support.agents import call, hold, say, script
from tests.support.browser import IN_SHARED_BROWSER, ChatPage
from tests.support.stored import eventually

pytestmark = IN_SHARED_BROWSER


async def test_prompts_wait_in_every_tab_and_can_be_withdrawn(chat, visit, gate):
    await chat.send(script(say("First"), hold(gate)))
    await expect(chat.answers).to_have_text("First")
    for prompt in ["two", "three", "four"]:
        await chat.send(prompt)
    await expect(chat.button("Withdraw this message")).to_have_count(3)
    other = await visit()
    await expect(other.waiting).to_have_text(["two", "three", "four"])

    await other.button("Withdraw this message").nth(1).click()

    await expect(other.field).to_have_value("three")
    await expect(chat.waiting).to_have_text(["two", "four"])
    await other.button("Stop").click()
    for tab in [chat, other]:
        await expect(tab.answers).to_have_text(["First", "You said: two", "You said: four"])
        await expect(tab.waiting).to_have_count(0)
        await tab.idle()


async def test_a_double_tap_withdraws_one_prompt_with_its_file_and_stops_one_answer(chat, gate):
    await chat.send(script(say("First"), hold(gate)))
    await expect(chat.answers).to_have_text("First")
    await chat.attach(**{"notes.txt": b"Some notes"})
    await expect(chat.element.locator(".upload")).to_have_count(1)
    await expect(chat.element.get_by_role("progressbar")).to_have_count(0)
    for prompt in ["two", script(say("Next"), hold(gate), say(" answer"))]:
        await chat.send(prompt)
    await expect(chat.button("Withdraw this message")).to_have_count(2)

    await chat.button("Withdraw this message").evaluate_all("(all) => all.map((b) => b.click())")

    await expect(chat.field).to_have_value("two")
    await expect(chat.element.locator(".upload")).to_contain_text("notes.txt")

    await expect(chat.button("Stop")).to_be_enabled()
    assert await chat.button("Stop").evaluate("(stop) => (stop.click(), stop.ariaDisabled)")
    await expect(chat.answers).to_have_text(["First", "Next"])
    gate.touch()
    await expect(chat.answers).to_have_text(["First", "Next answer"])


async def test_the_chat_goes_on_beside_a_call_that_staff_have_to_approve(chat, staff):
    await chat.ask(script(call("refund", label="r", amount=500)))
    await chat.ask("ok thanks")
    await expect(chat.answers).to_have_text(["You said: ok thanks"])
    await expect(chat.button("Withdraw")).to_be_visible()

    await python_chat.aapprove("t", str((await Approval.objects.aget()).key), by=staff)

    await expect(chat.answers).to_have_count(2)
    await expect(chat.element.locator(".tool-state").last).to_have_text("Done")
    await chat.ask(script(call("refund", label="r", amount=600)))
    await chat.button("Withdraw").click()
    for _ in range(2):
        await expect(chat.element.locator(".tool-state").last).to_have_text("Withdrawn")
        await chat.reload()


async def test_a_phone_that_was_offline_undoes_nothing(chat, browser_for, user):
    phone = ChatPage(await (await browser_for(user)).new_page())
    await chat.ask("one")
    await phone.page.goto("/chat/?thread=t")
    await expect(phone.answers).to_have_count(1)

    await phone.page.context.set_offline(True)
    await phone.button("Regenerate").click()
    await expect(phone.element.locator(".working")).to_contain_text("as soon as the connection")
    await chat.ask(script(call("refund", label="r")))
    await phone.page.context.set_offline(False)
    await expect(phone.problem).to_contain_text("This chat has changed")
    await expect(phone.questions).to_have_count(2)

    await phone.page.context.set_offline(True)
    await phone.button("Deny").click()
    await chat.button("Approve").click()
    await expect(chat.answers.last).to_have_text("Done.")
    await phone.page.context.set_offline(False)
    await expect(phone.problem).to_contain_text("the call was already approved")


async def test_an_approver_sees_the_defaults_and_a_stop_does_not_hide_an_effect(chat, gate):
    await chat.ask(script(call("refund", label="r", seconds=2), hold(gate)))
    await expect(chat.element.locator(".tool dt")).to_have_text(["label", "amount", "seconds"])
    await chat.button("Approve").click()
    await eventually(ToolRun.objects.exists)
    await chat.button("Stop").click()
    await expect(chat.element.locator(".tool-state")).to_have_text("Done")
    await chat.idle()
    await chat.send(script(call("record", label="slow", seconds=60)))
    await eventually(ToolRun.objects.filter(label="slow").exists)

    await chat.button("Stop").click()

    for _ in range(2):
        await expect(chat.page.get_by_text("may have been done all the same")).to_be_visible()
        await chat.reload()
