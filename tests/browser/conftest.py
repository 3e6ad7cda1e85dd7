import pytest
import pytest_asyncio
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


@pytest_asyncio.fixture(scope="session", loop_scope="session")
async def browser():
    # Playwright turns that cache off, and people's browsers have it on.
    cache_on = {"whole": True, "ignore_default_args": ["--disable-back-forward-cache"]}
    async with chromium(**cache_on) as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="session")
async def browser_for(browser, site):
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

    yield browser_for
    for context in browser.contexts:
        await context.close()
    assert errors == []


@pytest.fixture
def visitor(user):
    """Override this, or parametrize it with None, to begin signed out."""
    return user


@pytest_asyncio.fixture(loop_scope="session")
async def visit(browser_for, visitor, user):
    """Open another tab of the visitor's browser."""
    context = await browser_for(visitor)

    async def visit(path="/chat/?thread=t", *, connected=True):
        chat = ChatPage(await context.new_page())
        await chat.page.goto(path)
        return await chat.connected() if connected else chat

    return visit


@pytest_asyncio.fixture(loop_scope="session")
async def chat(visit):
    return await visit()
