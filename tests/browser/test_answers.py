import asyncio
import base64

import pytest
from asgiref.sync import sync_to_async
from playwright.async_api import expect
from pydantic_ai.messages import BinaryContent

from conversation_kit import markdown
from conversation_kit.models import ArchivedTurn, Feedback
from tests.accounts.models import ToolRun
from tests.support.agents import call, fail, hold, say, script, think
from tests.support.browser import IN_SHARED_BROWSER
from tests.support.staffing import PNG, save_thread, turn
from tests.support.stored import eventually, stored_messages, words_of

pytestmark = IN_SHARED_BROWSER

DOCUMENT = """# A heading

Some **bold** and *slanted* words, `code`, and a [link](https://example.com/a) in a line.

1. One
2. Two, with
   - a nested item
   - and another
3. Three

| Name | Price |
|---|--:|
| Tea | 3 |
| Café | 40 |
| Milk | 1 |

```python
def greet(name):
    print("Hello", name)  # A comment

greet("you")
```

> A quote
>
> of two parts

The end."""

WITHOUT_BUTTONS = """(answer) => {
  const copy = answer.cloneNode(true);
  for (const button of copy.querySelectorAll("button")) button.remove();
  return copy.innerHTML;
}"""
AS_THE_BROWSER_WRITES = (
    "(html) => Object.assign(document.createElement('div'), {innerHTML: html}).innerHTML"
)


async def test_markdown_is_rendered_as_it_streams(chat, gate):
    pieces = [say(DOCUMENT[n : n + 7], pause=0.06) for n in range(0, len(DOCUMENT), 7)]
    await chat.send(script(*pieces, hold(gate)))

    await expect(chat.answers.locator("p").last).to_have_text("The end.")
    await expect(chat.answers.locator("tbody tr")).to_have_count(3)
    await expect(chat.answers.locator(".ck-keyword")).to_have_text("def")
    expected = await chat.page.evaluate(AS_THE_BROWSER_WRITES, markdown.render(DOCUMENT))
    assert await chat.answers.evaluate(WITHOUT_BUTTONS) == expected
    gate.touch()
    await chat.idle()
    assert await chat.answers.evaluate(WITHOUT_BUTTONS) == expected
    await chat.reload()
    await expect(chat.answers).to_have_count(1)
    assert await chat.answers.evaluate(WITHOUT_BUTTONS) == expected


async def test_copying_gives_the_source(chat):
    await chat.ask(script(say("Run **this**:\n\n```sh\nls <dir>\n```")))
    clipboard = "navigator.clipboard.readText()"

    await chat.button("Copy the code").click()
    assert await chat.page.evaluate(clipboard) == "ls <dir>\n"
    await chat.button("Copy").last.click()
    assert await chat.page.evaluate(clipboard) == "Run **this**:\n\n```sh\nls <dir>\n```"


async def test_an_answer_fetches_and_runs_nothing(chat, site):
    fetched = []
    chat.page.on("request", lambda request: fetched.append(request.url))
    words = "<script>window.ran = 1</script> List<String> my_var_name <img src=/bait>"
    link = "[click](javascript:window.ran=1)"
    await chat.ask(script(say(f"![logo]({site.url}/bait.png)\n\nSee {words} {link}")))

    await expect(chat.answers).to_contain_text(f"{words} {link}")
    await expect(chat.answers.locator("img, script, a[href^=javascript]")).to_have_count(0)
    assert await chat.page.evaluate("window.ran") is None
    assert [url for url in fetched if "bait" in url] == []


async def test_position_and_selection_hold_while_an_answer_grows(chat, gate):
    lines = say("Line {n}.\n\n", 80)
    await chat.send(script(lines, say("Pick these words"), hold(gate), say(" and **{n}**", 300)))
    scroller, last = chat.page.locator(".scroller"), chat.answers.locator("p").last
    await expect(last).to_have_text("Pick these words")
    await expect(last).to_be_in_viewport()

    await last.evaluate("(p) => getSelection().setBaseAndExtent(p.firstChild, 5, p.firstChild, 10)")
    await scroller.evaluate("(element) => { element.scrollTop = 500 }")
    gate.touch()
    await chat.idle()

    await expect(last).to_contain_text("and 299")
    assert await scroller.evaluate("(element) => element.scrollTop") == 500
    assert await chat.page.evaluate("getSelection().toString()") == "these"
    await chat.button("Go to the latest message").click()
    await expect(chat.button("Regenerate")).to_be_in_viewport()


async def test_reasoning_folds_away_and_tools_show_their_state(chat):
    await chat.ask(script(think("Let me see."), call("whoami"), say("Found.")))

    for _ in range(2):
        await expect(chat.page.get_by_text("Let me see.", exact=True)).to_be_hidden()
        await chat.page.get_by_text("Reasoning").click()
        await expect(chat.page.get_by_text("Let me see.", exact=True)).to_be_visible()
        await expect(chat.page.locator(".tool-state")).to_have_text("Done")
        await expect(chat.page.locator(".tool-result")).to_have_text("customer@example.com")
        await chat.reload()


