"""A tool's form and an approval's preview, in the chat and in the admin."""

import pytest
from playwright.async_api import expect

from tests.helpdesk.models import Organization
from tests.support.agents import call, say, script
from tests.support.browser import IN_SHARED_BROWSER, PHONE, ChatPage
from tests.support.staffing import THREADS

pytestmark = IN_SHARED_BROWSER


@pytest.fixture
def site_settings(settings):
    added = ["django.middleware.locale.LocaleMiddleware", "tests.browser.site.strict_policy"]
    return {
        "CONVERSATION_KIT_AGENTS": {"default": "tests.support.forms.Filling"},
        "MIDDLEWARE": [*settings.MIDDLEWARE, *added],
    }


@pytest.fixture
def acme(user, stranger):
    organization = Organization.objects.create(name="acme", monthly_tokens=5)
    organization.members.add(user)
    return organization


async def test_correcting_a_form_impatiently(chat, acme, stranger):
    page, complaints = chat.page, []
    page.on("console", lambda said: "Security Policy" in said.text and complaints.append(said.text))
    await chat.ask(script(call("edit_organization", pk=acme.pk, name="acme-ltd"), say("Saved.")))
    name, tokens = page.get_by_label("Name:"), page.get_by_label("Monthly tokens:")
    await expect(name).to_have_accessible_description("Currently: acme")

    await name.fill("not a slug")
    await page.get_by_label(stranger.email).check()
    await chat.reload()
    await expect(name).to_have_value("not a slug")
    await name.press("Enter")
    await expect(page.get_by_text("Enter a valid “slug”")).to_be_visible()
    await expect(name).to_be_focused()

    await page.keyboard.press("ControlOrMeta+a")
    await page.keyboard.type("typed")
    await page.context.set_offline(True)
    await page.keyboard.press("Enter")
    await expect(chat.problem).to_be_visible()
    await page.context.set_offline(False)
    await chat.connected()
    await Organization.objects.aupdate(monthly_tokens=7)
    await page.keyboard.press("Enter")
    await expect(page.get_by_text("Someone changed this")).to_be_visible()
    await expect(tokens).to_have_value("7")
    await chat.button("Submit").dblclick()

    await expect(chat.answers).to_have_text(["Saved."])
    await expect(chat.problem).to_be_hidden()
    await chat.reload()
    await expect(page.get_by_role("definition").first).to_have_text("acme typed")
    await acme.arefresh_from_db()
    assert (acme.name, acme.monthly_tokens, await acme.members.acount()) == ("typed", 7, 2)
    assert not complaints and "form:" not in await page.evaluate("JSON.stringify(sessionStorage)")


async def test_staff_submit_what_the_owner_may_only_see(browser_for, user, staff, acme):
    phone = await (await browser_for(user, locale="he", **PHONE)).new_page()
    await phone.goto("/chat/?thread=t")
    chat = await ChatPage(phone).connected()
    big = call("edit_organization", pk=acme.pk, monthly_tokens=10_000_000)
    await chat.ask(script(big, call("refund", label="A-1"), say("Both done.")))
    form, refund = chat.element.locator(".tool").first, chat.element.locator(".tool").last
    await expect(form.get_by_label("Name:")).to_be_disabled()
    await expect(refund.get_by_text("Refund for A-1")).to_be_visible()
    await expect(refund.get_by_text("label")).to_be_hidden()
    assert await form.locator(".call-details").evaluate(
        "e => e.matches(':dir(rtl)') && e.scrollWidth <= e.clientWidth"
    )
    await chat.button("Approve").click()
    await expect(refund.locator(".tool-state")).to_have_text("Approved")
    await chat.reload()
    await expect(refund.locator(".tool-state")).to_have_text("Approved")

    # Django's own admin scripts do not work under Trusted Types.
    desk = await (await browser_for(staff, bypass_csp=True)).new_page()
    await desk.goto(f"{THREADS}t/change/")
    await desk.get_by_label("Monthly tokens:").fill("-1")
    await desk.keyboard.press("Enter")
    await expect(desk.get_by_text("greater than or equal to 0")).to_be_visible()
    await desk.wait_for_load_state()  # Of the script that keeps what is typed.
    await desk.get_by_label("Monthly tokens:").fill("9500000")
    await desk.goto(f"{THREADS}t/change/")
    await expect(desk.get_by_label("Monthly tokens:")).to_have_value("9500000")
    await desk.get_by_role("button", name="Submit").dblclick()
    await expect(desk.get_by_text("The call was approved.").first).to_be_visible()

    await expect(chat.answers).to_have_text(["Both done."])
    notes = chat.element.locator(".tool-note")
    await expect(notes).to_have_text(["Approved by Support", "Approved by you"])
    assert (await Organization.objects.aget()).monthly_tokens == 9_500_000
    await desk.wait_for_function("!JSON.stringify(sessionStorage).includes('9500000')")
