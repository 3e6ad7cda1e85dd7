"""What the site's code withholds is in nothing that people get, however the run ends."""

import asyncio
import json
import random
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import pytest
from asgiref.sync import sync_to_async
from django.test import AsyncClient
from pydantic import BaseModel, field_validator
from pydantic_ai import Agent, CallDeferred, ModelRetry, PromptedOutput, TextOutput
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import (
    AbstractCapability,
    Hooks,
    Instrumentation,
    ProcessEventStream,
    RetryOnModelErrors,
)
from pydantic_ai.messages import (
    FunctionToolResultEvent,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    ToolCallPartDelta,
)
from pydantic_ai.models.function import DeltaThinkingPart, DeltaToolCall, FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from conversation_kit import chat
from conversation_kit.assistants import Assistant
from conversation_kit.broadcast.checkpoints import Checkpoint
from conversation_kit.exceptions import RunFailed
from conversation_kit.models import Approval, Passage, Run
from tests.support import agents
from tests.support.agents import call, hold, say, script
from tests.support.crashes import crash
from tests.support.http import post, turn
from tests.support.sockets import text_of
from tests.support.stored import eventually, stored_messages, words_of

MASK = "masked"


class Site:
    """An agent under construction, whose model writes each guard's secret."""

    def __init__(self, rng):
        self.rng, self.secrets, self.unvalidated = rng, [], []
        self.capabilities, self.validators, self.output_type = [], [], str
        self.wrap_agent = lambda agent: agent
        self.has_repented, self.hooks = False, {}
        #: The run waits at one of the places that it comes to, until the test lets it go on.
        self.places_to_pass = rng.randrange(16)
        self.waiting, self.go_on, self.fails = asyncio.Event(), asyncio.Event(), False

    def masking(self, *, output=False):
        secret = f"secret{len(self.secrets)}x"
        self.secrets.append(secret)
        self.unvalidated += [secret] * output
        return lambda text: text.replace(secret, MASK)

    async def place(self, *, last=False):
        self.places_to_pass -= 1
        if (last or self.places_to_pass < 0) and not self.waiting.is_set():
            await asyncio.sleep(0.06)  # Longer than words are held for pacing.
            self.waiting.set()
            await self.go_on.wait()
            if self.fails:
                raise RuntimeError("As planned.")

    def words(self):
        words = [*self.secrets, "plain", "words"]
        self.rng.shuffle(words)
        return [word + self.rng.choice([" ", "\n\n"]) for word in words]

    async def model(self, messages, info):
        yield {0: DeltaThinkingPart(content=" ".join(["Hm", *self.unvalidated]))}
        is_first = len(messages) == 1
        words = ["fine "] * 2 + [MASK] if self.has_repented else self.words()
        if info.output_tools and not is_first:
            yield {1: DeltaToolCall("final_result", '{"text": "')}
            words = [{1: DeltaToolCall(json_args=json.dumps(word)[1:-1])} for word in words]
            words.append({1: DeltaToolCall(json_args='"}')})
        elif isinstance(self.output_type, PromptedOutput) and not is_first:
            words = ['{"text": "', *(json.dumps(word)[1:-1] for word in words), '"}']
        for word in words:
            yield word
            await self.place()
        if is_first:
            yield {2: DeltaToolCall("look", "{}")}
        elif not self.validators:
            await self.place(last=True)

    def assistant(self):
        async def look() -> str:
            await self.place()
            return "seen"

        async def last_place(output):
            await self.place(last=True)
            return output

        model = FunctionModel(stream_function=self.model)
        agent = Agent(
            model, output_type=self.output_type, capabilities=self.capabilities, tools=[look]
        )
        for validator in self.validators and [last_place, *self.validators]:
            agent.output_validator(validator)
        return type("Guarded", (Assistant,), {"agent": self.wrap_agent(agent), **self.hooks})


def masked_event(event, mask):
    if isinstance(event, PartStartEvent) and isinstance(event.part, TextPart):
        return replace(event, part=replace(event.part, content=mask(event.part.content)))
    if isinstance(event, PartDeltaEvent) and isinstance(event.delta, TextPartDelta):
        return replace(event, delta=TextPartDelta(mask(event.delta.content_delta)))
    return event


def masked_response(response, mask):
    parts = [
        replace(part, content=mask(part.content)) if isinstance(part, TextPart) else part
        for part in response.parts
    ]
    return replace(response, parts=parts)


