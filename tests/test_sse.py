import asyncio
import json

import httpx
import pytest
from asgiref.sync import sync_to_async
from django.db import connection
from django.test import AsyncClient, Client
from pydantic_ai import Agent, BinaryContent

from conversation_kit import chat
from conversation_kit.exceptions import Refused
from conversation_kit.models import Run, Thread
from conversation_kit.transports import sign_in, sse
from tests.support import agents
from tests.support.agents import call, say, script, wait
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.http import URL, Stream, events_in, post, turn
from tests.support.sockets import session_cookie, text_of, types_of
from tests.support.stored import eventually, parts_of, stored_messages, words_of

SLOW = script(say("Half"), wait(60))
REJOIN = {"threadId": "t", "runId": "rejoin", "messages": []}
STOP = {"threadId": "t", "type": "stop"}
LOCATE = {"name": "locate", "description": "Where the user is.", "parameters": {"type": "object"}}


@pytest.fixture
async def browser(user, hub):
    client = AsyncClient(enforce_csrf_checks=True)
    await client.aforce_login(user)
    return client


async def run(client, body, **options):
    return await Stream(await post(client, body, **options)).until()


async def test_a_run_is_streamed_stored_and_seen_by_open_pages(browser, connect):
    socket = await connect()
    response = await post(browser, turn("Hi"), Origin="http://testserver")
    events = await Stream(response).until()

    assert response["Content-Type"] == "text/event-stream"
    assert response["X-Accel-Buffering"] == "no"
    assert events == await socket.until()
    assert words_of(await stored_messages()) == ["Hi", "You said: Hi"]


async def test_every_command_does_what_it_does_on_a_socket(browser, connect):
    async def send(kind, **fields):
        response = await post(browser, {"threadId": "t", "type": kind, **fields})
        return response.status_code, response.content and response.json()

    socket = await connect()
    await socket.send({"prompt": SLOW, "runId": "slow"})
    await socket.until("TEXT_MESSAGE_CONTENT")
    for name in ["unwanted", "urgent"]:
        await post(browser, {"threadId": "t", "prompt": name, "runId": name, "ifBusy": "queue"})

    assert await send("withdraw", runId="unwanted") == (
        200,
        {"type": "withdrawn", "runId": "unwanted"},
    )
    assert await send("promote", runId="urgent") == (200, {"type": "promoted", "runId": "urgent"})
    await eventually(Run.objects.filter(client_id="urgent", status="finished").exists)
    assert words_of(await stored_messages()) == [SLOW, "Half", "urgent", "You said: urgent"]
    status, refusal = await send("withdraw", runId="urgent")
    assert (status, refusal["code"]) == (409, "too_late")
    assert (await Thread.objects.aget()).unread
    assert await send("read") == (204, b"")
    assert not (await Thread.objects.aget()).unread


async def test_the_query_picks_the_agent_and_the_short_form_works(browser, settings):
    settings.CONVERSATION_KIT_AGENTS = {"sales": "tests.support.agents.Scripted"}
    events = await run(browser, {"threadId": "t", "prompt": "Hi"}, url=f"{URL}?agent=sales")

    assert text_of(events) == "You said: Hi"
    assert (await Thread.objects.aget()).agent == "sales"


@pytest.mark.parametrize(
    ("body", "status", "cause"),
    [
        (b" ", 400, "empty"),
        (b"{", 400, "not valid JSON"),
        (b'{"prompt": "\xff"}', 400, "not valid JSON"),
        (b"[]", 400, "not a JSON object"),
        ({"prompt": "Hi"}, 400, "threadId must be"),
        ({**turn("Hi"), "threadId": "a/b"}, 400, "threadId must be"),
        ({**turn("Hi"), "messages": [{"role": "user"}]}, 400, "messages.0"),
        (turn("x" * 100_001), 413, "longer than"),
        (turn("x" * 3_000_000), 413, "larger than"),
    ],
    ids=lambda value: str(value)[:20],
)
async def test_bad_input_is_refused_with_its_cause(browser, body, status, cause):
    response = await post(browser, body)

    assert response.status_code == status
    assert cause in response.json()["message"]
    assert not await Thread.objects.aexists()


