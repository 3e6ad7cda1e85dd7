"""Chromium, and the chat page as its user sees it."""

import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

expect.set_options(timeout=15_000)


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
    def __init__(self, page):
        self.page = page
        self.field = page.get_by_role("textbox", name="Message")
        self.questions = page.locator(".messages .user .text")
        self.answers = page.locator(".messages .assistant .text")
        self.threads = page.locator(".thread > a")
        self.problem = page.locator(".problem")
        self.connection = page.locator(".connection")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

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
        await expect(self.button("Send")).to_be_visible(timeout=90_000)

    async def reload(self):
        await self.page.reload()
        await self.connected()