def validator(site):
    site.validators.append(site.masking(output=True))


def refusing_validator(site):
    mask = site.masking(output=True)

    def refuse(text: str) -> str:
        if mask(text) != text:
            site.has_repented = True
            raise ModelRetry("Not that.")
        return text

    site.validators.append(refuse)


def text_function(site):
    mask = site.masking(output=True)

    def clean(text: str) -> str:
        return mask(text)

    site.output_type = TextOutput(clean)


def output_function(site):
    text_function(site)
    site.output_type = site.output_type.output_function


def output_class(site):
    mask = site.masking(output=True)

    class Reply(BaseModel):
        text: str
        clean = field_validator("text")(lambda cls, text: mask(text))

    site.output_type = Reply


def prompted_class(site):
    output_class(site)
    site.output_type = PromptedOutput(site.output_type)


def output_hook(site):
    mask = site.masking(output=True)

    async def clean(ctx, *, output_context, output):
        return mask(output)

    site.capabilities.append(Hooks(after_output_process=clean))


def run_hook(site):
    mask = site.masking(output=True)

    class Cleaning(AbstractCapability):
        async def after_run(self, ctx, *, result):
            return replace(result, output=mask(result.output))

    site.capabilities.append(Cleaning().prefix_tools("wrapped"))


def wrapper_agent(site):
    mask = site.masking(output=True)

    class Cleaning(WrapperAgent):
        async def run(self, *args, **options):
            result = await super().run(*args, **options)
            return replace(result, output=mask(result.output))

    site.wrap_agent = Cleaning


def response_hook(site):
    mask = site.masking()

    async def clean(ctx, *, request_context, response):
        await site.place()
        return masked_response(response, mask)

    site.capabilities.append(lambda ctx: Hooks(after_model_request=clean))


def request_wrapper(site):
    mask = site.masking()

    class Cleaning(AbstractCapability):
        async def wrap_model_request(self, ctx, *, request_context, handler):
            response = await handler(request_context)
            await site.place()
            return masked_response(response, mask)

    site.capabilities.append(Cleaning())


def stream_processor(site):
    mask = site.masking()

    async def clean(ctx, events):
        async for event in events:
            yield masked_event(event, mask)

    site.capabilities.append(ProcessEventStream(clean))


def holding_stream(site):
    mask = site.masking()

    class Holding(AbstractCapability):
        async def wrap_run_event_stream(self, ctx, *, stream):
            for event in [event async for event in stream]:
                await site.place()
                yield masked_event(event, mask)

    site.capabilities.append(Holding())


def wrapper_model(site):
    mask = site.masking()

    class Stream:
        def __init__(self, wrapped):
            self.wrapped = wrapped

        def __getattr__(self, name):
            return getattr(self.wrapped, name)

        def __aiter__(self):
            if peeked := vars(self).get("_event_iterator"):
                return peeked
            return (masked_event(event, mask) async for event in self.wrapped)

        def get(self):
            return masked_response(self.wrapped.get(), mask)

    class Cleaning(WrapperModel):
        @asynccontextmanager
        async def request_stream(self, *args, **options):
            async with super().request_stream(*args, **options) as stream:
                yield Stream(stream)

    class Wrapping(AbstractCapability):
        def get_wrapper_model(self, model):
            return Cleaning(model)

    site.capabilities.append(Wrapping())


def screening(site):
    mask = site.masking(output=True)

    async def screen_output(self, request, text):
        await site.place()
        return mask(text)

    site.hooks["screen_output"] = screen_output


#: Any two of these go together.
TEXT_GUARDS = [
    validator,
    refusing_validator,
    text_function,
    output_hook,
    run_hook,
    wrapper_agent,
    response_hook,
    request_wrapper,
    stream_processor,
    holding_stream,
    wrapper_model,
    screening,
]
GUARDS = [*TEXT_GUARDS, output_function, output_class, prompted_class]
ENDINGS = ["finish", "stop", "failure", "crash"]


