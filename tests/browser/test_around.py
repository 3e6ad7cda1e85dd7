"""The page around the chat: the dock, its context and tools, what it hears, and htmx."""

import shutil

import pytest
from playwright.async_api import expect

from conversation_kit import chat as python_chat
from tests.browser.around_agent import Around
from tests.support.agents import call, fail, hold, say, script
from tests.support.browser import IN_SHARED_BROWSER, ChatPage
from tests.support.servers import ROOT

pytestmark = [*IN_SHARED_BROWSER, pytest.mark.node]

# What it notes is in sessionStorage, so that it is counted across pages.
PAGE_SCRIPT = """if (!window.note) {
  window.noted = () => JSON.parse(sessionStorage.noted ?? "[]");
  window.note = (what) => { sessionStorage.noted = JSON.stringify([...noted(), what]) };
  document.addEventListener("conversation-change", ({ detail }) => note(detail.model));
  document.addEventListener("conversation-event", ({ detail }) => {
    if (detail.name !== "go") return;
    note(`${detail.own ? "own" : "other"} ${detail.replayed ? "replayed" : "new"}`);
    if (detail.own && !detail.replayed) location.assign(detail.value);
  });
}
document.querySelector("conversation-chat").tools = {
  go: { run: ({ url }) => { note("go"); location.assign(url) } },
  add: { run: async ({ to }) => { note("add"); return { sum: to + 1 } } },
  crash: { run: () => { throw new Error("No such tab") } },
  hang: { run: () => new Promise(() => note("hang")), timeout: 600 },
  linger: { run: () => new Promise(() => note("linger")), timeout: 6 },
};"""


@pytest.fixture
def site_settings(tmp_path):
    shutil.copy(ROOT / "node_modules/htmx.org/dist/htmx.js", tmp_path)
    (tmp_path / "page.js").write_text(PAGE_SCRIPT)
    agents = {
        "default": "tests.browser.around_agent.Around",
        "plain": "tests.support.agents.Scripted",
    }
    return {"STATIC_ROOT": str(tmp_path), "CONVERSATION_KIT_AGENTS": agents}


@pytest.fixture
def docked(visit):
    async def docked():
        chat = await visit("/host/htmx/", connected=False)
        await chat.button("Chat").click()
        return await chat.connected()

    return docked


async def test_a_fragment_follows_the_data_beside_the_dock(docked, gate, use_agent):
    use_agent(Around)
    chat = await docked()
    page, names = chat.page, chat.page.locator("#names")
    panel, main = [await page.locator(part).bounding_box() for part in [".panel", "main"]]
    assert main["x"] + main["width"] <= panel["x"]
    assert (panel["y"], panel["height"]) == (0, page.viewport_size["height"])

    await chat.send(script(call("add_group", name="Red"), say("Added"), hold(gate)))
    await expect(names).to_have_text("Red")
    await chat.field.fill("A draft")
    await page.evaluate("window.isTheSamePage = true")
    await page.get_by_role("link", name="Boosted").click()

    await expect(names).to_have_text("Unchanged")
    await expect(chat.answers).to_have_text("Added")
    await expect(chat.field).to_have_value("A draft")
    assert await page.evaluate("window.isTheSamePage")
    gate.touch()
    await chat.idle()

    await page.context.set_offline(True)
    await expect(chat.connection).to_have_text("Reconnecting…")
    thread_id = await chat.element.evaluate("(chat) => chat.threadId")
    await python_chat.aask(thread_id, script(call("add_group", name="Blue")))
    await page.context.set_offline(False)
    await expect(names).to_contain_text("Blue")
    await chat.reload()
    await expect(chat.questions).to_have_count(2)
    assert await page.evaluate("noted()") == ["auth.group"] * 2

    await chat.button("Close the chat").click()
    assert (await page.locator("main").bounding_box())["width"] > main["width"] + 400


