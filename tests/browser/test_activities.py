"""Cards, sources, downloads and progress on the page, under a strict policy."""

import pytest
from playwright.async_api import expect
from pydantic_ai.messages import (
    Citation,
    ModelRequest,
    ModelResponse,
    TextPart,
    ToolCallPart,
    ToolReturnPart,
    WebCitationSource,
)

from conversation_kit.history import activities
from conversation_kit.history.paging import PAGE_ENTRIES
from conversation_kit.models import Feedback
from tests.browser.test_finish import violations
from tests.helpdesk.sharing import ShareLink
from tests.settings import MIDDLEWARE, TEMPLATES
from tests.support.agents import call, say, script
from tests.support.browser import IN_SHARED_BROWSER
from tests.support.showing import INVOICE
from tests.support.staffing import THREADS, save_thread, turn

pytestmark = IN_SHARED_BROWSER

OWN_CHAT = """{% extends "conversation_kit/chat.html" %}
{% block tools %}<template data-name="tool" data-tool="missing">
  <p class="own">It is <i data-field="result.status"></i></p>
</template>{% endblock %}"""

ROWS = "(rows) => rows.map((row) => row.shadowRoot?.textContent ?? row.innerText)"


@pytest.fixture
def site_settings(tmp_path):
    (tmp_path / "conversation_kit").mkdir()
    (tmp_path / "conversation_kit" / "chat.html").write_text(OWN_CHAT)
    return {
        "CONVERSATION_KIT_AGENTS": {
            "default": "tests.support.showing.agent",
            "judge": "tests.support.showing.judge",
        },
        "MIDDLEWARE": [*MIDDLEWARE, "tests.browser.site.strict_policy"],
        "TEMPLATES": [TEMPLATES[0] | {"DIRS": [str(tmp_path)]}],
    }


def rows(chat):
    return chat.element.locator(".messages > *").evaluate_all(ROWS)


@pytest.mark.node
async def test_an_answer_shows_its_work_live_after_a_reload_and_in_the_admin(
    chat, browser_for, staff
):
    complaints = []
    chat.page.on("console", lambda message: complaints.append(message.text))
    found = [["Returns again", "/help/returns/"], ["<b>Manual", "", "Page 3"]]
    card, sources = chat.element.locator("[part=card]"), chat.element.locator(".assistant .sources")

    await chat.ask(
        script(call("order", number="<i>"), call("search", sources=found), call("missing"))
    )

    await expect(card.get_by_role("heading")).to_have_text("Order <i>")
    await expect(card).to_have_css("border-top-width", "1px")
    await expect(card.locator("img")).not_to_have_js_property("naturalWidth", 0)
    await expect(card.locator(".working")).to_have_css("display", "block")
    await expect(sources.locator("li")).to_have_text(
        ["Returns policy Within 30 days.", "<b>Manual Page 3"]
    )
    await expect(sources.get_by_role("link")).to_have_attribute("href", "/help/returns/")
    await expect(chat.element.locator(".own")).to_have_text("It is Failed")
    async with chat.page.expect_download() as downloading:
        await chat.element.get_by_role("link", name="Rechnung März.pdf").click()
    download = await downloading.value
    assert download.suggested_filename == "Rechnung März.pdf"
    assert (await download.path()).read_bytes() == INVOICE

    live, words = await rows(chat), await card.locator("ul").inner_text()
    await chat.reload()
    await expect(sources).to_be_visible()
    assert await rows(chat) == live

    await chat.button("Cancel it").dblclick()
    await expect(chat.answers.last).to_have_text("You said: Cancel <i>")
    await chat.idle()
    await expect(chat.questions).to_have_count(2)
    assert complaints == []
    assert await violations(chat.page) == []

    admin = await (await browser_for(staff)).new_page()
    await admin.goto(f"{THREADS}t/change/")
    assert await admin.locator(".ck-card ul").inner_text() == words
    await expect(admin.get_by_role("button", name="Cancel it")).to_be_disabled()


async def test_progress_shows_on_its_card_in_every_tab_until_the_result(chat, visit, gate):
    await chat.send(script(call("count", gate=str(gate), to=500), say("So many.")))
    await expect(chat.element.locator(".tool")).to_contain_text("Counted <500>")
    other = await visit()
    await expect(other.element.locator(".tool")).to_contain_text("Counted <500>")

    gate.touch()

    for tab in (chat, other):
        await expect(tab.answers).to_have_text("So many.")
        await expect(tab.element.locator(".tool")).not_to_contain_text("Counted")


async def test_a_structured_output_can_be_rated_and_regenerated(visit):
    chat = await visit("/chat/?thread=t&agent=judge")
    await chat.ask(script(call("final_result", refund=True)))

    await chat.button("Good answer").click()
    await expect(chat.button("Good answer")).to_have_attribute("aria-pressed", "true")
    await chat.reload()
    await expect(chat.button("Good answer")).to_have_attribute("aria-pressed", "true")
    assert (await Feedback.objects.aget()).message_id.endswith("-call-1")

    await chat.button("Regenerate").click()
    await expect(chat.button("Good answer")).to_have_attribute("aria-pressed", "false")
    await expect(chat.element.locator(".tool")).to_have_count(1)


@pytest.fixture
def turn_across_two_pages(user):
    url = "https://example.com/terms"
    shown = [
        activities.StoredCard(template="cards/order.html", data={"number": "A-1"}),
        activities.StoredSource(title="Terms", url=url, excerpt=""),
    ]
    cited = Citation([WebCitationSource(url), WebCitationSource(f"{url}/2", title="More")])
    messages = [
        turn("Why?")[0],
        ModelResponse([ToolCallPart("order", {}, "c")]),
        ModelRequest([ToolReturnPart("order", "", "c", metadata=[*map(activities.dump, shown)])]),
        ModelResponse([TextPart("Because.", citations=[cited])]),
        *(message for n in range(PAGE_ENTRIES // 2 - 1) for message in turn(f"And {n}?")),
    ]
    save_thread("t", messages, user)


async def test_a_turn_on_two_pages_has_its_card_and_one_list(turn_across_two_pages, chat):
    await expect(chat.element.locator(".sources li")).to_have_count(2)
    await chat.element.locator(".scroller").evaluate("(e) => e.scrollTo(0, 0)")

    await expect(chat.element.locator(".tool + [part=card] h3")).to_have_text("Order A-1")
    await expect(chat.element.locator(".sources li")).to_have_count(2)
    await expect(chat.element.locator(".messages .file")).to_have_count(0)


async def test_a_transcript_looks_like_the_chat_and_nothing_in_it_acts(chat, browser_for, user):
    await chat.ask(script(call("order"), say("It is **on its way**.\n\n- Teapot\n- `Lid`")))
    await chat.ask("Thanks")
    link = await ShareLink.objects.acreate(thread_id="t")
    page, complaints = await (await browser_for(None)).new_page(), []
    page.on("console", lambda message: complaints.append(message.text))

    await page.goto(f"/shared/{link.token}/")

    await expect(page.locator("[part=card]").get_by_role("heading")).to_have_text("Order A-1")
    await expect(page.locator("[part=card]")).to_have_css("border-top-width", "1px")
    await expect(page.get_by_role("link", name="Returns policy")).to_be_visible()
    await expect(page.get_by_role("button", disabled=False)).to_have_count(0)
    assert [text for text in complaints if "Content Security Policy" in text] == []