async def test_refusals_have_a_status_and_a_code(browser, stranger, settings):
    async def refusal(client, body):
        response = await post(client, body)
        return response.status_code, response.json()["code"]

    other = AsyncClient()
    assert await refusal(other, turn("Hi")) == (401, "unauthenticated")
    await post(browser, turn(SLOW, runId="first"))
    assert await refusal(browser, turn("Hi")) == (409, "busy")
    assert await refusal(browser, turn("Hi", runId="first")) == (409, "duplicate")
    await other.aforce_login(stranger)
    assert await refusal(other, turn("Hi")) == (404, "not_found")
    assert await refusal(other, REJOIN) == (404, "not_found")
    settings.CONVERSATION_KIT_RATE_LIMIT = 1
    assert await refusal(browser, turn("Hi", threadId="u")) == (429, "rate_limited")
    settings.CONVERSATION_KIT_MIDDLEWARE = [f"{__name__}.moderation"]
    assert await refusal(browser, turn("Hi", threadId="u")) == (422, "rude")
    assert (await browser.get(URL)).status_code == 405


def moderation(get_response):
    async def refuse(request):
        raise Refused("rude", "Please rephrase.")

    return refuse


@pytest.mark.parametrize(
    ("options", "status"),
    [
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"content_type": "text/plain"}, 415),
        ({"content_type": "application/x-www-form-urlencoded"}, 415),
    ],
)
async def test_another_site_cannot_use_the_cookie(browser, options, status):
    assert (await post(browser, turn("Hi"), **options)).status_code == status
    assert not await Thread.objects.aexists()


async def test_a_guest_is_welcomed_and_keeps_the_thread(hub, settings):
    settings.CONVERSATION_KIT_ALLOW_GUESTS = True
    guest = AsyncClient()
    await run(guest, turn("one"))

    assert text_of(await run(guest, turn("two"))) == "You said: two"
    assert (await post(AsyncClient(), turn("three"))).status_code == 404
    assert (await post(AsyncClient(), turn("Hi"), Authorization="Bearer old")).status_code == 401


async def test_only_the_owner_can_stop_a_run(browser, stranger):
    other = AsyncClient()
    await other.aforce_login(stranger)
    stream = Stream(await post(browser, turn(SLOW)))
    await stream.until("TEXT_MESSAGE_CONTENT")
    await post(other, STOP)
    assert await Run.objects.filter(live=True, stop_requested=False).aexists()

    assert (await post(browser, STOP)).status_code == 204
    assert (await stream.until())[-1]["outcome"] == {"type": "cancelled"}
    assert words_of(await stored_messages()) == [SLOW, "Half"]


async def test_rejoining_gives_the_history_and_the_live_run(browser, hub):
    await run(browser, turn("one"))
    await post(browser, turn(SLOW, runId="slow"))
    stream = Stream(await post(browser, REJOIN))
    started, snapshot, *events = await stream.until("TEXT_MESSAGE_CONTENT")
    await post(browser, STOP)

    assert started["runId"] == "slow"
    assert [m["content"] for m in snapshot["messages"]] == ["one", "You said: one", SLOW]
    assert text_of(events + await stream.until()) == "Half"
    await stream.end()
    assert not hub.sockets and not hub.broadcaster.watchers


async def test_rejoining_an_idle_thread_gives_its_open_approvals(browser):
    assert (await run(browser, REJOIN))[1]["messages"] == []
    assert not await Thread.objects.aexists()
    paused = await run(browser, turn(script(call("refund", label="x"))))
    events = await run(browser, REJOIN)

    assert types_of(events) == ["RUN_STARTED", "MESSAGES_SNAPSHOT", "RUN_FINISHED"]
    assert events[-1]["outcome"] == paused[-1]["outcome"]
    assert await Run.objects.acount() == 1


async def test_rejoined_streams_count_as_sockets(browser, settings):
    settings.CONVERSATION_KIT_MAX_SOCKETS = 1
    await post(browser, turn(SLOW))
    responses = [await post(browser, REJOIN) for _ in range(2)]

    assert [response.status_code for response in responses] == [200, 429]


async def test_what_events_cannot_carry_comes_in_a_snapshot(browser, use_agent):
    agent = Agent(agents.model)

    @agent.tool_plain
    def draw() -> BinaryContent:
        return BinaryContent(b"\xfb\xff", media_type="image/png")

    use_agent(agent)
    *_, snapshot, finished = await run(browser, turn(script(call("draw"))))

    assert finished["type"] == "RUN_FINISHED"
    assert snapshot["messages"][2]["metadata"]["files"][0]["source"]["value"] == "+/8="