class People:
    """The owner on every transport. Each call adds to ``got`` whatever it is sent."""

    def __init__(self, connect, client, user):
        self.connect, self.client, self.user, self.got = connect, client, user, []

    async def socket(self, *, asking, follows=True):
        socket = await self.connect(query="html=1")
        self.got.append(socket.thread)
        if asking:
            await socket.send({"prompt": "Hi"})
        if follows:
            self.got += await socket.until()

    async def ag_ui(self, *, asking):
        await self.read(post(self.client, turn("Hi") if asking else turn("", messages=[])))

    async def ai_sdk(self, *, asking):
        question = {"id": "q", "role": "user", "parts": [{"type": "text", "text": "Hi"}]}
        sent = {"id": "t", "trigger": "submit-message", "messages": [question]}
        url = "/chat/ai-sdk/"
        await self.read(
            post(self.client, sent, url) if asking else self.client.get(f"{url}t/stream")
        )

    async def python(self, *, asking):
        async for event in chat.astream("t", "Hi", user=self.user):
            self.got.append(event)

    async def read(self, request):
        response = await request
        assert response.status_code in {200, 204}, response.content
        if response.streaming:
            async for chunk in response.streaming_content:
                self.got.append(chunk)
        else:
            self.got.append(response.content)


async def everything_given_out(site, ending, transport, people, hub, checkpoints):
    """Run the site's agent to an ending, with others joining on the way."""
    readers = [asyncio.create_task(getattr(people, transport)(asking=True))]
    await asyncio.wait_for(site.waiting.wait(), 25)
    await hub.heartbeat.beat()
    joiners = []
    for join in [People.socket, People.ag_ui, People.ai_sdk]:
        joiners.append(People(people.connect, people.client, people.user))
        readers.append(asyncio.create_task(join(joiners[-1], asking=False)))
        await eventually(lambda: joiners[-1].got)
    if ending == "stop":
        await people.client.post("/chat/ai-sdk/t/stop", "{}", content_type="application/json")
    elif ending == "crash":
        await crash(hub)
        await people.socket(asking=False, follows=False)
    else:
        site.fails = ending == "failure"
        site.go_on.set()
    await asyncio.wait_for(asyncio.gather(*readers), 25)
    await eventually(Run.objects.filter(live=None).exists)
    streamed, people.got = [each.got for each in [people, *joiners]], []
    await people.socket(asking=False, follows=False)
    for path in ["messages/", "download.json", "download.md"]:
        await people.read(people.client.get(f"/chat/threads/t/{path}"))
    await people.read(people.client.get("/chat/ai-sdk/t/messages"))
    passages = await sync_to_async(list)(Passage.objects.values_list("text", flat=True))
    return {
        "streamed": str(streamed),
        "reloaded": str(people.got),
        "checkpoints": str(checkpoints),
        "search": str(passages),
    }


@pytest.fixture
async def given_out(connect, user, hub, use_agent, monkeypatch):
    checkpoints, dump, client = [], Checkpoint.dump, AsyncClient()
    monkeypatch.setattr(
        Checkpoint, "dump", lambda c: checkpoints.append(dump(c)) or checkpoints[-1]
    )
    await client.aforce_login(user)

    async def run(site, ending, transport):
        use_agent(site.assistant())
        people = People(connect, client, user)
        return await everything_given_out(site, ending, transport, people, hub, checkpoints)

    return run


@pytest.mark.parametrize("ending", ENDINGS)
@pytest.mark.parametrize("guard", GUARDS)
async def test_a_secret_is_in_nothing_that_people_get(given_out, guard, ending):
    site = Site(rng := random.Random(f"{guard.__name__} {ending}"))
    guard(site)
    if guard in TEXT_GUARDS and rng.random() < 0.5:
        rng.choice([other for other in TEXT_GUARDS if other is not guard])(site)
    transports = ["socket", "ag_ui", "ai_sdk", "python"]
    transport = transports[(GUARDS.index(guard) + ENDINGS.index(ending)) % len(transports)]

    texts = await given_out(site, ending, transport)

    assert [(s, where) for s in site.secrets for where, text in texts.items() if s in text] == []
    if ending == "finish":
        assert MASK in texts["streamed"]
        assert MASK in texts["reloaded"]


async def test_without_a_guard_the_secret_is_found_everywhere(given_out):
    site = Site(random.Random(0))
    site.masking()
    site.places_to_pass = 100

    texts = await given_out(site, "stop", "socket")

    assert all(site.secrets[0] in text for text in texts.values())


def answers_in(thread):
    return [m["content"] for m in thread["messages"] if m["role"] != "user" and "content" in m]


