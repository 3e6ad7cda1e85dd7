"""The page offers what the site's assistant does, and nothing else."""

import pytest
from playwright.async_api import expect

from conversation_kit.models import Thread
from tests.support.browser import IN_SHARED_BROWSER, ChatPage

pytestmark = IN_SHARED_BROWSER


def with_agents(**names):
    agents = {alias: f"tests.browser.assistants.{name}" for alias, name in names.items()}
    return pytest.mark.parametrize("site_settings", [{"CONVERSATION_KIT_AGENTS": agents}])


@with_agents(default="AboutGroups")
async def test_each_subject_has_its_own_chat_for_as_long_as_it_is_theirs(visit, user):
    red, blue = [await user.groups.acreate(name=name) for name in ["Red", "Blue"]]
    page = (await visit("/host/groups/")).page
    first, second = ChatPage(page, 0), ChatPage(page, 1)

    await second.button("Who is in <Blue>?").click()
    await expect(second.answers).to_have_text("You said: Who is in <Blue>?")
    await first.field.fill("About red")
    await first.reload()

    await expect(first.field).to_have_value("About red")
    await expect(second.questions).to_have_count(1)
    await expect(first.element.locator(".nothing")).to_have_text("Your chats will appear here.")
    assert await Thread.objects.about(blue).acount() == 1

    whole = await visit("/chat/")
    await expect(whole.page.get_by_text("go to the page of what it is about")).to_be_visible()
    await expect(whole.button("New chat")).to_have_count(0)
    await expect(whole.threads.locator("small")).to_have_text("Blue")
    await whole.threads.click()
    await expect(whole.questions).to_have_count(1)
    await whole.ask("It goes on here")
    await whole.page.goto(f"/chat/?subject={red.pk}")
    await expect(whole.button("Who is in <Red>?")).to_be_visible()

    await user.groups.aremove(blue)
    await second.send("Still there?")
    await expect(second.problem).to_contain_text("This chat is not available to you.")
    await expect(second.questions).to_have_count(0)
    await expect(second.field).to_have_value("Still there?")


@with_agents(default="WithChoices", strict="Strict")
async def test_models_titles_and_rules_go_by_the_threads_assistant(visit):
    strict = await visit("/chat/?agent=strict")
    await strict.ask("Under rules")
    chat = await visit("/chat/")
    picker = chat.element.get_by_role("combobox", name="Model")

    await picker.select_option(label="Thorough")
    await chat.ask("Hello")
    await expect(chat.answers).to_have_text("From deep")
    await expect(chat.page).to_have_title("A written title")
    await expect(chat.threads).to_have_text(["A written title", "Under rules"])
    await chat.reload()
    await expect(picker).to_have_value("deep")
    await picker.select_option(label="Fast")
    await chat.button("Regenerate").click()
    await expect(chat.answers).to_have_text("From fast")

    await chat.threads.last.click()
    await expect(picker).to_be_hidden()
    await expect(chat.questions).to_have_text(["Under rules"])
    await chat.ask("Again")
    await chat.element.locator(".thread:has([aria-current]) summary").click()
    await expect(chat.button("Rename")).to_be_visible()
    for name in ["Delete", "Edit", "Regenerate", "Attach files"]:
        await expect(chat.button(name)).to_have_count(0)

    await chat.page.goto("/host/corner/")
    await chat.button("Chat").click()
    await expect(chat.questions).to_have_text(["Hello"])
