"""The page says what is so, for as long as it is so."""

import pytest
from asgiref.sync import sync_to_async
from playwright.async_api import expect

from conversation_kit import chat as python_chat
from conversation_kit.models import Run, Thread
from tests.support.agents import call, fail, hold, say, script
from tests.support.browser import IN_SHARED_BROWSER, ChatPage
from tests.support.staffing import save_thread, turn
from tests.support.stored import eventually

pytestmark = IN_SHARED_BROWSER

PASTE = """(field, texts) => {
  const clipboardData = new DataTransfer();
  for (const entry of Object.entries(texts)) clipboardData.setData(...entry);
  clipboardData.items.add(new File(["notes"], "copy.txt"));
  const paste = new ClipboardEvent("paste", { clipboardData, bubbles: true, cancelable: true });
  return field.dispatchEvent(paste) ? "text" : "file";
}"""


async def test_a_failure_with_a_prompt_behind_it_can_be_asked_again(chat, user, gate):
    await chat.ask("one")
    await chat.button("Edit").click()
    await python_chat.asubmit("t", question := script(hold(gate), fail()), user=user)
    await expect(chat.button("Stop")).to_be_visible()
    await chat.field.press("Enter")
    await expect(chat.problem).to_contain_text("An edit cannot be sent during an answer.")
    await chat.field.press("Escape")
    await expect(chat.problem).to_be_hidden()
    await chat.send("two")
    await expect(chat.waiting).to_have_text(["two"])

    gate.touch()
    await expect(chat.answers.last).to_have_text("You said: two")
    await chat.button("Ask again").click()

    await expect(chat.questions).to_have_text(["one", question, "two", question])
    await expect(chat.button("Retry")).to_have_count(1)
    await expect(chat.button("Ask again")).to_have_count(1)


@pytest.mark.parametrize(
    "site_settings",
    [{"CONVERSATION_KIT_MAX_PROMPT_CHARS": 300_000, "CONVERSATION_KIT_MAX_WAITING_PROMPTS": 9}],
)
async def test_withdrawn_prompts_come_back_whole_and_in_order_or_too_late(
    chat, browser_for, user, gate
):
    long = "long " * 30_000 + "end"
    await chat.send(script(say("First"), hold(gate)))
    for count, prompt in enumerate(["two", long, "four", "five"], 1):
        await chat.send(prompt)
        await expect(chat.button("Withdraw this message")).to_have_count(count)
    phone = ChatPage(await (await browser_for(user)).new_page())
    await phone.page.clock.install()
    await phone.page.goto("/chat/?thread=t")
    await expect(phone.waiting).to_have_count(4)
    assert not (await phone.waiting.nth(1).text_content()).endswith("end")

    for place, left in [(1, 3), (0, 2), (0, 1)]:
        await phone.button("Withdraw this message").nth(place).click()
        await expect(phone.waiting).to_have_count(left)
        await phone.page.clock.fast_forward(600)  # Or it would be a double tap.
    await expect(phone.field).to_have_value(f"two\n\n{long}\n\nfour")

    await phone.field.fill("")
    await phone.page.context.set_offline(True)
    await phone.button("Withdraw this message").click()
    await expect(phone.element.locator(".waiting")).to_have_text(
        "Withdrawing…", use_inner_text=True
    )
    gate.touch()
    await eventually(lambda: Run.objects.filter(status="finished").count() == 2)
    await phone.page.context.set_offline(False)

    await expect(phone.problem).to_contain_text("too late")
    await expect(phone.answers.last).to_have_text("You said: five")
    await expect(phone.field).to_have_value("")


async def test_news_below_the_fold_is_unread_until_it_is_seen(visit, user):
    await sync_to_async(save_thread)("t", turn("Hello"), user)
    chat = await visit("/host/given/")
    await chat.element.evaluate("(chat) => { chat.style.marginTop = '300vh' }")
    await chat.scroll(".scroller", 0)  # Only once it is drawn does the page know of the move.

    await python_chat.apost("t", "Your parcel is here")

    await expect(chat.threads.locator(".unread")).to_be_visible()
    assert (await Thread.objects.aget()).unread
    await chat.field.scroll_into_view_if_needed()
    await eventually(Thread.objects.filter(unread=False).exists)


