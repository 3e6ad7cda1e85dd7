import pytest_asyncio
from playwright.async_api import expect

from tests.support.agents import say, script
from tests.support.browser import IN_SHARED_BROWSER, ChatPage

pytestmark = IN_SHARED_BROWSER

ANSWER = r"""**注意：**请先登录 https://example.com/a，谢谢. From $5 to ~$10.[^1]

The area is \(\pi r^2\), and \(\oops{x}\) is bad.
$$
\begin{aligned} f(x) &= \left(\frac{a}{b}\right)^2 \\
&= \sqrt{x}
- \cancel{y} + \boxed{\color{red}z} \end{aligned}
$$
\[ \sum_{i=1}^n i = 1 + 2 + 3 + 4 + 5 + 6 + 7 + 8 + 9 + 10 + 11 + 12 + 13 + \dots + n \]

2024. A year
2019. Another, with enough words to need a second line on a phone

| Order | Customer | Status | Carrier | Shipped | Total |
|---|---|---|---|---|--:|
| A-1001 | Fernández | Delivered | Postal | 2026-01-02 | $1,200 |

[A-1001]: shipped

[^1]: A note."""

WATCH_POLICY = """window.violations = [];
addEventListener("securitypolicyviolation", (event) => violations.push(event.violatedDirective))"""


@pytest_asyncio.fixture(loop_scope="session")
async def phone(browser_for, user):
    context = await browser_for(user, viewport={"width": 360, "height": 900})
    await context.add_init_script(WATCH_POLICY)
    page = await context.new_page()
    await page.goto("/chat/?thread=t")
    return await ChatPage(page).connected()


async def test_maths_and_notes_stream_to_what_a_reload_shows(phone):
    pieces = [say(ANSWER[n : n + 9], pause=0.03) for n in range(0, len(ANSWER), 9)]
    await phone.ask(script(*pieces))

    await expect(phone.answers.locator("math")).to_have_count(3)
    await expect(phone.answers.locator("sup")).to_have_text(["[1]", "[1]"])
    above, below = [await p.bounding_box() for p in await phone.answers.locator("mfrac > *").all()]
    assert above["y"] + above["height"] <= below["y"]
    assert await phone.page.evaluate("violations") == []
    streamed = await phone.answers.inner_html()
    await phone.reload()
    await expect(phone.answers.locator("math")).to_have_count(3)
    assert await phone.answers.inner_html() == streamed


async def test_all_can_be_read_on_a_phone(phone):
    await phone.ask(script(say(ANSWER)))

    await expect(phone.answers.locator("li").first).to_have_css("list-style-position", "inside")
    assert await phone.answers.evaluate("(e) => e.scrollWidth <= e.clientWidth")
    for wide in phone.answers.locator(".ck-table"), phone.answers.locator(".ck-block").last:
        await wide.scroll_into_view_if_needed()
        box = await wide.bounding_box()
        corner = {"x": box["x"] + box["width"] - 4, "y": box["y"] + 1, "width": 3, "height": 3}
        with_more_to_see = await phone.page.screenshot(clip=corner)
        await wide.evaluate("(e) => { e.scrollLeft = e.scrollWidth }")
        assert await phone.page.screenshot(clip=corner) != with_more_to_see
