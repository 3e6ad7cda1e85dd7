"""A card is the site's template, and the same wherever it is read."""

import json
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pytest
from ag_ui.core import CustomEvent
from asgiref.sync import sync_to_async
from django.test import AsyncClient
from django.utils.safestring import mark_safe
from django.utils.translation import gettext_lazy
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic_ai import Agent, ToolReturn
from pydantic_ai.capabilities import Hooks
from pydantic_ai.messages import ModelMessagesTypeAdapter
from pydantic_core import from_json, to_json

from conversation_kit import chat
from conversation_kit.history import activities
from conversation_kit.models import Thread
from conversation_kit.text import typed_json
from conversation_kit.ui import Card
from tests.accounts.models import Account
from tests.support import agents, showing
from tests.support.agents import call, hold, say, script
from tests.support.http import post, turn
from tests.support.showing import activities_in, order_card
from tests.support.sockets import types_of
from tests.support.staffing import THREADS, command, load_text, signed_in, staff_with

LOST = '<p class="ck-lost">This card cannot be shown.</p>'


def stored_cards(user, thread_id="t"):
    page = signed_in(user).get(f"/chat/threads/{thread_id}/messages/").json()
    return [page["html"][key] for key, kind, _ in activities_in(page["messages"]) if kind == "card"]


def html_of(key, frames):
    return "".join(f["html"] for f in frames if f["type"] == "html" and f["messageId"] == key)


def admin_page():
    return staff_with("read_thread").get(f"{THREADS}t/change/").text


async def test_a_card_is_the_same_live_after_a_reload_in_the_admin_and_after_an_import(
    connect, user, tmp_path
):
    live = await (await connect(query="html=1")).ask(script(call("order", number='<b>"1')))
    reloaded = await connect(query="html=1")

    (key, _, content), *_ = shown = activities_in(live)
    html = html_of(key, live)
    assert "<h3>Order &lt;b&gt;&quot;1</h3>" in html
    assert "Due 1 March 2026 at 09:30, packed 10:00</p>" in html
    assert "<li>Teapot: 38.50</li><li>Lid: 2.00</li>" in html
    assert (content["template"], content["html"]) == ("cards/order.html", html)
    assert [kind for _, kind, _ in shown] == ["card", "source", "download"]
    assert activities_in(reloaded.thread["messages"]) == shown
    assert html_of(key, await reloaded.until("ready")) == html
    assert html in await sync_to_async(admin_page)()

    def moved():
        command("export_threads", "--output", export := tmp_path / "export.jsonl")
        Thread.objects.all().delete()
        command("import_threads", export)
        return stored_cards(user)

    assert await sync_to_async(moved)() == [html]


@pytest.mark.parametrize("send_data", [False, True])
async def test_clients_get_a_cards_data_only_if_the_site_asks(
    connect, user, tool_showing, send_data
):
    tool_showing(Card("cards/order.html", {"number": "A-1", "cost": "4.17 net"}, send_data))
    prompt, client = script(call("show")), AsyncClient()
    await client.aforce_login(user)
    question = {"id": "q", "role": "user", "parts": [{"type": "text", "text": prompt}]}

    async def body(request):
        response = await request
        return (
            [c async for c in response.streaming_content] if response.streaming else response.text
        )

    sent = {
        "socket": await (await connect()).ask(prompt),
        "rejoined": (await connect()).thread,
        "python": [event async for event in chat.astream("p", prompt, user=user)],
        "ag-ui": await body(post(client, turn(prompt, threadId="a"))),
        "ag-ui rejoined": await body(post(client, turn("", messages=[]))),
        "ai sdk": await body(
            post(
                client,
                {"id": "s", "trigger": "submit-message", "messages": [question]},
                "/chat/ai-sdk/",
            )
        ),
    }
    pages = ["ai-sdk/t/messages", "ai-sdk/t/messages?before=9-0", "threads/t/messages/"]
    for path in [*pages, "threads/t/download.json"]:
        sent[path] = await body(client.get(f"/chat/{path}"))

    for where, text in sent.items():
        assert ("Order A-1" in str(text), "4.17 net" in str(text)) == (True, send_data), where


async def test_small_data_that_makes_much_html_still_fits_in_frames(connect, tool_showing):
    tool_showing(order_card("<" * 20_000))
    socket = await connect()
    for _ in range(4):
        await socket.ask(script(call("show")))

    thread = (await connect()).thread

    assert thread["older"]
    assert "&lt;" * 20_000 in activities_in(thread["messages"])[-1][2]["html"]


async def test_a_card_shows_before_the_answer_ends_and_outlasts_a_stop(connect, gate):
    socket = await connect()
    await socket.send({"prompt": script(call("order"), say("So"), hold(gate))})
    shown = activities_in(await socket.until("TEXT_MESSAGE_CONTENT"))

    assert activities_in(await (await connect()).until("TEXT_MESSAGE_CONTENT")) == shown
    await socket.send({"type": "stop"})
    assert activities_in(await socket.until()) == []
    assert activities_in((await connect()).thread["messages"]) == shown != []


async def test_an_approved_calls_card_stays_through_a_regeneration(connect):
    socket = await connect()
    asked = await socket.ask(script(call("approved")))
    first = await socket.answer(asked[-1]["outcome"]["interrupts"][0], approved=True)

    question, latest = asked[0]["input"]["messages"][0]["id"], activities_in(first)[-1][0]
    await socket.send({"replace": question, "latest": latest})

    again = activities_in(await socket.until())
    assert [shown[1:] for shown in again] == [shown[1:] for shown in activities_in(first)]
    assert activities_in((await connect()).thread["messages"]) == again


