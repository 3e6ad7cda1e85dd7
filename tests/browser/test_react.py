"""The manual's two React pages, built as they are written there."""

import re
import subprocess

import pytest
from playwright.async_api import expect

from tests.accounts.models import ToolRun
from tests.support.agents import call, hold, say, script
from tests.support.browser import IN_SHARED_BROWSER
from tests.support.servers import ROOT
from tests.support.stored import eventually, stored_messages, words_of

pytestmark = [*IN_SHARED_BROWSER, pytest.mark.node]

SOURCES = re.findall(r"```jsx\n(.*?)```", (ROOT / "docs" / "react.md").read_text(), re.DOTALL)
BUILD = "node_modules/.bin/esbuild --bundle --format=esm --loader=jsx --jsx=automatic --minify"


@pytest.fixture(params=SOURCES, ids=["useChat", "assistant-ui"])
def site_settings(request, tmp_path):
    command = [*BUILD.split(), f"--outfile={tmp_path}/app.js"]
    subprocess.run(command, input=request.param, text=True, cwd=ROOT, check=True)
    return {"STATIC_ROOT": str(tmp_path)}


async def test_asking_approving_and_reloading_mid_answer(visit, gate):
    page, open_requests = (await visit("/host/plain/", connected=False)).page, set()
    page.on("request", lambda request: open_requests.add(request))
    for ending in ["requestfinished", "requestfailed"]:
        page.on(ending, lambda request: open_requests.discard(request))
    approve = page.get_by_role("button", name="Approve")
    texts = page.locator("#chat p")

    async def send(prompt):
        await page.get_by_label("Message").fill(prompt)
        await eventually(lambda: not open_requests)  # Neither page lets a prompt wait its turn.
        await page.get_by_label("Message").press("Enter")

    async def load():
        async with page.expect_response(re.compile("/stream$|/ag-ui/$")):
            await page.goto("/host/react/?thread=t", wait_until="commit")
            open_requests.clear()  # Those of the page before may never be said to end.

    await load()
    await send("Hello")
    await expect(texts).to_have_text(["Hello", "You said: Hello"])
    await send(first := script(call("refund", label="a"), say("Refunded")))
    await approve.click()
    await expect(texts.last).to_have_text("Refunded")

    await send(second := script(call("refund", label="b"), say("Half"), hold(gate), say(" whole")))
    await expect(approve).to_be_visible()
    await eventually(lambda: not open_requests)
    await load()
    await eventually(lambda: not open_requests)
    await approve.click()
    await expect(texts.last).to_have_text(half := re.compile("^Half"))
    await load()
    await expect(texts.last).to_have_text(half)
    gate.touch()

    said = ["Hello", "You said: Hello", first, "Refunded", second, "Half whole"]
    await expect(texts).to_have_text(said)
    await send("Bye")
    await expect(texts).to_have_text([*said, "Bye", "You said: Bye"])
    await eventually(lambda: not open_requests)
    await expect(approve).to_be_hidden()
    assert words_of(await stored_messages())[:6] == said
    assert await ToolRun.objects.acount() == 2
