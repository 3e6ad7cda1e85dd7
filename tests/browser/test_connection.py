import signal

import pytest
from asgiref.sync import sync_to_async
from django.contrib.sessions.models import Session
from playwright.async_api import expect

from conversation_kit.models import Run, Thread
from tests.support.agents import hold, say, script
from tests.support.browser import IN_SHARED_BROWSER
from tests.support.stored import eventually, stored_messages, words_of

pytestmark = IN_SHARED_BROWSER


async def test_reload_mid_answer_then_stop(chat, gate):
    await chat.send(prompt := script(say("So far"), hold(gate)))
    await expect(chat.answers).to_have_text("So far")

    await chat.reload()
    await chat.button("Stop").click()

    await expect(chat.page.locator(".ending")).to_contain_text("This answer was stopped.")
    await expect(chat.questions).to_have_text([prompt])
    await expect(chat.answers).to_have_text(["So far"])
    await chat.ask("again")
    await expect(chat.answers.last).to_have_text("You said: again")


async def test_the_page_says_why_nothing_is_happening(chat, site, gate):
    working = chat.element.locator(".working")
    await chat.page.clock.install()
    await chat.send(script(say("So far"), hold(gate)))
    await expect(chat.answers).to_have_text("So far")

    await chat.page.clock.fast_forward(11_000)
    await expect(working).to_contain_text("This is taking longer than usual.")

    site.process.send_signal(signal.SIGSTOP)
    await chat.button("Stop").click()
    await expect(working).to_have_text("Stopping…")
    await chat.page.context.set_offline(True)
    await expect(working).to_have_text("It will be stopped as soon as the connection is back.")

    site.process.send_signal(signal.SIGCONT)
    await chat.page.context.set_offline(False)
    await expect(chat.page.locator(".ending")).to_contain_text("This answer was stopped.")
    await expect(working).to_have_text("")


async def test_two_tabs_send_at_once(chat, visit, site, gate):
    tabs = [chat, await visit()]
    prompts = [script(say(name), hold(gate)) for name in "ab"]
    site.process.send_signal(signal.SIGSTOP)  # So that neither hears of the other's run first.
    for tab, prompt in zip(tabs, prompts, strict=True):
        await tab.send(prompt)
    site.process.send_signal(signal.SIGCONT)

    await expect(chat.questions).to_have_count(1)
    won = prompts.index(await chat.questions.text_content())
    for tab in tabs:
        await expect(tab.waiting).to_have_text([prompts[1 - won]])
    gate.touch()
    for tab in tabs:
        await expect(tab.answers).to_have_text(["ab"[won], "ba"[won]])


async def test_a_prompt_sent_while_the_server_is_down_runs_once_it_is_back(chat, site):
    await chat.ask("one")
    site.kill()
    await expect(chat.connection).to_have_text("Reconnecting…")

    await chat.send("two")
    await expect(chat.page.locator(".sending .text")).to_have_text("two")
    await sync_to_async(site.start)()

    await chat.connected()
    await expect(chat.answers).to_have_text(["You said: one", "You said: two"])
    await expect(chat.page.locator(".sending .text")).to_have_count(0)


@pytest.mark.parametrize("site_settings", [{"CONVERSATION_KIT_LEASE_SECONDS": 3}])
async def test_an_answer_is_picked_up_after_a_crash(chat, site, gate):
    await chat.send(script(say("So far"), hold(gate), say(", so good")))
    await expect(chat.answers).to_have_text("So far")

    await sync_to_async(site.restart)()

    await chat.connected()
    gate.touch()
    await expect(chat.answers).to_have_text(["So far, so good"])
    await chat.idle()
    await expect(chat.questions).to_have_count(1)
    await expect(chat.page.locator(".ending, .problem:visible")).to_have_count(0)


async def test_a_prompt_whose_acknowledgement_is_lost_runs_once(chat):
    sent, deaf = [], True

    def lossy(route):
        server, is_deaf = route.connect_to_server(), deaf
        server.on_message(lambda text: None if is_deaf and sent else route.send(text))
        route.on_message(lambda text: (sent.append(text), server.send(text)))

    await chat.page.route_web_socket("**/ws/chat/**", lossy)
    await chat.reload()
    await chat.send("once")
    await expect(chat.page.locator(".sending .text")).to_have_text("once")
    await eventually(Run.objects.filter(status="finished").exists)

    deaf = False
    await chat.reload()

    await expect(chat.questions).to_have_text(["once"])
    await expect(chat.page.locator(".sending .text")).to_have_count(0)
    assert [text for text in sent if "once" in text] == [sent[0], sent[0]]
    assert words_of(await stored_messages()) == ["once", "You said: once"]


@pytest.mark.parametrize("path", ["/chat/", "/chat/?thread=t"])
async def test_a_draft_survives_a_reload(visit, path):
    chat = await visit(path)
    await chat.field.fill("Half a thought")

    await chat.reload()

    await expect(chat.field).to_have_value("Half a thought")


@pytest.mark.parametrize("site_settings", [{"CONVERSATION_KIT_MAX_PROMPT_CHARS": 10}])
@pytest.mark.parametrize("length", [11, 1_100_000])
async def test_a_refused_prompt_goes_back_to_the_composer(chat, length):
    await chat.send(prompt := ("many words " * length)[:length])

    await expect(chat.problem).to_contain_text("The message is")
    assert await chat.field.input_value() == prompt
    await chat.connected()


async def test_signing_out_keeps_the_draft_and_offers_a_way_back(chat):
    await chat.page.wait_for_load_state("networkidle")  # Or the list could notice first.
    await Session.objects.all().adelete()

    await chat.send("Still there?")

    await expect(chat.problem).to_contain_text("You are not signed in.")
    await expect(chat.page.get_by_role("link", name="Sign in")).to_be_visible()
    await chat.page.goto("/sign-in/")
    await chat.page.goto("/chat/?thread=t")
    await expect(chat.field).to_have_value("Still there?")


async def test_a_deleted_thread_gives_way_to_a_new_one(chat):
    await chat.ask("Hello")
    await chat.field.fill("A draft")

    await Thread.objects.all().adelete()

    await expect(chat.problem).to_contain_text("That chat is no longer available.")
    await expect(chat.questions).to_have_count(0)
    await expect(chat.field).to_have_value("A draft")
    await chat.ask("A draft")
    assert (await Thread.objects.aget()).pk != "t"


async def test_an_unsent_first_prompt_stays_with_its_thread_and_is_sent_later(visit, site):
    chat = await visit("/chat/")
    site.kill()
    await chat.send("Never arrived")

    await chat.button("New chat").click()

    await expect(chat.field).to_have_value("")
    await expect(chat.page.locator(".period")).to_have_text("Not sent")
    await sync_to_async(site.start)()
    await expect(chat.page.locator(".period")).to_have_text("Today", timeout=30_000)
    await chat.threads.click()
    await expect(chat.answers).to_have_text("You said: Never arrived")
