"""Chromium, and the chat page as its user sees it."""

import shutil
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright, expect

expect.set_options(timeout=25_000)

#: For ``pytestmark``. The page's tests share one Chromium, and so one event loop.
IN_SHARED_BROWSER = [pytest.mark.browser, pytest.mark.asyncio(loop_scope="session")]
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}
SCROLL = """async (element, top) => {
  const drawn = () => new Promise((done) => requestAnimationFrame(() => setTimeout(done)));
  await drawn();
  element.scrollTop = top;
  await drawn();
  await drawn();
}"""


@asynccontextmanager
async def chromium(*, whole=False, **options):
    """The system's Chromium or, without one, Playwright's own.

    Its headless shell takes half the CPU, but lacks such things as the back/forward cache.
    """
    names = ([] if whole else ["chromium-headless-shell"]) + ["chromium", "chromium-browser"]
    path = next(filter(None, map(shutil.which, names)), None)
    async with async_playwright() as playwright:
        yield await playwright.chromium.launch(executable_path=path, **options)


async def sign_in(page, name, password):
    await page.locator("[name=username]").fill(name)
    await page.locator("[name=password]").fill(password)
    async with page.expect_navigation():
        await page.locator("[name=password]").press("Enter")


class ChatPage:
    """The page's chat or, of several, the one with this ``number``."""

    def __init__(self, page, number=0):
        self.page = page
        self.element = element = page.locator("conversation-chat").nth(number)
        self.field = element.get_by_role("textbox", name="Message")
        self.questions = element.locator(".messages .user .text")
        self.answers = element.locator(".messages .assistant .text")
        self.waiting = element.locator(".queue .text")
        self.threads = element.locator(".thread > a")
        self.problem = element.locator(".problem")
        self.connection = element.locator(".connection")

    def button(self, name):
        return self.element.get_by_role("button", name=name, exact=True)

    async def connected(self):
        await expect(self.connection).to_have_attribute("data-state", "open", timeout=30_000)
        return self

    async def send(self, prompt):
        await self.field.fill(prompt)
        await self.button("Send").click()

    async def ask(self, prompt):
        count = await self.questions.count()
        await self.send(prompt)
        await expect(self.questions).to_have_count(count + 1)
        await self.idle()

    async def idle(self):
        await expect(self.button("Stop")).to_be_hidden(timeout=90_000)

    async def attach(self, **files):
        chosen = [{"name": n, "mimeType": "", "buffer": data} for n, data in files.items()]
        await self.element.locator("[type=file]").set_input_files(chosen)

    async def scroll(self, selector, top):
        """Frames are drawn before and after, or an ``IntersectionObserver`` would miss a move."""
        await self.element.locator(selector).evaluate(SCROLL, top)

    async def go_back(self, path):
        """Playwright's own waits for a load, which a page from the cache does not have."""
        await self.page.evaluate("history.back()")
        await self.page.wait_for_url(path, wait_until="commit")

    async def reload(self):
        await self.page.reload()
        await self.connected()
