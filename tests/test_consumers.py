"""Who gets in, and who hears what."""

import pytest
from asgiref.sync import sync_to_async
from channels.auth import AuthMiddlewareStack
from channels.layers import get_channel_layer
from channels.routing import URLRouter
from django.contrib.sessions.models import Session
from django.urls import path

from conversation_kit.assistants import Assistant
from conversation_kit.consumers import ChatConsumer
from conversation_kit.models import Run, Thread
from conversation_kit.routing import websocket_urlpatterns
from conversation_kit.stores import get_store
from tests.accounts.models import Account
from tests.support import agents
from tests.support.agents import call, script
from tests.support.sockets import Closed, text_of
from tests.support.stored import eventually

ROUTERS = {
    "bare": URLRouter(websocket_urlpatterns),
    "auth middleware": AuthMiddlewareStack(URLRouter(websocket_urlpatterns)),
    "own route": URLRouter([path("ws/chat/<thread_id>/", ChatConsumer.as_asgi())]),
}
any_router = pytest.mark.parametrize("router", ROUTERS.values(), ids=ROUTERS)


async def closed_with(connect, *args, **kwargs):
    with pytest.raises(Closed) as closed:
        await connect(*args, **kwargs)
    return closed.value.code


async def test_opening_a_socket_stores_nothing(connect):
    socket = await connect()

    assert socket.thread == {
        "type": "thread",
        "id": "t",
        "title": "",
        "messages": [],
        "older": None,
        "interrupts": [],
        "queued": [],
        "handover": "",
    }
    assert await socket.quiet()
    assert not await Thread.objects.aexists()


async def test_the_first_prompt_makes_the_thread(connect, user):
    await (await connect()).ask("  Where is\nmy order?  ")

    thread = await Thread.objects.aget()
    assert (thread.pk, thread.owner_id, thread.title) == ("t", user.pk, "Where is my order?")


async def test_ids_differ_by_case(connect, stranger):
    await (await connect("t")).ask("mine", runId="r")
    other = await connect("T", who=stranger)

    assert other.thread["messages"] == []
    assert text_of(await other.ask("theirs", runId="r")) == "You said: theirs"
    assert text_of(await other.ask("more", runId="R")) == "You said: more"


@any_router
async def test_a_visitor_who_is_not_signed_in(connect, router):
    assert await closed_with(connect, who=None, application=router) == 4401


@any_router
async def test_someone_elses_thread(connect, stranger, staff, router):
    await Thread.objects.acreate(pk="t", owner=stranger)

    assert await closed_with(connect, application=router) == 4404
    assert await closed_with(connect, who=staff, application=router) == 4404


async def test_a_thread_without_an_owner(connect, any_store):
    await get_store().save("t", "[]")

    assert await closed_with(connect) == 4404


@pytest.mark.parametrize("thread_id", ["a.b", "é", "x" * 129, "t\n", "a\0"])
async def test_an_id_that_no_thread_can_have(connect, thread_id):
    assert await closed_with(connect, thread_id) == 4404


async def test_a_path_that_is_no_socket(connect):
    assert await closed_with(connect, "a/b") is None


@any_router
async def test_logging_out_closes_the_old_socket(connect, router):
    socket = await connect(application=router)
    await socket.ask("one")
    await Session.objects.all().adelete()
    await socket.send({"prompt": "two"})

    assert await socket.close_code() == 4401
    assert await Run.objects.acount() == 1


@pytest.mark.parametrize("change", [{"is_active": False}, {"password": "changed"}])
async def test_a_changed_account_closes_the_socket(connect, change):
    socket = await connect()
    await Account.objects.aupdate(**change)
    await socket.send({"type": "ping"})

    assert await socket.close_code() == 4401


async def test_a_logged_out_socket_does_not_hear_another_devices_run(connect):
    old, new = await connect(), await connect()
    await Session.objects.filter(pk=old.cookie.partition("=")[2]).adelete()
    await new.ask("private")

    with pytest.raises(Closed, match="4401"):
        await old.receive()


async def test_a_stranger_who_opened_the_id_first_hears_nothing(connect, stranger):
    lurker, owner = await connect(who=stranger), await connect()
    await owner.ask("private")

    with pytest.raises(Closed, match="4404"):
        await lurker.receive()


async def test_a_stranger_on_another_process_hears_nothing(connect, serve, stranger):
    lurker = await connect(who=stranger, server=serve())
    await (await connect()).ask("private")

    with pytest.raises(Closed, match="4404"):
        await lurker.receive()


async def test_a_user_from_the_hosts_own_asgi_middleware(connect, user):
    socket = await connect(who=None, user=user)

    assert "customer@example.com" in str(await socket.ask(script(call("whoami"))))


