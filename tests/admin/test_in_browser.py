"""The admin's everyday jobs in Chromium, since its templates differ between releases of Django."""

import pytest
from asgiref.sync import sync_to_async
from django.utils import timezone
from playwright.async_api import expect

from conversation_kit import chat
from conversation_kit.models import Run, Thread
from tests.support.agents import call, script
from tests.support.browser import chromium
from tests.support.sockets import session_cookie
from tests.support.staffing import THREADS, add_run, save_thread, turn

pytestmark = pytest.mark.browser


@pytest.fixture
async def page(serve, staff):
    site = serve(DATA_UPLOAD_MAX_NUMBER_FIELDS=70)
    name, _, value = (await sync_to_async(session_cookie)(staff)).partition("=")
    async with chromium() as browser:
        context = await browser.new_context(base_url=site.url)
        await context.add_cookies([{"name": name, "value": value, "url": site.url}])
        yield await context.new_page()


async def test_finding_reading_and_downloading(page, user):
    turns = [turn(f"Question {number}") for number in range(80)]
    turns[20] = turn("Wo bleibt die Übergabe?")
    await sync_to_async(save_thread)("t", [m for pair in turns for m in pair], user, title="Keys")
    await page.goto(THREADS)

    await page.locator("#searchbar").fill("ubergabe")
    await page.keyboard.press("Enter")
    await page.wait_for_url("**/?q=ubergabe")
    await page.get_by_role("link", name="Keys").click()

    await expect(page.locator("mark", has_text="Übergabe")).to_be_in_viewport()
    async with page.expect_download() as started:
        await page.get_by_role("link", name="Download Markdown").click()
    assert "Übergabe" in (await (await started.value).path()).read_text()
    await page.get_by_role("link", name="History").click()
    await expect(page.locator("#content h1")).to_contain_text("Change history")


async def test_approving(page, user, hub):
    await chat.aask("t", script(call("refund", label="r", amount=500)), user=user)
    await page.goto(f"{THREADS}?state=staff")

    await page.locator(".field-name a").click()
    await page.get_by_role("button", name="Approve").click()

    await expect(page.locator(".messagelist")).to_contain_text("approved")
    await expect(page.get_by_role("cell", name="Approved")).to_be_visible()


async def test_what_was_confirmed_is_deleted(page):
    """More threads than a form may have fields, and they leave the filter meanwhile."""

    @sync_to_async
    def start(names):
        for thread in Thread.objects.bulk_create(Thread(pk=name) for name in names):
            add_run(thread, live=True, status="running", heartbeat_at=timezone.now())

    await start(f"t{number}" for number in range(80))
    await page.goto(f"{THREADS}?state=running")
    await page.locator("#action-toggle").check()
    await page.get_by_text("Select all 80").click()
    await page.locator("[name=action]").select_option("delete_selected")
    await page.locator("[name=index]").click()
    await expect(page.locator("#content")).to_contain_text("Threads: 80")
    await Run.objects.aupdate(live=None, status="finished")
    await start(["later"])

    await page.get_by_role("button", name="Yes, I’m sure").click()

    await expect(page.locator(".messagelist")).to_contain_text("deleted 80 threads")
    assert [thread.pk async for thread in Thread.objects.all()] == ["later"]
