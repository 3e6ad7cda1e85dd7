import pytest
from asgiref.sync import sync_to_async

from tests.support.browser import ChatPage, chromium
from tests.support.sockets import session_cookie


@pytest.fixture
def site_settings():
    """Override this, or parametrize it, to change the server's settings."""
    return {}


@pytest.fixture
def site(serve, site_settings):
    return serve(**{"ROOT_URLCONF": "tests.browser.site", **site_settings})


@pytest.fixture
async def browser_for(site):
    """Open a browser, signed in as someone. A script's uncaught error fails the test."""
    errors = []

    async def browser_for(who, **options):
        context = await browser.new_context(base_url=site.url, **options)
        context.on("weberror", lambda error: errors.append(error.error.stack))
        await context.grant_permissions(["clipboard-read", "clipboard-write"])
        if who:
            name, _, value = (await sync_to_async(session_cookie)(who)).partition("=")
            await context.add_cookies([{"name": name, "value": value, "url": site.url}])
        return context

    async with chromium() as browser:
        yield browser_for
    assert errors == []


@pytest.fixture
async def visit(browser_for, user):
    """Open another tab of the user's browser."""
    context = await browser_for(user)

    async def visit(path="/chat/?thread=t"):
        page = await context.new_page()
        await page.goto(path)
        return await ChatPage(page).connected()

    return visit


@pytest.fixture
async def chat(visit):
    return await visit()
