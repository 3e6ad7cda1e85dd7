"""Double taps, late replies and lost connections each have one result."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from playwright.async_api import expect
from pydantic_ai.messages import ModelResponse, TextPart

from conversation_kit.models import ArchivedTurn, Feedback, Run, Thread
from tests.support.agents import call, hold, say, script
from tests.support.browser import IN_SHARED_BROWSER
from tests.support.staffing import save_thread, turn
from tests.support.stored import eventually

pytestmark = IN_SHARED_BROWSER

# The timers are all set first, so that they keep their order on a busy machine.
SEND_AND_SOON_TAP_TWICE = """async (send, prompt) => {
  const [root, { x, y, width, height }] = [send.getRootNode(), send.getBoundingClientRect()];
  const [first, second] = [450, 600].map((ms) => new Promise((done) => setTimeout(done, ms)));
  send.click();
  await first;
  root.querySelector(".composer textarea").focus();
  document.execCommand("insertText", false, prompt);
  send.click();
  await second;
  root.elementFromPoint(x + width / 2, y + height / 2).closest("button").click();
}"""


async def held_back(page, pattern):
    """Keep these requests from the server until the event is set."""
    released = asyncio.Event()

    async def hold_back(route):
        await released.wait()
        await route.continue_()

    await page.route(pattern, hold_back)
    return released


async def test_a_double_tap_on_send_gives_one_whole_answer(chat, gate):
    await chat.ask("Hello")
    await chat.field.fill("Again")

    prompt = script(say("One"), hold(gate), say(" answer"))
    await chat.button("Send").evaluate(SEND_AND_SOON_TAP_TWICE, prompt)

    await expect(chat.answers.last).to_have_text("One")
    gate.touch()
    await expect(chat.answers).to_have_text(["You said: Hello", "You said: Again", "One answer"])
    assert await Run.objects.acount() == 3


async def test_a_prompt_and_an_upload_stay_with_their_threads(visit):
    chat = await visit("/chat/")
    await chat.field.fill("Sent")
    await chat.element.evaluate("""({ shadowRoot }) => {
      for (const button of [".send", "[data-action=new]"]) shadowRoot.querySelector(button).click();
    }""")
    await expect(chat.element.locator(".period")).to_have_text(["Today"])
    await expect(chat.field).to_have_value("")
    await chat.threads.click()
    await expect(chat.answers).to_have_text("You said: Sent")
    await expect(chat.field).to_have_value("")

    upload = await held_back(chat.page, "**/attachments/*")
    await chat.attach(**{"notes.txt": b"Some notes"})
    await expect(chat.element.get_by_role("progressbar")).to_be_visible()
    await chat.button("New chat").click()
    async with chat.page.expect_response("**/attachments/*"):
        upload.set()

    await expect(chat.element.locator(".upload")).to_have_count(0)
    await chat.threads.click()
    await expect(chat.element.locator(".upload")).to_have_text("notes.txt")
    await expect(chat.element.get_by_role("progressbar")).to_have_count(0)


async def test_regenerating_while_the_questions_page_is_loading(visit, user):
    long_answer = [ModelResponse([TextPart(f"Part {n}")]) for n in range(60)]
    await sync_to_async(save_thread)("t", [*turn("Question"), *long_answer], user)
    chat = await visit()
    await expect(chat.answers).to_have_count(50)
    older = await held_back(chat.page, "**/messages/*")
    async with chat.page.expect_request("**/messages/*"):
        await chat.element.locator(".scroller").evaluate("(element) => { element.scrollTop = 0 }")

    await chat.button("Regenerate").click()
    older.set()

    await expect(chat.answers).to_have_text(["You said: Question"])


async def test_a_late_rating_does_not_interrupt_typing(chat):
    await chat.ask("Hello")
    rating = await held_back(chat.page, "**/feedback/")
    await chat.button("Good answer").click()
    await chat.field.fill("My address is")

    rating.set()

    await expect(chat.element.locator("[aria-pressed=true]")).to_have_count(1)
    await expect(chat.field).to_be_focused()


async def test_scrolling_does_not_discard_a_search_on_its_way(visit, user):
    threads = (Thread(pk=f"t{n:02}", owner=user, title=f"Order {n}") for n in range(70))
    await Thread.objects.abulk_create(threads)
    chat = await visit()
    await expect(chat.threads).to_have_count(30)
    search = await held_back(chat.page, "**/threads/?q=*")
    async with chat.page.expect_request("**/threads/?q=*"):
        await chat.page.get_by_role("searchbox").fill("order 69")

    await chat.scroll(".threads", 1e6)
    search.set()

    await expect(chat.threads).to_have_text(["Order 69"])


@pytest.mark.parametrize("is_sent", [False, True])
async def test_words_written_before_the_session_is_known_join_the_last_thread(visit, is_sent):
    chat = await visit("/host/corner/", connected=False)
    await chat.button("Chat").click()
    await chat.ask("one")
    session = await held_back(chat.page, "**/session/")
    async with chat.page.expect_request("**/session/"):
        await chat.page.get_by_role("link", name="Next page").click()

    await (chat.send if is_sent else chat.field.fill)("two")
    session.set()

    await expect(chat.questions).to_have_text(["one", "two"] if is_sent else ["one"])
    await expect(chat.field).to_have_value("" if is_sent else "two")
    assert await Thread.objects.acount() == 1


async def test_a_comment_outlasts_a_lost_connection_and_goes_with_its_rating(chat):
    await chat.ask("Hello")
    await chat.button("Bad answer").click()
    comment = chat.element.get_by_role("textbox", name="Comment")
    await comment.fill("Too short")

    await chat.page.context.set_offline(True)
    await chat.button("Send comment").click()
    await expect(chat.element.locator("#comment")).to_contain_text("Check your connection")
    await expect(comment).to_have_value("Too short")
    await chat.page.context.set_offline(False)
    await chat.button("Send comment").click()
    await expect(comment).to_be_hidden()

    await chat.reload()
    await expect(chat.element.get_by_title("Your comment")).to_have_text("Too short")
    await chat.button("Good answer").click()
    await chat.button("Skip").click()
    await expect(chat.element.get_by_title("Your comment")).to_be_hidden()
    assert await Feedback.objects.values_list("rating", "comment").aget() == ("up", "")


async def test_focus_is_where_the_next_action_is(chat):
    await chat.ask(script(call("refund", label="r"), say("Made.")))
    await chat.button("Approve").press("Enter")
    await expect(chat.answers).to_have_text("Made.")
    await expect(chat.field).to_be_focused()
    await chat.ask(script(call("whoami"), say("Found.")))
    await chat.button("Regenerate").press("Enter")
    await eventually(ArchivedTurn.objects.exists)
    await chat.idle()
    await expect(chat.field).to_be_focused()

    summary = chat.element.locator(".tool summary").last
    await summary.press("Enter")
    before = await summary.element_handle()
    await chat.page.context.set_offline(True)
    await expect(chat.connection).to_have_text("Reconnecting…")
    await chat.page.context.set_offline(False)
    await before.wait_for_element_state("hidden")

    await expect(summary).to_be_focused()
    await expect(chat.element.locator(".tool-result").last).to_be_visible()