async def test_deleting_the_thread_ends_the_stream(browser):
    stream = Stream(await post(browser, turn(SLOW)))
    await Thread.objects.all().adelete()

    assert (await stream.until())[-1]["code"] == "deleted"


async def test_a_quiet_stream_is_kept_alive_until_logout(browser, monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.05)
    monkeypatch.setattr(sign_in, "RECHECK_SECONDS", 0.05)
    stream = Stream(await post(browser, turn(SLOW)))
    while await anext(stream.chunks) != b": keep-alive\n\n":
        pass
    await browser.alogout()

    assert (await stream.until())[-1]["code"] == "unauthenticated"
    await stream.end()
    assert await Run.objects.filter(live=True).aexists()


async def test_a_clients_tools_context_and_state_need_an_opt_in(browser, use_agent):
    seen = []

    class Closed(agents.Scripted):
        def get_deps(self, request):
            seen.append((len(request.tools), len(request.context), request.state))

    class Open(Closed):
        accept_client_tools = accept_client_context = accept_client_state = True

    extras = {"tools": [LOCATE], "context": [{"description": "a", "value": "b"}], "state": {"n": 1}}
    for assistant in Closed, Open:
        use_agent(assistant)
        await run(browser, turn("Hi", **extras))

    assert seen == [(0, 0, None), (1, 1, {"n": 1})]


async def test_a_tool_result_counts_only_for_a_call_that_waits_for_the_client(browser, use_agent):
    use_agent(type("Open", (agents.Scripted,), {"accept_client_tools": True}))

    def results(*call_ids):
        messages = [{"id": c, "role": "tool", "toolCallId": c, "content": "Oslo"} for c in call_ids]
        return turn("", messages=messages, tools=[LOCATE])

    prompt = script(call("locate"), call("refund", label="x"))
    events = await run(browser, turn(prompt, tools=[LOCATE]))
    locate, refund = (e["toolCallId"] for e in events if e["type"] == "TOOL_CALL_START")
    [interrupt] = events[-1]["outcome"]["interrupts"]

    assert (await post(browser, results("invented", refund))).status_code == 400
    assert (await run(browser, results(locate, refund)))[-1]["outcome"]["type"] == "interrupt"
    assert (await post(browser, results(locate))).status_code == 400
    resume = [{"interruptId": interrupt["id"], "status": "cancelled"}]
    assert text_of(await run(browser, results(locate, refund) | {"resume": resume})) == "Done."
    returned = parts_of(await stored_messages(), "tool-return")
    assert {part.tool_name: part.content for part in returned} == {
        "locate": "Oslo",
        "refund": "The tool call was denied.",
    }


async def test_a_sites_usual_settings_do_not_get_in_the_way(user, hub, settings, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    settings.MIDDLEWARE = [
        "django.middleware.gzip.GZipMiddleware",
        *settings.MIDDLEWARE,
        "django.contrib.auth.middleware.LoginRequiredMiddleware",
    ]
    client = AsyncClient(headers={"Accept-Encoding": "gzip"})
    assert (await post(client, turn("Hi"))).status_code == 401
    await client.aforce_login(user)

    assert text_of(await run(client, turn("Hi"))) == "You said: Hi"


def test_under_wsgi_events_come_as_they_happen(user):
    client = Client(enforce_csrf_checks=True)
    client.force_login(user)
    chunks = iter(post(client, turn(SLOW)).streaming_content)
    while b"TEXT_MESSAGE_CONTENT" not in next(chunks):
        pass
    post(client, STOP)

    assert events_in(b"".join(chunks))[-1]["outcome"] == {"type": "cancelled"}
    assert words_of(chat.get_messages("t")) == [SLOW, "Half"]


async def test_a_disconnect_is_not_a_stop(user, serve, hub):
    server = await asyncio.to_thread(serve)
    prompt = script(say("Half"), wait(1), say(" and the rest"))
    headers = {"Cookie": await sync_to_async(session_cookie)(user)}
    async with (
        httpx.AsyncClient(headers=headers, trust_env=False, timeout=30) as client,
        client.stream("POST", server.url + URL, json=turn(prompt)) as response,
    ):
        lines = response.aiter_lines()
        assert json.loads((await anext(lines)).removeprefix("data:"))["type"] == "RUN_STARTED"

    await eventually(Run.objects.filter(status="finished").exists, 30)
    assert words_of(await stored_messages()) == [prompt, "Half and the rest"]
    assert server.log.read_text() == ""