@any_router
@pytest.mark.parametrize(
    "origin",
    [
        "http://evil.example",
        "http://testserver:8001",
        "https://testserver",
        "http://testserver.evil.example",
        "http://app.example",
        "null",
        "",
        "http://[",
    ],
)
async def test_a_foreign_origin_never_gets_in(connect, settings, router, origin):
    assert settings.ALLOWED_HOSTS[0] == "*"
    settings.CSRF_TRUSTED_ORIGINS = ["https://app.example"]

    assert await closed_with(connect, headers={"Origin": origin}, application=router) is None


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "http://testserver"},
        {"Origin": "https://testserver", "X-Forwarded-Proto": "https"},
        {"Origin": "https://app.example"},
        {"Origin": "https://eu.shop.example"},
    ],
)
async def test_the_sites_own_and_trusted_origins_get_in(connect, settings, headers):
    settings.CSRF_TRUSTED_ORIGINS = ["https://app.example", "https://*.shop.example"]

    assert await (await connect(headers=headers)).quiet()


async def test_a_thread_keeps_the_agent_it_began_with(connect, settings, use_agent):
    class Other(Assistant):
        agent = agents.agent

        def get_deps(self, request):
            return Account.objects.create(email=f"{request.run_id}@other.example")

    use_agent(Other)
    settings.CONVERSATION_KIT_AGENTS = {
        "default": "tests.support.agents.Scripted",
        "other": "tests.support.agents.under_test",
    }
    await (await connect(query="agent=other")).ask("hi")
    frames = await (await connect(query="agent=default")).ask(script(call("whoami")), runId="r")

    assert "r@other.example" in str(frames)
    assert (await Thread.objects.aget()).agent == "other"


async def test_an_unknown_agent_is_refused(connect):
    [refusal] = await (await connect(query="agent=nobody")).ask("hi")

    assert refusal["code"] == "invalid"
    assert not await Thread.objects.aexists()


async def test_an_assistant_says_who_may_chat(connect, use_agent, staff):
    class StaffOnly(agents.Scripted):
        def can_chat(self, user):
            return Account.objects.get(pk=user.pk).is_staff

    use_agent(StaffOnly)

    assert (await (await connect()).ask("hi"))[-1]["code"] == "forbidden"
    assert text_of(await (await connect("s", who=staff)).ask("hi")) == "You said: hi"


async def test_sockets_for_one_owner(connect, settings, stranger, hub):
    settings.CONVERSATION_KIT_MAX_SOCKETS = 2
    first, _ = await connect(), await connect()

    assert await closed_with(connect) == 4429
    assert await (await connect("s", who=stranger)).quiet()
    await first.close()
    await eventually(lambda: sum(hub.sockets.values()) == 2)
    assert await (await connect()).quiet()


async def test_a_burst_of_frames_is_refused_and_a_flood_closed(connect, settings):
    settings.CONVERSATION_KIT_MAX_FRAMES_PER_SECOND = 1
    socket = await connect()
    for _ in range(100):
        await socket.send({"type": "ping"})

    assert (await socket.until("refused"))[-1]["code"] == "rate_limited"
    assert await socket.close_code() == 4429


async def test_no_rate_limit_turns_them_all_off(connect, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    settings.CONVERSATION_KIT_MAX_SOCKETS = settings.CONVERSATION_KIT_MAX_FRAMES_PER_SECOND = 1
    _, socket = await connect(), await connect()

    assert all([await socket.quiet() for _ in range(20)])


async def test_nothing_is_left_behind_by_a_closed_socket(connect, hub):
    socket = await connect()
    await socket.ask("hi")
    await socket.close()

    await eventually(lambda: not (hub.sockets or hub.broadcaster.watchers or hub.runners))
    assert await sync_to_async(Thread.objects.count)() == 1


async def test_a_backlog_of_frames_closes_the_socket_unread(serve, connect):
    # On Daphne, whose own queue has no bound, and at a rate that would let them all through.
    socket = await connect(server=serve(CONVERSATION_KIT_MAX_FRAMES_PER_SECOND=100_000))

    # In one write: a later one could meet a dropped connection, and lose the code unread.
    protocol = socket.connection.protocol
    for _ in range(3000):
        protocol.send_text(b'{"type": "ping"}')
    socket.connection.transport.write(b"".join(protocol.data_to_send()))

    assert await socket.close_code(timeout=30) == 4429

    with pytest.raises(Closed, match="4429"):
        await socket.receive()


async def test_a_subclass_can_use_groups(connect, settings):
    settings.CHANNEL_LAYERS = {"default": {"BACKEND": "channels.layers.InMemoryChannelLayer"}}

    class Announcing(ChatConsumer):
        groups = ["everyone"]

        async def announce(self, message):
            await self.send('{"type": "announcement"}')

    router = URLRouter([path("ws/chat/<thread_id>/", Announcing.as_asgi())])
    socket, layer = await connect(application=router), get_channel_layer()

    await layer.group_send("everyone", {"type": "announce"})

    assert await socket.receive() == {"type": "announcement"}
    await socket.close()
    assert not layer.groups