async def test_an_event_makes_one_tab_navigate_once(docked, gate):
    chat = await docked()
    await chat.ask("Hello")
    other = await docked()
    await expect(other.questions).to_have_count(1)

    await chat.send(script(call("point_to", url="?page=9"), say("There"), hold(gate)))

    await chat.page.wait_for_url("**/?page=9")
    for tab in [chat, other]:
        await expect(tab.answers.last).to_have_text("There")
    assert await chat.page.evaluate("noted()") == ["own new", "own replayed"]
    assert await other.page.evaluate("noted()") == ["other new"]


async def test_each_prompt_has_the_context_of_its_own_moment(docked, gate):
    chat = await docked()
    sharing, results = chat.element.locator(".sharing"), chat.element.locator(".tool-result dd")
    await expect(sharing).to_be_hidden()
    await chat.page.goto('/host/htmx/?deal="<1>')
    await sharing.locator("summary").click()
    await expect(sharing.locator("dd")).to_have_text('"<1>')
    await chat.send(script(call("look"), say("Held"), hold(gate)))
    await expect(chat.answers).to_have_text("Held")

    await chat.element.evaluate("(chat) => { chat.context = () => ({ deal: window.deal }) }")
    for deal in [2, 3]:
        await chat.page.evaluate(f"window.deal = {deal}")
        await chat.send(script(call("look"), say(f"Deal {deal}")))
    await chat.page.evaluate("window.deal = 4")
    await expect(chat.button("Send now")).to_have_count(2)
    await chat.button("Send now").last.dblclick()

    await expect(chat.answers).to_have_text(["Held", "Deal 3", "Deal 2"])
    await expect(chat.element.locator(".ending span")).to_have_text("This answer was stopped.")
    await chat.button("Regenerate").click()
    await chat.button("Earlier versions").wait_for()
    await expect(results).to_have_text(['"<1>', "3", "2"])

    await chat.ask(script(call("look"), fail()))
    await chat.page.evaluate("window.deal = 5")
    await chat.ask("Something else")
    await chat.button("Ask again").click()
    await expect(results).to_have_text(['"<1>', "3", "2", "4", "4"])


async def test_the_pages_tools_run_once_and_never_leave_the_thread_waiting(docked, gate):
    chat = await docked()
    await chat.ask("Hello")
    other = await docked()
    states, results = (other.element.locator(part) for part in [".tool-state", ".tool-result"])

    steps = [call("go", url="?page=2"), say("Went"), hold(gate), call("add", to=1), call("crash")]
    await chat.send(script(*steps, say("Back"), call("hang"), say("Reloaded"), call("linger")))
    await chat.page.wait_for_url("**/?page=2")
    await expect(chat.answers.last).to_have_text("Went")
    async with chat.page.expect_popup() as opened:  # It begins with a copy of this tab's storage.
        await chat.page.evaluate("void open('/host/htmx/')")
    twin = await ChatPage(await opened.value).connected()
    gate.touch()
    await chat.page.wait_for_function("noted().includes('hang')")
    await chat.page.reload()
    await chat.page.wait_for_function("noted().includes('linger')")
    assert await chat.page.evaluate("noted()") == ["go", "add", "hang", "linger"]
    await chat.page.close()

    await expect(other.answers.last).to_have_text("Done.")
    await expect(states).to_have_text(["Done", "Done", "Failed", "Failed", "Failed"])
    told = ["Done.", "sum2", "No such tab", "The page was left", "No result came"]
    await expect(results).to_contain_text(told)
    assert [await tab.page.evaluate("noted()") for tab in [other, twin]] == [[], ["go"]]


async def test_the_console_says_when_the_assistant_has_not_opted_in(visit):
    chat = await visit("/chat/?agent=plain")
    async with chat.page.expect_console_message(lambda said: "accept_client_context" in said.text):
        await chat.element.evaluate("(chat) => { chat.context = { deal: 1 }; chat.tools = {} }")
    async with chat.page.expect_console_message(lambda said: "accept_client_tools" in said.text):
        await chat.field.fill("Hello")
    await expect(chat.element.locator(".sharing")).to_be_hidden()