scalars = st.none() | st.booleans() | st.integers() | st.text() | st.floats(-1e9, 1e9)
typed = st.dates() | st.times() | st.decimals(allow_nan=False)
moments = st.datetimes(timezones=st.none() | st.just(UTC))
values = st.recursive(
    scalars | typed | moments, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner)
)


@settings(max_examples=50, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.text(), values, max_size=3))
def test_data_comes_back_as_it_was(data):
    assert typed_json.load(*from_json(to_json(typed_json.dump(data)))) == data


def test_a_text_that_looks_like_a_date_stays_text():
    data = {"a": ["2026-03-01", date(2026, 3, 1), time(1), datetime(2026, 3, 1), Decimal("1.10")]}
    assert typed_json.load(*typed_json.dump(data)) == data


def test_djangos_own_values_become_plain_ones(user, tool_showing):
    lines = Account.objects.extra(select={"item": "email"}).values("item")
    numbers = [mark_safe("<i>"), gettext_lazy("Yes"), "\ud83d"]
    tool_showing([Card("cards/order.html", {"number": n, "lines": lines}) for n in numbers])

    chat.ask("t", script(call("show")), user=user)

    for html, number in zip(stored_cards(user), ["&lt;i&gt;", "Yes", "\ufffd"], strict=True):
        assert f"<h3>Order {number}</h3>" in html
        assert user.email in html


@pytest.mark.parametrize(
    ("card", "logged"),
    [
        (Card("cards/none.html"), "TemplateDoesNotExist"),
        (Card("cards/broken.html"), "NoReverseMatch"),
        (Card("cards/order.html", {"lines": [Account()]}), "lines.0 is of the type Account"),
        (order_card("x" * activities.MAX_BYTES), "more cards and sources than fit"),
    ],
    ids=["missing", "failing", "a model in its data", "too large"],
)
def test_a_faulty_card_costs_only_itself(user, tool_showing, caplog, card, logged):
    tool_showing([card, order_card()])

    assert chat.ask("t", script(call("show")), user=user).text == "Done."

    lost, whole = stored_cards(user)
    assert (lost, whole in admin_page()) == (LOST, True)
    assert "Order A-1" in whole
    assert logged in caplog.text
    assert len(Thread.objects.get().conversation) < activities.MAX_BYTES


async def test_large_cards_beside_a_large_result_fit_in_frames(connect, tool_showing):
    tool_showing([order_card("<" * 120_000)] * 2, text="x" * 500_000)

    live = await (await connect(query="html=1")).ask(script(call("show")))
    reloaded = await connect(query="html=1")

    assert html_of(activities_in(live)[1][0], live).count("&lt;") == 240_000
    assert reloaded.thread["older"]


@pytest.mark.parametrize("tool", ["redacted", "private"])
async def test_only_staff_see_what_a_hidden_result_shows(connect, tool):
    live = await (await connect(query="html=1")).ask(script(call(tool)))
    reloaded = await connect(query="html=1")

    sent = json.dumps([live, reloaded.thread, await reloaded.until("ready")])
    admin = await sync_to_async(admin_page)()
    for words in ["Teapot", "Returns policy", "Rechnung"]:
        assert (words in sent, words in admin) == (False, True)


def test_the_model_is_given_none_of_it(user):
    chat.ask("t", script(call("order")), user=user)
    chat.ask("t", "And?")

    [result] = [p for m in agents.requests[-1] for p in m.parts if p.part_kind == "tool-return"]
    assert (result.model_response_str(), result.files) == ("shipped", [])
    assert "secret invoice" not in load_text("t")


async def test_no_client_and_no_sanitized_import_supplies_a_card(connect, user, tmp_path, settings):
    settings.CONVERSATION_KIT_CLIENT_HISTORY = "seed"
    frames = await (await connect()).ask(script(call("order")))
    genuine = ModelMessagesTypeAdapter.dump_json(await chat.aget_messages("t"))
    claimed = (await connect()).thread["messages"]
    assert len(activities_in(frames)) == len(activities_in(claimed)) == 3

    await (await connect("short")).ask("Hi", history=json.loads(genuine))
    full = await connect("full")
    question = {"id": "q", "role": "user", "content": "Hi"}
    await full.send({"threadId": "full", "runId": "r", "messages": [*claimed, question]})
    await full.until()
    (tmp_path / "a.json").write_bytes(genuine)
    options = ["--sanitize", "--owner", user.email]
    await sync_to_async(command)("import_threads", tmp_path / "a.json", *options)

    others = [thread async for thread in Thread.objects.exclude(pk="t")]
    assert len(others) == 3
    for thread in others:
        assert "Done." in thread.conversation
        assert "cards/order.html" not in thread.conversation


async def test_data_that_looks_like_a_card_is_none_and_the_sites_events_still_pass(
    connect, tool_showing
):
    lookalike = activities.dump(activities.StoredCard(template="cards/order.html", data={}))
    tool_showing([lookalike, CustomEvent(name="own", value=1), showing.POLICY])

    frames = await (await connect()).ask(script(call("show")))

    assert [kind for _, kind, _ in activities_in(frames)] == ["source"]
    assert "CUSTOM" in types_of(frames)


def test_a_hook_adds_a_card_to_another_tools_result(user, use_agent):
    def with_card(ctx, *, result, **_):
        return ToolReturn(result, metadata=order_card(result))

    agent = Agent(agents.model, capabilities=[Hooks(after_tool_execute=with_card)])
    agent.tool_plain(name="plain")(lambda: "B-2")
    use_agent(agent)

    chat.ask("t", script(call("plain")), user=user)

    assert "Order B-2" in stored_cards(user)[0]
