"""Clients with a token in place of a session, over both transports."""

from datetime import timedelta

import pytest
from asgiref.sync import sync_to_async
from django.core import signing
from django.test import AsyncClient
from django.utils import timezone
from websockets import connect as open_websocket

from conversation_kit.identity import Identity
from conversation_kit.models import Run, Thread
from conversation_kit.transports import sign_in
from tests.accounts.models import Account
from tests.support.agents import script, wait
from tests.support.http import Stream, post, turn
from tests.support.sockets import Closed, RemoteSocket, text_of

SPA = "https://app.example.com"
HOOK = f"{__name__}.authenticate"
SLOW = script(wait(60))

revoked = set()
#: Seconds from the moment a token is first shown, so that a slow machine cannot use them up.
lifetimes, expiries = {}, {}


def authenticate(request):
    offered = request.headers.get("Sec-WebSocket-Protocol", "").partition("bearer.")[2]
    token = offered or request.headers.get("Authorization", "").removeprefix("Bearer ")
    try:
        user = Account.objects.filter(pk=signing.Signer(sep=".").unsign(token)).first()
    except signing.BadSignature:
        return None
    if token in lifetimes:
        expiry = expiries.setdefault(token, timezone.now() + timedelta(seconds=lifetimes[token]))
        return Identity(user=user, expires_at=expiry)
    return None if token in revoked else user


@pytest.fixture
def token(user, hub, settings):
    settings.CONVERSATION_KIT_AUTHENTICATE = HOOK
    settings.CSRF_TRUSTED_ORIGINS = [SPA]
    return signing.Signer(sep=".").sign(str(user.pk))


@pytest.fixture
def socket_with(connect):
    def open_socket(token, **headers):
        headers["Authorization"] = f"Bearer {token}"
        return connect(who=None, headers=headers, join=False)

    return open_socket


def post_with(token, body, **headers):
    return post(
        AsyncClient(enforce_csrf_checks=True), body, Authorization=f"Bearer {token}", **headers
    )


@pytest.mark.parametrize("headers", [{}, {"Origin": SPA}], ids=["mobile", "single-page"])
async def test_a_token_opens_both_transports(user, token, socket_with, headers):
    socket = await socket_with(token, **headers)
    assert text_of(await socket.ask("one")) == "You said: one"
    stream = Stream(await post_with(token, turn("two"), **headers))

    assert text_of(await stream.until()) == "You said: two"
    assert (await Thread.objects.aget()).owner_id == user.pk


async def test_a_token_does_not_excuse_an_unlisted_origin(token, socket_with):
    with pytest.raises(Closed):
        await socket_with(token, Origin="https://elsewhere.example")
    response = await post_with(token, turn("Hi"), Origin="https://elsewhere.example")

    assert response.status_code == 403
    assert "CSRF_TRUSTED_ORIGINS" in response.json()["message"]


@pytest.mark.parametrize(("origin", "status"), [(SPA, 204), ("https://elsewhere.example", 403)])
async def test_a_change_that_the_hook_signs_in_cannot_be_forged(user, token, origin, status):
    await Thread.objects.acreate(pk="t", owner=user)
    headers = {"Authorization": f"Bearer {token}", "Origin": origin}

    response = await AsyncClient(enforce_csrf_checks=True).delete(
        "/chat/threads/t/", headers=headers
    )

    assert (response.status_code, await Thread.objects.aexists()) == (status, status == 403)


@pytest.mark.parametrize("fault", ["wrong", "expired", "inactive"])
async def test_a_bad_token_opens_neither(token, socket_with, fault):
    if fault == "wrong":
        token += "x"
    elif fault == "expired":
        lifetimes[token] = -1
    else:
        await Account.objects.aupdate(is_active=False)

    assert await (await socket_with(token)).close_code() == 4401
    assert (await post_with(token, turn("Hi"))).status_code == 401


async def test_sessions_still_work_beside_the_hook(token, connect):
    assert text_of(await (await connect()).ask("Hi")) == "You said: Hi"


async def test_expiry_closes_an_idle_socket(token, socket_with):
    lifetimes[token] = 2
    socket = await socket_with(token)

    assert (await socket.receive())["type"] == "thread"
    assert await socket.close_code() == 4401


async def test_expiry_ends_a_stream_but_not_its_run(token, monkeypatch):
    monkeypatch.setattr(sign_in, "RECHECK_SECONDS", 60)
    lifetimes[token] = 1
    stream = Stream(await post_with(token, turn(SLOW)))

    assert (await stream.until())[-1]["code"] == "unauthenticated"
    assert await Run.objects.filter(live=True).aexists()


async def test_revocation_ends_both(token, socket_with, monkeypatch):
    monkeypatch.setattr(sign_in, "RECHECK_SECONDS", 0.05)
    socket = await socket_with(token)
    stream = Stream(await post_with(token, turn(SLOW)))
    await socket.until("RUN_STARTED")
    revoked.add(token)
    await socket.send({"prompt": "Hi"})

    assert await socket.close_code() == 4401
    assert (await stream.until())[-1]["code"] == "unauthenticated"


async def test_a_browser_offers_its_token_as_a_subprotocol(token, serve):
    server = await sync_to_async(serve)(
        CONVERSATION_KIT_AUTHENTICATE=HOOK, CSRF_TRUSTED_ORIGINS=[SPA]
    )
    url, offered = f"ws://127.0.0.1:{server.port}/ws/chat/t/", ["ag-ui", f"bearer.{token}"]
    socket = RemoteSocket()
    async with open_websocket(url, subprotocols=offered, origin=SPA, proxy=None) as opened:
        socket.connection = opened

        assert opened.subprotocol == "ag-ui"  # Without an echo, a browser drops the connection.
        assert text_of(await socket.ask("Hi")) == "You said: Hi"


async def test_rotating_the_secret_key_signs_nobody_out(user, connect, async_client, settings):
    await async_client.aforce_login(user)
    cookie = f"sessionid={async_client.cookies['sessionid'].value}"
    before = (await async_client.get("/chat/session/")).json()["owner"]
    settings.SECRET_KEY_FALLBACKS = [settings.SECRET_KEY]
    settings.SECRET_KEY = "the next one"

    socket = await connect(headers={"Cookie": cookie})

    assert text_of(await socket.ask("Hi")) == "You said: Hi"
    # The page keeps drafts under this name.
    assert (await async_client.get("/chat/session/")).json()["owner"] == before