async def test_the_list_is_fresh_and_each_refusal_has_its_cause(chat, visit, user, tmp_path):
    await sync_to_async(save_thread)("u", turn("Other"), user)
    await chat.ask("Hello")
    other = await visit("/chat/?thread=u")

    await chat.element.locator("[data-id=t] summary").click()
    await chat.button("Rename").click()
    title = chat.element.get_by_role("textbox", name="Title")
    await title.fill("   ")
    await title.press("Enter")
    await expect(chat.element.locator("#rename")).to_contain_text("The title is empty.")
    await title.fill("Renamed")
    await title.press("Enter")
    await expect(other.threads.first).to_have_text("Renamed")
    await chat.element.locator("[data-id=t] summary").click()
    await chat.button("Delete").click()
    await chat.element.locator("#delete .danger").click()
    await expect(other.threads).to_have_count(1)

    await chat.element.get_by_role("searchbox").fill("a b c d e f g h i j k l m")
    await expect(chat.element.locator(".nothing")).to_contain_text("at most 10 terms")
    await expect(chat.threads).to_have_count(0)

    box = await chat.field.bounding_box()
    browser = await chat.page.context.new_cdp_session(chat.page)
    data = {"items": [], "files": [str(tmp_path)], "dragOperationsMask": 1}
    for step in ["dragEnter", "dragOver", "drop"]:
        event = {"type": step, "x": box["x"] + 9, "y": box["y"] + 9, "data": data}
        await browser.send("Input.dispatchDragEvent", event)
    await expect(chat.problem).to_contain_text("A folder cannot be attached.")

    copies = [
        {"text/plain": "1\t2", "text/html": "<td>1</td><td>2</td>"},
        {"text/plain": "Some words"},
        {"text/plain": "/home/me/copy.txt"},
        {"text/plain": "https://example.com/a", "text/html": "<img src='https://example.com/a'>"},
    ]
    taken = [await chat.field.evaluate(PASTE, texts) for texts in copies]
    assert taken == ["text", "text", "file", "file"]


async def test_earlier_versions_can_be_paged_through_and_copied(chat):
    dialog = chat.element.get_by_role("dialog", name="Earlier versions")
    await chat.ask("Hello")
    await chat.ask("one")
    await expect(chat.button("Earlier versions")).to_have_count(0)
    for prompt in ["two", "three"]:
        await chat.button("Edit").last.click()
        await chat.send(prompt)
        await expect(chat.answers.last).to_have_text(f"You said: {prompt}")
        await chat.idle()
        await chat.button("Earlier versions").wait_for()

    await chat.button("Earlier versions").click()
    await expect(dialog.get_by_role("button", name="Close")).to_be_focused()
    await expect(dialog.locator(".text")).to_have_text(["two", "You said: two"])
    await chat.button("Previous version").dblclick()
    await expect(dialog.locator("output")).to_have_text("1 / 2")
    await expect(dialog.locator(".replaced button:visible")).to_have_count(2)
    await dialog.get_by_role("button", name="Copy").last.click()
    await chat.page.keyboard.press("Escape")

    assert await chat.page.evaluate("navigator.clipboard.readText()") == "You said: one"
    await expect(chat.button("Earlier versions")).to_be_focused()
    await expect(chat.questions).to_have_text(["Hello", "three"])


async def test_writing_on_denies_ones_own_call_whatever_else_waits(chat, gate):
    await chat.ask(script(call("refund", label="for staff", amount=500)))
    await chat.send(script(say("One moment."), hold(gate), call("refund", label="own")))
    await expect(chat.answers).to_have_text(["One moment."])
    await chat.send("Thanks")
    await expect(chat.waiting).to_have_text(["Thanks"])
    await expect(chat.button("Withdraw")).to_be_visible()
    gate.touch()
    await expect(chat.button("Approve")).to_be_visible()
    await chat.idle()

    await chat.send("No, do not")

    await expect(chat.answers).to_contain_text(["You said: No, do not", "You said: Thanks"])
    await expect(chat.element.locator(".tool-state")).to_have_text(["Waiting", "Denied"])
