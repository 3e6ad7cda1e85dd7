"""The AI SDK's own client, against a real server."""

import asyncio
import base64
import json
from asyncio.subprocess import PIPE
from pathlib import Path

import httpx
import pytest
from ag_ui.core import CustomEvent
from asgiref.sync import sync_to_async
from pydantic_ai import Agent, ModelHTTPError, RunContext, ToolReturn
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from conversation_kit import chat as python_chat
from conversation_kit.assistants import Assistant
from conversation_kit.ui import Card, Download, Source, progress
from tests.accounts.models import ToolRun
from tests.support import agents, samples
from tests.support.agents import call, fail, hold, say, script, think
from tests.support.sockets import session_cookie
from tests.support.stored import stored_messages, words_of

pytestmark = pytest.mark.node


def find_order():
    return ToolReturn({"status": "shipped"}, metadata=[CustomEvent(name="found", value=1)])


async def show(ctx: RunContext):
    progress(ctx, "Looking")
    await asyncio.sleep(0.2)
    card, download = Card("cards/order.html", {"number": "A-1"}), Download("a.txt", "Invoice")
    sources = Source("Returns", url="/help/", excerpt="30 days"), Source("Handbook")
    return ToolReturn("Shown", metadata=[card, *sources, download])


class WithClientTools(Assistant):
    agent = Agent(agents.model, tools=[find_order, show])
    accept_client_tools = True


async def stumble(messages, info):
    """Gives each call the same id, and fails once in the middle of its answer."""
    agents.requests.append(messages)
    if (asked := len(agents.requests)) < 3:
        yield {0: DeltaToolCall("record", json.dumps({"label": str(asked)}), tool_call_id="same")}
    elif asked == 3:
        yield "Abandoned"
        raise ModelHTTPError(503, "stumbling")
    else:
        yield "Whole"


stumbling = Agent(FunctionModel(stream_function=stumble), tools=[agents.record])


class UseChat:
    def __init__(self, process, http):
        self.process, self.http = process, http

    async def __call__(self, method=None, *values, until=None):
        """Call a method, wait for its answer or for some words, and return the last message."""
        line = json.dumps({"method": method, "values": values, "until": until})
        self.process.stdin.write(f"{line}\n".encode())
        told = json.loads(await asyncio.wait_for(self.process.stdout.readline(), 30))
        self.messages, self.stored = told["messages"], told["stored"]
        self.error, self.passing = told.get("error"), told["passing"]
        return outline(self.messages[-1])

    async def ask(self, *steps, until=None):
        return await self("sendMessage", {"text": script(*steps)}, until=until)

    async def decide(self, number, until=None, **decision):
        approval = self.messages[-1]["parts"][number]["approval"]["id"]
        return await self("addToolApprovalResponse", {"id": approval, **decision}, until=until)


def outline(message):
    def gist(part):
        return part.get("text", part.get("output", part.get("state", part["type"])))

    return [gist(part) for part in message["parts"]]


@pytest.fixture
def assistant():
    return "tests.support.agents.Scripted"


@pytest.fixture
def server(serve, assistant):
    return serve(CONVERSATION_KIT_AGENTS={"default": assistant})


