"""The admin's everyday jobs in Chromium, whose templates differ between releases and themes."""

import asyncio

import pytest
from asgiref.sync import sync_to_async
from django.contrib.sessions.models import Session
from django.utils import timezone
from playwright.async_api import expect

from conversation_kit import chat
from conversation_kit.models import Approval, Run, Thread
from tests.accounts.models import Account, ToolRun
from tests.helpdesk.models import Organization
from tests.support.agents import call, hold, say, script
from tests.support.browser import chromium, sign_in
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.sockets import session_cookie
from tests.support.staffing import THREADS, add_run, eventful_thread, save_thread, turn
from tests.support.stored import eventually, words_of

pytestmark = pytest.mark.browser

PHONE, DESK = {"width": 375, "height": 700}, {"width": 1280, "height": 800}
LISTS = ["thread", "inboxthread", "ratedanswer", "failedrun", "usage"]
ANSWER = "## Sorry\n\n- It left on *Friday*\n- [Track it](https://example.com)\n\n```py\nx = 1\n```"
FAULTS = """async () => {
  for (const _ of "123") await new Promise(requestAnimationFrame);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const isBare = (element) => {
    const { backgroundColor, borderWidth } = getComputedStyle(element);
    return backgroundColor === "rgba(0, 0, 0, 0)" && borderWidth === "0px";
  };
  const isCut = (box) => box.scrollWidth > box.clientWidth + 1;
  return [
    ...all("html, :has(> #result_list), .ck-usage .ck-rows").filter(isCut),
    ...all(".ck-page :is([type=submit], textarea), .ck-tag").filter(isBare),
    ...all(".ck-bar").filter((bar) => getComputedStyle(bar).fill === "rgb(0, 0, 0)"),
  ].map((element) => element.cloneNode().outerHTML);
}"""


@pytest.fixture(params=[[], ["unfold"]], ids=["plain", "unfold"])
async def page(request, serve, staff, settings):
    agents = {**settings.CONVERSATION_KIT_AGENTS, "forms": "tests.support.forms.Filling"}
    settings.CONVERSATION_KIT_AGENTS = agents
    apps = [*request.param, *settings.INSTALLED_APPS]
    site = serve(
        DATA_UPLOAD_MAX_NUMBER_FIELDS=70, INSTALLED_APPS=apps, CONVERSATION_KIT_AGENTS=agents
    )
    staff.set_password("secret")
    await staff.asave()
    name, _, value = (await sync_to_async(session_cookie)(staff)).partition("=")
    errors = []
    async with chromium() as browser:
        context = await browser.new_context(base_url=site.url)
        context.on("weberror", lambda error: errors.append(error.error.stack))
        await context.add_cookies([{"name": name, "value": value, "url": site.url}])
        yield await context.new_page()
    assert errors == []


async def test_finding_reading_and_replying(page, user, staff, hub):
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

    await page.set_viewport_size(PHONE)
    box, send = page.get_by_label("Your reply"), page.get_by_role("button", name="Send")
    await box.fill("Morgen.")
    await Session.objects.all().adelete()
    await send.click()
    await expect(page.get_by_text("You have been signed out.")).to_be_in_viewport()
    await expect(page.get_by_label("what you wrote")).to_have_value("Morgen.")
    await page.get_by_role("link", name="Sign in").click()
    await sign_in(page, staff.email, "secret")
    await expect(box).to_have_value("Morgen.")

    colleague = await Account.objects.acreate(email="home@example.com", is_staff=True)
    await page.context.clear_cookies(name="csrftoken")  # As by a sign-in in another tab.
    await chat.atake_over("t", by=colleague)
    await expect(page.locator("#reply")).to_contain_text(f"With {colleague}")
    await send.click()
    await expect(page.get_by_text("Someone else has taken")).to_be_in_viewport(ratio=1)
    await page.locator("summary", has_text="Take over").click()
    await page.get_by_role("button", name="Yes, I’m sure").click()
    await expect(page.locator("#reply").get_by_text(f"With {staff}")).to_be_in_viewport()
    await expect(box).to_have_value("Morgen.")
    await page.wait_for_load_state()  # It scrolls then.
    await send.dblclick()
    await expect(page.locator(".ck-post")).to_be_in_viewport()
    await expect(box).to_have_value("")
    assert words_of(await chat.aget_messages("t"))[159:] == ["Noted.", "Morgen."]

    await page.get_by_role("link", name="History").click()
    await expect(page.locator("#content")).to_contain_text("Replied.")


