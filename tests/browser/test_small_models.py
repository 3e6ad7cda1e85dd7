"""The page says what a model was not sent, and still shows everything."""

import pytest
from PIL import Image
from playwright.async_api import expect

from tests.providers import Provider, llama_cpp
from tests.support import samples
from tests.support.browser import IN_SHARED_BROWSER

pytestmark = IN_SHARED_BROWSER

REAL = [pytest.mark.real_model, pytest.mark.timeout(900)]


@pytest.fixture(params=["stand-in", pytest.param("llama.cpp", marks=REAL)])
def server(request):
    """The address of a model without vision, and how many prompts overflow it."""
    if request.param == "llama.cpp":
        with llama_cpp.serving(context=1024) as url:
            yield url, 30
    else:
        with Provider("local") as provider:
            provider.limits.context = 420
            yield provider.url, 8


@pytest.fixture
def site_settings(server):
    return {
        "CONVERSATION_KIT_AGENTS": {"default": "tests.browser.provider_agent.local"},
        "CONVERSATION_KIT_RATE_LIMIT": None,
        "PROVIDER_URL": server[0],
    }


async def test_a_photo_and_then_more_than_fits(chat, server):
    notes, prompts = chat.element.locator(".model-note"), server[1]
    await chat.attach(**{"<b>lid.png": samples.saved(Image.new("RGB", (60, 40), "teal"), "PNG")})
    await expect(chat.element.get_by_role("progressbar")).to_have_count(0, timeout=30_000)

    await chat.send("Is this broken?")
    await expect(notes).to_have_text(["The assistant could not read <b>lid.png."], timeout=90_000)
    for number in range(prompts):
        await chat.send(f"Question {number}: " + "what about my kettle? " * (72 // prompts))
        answered = chat.element.locator(".user", has_text=f"Question {number}:").locator(
            "~ .assistant"
        )
        await expect(answered.locator(".actions")).to_be_visible(timeout=400_000)

    for _ in range(2):
        await expect(notes.filter(has_text="only a summary").first).to_be_visible()
        await expect(chat.element.locator('.ending[data-kind="failed"]')).to_have_count(0)
        await chat.reload()