@pytest.fixture
async def chat(server, user):
    cookie = await sync_to_async(session_cookie)(user)
    program = Path(__file__).with_name("use-chat.js")
    process = await asyncio.create_subprocess_exec(
        "node", program, server.url, cookie, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    async with httpx.AsyncClient(base_url=server.url, headers={"Cookie": cookie}) as http:
        yield UseChat(process, http)
    process.stdin.close()
    _, complaints = await asyncio.wait_for(process.communicate(), 20)
    assert complaints.decode() == ""


async def test_answers_are_streamed_redone_and_the_same_after_a_reload(chat):
    shown = await chat.ask(think("Hmm."), say("Looking."), call("whoami"), say("{n}", 3, 0.06))
    assert shown == ["Hmm.", "Looking.", "customer@example.com", "012"]
    await chat("sendMessage", {"text": "Thanks"})
    assert chat.messages == chat.stored

    before = chat.messages[-1]["metadata"]["answerId"]
    assert await chat("regenerate") == ["You said: Thanks"]
    assert chat.messages == chat.stored
    assert chat.messages[-1]["metadata"]["answerId"] != before

    await chat("sendMessage", {"text": "Edited", "messageId": chat.messages[0]["id"]})
    assert chat.messages == chat.stored
    assert words_of(await stored_messages()) == ["Edited", "You said: Edited"]


async def test_approvals_go_on_in_the_same_message_across_reloads(chat, gate):
    calls = call("refund", label="a"), call("refund", label="b")
    assert await chat.ask(*calls, say("One"), hold(gate), say(" of two")) == 2 * [
        "approval-requested"
    ]
    assert chat.messages == chat.stored
    assert chat.messages[-1]["parts"][0]["input"] == {"label": "a", "amount": 1, "seconds": 0}

    await chat("reload")
    await chat.decide(0, approved=True)
    half = ["refunded 1", "output-denied", "One"]
    assert await chat.decide(1, approved=False, reason="No", until="One") == half

    await chat("reload")
    assert await chat("resumeStream", until="One") == half
    gate.touch()
    assert await chat() == ["refunded 1", "output-denied", "One of two"]
    assert chat.messages == chat.stored
    assert [run.label async for run in ToolRun.objects.all()] == ["a"]


async def test_an_approval_is_answered_beside_staffs_and_after_a_handover(chat, staff):
    calls = call("refund", label="small"), call("refund", label="big", amount=500)
    await chat.ask(*calls)
    await python_chat.aapprove("t", chat.messages[-1]["parts"][1]["approval"]["id"], by=staff)
    await python_chat.ahand_over("t")
    await chat("sendMessage", {"text": "Anyone?"})
    await python_chat.ahand_back("t")

    assert await chat("reload") == ["approval-requested"]
    await chat.decide(0, approved=True)

    assert (await ToolRun.objects.acount(), chat.error) == (2, None)
    assert chat.passing[-1]["data"]["messages"] == chat.stored
    assert outline(chat.stored[-1]) == ["You said: Anyone?"]


async def test_a_new_question_closes_an_approval_and_the_thread_is_sent(chat):
    await chat.ask(call("refund", label="a", amount=500))
    assert chat.messages[-1]["parts"][0]["approval"]["descriptor"]["canApprove"] is False

    assert await chat("sendMessage", {"text": "Forget it"}) == ["You said: Forget it"]
    assert chat.passing[-1]["data"]["messages"] == chat.stored
    assert outline(chat.stored[1]) == ["output-denied"]


async def test_stopping_failing_and_asking_again(chat, gate):
    await chat.ask(say("Half"), hold(gate), until="Half")
    assert (await chat.http.post("/chat/ai-sdk/t/stop")).status_code == 204
    assert await chat() == ["Half"]
    assert chat.messages[-1]["metadata"]["ending"] == "stopped"

    await chat.ask(fail())
    assert chat.error == "Something went wrong while answering. Try again."
    assert chat.messages == chat.stored

    await chat("regenerate")
    assert [message["role"] for message in chat.stored] == 2 * ["user", "assistant"]


async def test_files_in_the_message_and_uploaded(chat):
    token = (await chat.http.get("/chat/session/")).cookies["csrftoken"]
    cookie = f"{chat.http.headers['Cookie']}; csrftoken={token}"
    headers = {"Cookie": cookie, "X-CSRFToken": token, "Content-Type": "application/octet-stream"}
    sent = await chat.http.post("/chat/attachments/?name=a.txt", content="Hello", headers=headers)
    photo = samples.photo((40, 30))
    data = f"data:image/jpeg;base64,{base64.b64encode(photo).decode()}"
    files = [
        {"type": "file", "mediaType": "image/jpeg", "url": data},
        {"type": "file", "mediaType": "text/plain", "url": sent.json()["url"]},
    ]

    await chat("sendMessage", {"text": "Look", "files": files})
    await chat("reload")
    assert await chat("regenerate") == ["You said: Look"]

    image, text, _ = chat.stored[0]["parts"]
    assert (await chat.http.get(image["url"])).content == photo
    assert text == {**files[1], "filename": "a.txt"}


@pytest.mark.parametrize("assistant", [f"{__name__}.WithClientTools"])
async def test_only_the_clients_own_tools_reach_it(chat):
    shown = await chat.ask(call("find_order"), call("locate"), say("Near you."))

    assert (shown, chat.error) == ([{"status": "shipped"}, {"city": "Oslo"}, "Near you."], None)
    assert chat.messages == chat.stored
    assert chat.passing == [{"type": "data-found", "data": 1, "transient": True}]


@pytest.mark.parametrize("assistant", [f"{__name__}.WithClientTools"])
async def test_cards_sources_downloads_and_progress(chat):
    shown = await chat.ask(call("show"))
    _, card, page, _, download, _ = chat.messages[-1]["parts"]

    assert shown[1:5] == ["data-card", "source-url", "source-document", "data-download"]
    assert "Order A-1" in card["data"]["html"]
    assert page["providerMetadata"]["conversation_kit"]["excerpt"] == "30 days"
    assert (await chat.http.get(download["data"]["url"])).text == "Invoice"
    assert [part["data"]["text"] for part in chat.passing] == ["Looking"]
    assert chat.messages == chat.stored


@pytest.mark.parametrize("assistant", ["tests.support.agents.MaskingLate"])
async def test_what_is_stored_replaces_what_was_streamed(chat):
    assert await chat("sendMessage", {"text": "4111"}) == ["You said: ****"]


@pytest.mark.parametrize("assistant", [f"{__name__}.stumbling"])
async def test_one_stream_follows_a_retry(chat):
    shown = await chat("sendMessage", {"text": "Hi"}, {"body": {"retry": True}})

    assert (shown, chat.error) == (["recorded 1", "recorded 2", "Whole"], None)
    assert chat.messages == chat.stored