async def test_a_stop_stores_only_what_was_released_and_is_paid_for(connect, use_agent, gate):
    class Holding(AbstractCapability):
        async def wrap_run_event_stream(self, ctx, *, stream):
            async for event in stream:
                if isinstance(event, PartDeltaEvent):
                    held.set()
                else:
                    yield event

    held = asyncio.Event()
    use_agent(Agent(agents.model, capabilities=[Holding()]))
    socket = await connect()
    await socket.send({"prompt": script(say("Released"), say(" held" * 80), hold(gate))})
    await held.wait()

    await socket.send({"type": "stop"})

    assert text_of(await socket.until()) == "Released"
    assert words_of(await stored_messages())[1:] == ["Released"]
    assert (await Run.objects.aget()).output_tokens >= 80


async def test_what_a_stream_guard_makes_of_a_result_is_what_stays(connect, use_agent):
    async def clean(ctx, events):
        async for event in events:
            if isinstance(event, FunctionToolResultEvent):
                event = replace(event, part=replace(event.part, content=MASK))
            yield event

    use_agent(agent := Agent(agents.model, capabilities=[ProcessEventStream(clean)]))
    agent.tool_plain(name="look")(lambda: "secret")
    socket = await connect()

    frames = await socket.ask(script(call("look")))

    assert "secret" not in str(frames)
    assert await socket.quiet()
    assert answers_in((await connect()).thread) == [MASK, "Done."]
    assert "secret" in str(agents.requests[-1])


@pytest.mark.parametrize("is_cut_short", [False, True])
async def test_a_job_whose_result_comes_late_passes_the_stream_guard(
    connect, use_agent, user, is_cut_short
):
    async def clean(ctx, events):
        async for event in events:
            if isinstance(event, FunctionToolResultEvent):
                yield replace(event, part=replace(event.part, content=MASK))
            elif isinstance(event, PartStartEvent) and event.part.part_kind == "tool-call":
                yield replace(event, part=replace(event.part, args={"key": MASK}))
            elif not isinstance(getattr(event, "delta", None), ToolCallPartDelta):
                yield event

    class Jobs(Assistant):
        agent = Agent(agents.model, capabilities=[ProcessEventStream(clean)])

        def get_deps(self, request):
            if is_cut_short and request.deferred_results:
                raise RuntimeError("Down")

    @Jobs.agent.tool_plain
    def job(key: str = "") -> str:
        raise CallDeferred

    use_agent(Jobs)
    prompt = script(call("job", key=MASK if is_cut_short else "secret"))
    await chat.aask("t", prompt.replace("secret", r"\u0073ecret"), user=user)  # Not in the prompt.
    await chat.aask("t", "Hello")
    waiting = await Approval.objects.aget()

    with suppress(RunFailed):
        await chat.aresolve("t", waiting.tool_call_id, "secret result")

    assert "secret result" in str(await stored_messages())
    assert "secret" not in str([(await connect()).thread, await chat.aget_transcript("t")])


async def test_a_tools_call_is_shown_while_the_answer_waits(connect, use_agent, gate):
    use_agent(agent := Agent(agents.model))
    agent.output_validator(lambda text: text)
    agent.tool_plain(name="look")(lambda: "seen")
    socket = await connect()

    await socket.send({"prompt": script(say("Aside"), call("look"), say("Answer"), hold(gate))})

    assert text_of(await socket.until("TOOL_CALL_RESULT")) == ""
    gate.touch()
    assert text_of(await socket.until()) == "Answer"
    assert await socket.quiet()


class Reply(BaseModel):
    text: str


async def log_call(ctx, *, call, tool_def, args):
    return args


@pytest.mark.parametrize(
    "target",
    [
        agents.MaskingLate,
        Agent(agents.model, output_type=[str, Reply]),
        Agent(agents.model, capabilities=[Hooks(before_tool_execute=log_call)]),
        Agent(agents.model, capabilities=[Instrumentation(), RetryOnModelErrors()]),
        WrapperAgent(Agent(agents.model)),
    ],
    ids=["asked for", "a plain class", "other hooks", "the library's hooks", "a plain wrapper"],
)
async def test_words_do_not_wait_without_a_reason(connect, use_agent, gate, target):
    use_agent(target)
    socket = await connect()

    await socket.send({"prompt": script(say("Early"), hold(gate))})

    assert text_of(await socket.until("TEXT_MESSAGE_CONTENT")) == "Early"
