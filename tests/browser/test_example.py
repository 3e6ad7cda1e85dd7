"""The example shop, from the customer's side and from the staff's."""

import sys

import pytest
import pytest_asyncio
from playwright.async_api import expect

from tests.support.browser import IN_SHARED_BROWSER, ChatPage, sign_in
from tests.support.example import clean_environment, serving
from tests.support.servers import ROOT, free_port

pytestmark = IN_SHARED_BROWSER


@pytest.fixture(scope="module")
def shop(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("shop")
    variables = {"DATABASE_URL": f"sqlite:///{folder}/db", "MEDIA_ROOT": str(folder)}
    command = [sys.executable, "manage.py", "demo", "--port", str(port)]
    with serving(command, port, folder / "log", cwd=ROOT, env=clean_environment(**variables)):
        yield f"http://127.0.0.1:{port}"


@pytest_asyncio.fixture(loop_scope="session")
async def page_of(browser, shop):
    async def page_of(name, path):
        page = await browser.new_page(base_url=shop)
        await page.goto(path)
        await sign_in(page, name, name)
        return page

    yield page_of
    for context in browser.contexts:
        await context.close()


async def test_a_choice_a_card_an_invoice_and_a_source(page_of):
    chat = await ChatPage(page := await page_of("customer", "/chat/")).connected()

    await chat.button("Where is my order?").click()
    await chat.button("Ceramic teapot").click()
    await chat.button("Get the invoice").click()
    await chat.send("Can I return it?")

    await expect(page.get_by_role("link", name="Returns policy")).to_be_visible()
    async with page.expect_download() as started:
        await page.get_by_role("link", name="invoice-A-1001.txt").click()
    assert "Ceramic teapot: $38.00" in (await (await started.value).path()).read_text()


async def test_a_delivery_form_and_a_refunds_preview(page_of):
    chat = await ChatPage(page := await page_of("customer", "/chat/")).connected()

    await chat.ask("Send A-1002 to my office on Friday")
    await expect(page.get_by_text("Currently: Home, 12 Linden Road")).to_be_visible()
    await page.get_by_label("Note for the driver").fill("Ask at reception")
    await chat.button("Submit").click()
    await expect(chat.answers.last).to_contain_text("The delivery is changed")
    await chat.ask("Refund A-1002")
    await expect(page.get_by_role("heading", name="Refund $19.50")).to_be_visible()

    await page.goto("/orders/A-1002/")
    for text in ["Office, 3 Market Square", "Friday", "Ask at reception"]:
        await expect(page.locator("#order")).to_contain_text(text)


async def test_a_person_takes_over_and_hands_back(page_of):
    desk = await page_of("staff", "/admin/conversation_kit/inboxthread/")
    chat = ChatPage(await page_of("customer", "/"))
    status, mark = chat.element.locator(".handover"), chat.element.locator(".launcher .unread")
    await expect(desk.get_by_text("Nobody is waiting.")).to_be_visible()

    await chat.button("Chat").click()
    await (await chat.connected()).ask("I want to talk to a person")
    await expect(status).to_contain_text("Waiting for a person")
    await expect(chat.button("Regenerate")).to_be_hidden()
    await desk.get_by_role("link", name="I want to talk to a person").click()
    reply = desk.get_by_role("textbox", name="Your reply")
    await reply.fill("Hello, I am")
    await desk.get_by_role("button", name="Take over").click()
    await expect(status).to_have_text("Sam has joined the chat.")

    await chat.ask("My teapot is cracked")
    await expect(desk.locator(".ck-transcript")).to_contain_text("My teapot is cracked")
    await expect(reply).to_be_focused()
    await desk.keyboard.type(" **Sam**.")
    await chat.button("Close the chat").click()
    await expect(mark).to_be_hidden()
    await desk.get_by_role("button", name="Send").dblclick()
    await expect(mark).to_be_visible()
    await chat.page.reload()
    await expect(mark).to_be_visible()

    await mark.click()
    await expect(chat.element.locator(".post")).to_have_text(["Sam Hello, I am Sam."])
    await expect(mark).to_be_hidden()
    await expect(reply).to_have_value("")
    await desk.get_by_role("button", name="Hand back").click()
    await expect(status).to_have_text("The assistant is back.")
    await chat.ask("List my orders")
    await expect(chat.answers.last).to_contain_text("Ceramic teapot")
    await expect(status).to_be_empty()
    await expect(chat.button("Edit")).to_have_count(1)


async def test_the_chat_goes_on_while_a_refund_waits_for_staff(page_of):
    chat = await ChatPage(page := await page_of("customer", "/chat/")).connected()
    refunds = chat.element.locator(".tool", has_text="Refund order")

    async def shows(*states):
        for then in [chat.reload, chat.idle]:
            await expect(refunds.locator(".tool-state")).to_have_text(states)
            await then()

    await chat.ask("Refund A-1003")
    await chat.ask("Can I return it?")
    await shows("Waiting")
    await expect(refunds.get_by_role("heading", name="Refund $420.00")).to_be_visible()
    await chat.button("Withdraw").dblclick()
    await expect(chat.answers.last).to_contain_text("The refund was not made")
    await shows("Withdrawn", "Withdrawn")

    await chat.ask("Refund A-1003")
    await chat.ask("List my orders")
    desk = await page_of("staff", "/admin/conversation_kit/inboxthread/")
    await desk.get_by_role("link", name="Refund A-1003").click()
    await desk.get_by_role("button", name="Approve").dblclick()
    await expect(chat.answers.last).to_contain_text("Refunded $420.00")
    await expect(refunds.nth(2)).to_contain_text("Approved by Sam")
    await shows("Withdrawn", "Withdrawn", "Approved", "Done")

    await chat.button("Edit").first.click()
    await chat.send("Can I return it?")
    await expect(chat.questions).to_have_text(["Can I return it?"])
    await expect(chat.answers).to_contain_text(["within 30 days"])
    await expect(refunds.last).to_contain_text("This happened earlier")
    await expect(page.get_by_role("button", name="Withdraw")).to_have_count(0)
