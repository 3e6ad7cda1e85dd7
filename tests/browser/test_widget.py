"""The chat as a guest on a site's own pages."""

import pytest
from asgiref.sync import sync_to_async
from playwright.async_api import expect

from conversation_kit.models import Thread
from tests.support.browser import IN_SHARED_BROWSER, ChatPage
from tests.support.staffing import save_thread, turn

pytestmark = IN_SHARED_BROWSER

SCRIPTED = "tests.support.agents.Scripted"


async def test_the_corner_stays_open_on_its_thread_from_page_to_page(visit):
    chat = await visit("/host/corner/", connected=False)
    await chat.button("Chat").click()
    await chat.ask("one")
    await chat.page.evaluate("window.isTheSamePage = true")

    await chat.page.get_by_role("link", name="Next page").click()
    await expect(chat.questions).to_have_text(["one"])
    await chat.ask("two")
    await chat.field.fill("A draft")
    await chat.go_back("/host/corner/")

    await expect(chat.questions).to_have_text(["one", "two"])
    await expect(chat.field).to_have_value("A draft")
    assert await chat.page.evaluate("window.isTheSamePage")
    await chat.page.goto("/chat/")
    await expect(chat.questions).to_have_text(["one", "two"])
    await expect(chat.field).to_have_value("A draft")


@pytest.mark.parametrize(
    "site_settings", [{"CONVERSATION_KIT_AGENTS": {"default": SCRIPTED, "sales": SCRIPTED}}]
)
async def test_widgets_on_one_page_keep_apart(visit):
    page = (await visit("/host/several/")).page
    first, second, sales = chats = [ChatPage(page, number) for number in range(3)]
    await sales.ask("To sales")
    await first.ask("To the first")
    await second.field.fill("For the second")

    await first.reload()

    for chat, draft in zip(chats, ["", "For the second", ""], strict=True):
        await expect(chat.field).to_have_value(draft)
    await expect(first.questions).to_have_text(["To the first"])
    await expect(second.questions).to_have_count(0)
    await expect(first.threads).to_have_text(["To the first"])
    await expect(sales.threads).to_have_text(["To sales"])


async def test_the_hosts_font_size_and_shortcuts_do_not_reach_it(visit):
    chat = await visit("/host/inline/")
    await chat.page.add_style_tag(content="html { font-size: 62.5%; text-transform: uppercase }")
    await chat.page.evaluate("""() => {
      const search = document.body.appendChild(document.createElement("input"));
      document.addEventListener("keydown", ({ key, target }) => {
        if (key === "/" && !target.matches("input, textarea")) search.focus();
      });
    }""")

    await chat.field.press_sequentially("24/12\n")

    await expect(chat.answers).to_have_text("You said: 24/12")
    await expect(chat.answers).to_have_css("font-size", "16px")
    await expect(chat.answers).to_have_css("text-transform", "none")


async def test_the_hosts_script_drives_it(visit):
    chat = await visit("/host/corner/", connected=False)
    await chat.page.evaluate("""async () => {
      await customElements.whenDefined("conversation-chat");
      window.chat = document.querySelector("conversation-chat");
      window.heard = [];
      document.addEventListener("conversation-event", ({ detail }) => heard.push(detail));
    }""")
    assert await chat.page.evaluate("chat.threadId") is None

    run_id = await chat.page.evaluate("chat.send('From a button')")

    await expect(chat.answers).to_have_text("You said: From a button")
    await chat.idle()
    heard = await chat.page.evaluate("heard.filter(({ type }) => type.startsWith('RUN_'))")
    assert [event["runId"] for event in heard] == [run_id, run_id]
    assert await chat.page.evaluate("chat.threadId") == (await Thread.objects.aget()).pk
    assert await chat.page.evaluate("chat.send('').catch(({ code }) => code)") == "invalid"
    await chat.page.evaluate("chat.newChat()")
    await expect(chat.questions).to_have_count(0)
    await chat.page.evaluate("chat.close()")
    await expect(chat.field).to_be_hidden()
    await chat.page.evaluate("chat.open()")
    await expect(chat.field).to_be_focused()


async def test_the_tag_names_a_thread(visit, user):
    await sync_to_async(save_thread)("t", turn("Given"), user)
    chat = await visit("/host/inline/")
    await chat.ask("Another")

    await chat.page.goto("/host/given/")
    await expect(chat.questions).to_have_text(["Given"])

    await chat.page.goto("/host/inline/")
    await expect(chat.questions).to_have_text(["Another"])
