"""A browser is shared: by one person after another, and by a guest who then signs in."""

import pytest
from django.contrib.sessions.models import Session
from playwright.async_api import expect

from conversation_kit.models import Thread
from tests.support.browser import IN_SHARED_BROWSER
from tests.support.stored import eventually

pytestmark = IN_SHARED_BROWSER

AS_BOB = "/sign-in/?as=stranger&next=/host/plain/"
AS_ANN = "/sign-in/?next=/host/plain/"
KEPT_ANYWHERE = """(chat) => JSON.stringify([
  chat.shadowRoot.innerHTML,
  [...chat.shadowRoot.querySelectorAll("input, textarea")].map((field) => field.value),
  document.title, { ...sessionStorage }, { ...localStorage },
])"""


@pytest.fixture
def site_settings():
    return {"CONVERSATION_KIT_ALLOW_GUESTS": True}


async def leave_secrets(chat):
    await chat.ask("A secret question")
    await expect(chat.threads).to_have_text(["A secret question"])
    await chat.attach(**{"secret.txt": b"Some notes"})
    await chat.field.fill("A secret draft")
    assert (await chat.element.evaluate(KEPT_ANYWHERE)).count("secret") > 5


async def assert_no_secrets(chat):
    await expect(chat.questions).to_have_count(0)
    await expect(chat.element.locator(".nothing")).to_have_text("Your chats will appear here.")
    await chat.connected()
    assert "secret" not in await chat.element.evaluate(KEPT_ANYWHERE)


@pytest.mark.parametrize("path", ["/chat/", "/host/inline/"])
async def test_somebody_else_signs_in_from_another_tab(visit, stranger, path):
    chat = await visit(path)
    await leave_secrets(chat)

    other = await visit("/sign-out/", connected=False)
    await other.page.goto("/sign-in/?as=stranger")

    await assert_no_secrets(chat)
    await chat.ask("Bob's own")
    assert await Thread.objects.filter(owner=stranger, title="Bob's own").aexists()


async def test_somebody_else_signs_in_and_goes_back_to_a_cached_page(visit, stranger):
    chat = await visit("/host/inline/")
    await leave_secrets(chat)
    await chat.element.evaluate(
        f"""(chat) => addEventListener("pageshow", () => {{
          window.firstShown = ({KEPT_ANYWHERE})(chat).split(document.title + '",{{')[0];
        }})"""
    )

    await chat.page.goto(AS_BOB)
    await chat.go_back("/host/inline/")

    await assert_no_secrets(chat)
    assert "secret" not in await chat.page.evaluate("firstShown")


@pytest.mark.parametrize("visitor", [None])
async def test_a_guests_draft_does_not_outlast_the_account_that_it_went_to(visit, stranger):
    chat = await visit("/host/inline/")
    await leave_secrets(chat)

    for path in [AS_ANN, "/sign-out/", AS_BOB, "/host/inline/"]:
        await chat.page.goto(path)

    await assert_no_secrets(chat)


@pytest.mark.parametrize("visitor", [None])
async def test_a_guest_who_signs_in_from_another_tab_carries_on(visit, user):
    chat = await visit("/host/inline/")
    await chat.ask("As a guest")
    await chat.field.fill("And now")

    await visit(AS_ANN, connected=False)
    await chat.button("Send").click()

    await expect(chat.answers).to_have_text(["You said: As a guest", "You said: And now"])
    await expect(chat.element.get_by_role("link", name="Sign in")).to_be_hidden()
    await expect(chat.problem).to_be_hidden()
    assert (await Thread.objects.aget()).owner_id == user.pk


async def test_a_returning_customer_keeps_what_they_said_as_a_guest(visit):
    chat = await visit("/host/inline/")
    await chat.ask("Last week")
    await chat.page.goto("/sign-out/")
    await chat.page.goto("/host/inline/")
    await chat.ask("Today")
    await chat.field.fill("A draft")

    await chat.element.get_by_role("link", name="Sign in").click()

    await expect(chat.threads).to_have_text(["Today", "Last week"])
    await expect(chat.questions).to_have_text(["Today"])
    await expect(chat.field).to_have_value("A draft")


async def test_words_sent_on_an_expired_session_wait_for_the_sign_in(chat):
    await chat.ask("Hello")
    await chat.page.reload()  # Or the list, loading again after the answer, could notice first.
    await chat.connected()
    await expect(chat.threads).to_have_text(["Hello"])
    await chat.page.wait_for_load_state("networkidle")
    await Session.objects.all().adelete()

    await chat.send("A secret reply")

    await expect(chat.problem.locator("span")).to_have_text("You are not signed in.")
    await chat.connected()
    await expect(chat.problem.locator("span")).to_have_text("You are not signed in.")
    await expect(chat.field).to_have_value("")
    await chat.problem.get_by_role("link", name="Sign in").click()
    await expect(chat.questions).to_have_text(["Hello"])
    await expect(chat.field).to_have_value("A secret reply")


@pytest.mark.parametrize(("visitor", "site_settings"), [(None, {})])
async def test_a_question_waits_while_its_writer_signs_in(visit):
    chat = await visit("/host/corner/", connected=False)
    await chat.button("Chat").click()
    await chat.send("Do you ship to Oslo?")

    await chat.problem.get_by_role("link", name="Sign in").click()

    await chat.connected()
    await expect(chat.field).to_have_value("Do you ship to Oslo?")
    await chat.button("Send").click()
    await eventually(Thread.objects.filter(title="Do you ship to Oslo?").exists)