async def test_approving(page, user, hub):
    await chat.aask("t", script(call("refund", label="r", amount=500)), user=user)
    await page.goto(f"{THREADS}?state=staff&q=refund")

    await page.locator(".field-name a").click()
    await page.get_by_role("button", name="Approve").click()

    await expect(page.get_by_text("The call was approved.")).to_be_in_viewport()
    await expect(page.get_by_role("cell", name="Approved")).to_be_visible()


async def test_a_decision_waits_for_the_answer_that_the_chat_has_gone_on_to(page, user, hub, gate):
    await chat.aask("t", script(call("refund", label="r", amount=500)), user=user)
    await chat.asubmit("t", script(say("One moment"), hold(gate)))
    await eventually(lambda: Approval.objects.exclude(set_aside="").exists())
    await page.goto(f"{THREADS}t/change/")

    async with page.expect_request("**/approvals/*/"):
        await page.get_by_role("button", name="Approve").click(no_wait_after=True)
    await asyncio.sleep(1)  # For the decision to find the thread busy.
    gate.touch()

    await expect(page.get_by_text("The call was approved.")).to_be_in_viewport()
    await eventually(lambda: ToolRun.objects.count() == 1)


async def test_what_was_typed_for_a_decision_outlasts_its_refusal(page, user, hub):
    await chat.aask("t", script(call("refund", label="r", amount=500)), user=user)
    await page.goto(f"{THREADS}t/change/")
    reason, arguments = page.get_by_label("Reason"), page.get_by_label("Arguments, as JSON")
    await reason.fill("Too much")
    await page.get_by_text("With other arguments").click()
    await arguments.fill(edited := '{"label": "r", "amount": "lots"}')

    await page.get_by_role("button", name="Approve").click()

    await expect(page.get_by_text("Nothing was decided.")).to_be_in_viewport()
    await expect(reason).to_have_value("Too much")
    await expect(arguments).to_have_value(edited)
    await expect(arguments).to_be_visible()


async def test_every_page_fits_and_can_be_read(page, user, staff, hub, tmp_path):
    """It leaves a picture of each in ``tmp_path``."""

    @sync_to_async
    def fill():
        eventful_thread(user, staff, "teapot")
        ticket = Organization.objects.create(name="acme").ticket_set.create(summary="Printer")
        asked = "Where is my **parcel**? It was promised for Monday"
        save_thread("w", turn(asked, ANSWER), user, title=asked, subject=ticket)
        ticket.organization.members.add(user)
        edit = call("edit_ticket", pk=str(ticket.pk), summary="Scanner")
        chat.ask("f", script(edit), user=user, agent="forms")
        chat.hand_over("w", reason="The customer asked for a person, twice")
        add_run(None, owner=user, model="openai:gpt-5.2", input_tokens=1_234_567, cost=12)
        return ticket

    kit = "/admin/conversation_kit"
    paths = {name: f"{kit}/{name}/" for name in LISTS} | {
        "eventful": f"{THREADS}t/change/",
        "waiting": f"{THREADS}w/change/",
        "form": f"{THREADS}f/change/",
        "subject": f"/admin/helpdesk/ticket/{(await fill()).pk}/change/",
    }
    for size, scheme in [(DESK, "light"), (PHONE, "dark")]:
        await page.set_viewport_size(size)
        await page.emulate_media(color_scheme=scheme)
        for name, path in paths.items():
            assert (await page.goto(path)).ok
            faults = await page.evaluate(FAULTS)
            await page.screenshot(path=tmp_path / f"{name}-{size['width']}.png", full_page=True)
            assert faults == [], (name, size)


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

    await expect(page.get_by_text("deleted 80 threads")).to_be_visible()
    assert [thread.pk async for thread in Thread.objects.all()] == ["later"]