async def test_an_approval_survives_a_reload_and_two_tabs_run_it_once(chat, visit):
    await chat.ask(script(call("refund", label="r")))
    await chat.reload()
    other = await visit()
    buttons = [await tab.button("Approve").element_handle() for tab in [chat, other]]

    await asyncio.gather(*(button.evaluate("(button) => button.click()") for button in buttons))

    for tab in [chat, other]:
        await expect(tab.answers).to_have_text("Done.")
        await expect(tab.page.locator(".tool-state")).to_have_text("Done")
        await expect(tab.button("Approve")).to_have_count(0)
        await expect(tab.problem).to_be_hidden()
    assert await ToolRun.objects.acount() == 1


@pytest.mark.parametrize("answer", ["the button", "a new prompt"])
async def test_denying(chat, answer):
    await chat.ask(script(call("refund", label="r")))

    await (chat.button("Deny").click() if answer == "the button" else chat.ask("never mind"))

    await expect(chat.page.locator(".tool-state")).to_have_text("Denied")
    assert not await ToolRun.objects.aexists()


async def test_staff_approve_in_the_admin_and_the_page_shows_it(chat, browser_for, staff):
    await chat.ask(script(call("refund", label="r", amount=500), call("whoami")))
    await expect(chat.page.locator(".approval")).to_contain_text("A member of staff has to")
    await expect(chat.button("Approve")).to_have_count(0)

    admin = await (await browser_for(staff)).new_page()
    await admin.goto("/admin/conversation_kit/thread/?state=staff")
    await admin.locator("#result_list tbody a").click()
    await admin.get_by_role("button", name="Approve").click()

    await expect(admin.get_by_text("The call was approved.")).to_be_visible()
    await expect(chat.answers).to_have_text("Done.")
    await expect(chat.page.locator(".tool-result").first).to_have_text("refunded 500")


async def test_an_error_keeps_half_the_answer_and_offers_a_retry(chat, gate):
    await chat.ask(script(say("Half"), fail()))
    await expect(chat.page.locator(".ending")).to_contain_text("Something went wrong")
    await chat.reload()
    await expect(chat.answers).to_have_text("Half")

    await chat.button("Retry").click()

    await eventually(ArchivedTurn.objects.exists)
    await expect(chat.questions).to_have_count(1)
    await expect(chat.page.locator("body")).not_to_contain_text("RuntimeError")


async def test_edit_and_regenerate(chat):
    for prompt in ["one", "two", "three"]:
        await chat.ask(prompt)
    await chat.field.fill("a draft")

    await chat.button("Edit").nth(1).click()
    await expect(chat.field).to_have_value("two")
    await chat.send("TWO")

    await expect(chat.answers).to_have_text(["You said: one", "You said: TWO"])
    await expect(chat.field).to_have_value("a draft")
    await chat.button("Regenerate").click()
    await eventually(lambda: ArchivedTurn.objects.count() == 2)
    await expect(chat.questions).to_have_text(["one", "TWO"])
    assert words_of(await stored_messages()) == ["one", "You said: one", "TWO", "You said: TWO"]


async def test_feedback(chat):
    await chat.ask("Hello")

    await chat.button("Bad answer").click()
    await chat.page.get_by_role("textbox", name="Comment").fill("Too short")
    await chat.button("Send comment").click()

    await eventually(Feedback.objects.filter(rating="down", comment="Too short").exists)
    await chat.reload()
    await expect(chat.button("Bad answer")).to_have_attribute("aria-pressed", "true")
    await chat.button("Bad answer").click()
    await eventually(lambda: not Feedback.objects.exists())


async def test_older_messages_load_on_scrolling_up(visit, user):
    turns = [message for n in range(60) for message in turn(f"Question {n}")]
    await sync_to_async(save_thread)("t", turns, user)
    chat = await visit()
    await expect(chat.questions).to_have_count(25)

    for count, was_first in [(50, "Question 35"), (60, "Question 10")]:
        await chat.scroll(".scroller", 0)
        await expect(chat.questions).to_have_count(count)
        await expect(chat.page.get_by_text(was_first)).to_be_in_viewport()
    await expect(chat.questions).to_have_text([f"Question {n}" for n in range(60)])


async def test_an_image_in_a_stored_prompt_displays(visit, user):
    image = BinaryContent(PNG + b"\xfb\xff\xfb\xff", media_type="image/png")
    await sync_to_async(save_thread)("t", turn(["Look", image]), user)

    chat = await visit()

    await expect(chat.page.locator(".user img")).to_have_js_property("naturalWidth", 1)


async def test_a_tools_picture_displays_and_its_turn_regenerates(chat):
    prompt = script(call("picture", data=base64.b64encode(PNG).decode()))
    await chat.ask(prompt)
    image = chat.page.locator(".tool img")
    await expect(image).not_to_have_js_property("naturalWidth", 0)
    await chat.reload()
    await expect(image).not_to_have_js_property("naturalWidth", 0)
    await expect(chat.page.locator(".user .text")).to_have_text([prompt])

    await chat.button("Regenerate").click()

    archived = await eventually(ArchivedTurn.objects.first)
    assert archived.position == 0


@pytest.mark.parametrize(
    "site_settings", [{"CONVERSATION_KIT_AGENTS": {"default": "tests.support.agents.MaskingLate"}}]
)
async def test_only_the_rewritten_answer_stays_and_is_read_out(chat):
    await chat.ask("Card 4111")

    await expect(chat.answers).to_have_text(["You said: Card ****"])
    await expect(chat.page.locator(".announcer")).to_have_text("You said: Card ****")
