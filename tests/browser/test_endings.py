"""However an answer ends, the page says so, and says the same after a reload."""

import pytest
from playwright.async_api import expect

from conversation_kit.models import Run
from tests.providers import At, Drop, Finish, Hold, HttpError, Provider
from tests.support.browser import IN_SHARED_BROWSER
from tests.support.stored import eventually

pytestmark = IN_SHARED_BROWSER

BAD_KEY = HttpError(401, "Incorrect API key")

COUNT_QUESTIONS = """list => {
  window.questionCounts = [];
  const count = () => questionCounts.push(list.querySelectorAll(".user").length);
  new MutationObserver(count).observe(list, { childList: true });
}"""


@pytest.fixture
def provider():
    with Provider("openai-chat") as provider:
        yield provider


@pytest.fixture
def site_settings(provider):
    agents = {"default": "tests.browser.provider_agent.agent"}
    return {"CONVERSATION_KIT_AGENTS": agents, "PROVIDER_URL": provider.url}


async def test_an_answer_that_is_not_whole_says_why_and_offers_a_way_on(chat, provider):
    ending = chat.element.locator(".ending span")
    provider.script(["You can, but only if", Finish("length")], ["it is unused."], BAD_KEY)

    await chat.ask("Can I return it?")
    for _ in range(2):
        await expect(ending).to_have_text("This answer reached its length limit.")
        await chat.reload()
    await chat.button("Continue").click()
    await expect(chat.answers).to_have_text(["You can, but only if", "it is unused."])
    await expect(chat.button("Continue")).to_have_count(0)

    await chat.ask("Thanks")
    for _ in range(2):
        await expect(ending.last).to_contain_text("The assistant is not set up correctly.")
        await chat.reload()
    provider.script(BAD_KEY)
    await chat.button("Retry").click()
    await eventually(Run.objects.filter(status="failed").exclude(replaces="").exists)
    await chat.idle()
    await expect(chat.problem).to_be_hidden()
    await chat.button("Retry").click()
    await expect(chat.answers.last).to_have_text("Hello there")
    await expect(chat.questions).to_have_text(["Can I return it?", "Please continue.", "Thanks"])
    await expect(ending).to_have_count(1)
    await expect(chat.problem).to_be_hidden()


async def test_a_failed_redo_leaves_the_turns_and_gives_an_edit_back(chat, provider):
    provider.script(["First"], ["Second"], BAD_KEY, BAD_KEY)
    for prompt in ["one", "two"]:
        await chat.ask(prompt)

    await chat.button("Regenerate").click()
    await expect(chat.problem).to_contain_text("not set up correctly")
    await expect(chat.answers).to_have_text(["First", "Second"])
    await chat.button("Edit").first.click()
    await chat.send("ONE")

    await expect(chat.problem).to_contain_text("not set up correctly")
    await expect(chat.questions).to_have_text(["one", "two"])
    await expect(chat.field).to_have_value("ONE")
    await chat.button("Send").click()
    await expect(chat.answers).to_have_text(["Hello there"])
    await chat.idle()
    await expect(chat.questions).to_have_text(["ONE"])
    await expect(chat.field).to_have_value("")
    await expect(chat.problem).to_be_hidden()


async def test_a_broken_stream_is_picked_up_unless_it_is_stopped(chat, provider):
    working, again = chat.element.locator(".working"), Hold()
    provider.script(["Half", Drop()], ["Whole", At(1, again)], HttpError(429, retry_after=20))

    await chat.element.locator(".messages").evaluate(COUNT_QUESTIONS)
    await chat.send("one")
    await expect(working).to_contain_text("Picking it up again")
    assert await chat.questions.all_text_contents() == ["one"]
    await again.reached()
    await expect(chat.element.locator(".ending, .problem:visible")).to_have_count(0)
    again.release()
    await expect(chat.answers).to_have_text(["Whole"])
    assert set(await chat.page.evaluate("questionCounts")) == {1}
    await expect(working).to_have_text("")

    await chat.send("two")
    await expect(working).to_contain_text("Picking it up again")
    await chat.reload()
    await expect(chat.questions).to_have_text(["one", "two"])
    await chat.button("Stop").click()
    await expect(chat.element.locator(".ending")).to_contain_text("This answer was stopped.")
    assert len(provider.requests) == 3
