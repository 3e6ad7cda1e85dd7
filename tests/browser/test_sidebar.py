import re

import pytest
from asgiref.sync import sync_to_async
from playwright.async_api import expect

from conversation_kit.models import Thread
from tests.support.browser import IN_SHARED_BROWSER, ChatPage
from tests.support.staffing import save_thread, turn

pytestmark = IN_SHARED_BROWSER


async def choose(chat, action):
    await chat.page.locator(".thread summary").first.click()
    await chat.page.locator(".menu").get_by_text(action).first.click()


async def test_threads_get_titles_and_addresses(visit):
    chat = await visit("/chat/")
    await chat.ask("First <i>chat</i>")
    await expect(chat.page).to_have_url(re.compile(r"\?thread=\w+$"))
    await chat.button("New chat").click()
    await chat.ask("Second chat")
    await expect(chat.threads).to_have_text(["Second chat", "First <i>chat</i>"])

    await chat.threads.last.click()
    await expect(chat.questions).to_have_text(["First <i>chat</i>"])
    await expect(chat.page).to_have_title("First <i>chat</i>")
    await chat.page.go_back()
    await expect(chat.questions).to_have_text(["Second chat"])


async def test_paging_and_search(visit, user):
    threads = (Thread(pk=f"t{n:02}", owner=user, title=f"Order {n}") for n in range(70))
    await Thread.objects.abulk_create(threads)
    chat = await visit()

    for count in [30, 60]:
        await expect(chat.threads).to_have_count(count)
        await chat.scroll(".threads", 1e6)
    await expect(chat.threads).to_have_text([f"Order {n}" for n in reversed(range(70))])
    await chat.page.get_by_role("searchbox").fill("order 69")
    await expect(chat.threads).to_have_text(["Order 69"])


async def test_rename_download_and_delete(chat):
    await chat.ask("Hello")

    await choose(chat, "Rename")
    await chat.page.keyboard.type("Greetings\n")
    await expect(chat.page.get_by_role("heading", level=1)).to_have_text("Greetings")
    async with chat.page.expect_download() as download:
        await choose(chat, "Download as text")
    assert "You said: Hello" in (await (await download.value).path()).read_text()
    await choose(chat, "Delete")
    await chat.page.get_by_role("dialog").get_by_role("button", name="Delete").click()

    await expect(chat.threads).to_have_count(0)
    await expect(chat.questions).to_have_count(0)
    await expect(chat.problem).to_be_hidden()
    assert not await Thread.objects.aexists()


@pytest.mark.parametrize("site_settings", [{"CONVERSATION_KIT_ALLOW_GUESTS": True}])
@pytest.mark.parametrize("path", ["/chat/", "/host/inline/"])
async def test_a_guest_keeps_the_chat_through_a_reload_and_a_login(browser_for, user, path):
    chat = ChatPage(await (await browser_for(None)).new_page())
    await chat.page.goto(path)
    await chat.connected()
    await chat.ask("As a guest")

    await chat.reload()
    await expect(chat.answers).to_have_text(["You said: As a guest"])
    await chat.page.goto("/sign-in/")

    await expect(chat.threads).to_have_text(["As a guest"])
    assert (await Thread.objects.aget()).owner_id == user.pk


async def test_a_thread_moves_up_has_a_title_and_is_found_by_its_words(visit, user):
    later = [message for n in range(40) for message in turn(f"Question {n}")]
    await sync_to_async(save_thread)("old", [*turn("Die Übergabe"), *later], user, title="Keys")
    chat = await visit("/chat/")
    await chat.attach(**{"minutes.txt": b"Some notes"})
    await expect(chat.element.get_by_role("progressbar")).to_have_count(0)
    await chat.ask("")
    await expect(chat.threads).to_have_text(["minutes.txt", "Keys"])

    await chat.element.get_by_role("searchbox").fill("übergabe")
    await expect(chat.threads.locator("small")).to_have_text(["Die Übergabe"])
    await chat.threads.click()
    await expect(chat.element.locator("mark")).to_have_text("Übergabe")
    await expect(chat.element.locator("mark")).to_be_in_viewport()

    await chat.element.get_by_role("searchbox").fill("")
    await expect(chat.threads).to_have_count(2)
    await chat.send("Once more")
    await expect(chat.threads).to_have_text(["Keys", "minutes.txt"])
