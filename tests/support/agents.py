"""An agent whose model does what the prompt tells it to, in this process or in a server.

``script(say("a"), wait(1), call("refund", label="x"), say("b"))`` is such a prompt. Any other
prompt is echoed.
"""

import asyncio
import base64
import itertools
import json
import time
from pathlib import Path

from django.db import transaction
from pydantic_ai import (
    Agent,
    BinaryContent,
    ModelHTTPError,
    RunContext,
    ToolAnnotations,
    ToolReturn,
)
from pydantic_ai.messages import ModelResponse, UserPromptPart
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel

from conversation_kit.assistants import Assistant
from conversation_kit.tools import atomic
from tests.accounts.models import ToolRun

SYSTEM_PROMPT = "You are under test."

#: The messages of every request that the model has had in this process.
requests = []


def script(*steps):
    return "script:" + json.dumps(steps)


def say(text, times=1, pause=0):
    """Stream text. ``{n}`` in it counts the repeats."""
    return ["say", text, times, pause]


def think(text):
    return ["think", text]


def wait(seconds):
    return ["wait", seconds]


def hold(gate):
    """Go on once a file exists, which works across processes."""
    return ["hold", str(gate)]


def call(name, /, **arguments):
    """Call a tool. Calls in a row are parallel; the script goes on in the next response."""
    return ["call", name, arguments]


def fail(message="secret detail"):
    return ["fail", message]


def anew():
    """As the first step: begin at the start, whatever steps an edit has carried over."""
    return ["anew"]


def reuse_ids():
    """Number each response's calls from the start, as some models do."""
    return ["reuse ids"]


def hiccup(tally, times=1):
    """Answer 503 the first few times. A file counts them, which works across processes."""
    return ["hiccup", str(tally), times]


def _latest_prompt(messages):
    responses = 0
    for message in reversed(messages):
        responses += isinstance(message, ModelResponse)
        for part in reversed(message.parts):
            # Pydantic AI gives its own notes, as of a tool that is gone, in the same kind of part.
            if isinstance(part, UserPromptPart) and not str(part.content).startswith("<system>"):
                items = [part.content] if isinstance(part.content, str) else part.content
                return next((item for item in items if isinstance(item, str)), ""), responses
    return "", responses


def _responses(steps):
    responses = [[]]
    for step in steps:
        if responses[-1] and responses[-1][-1][0] == "call" and step[0] != "call":
            responses.append([])
        responses[-1].append(step)
    return responses


async def follow_script(messages, info):
    requests.append(messages)
    del requests[:-50]
    prompt, answered = _latest_prompt(messages)
    if not prompt.startswith("script:"):
        yield f"You said: {prompt}"
        return
    responses = _responses(json.loads(prompt.removeprefix("script:")))
    answered = 0 if responses[0][:1] == [anew()] else answered
    steps = responses[answered] if answered < len(responses) else [say("Done.")]
    ids = (f"call_{n}" if reuse_ids() in responses[0] else None for n in itertools.count())
    for index, step in enumerate(steps):
        match step:
            case ["say", text, times, pause]:
                for n in range(times):
                    yield text.replace("{n}", str(n))
                    await asyncio.sleep(pause)
            case ["think", text]:
                yield {index: DeltaThinkingPart(content=text)}
            case ["wait", seconds]:
                await asyncio.sleep(seconds)
            case ["hold", gate]:
                while not Path(gate).exists():
                    await asyncio.sleep(0.02)
            case ["call", name, arguments]:
                yield {index: DeltaToolCall(name, json.dumps(arguments), tool_call_id=next(ids))}
            case ["fail", message]:
                raise RuntimeError(message)
            case ["hiccup", tally, times]:
                with Path(tally).open("a") as file:
                    if file.tell() < times:
                        file.write("x")
                        raise ModelHTTPError(503, "scripted")


model = FunctionModel(stream_function=follow_script, model_name="scripted")
agent = Agent(model, system_prompt=SYSTEM_PROMPT, deps_type=object)


@agent.tool
def whoami(ctx: RunContext[object]) -> str:
    user = ctx.deps
    return type(user).objects.get(pk=user.pk).email if user.pk else "a guest"


@agent.tool_plain
def block(seconds: float) -> str:
    time.sleep(seconds)
    return "woke"


@agent.tool_plain
def record(label: str, seconds: float = 0) -> str:
    ToolRun.objects.create(label=label)
    time.sleep(seconds)
    return f"recorded {label}"


@agent.tool_plain(annotations=ToolAnnotations(idempotent=True))
def look_up(label: str, seconds: float = 0) -> str:
    time.sleep(seconds)
    return f"found {label}"


@agent.tool_plain(requires_approval=True)
def refund(label: str, amount: int = 1, seconds: float = 0) -> str:
    ToolRun.objects.create(label=label)
    time.sleep(seconds)
    return f"refunded {amount}"


# One at a time, so that results are streamed in the order that they are stored in.
@agent.tool_plain(sequential=True)
@atomic
def book(label: str, seconds: float = 0) -> str:
    """Slow both before its commit and after it."""
    ToolRun.objects.create(label=label)
    time.sleep(seconds)
    transaction.on_commit(lambda: time.sleep(seconds))
    return f"booked {label}"


agent.tool_plain(name="pay", requires_approval=True, sequential=True)(book)


@agent.tool_plain
def picture(data: str) -> ToolReturn:
    image = BinaryContent(base64.b64decode(data), media_type="image/png")
    return ToolReturn(image, content="Describe it briefly.")


@agent.tool_plain(ui_visibility="redacted")
def redacted() -> str:
    return "redacted result"


@agent.tool_plain(ui_visibility="private")
def private() -> str:
    return "private result"


class Scripted(Assistant):
    agent = agent

    def get_deps(self, request):
        return request.user

    def can_approve(self, user, call):
        return user.is_staff or (user == call.owner and call.arguments.get("amount", 1) <= 100)


#: Whatever a test puts here with the ``use_agent`` fixture.
under_test = None

masking = Agent(model)
masking.output_validator(lambda text: text.replace("4111", "****"))


class MaskingLate(Assistant):
    agent = masking
    stream_before_validation = True
