"""Two tabs act at random against a real server, and then show what a fresh one does."""

import asyncio
import random

from conversation_kit.models import Run
from tests.support.agents import call, fail, say, script, wait
from tests.support.browser import IN_SHARED_BROWSER, ChatPage
from tests.support.stored import eventually, is_idle

pytestmark = IN_SHARED_BROWSER

PROMPTS = [
    "Hello",
    script(say("Half"), wait(0.3), fail()),
    script(say("Slow"), wait(1), say(" answer")),
    script(call("record", label="r"), say("Recorded")),
    script(call("refund", label="r", amount=500), say("Refunded")),
]
# Whichever of these is there, at once: a person does not wait for a button to settle either.
PRESS = """(chat, chance) => {
  const actions = ["stop", "regenerate", "ask-again", "withdraw", "promote", "deny", "edit"];
  const all = chat.shadowRoot.querySelectorAll(actions.map((a) => `[data-action=${a}]`).join());
  const there = [...all].filter((button) => button.checkVisibility({ visibilityProperty: true }));
  there[Math.floor(chance * there.length)]?.click();
}"""
# What is unfolded is up to the reader.
SHOWN = """({ shadowRoot }) => {
  for (const details of shadowRoot.querySelectorAll(".scroller details")) details.open = true;
  const buttons = [...shadowRoot.querySelectorAll(".scroller button")];
  const offered = buttons.filter((button) => button.checkVisibility()).map((b) => b.dataset.action);
  return [...shadowRoot.querySelector(".scroller").innerText.split("\\n"), ...offered];
}"""


async def test_every_tab_shows_what_a_reload_would(browser_for, user):
    dice = random.Random(2)
    *tabs, fresh = [ChatPage(await (await browser_for(user)).new_page()) for _ in range(3)]
    for tab in tabs:
        await tab.page.goto("/chat/?thread=t")
        await tab.connected()

    for _ in range(3):
        for tab in dice.choices(tabs, k=12):
            match dice.choice(["send", "send", "press", "press", "press", "drop"]):
                case "send":
                    await tab.field.fill(dice.choice(PROMPTS))
                    await tab.field.press("Enter")
                case "press":
                    await tab.element.evaluate(PRESS, dice.random())
                case "drop":
                    await tab.page.context.set_offline(True)
            await tab.page.wait_for_timeout(dice.choice([0, 50, 400]))
        for tab in tabs:
            await tab.page.context.set_offline(False)
            await tab.connected()
            await tab.idle()
        await eventually(is_idle)
        await fresh.page.goto("/chat/?thread=t")
        await fresh.connected()
        for _ in range(250):  # Until the last frames have arrived.
            *shown, reloaded = [await tab.element.evaluate(SHOWN) for tab in [*tabs, fresh]]
            if shown == [reloaded, reloaded]:
                break
            await asyncio.sleep(0.1)
        assert shown == [reloaded, reloaded]
    assert await Run.objects.acount() > 5
