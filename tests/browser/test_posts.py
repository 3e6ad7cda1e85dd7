"""Posts and their unread marks, on two devices."""

from playwright.async_api import expect

from conversation_kit import chat as kit
from tests.support.agents import call, script
from tests.support.browser import IN_SHARED_BROWSER, PHONE, ChatPage

pytestmark = IN_SHARED_BROWSER

LOOK_AGAIN = "dispatchEvent(new Event('focus'))"


async def test_reading_on_one_device_clears_the_mark_on_another(chat, browser_for, user):
    await chat.ask("Hi")
    await kit.apost("news", "Your parcel has shipped", user=user)
    phone = ChatPage(await (await browser_for(user, **PHONE)).new_page())
    await phone.page.goto("/chat/?thread=t")
    await chat.page.evaluate(LOOK_AGAIN)
    marked = chat.threads.filter(has=chat.page.get_by_role("img", name="Unread"))
    await expect(marked).to_have_text(["Your parcel has shipped"])

    await phone.button("Your chats Unread").click()
    await phone.threads.first.click()
    await expect(phone.element.locator(".post")).to_have_text("Your parcel has shipped")
    await expect(phone.button("Your chats")).to_be_visible()

    await chat.page.evaluate(LOOK_AGAIN)
    await expect(marked).to_have_count(0)


async def test_a_post_leaves_an_approval_open(chat):
    await chat.ask(script(call("refund", label="a")))

    await kit.apost("t", "Take your time.")

    await expect(chat.element.locator(".post")).to_have_text("Take your time.")
    await chat.button("Approve").click()
    for _ in ["live", "reloaded"]:
        await expect(chat.answers).to_contain_text(["Take your time.", "You said"])
        await expect(chat.element.locator(".tool-state")).to_have_text("Done")
        await expect(chat.button("Regenerate")).to_be_hidden()
        await chat.reload()
