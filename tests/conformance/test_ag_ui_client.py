"""The real ``@ag-ui/client`` verifies the events of both transports."""

import asyncio
from asyncio.subprocess import PIPE
from pathlib import Path

import pytest
from ag_ui.core import StateSnapshotEvent
from asgiref.sync import sync_to_async
from pydantic_ai import Agent, RunContext, ToolReturn

from conversation_kit.assistants import Assistant
from tests.support import agents
from tests.support.agents import call, fail, hold, say, script, think
from tests.support.sockets import Socket, session_cookie
from tests.support.stored import stored_messages, words_of

pytestmark = pytest.mark.node


def count(ctx: RunContext[dict]):
    snapshot = StateSnapshotEvent(snapshot={"count": ctx.deps["count"] + 1})
    return ToolReturn("counted", metadata=[snapshot])


class Shared(Assistant):
    agent = Agent(agents.model, tools=[count])
    accept_client_tools = accept_client_state = True

    def get_deps(self, request):
        return request.state


class NodeClient(Socket):
    def __init__(self, process):
        self.process = process

    async def send_raw(self, data):
        self.process.stdin.write(f"{data}\n".encode())

    async def receive_text(self):
        return (await self.process.stdout.readline()).decode()

    async def run(self, **request):
        await self.send(request)
        return await self.result()

    async def result(self):
        """Return the last event, and each message's role and content."""
        *_, last, done = await self.until("done")
        self.state, self.messages = done["state"], done["messages"]
        return last, [(message["role"], message.get("content")) for message in self.messages]


@pytest.fixture
def assistant():
    return "tests.support.agents.Scripted"


@pytest.fixture
def server(serve, assistant):
    return serve(CONVERSATION_KIT_AGENTS={"default": assistant})


@pytest.fixture(params=["http", "socket"])
async def client(request, server, user):
    cookie, program = (
        await sync_to_async(session_cookie)(user),
        Path(__file__).with_name("client.js"),
    )
    process = await asyncio.create_subprocess_exec(
        "node", program, request.param, server.url, cookie, stdin=PIPE, stdout=PIPE, stderr=PIPE
    )
    yield NodeClient(process)
    process.stdin.close()
    _, complaints = await asyncio.wait_for(process.communicate(), 20)
    assert complaints.decode() == ""


async def test_text_reasoning_and_tools(client):
    prompt = script(think("Hmm."), say("Looking. "), call("whoami"), say("{n}", 3, 0.06))

    await client.run(prompt=prompt)
    last, messages = await client.run(prompt="Thanks")

    assert last["outcome"] == {"type": "success"}
    assert messages == [
        ("user", prompt),
        ("reasoning", "Hmm."),
        ("assistant", "Looking. "),
        ("assistant", None),
        ("tool", "customer@example.com"),
        ("assistant", "012"),
        ("user", "Thanks"),
        ("assistant", "You said: Thanks"),
    ]
    assert len(words_of(await stored_messages())) == 5


async def test_approval(client):
    last, _ = await client.run(prompt=script(call("refund", label="r")))
    [interrupt] = last["outcome"]["interrupts"]

    answer = {"interruptId": interrupt["id"], "status": "resolved", "payload": {"approved": True}}
    _, messages = await client.run(resume=[answer])

    assert messages[-2:] == [("tool", "refunded 1"), ("assistant", "Done.")]


async def test_stop_and_error(client, connect, server, gate):
    await client.send({"prompt": script(say("So far"), hold(gate))})
    await client.until("TEXT_MESSAGE_CONTENT")
    await (await connect(server=server)).send({"type": "stop"})
    last, messages = await client.result()
    assert (last["outcome"], messages[-1]) == ({"type": "cancelled"}, ("assistant", "So far"))

    last, messages = await client.run(prompt=script(say("Half"), fail()))
    assert (last["code"], messages[-1]) == ("agent_error", ("assistant", "Half"))

    _, messages = await client.run(prompt="Again")
    assert messages[-1] == ("assistant", "You said: Again")


async def test_rejoin(client, connect, server, gate):
    elsewhere = await connect(server=server)
    await elsewhere.send({"prompt": (prompt := script(say("So far"), hold(gate), say("!")))})
    await elsewhere.until("TEXT_MESSAGE_CONTENT")

    await client.send({})
    await client.until("TEXT_MESSAGE_CONTENT")
    gate.touch()

    assert (await client.result())[1] == [("user", prompt), ("assistant", "So far!")]


@pytest.mark.parametrize("assistant", ["tests.conformance.test_ag_ui_client.Shared"])
async def test_a_front_end_tool_and_shared_state(client):
    tools = [{"name": "locate", "description": "Where the user is", "parameters": {}}]
    prompt = script(call("count"), call("locate"), say("Found."))
    last, _ = await client.run(prompt=prompt, tools=tools, state={"count": 1})
    assert client.state == {"count": 2}

    [call_id] = last["outcome"]["pendingToolCallIds"]
    result = {"id": "result", "role": "tool", "toolCallId": call_id, "content": "Oslo"}
    _, messages = await client.run(message=result, tools=tools)

    assert ("tool", "Oslo") in messages
    assert messages[-1] == ("assistant", "Found.")


@pytest.mark.parametrize("assistant", ["tests.support.showing.agent"])
async def test_activities(client, gate):
    await client.send({"prompt": script(call("count", gate=str(gate)), call("order"))})
    await client.until("ACTIVITY_SNAPSHOT")
    gate.touch()
    await client.result()

    _, messages = await client.run(prompt="Thanks")

    kinds = {message.get("activityType", "").partition(".")[2] for message in client.messages}
    assert kinds >= {"card", "source", "download"}
    assert messages[-1] == ("assistant", "You said: Thanks")


@pytest.mark.parametrize("client", ["http"], indirect=True)
async def test_a_redraw_keeps_all_that_the_client_held(client):
    prompts = [script(*[call("whoami")] * 15, say(str(number))) for number in range(3)]
    for prompt in prompts:
        await client.run(prompt=prompt)
    await client.send({"prompt": (last := script(call("picture", data="AAAA")))})

    *frames, done = await client.until("done")

    assert "MESSAGES_SNAPSHOT" in [frame["type"] for frame in frames]
    assert [m["content"] for m in done["messages"] if m["role"] == "user"] == [*prompts, last]
