"""An agent behaves under the kit as it does under ``agent.run``."""

import asyncio

import pytest
from pydantic_ai import Agent, DeferredToolResults, RunContext, UsageLimits
from pydantic_ai.agent import WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls
from pydantic_ai.exceptions import UserError
from pydantic_ai.external_events import resolve_external_event
from pydantic_ai.models.function import FunctionModel

from conversation_kit.agent.hooks import RunHooks
from conversation_kit.assistants import Assistant
from conversation_kit.conversations.cache import WORTH_CACHING
from conversation_kit.files.sending import SendAttachments
from tests.support import agents
from tests.support.agents import call, script
from tests.support.stored import parts_of, stored_messages, words_of


@pytest.fixture(params=[False, True], ids=["plain", "with an output validator"])
def paying(request, use_agent):
    def make(*capabilities):
        agent = Agent(agents.model, capabilities=capabilities)
        agent.tool_plain(name="pay", requires_approval=True)(pay)
        if request.param:
            agent.output_validator(lambda text: text)
        use_agent(agent)
        return agent

    def pay(amount: int) -> str:
        return f"paid {amount}"

    return make


async def results():
    return [part.content for part in parts_of(await stored_messages(), "tool-return")]


async def test_a_pause_keeps_what_a_handler_approved_and_is_no_error(connect, paying):
    errors = []

    class Watching(AbstractCapability):
        async def on_run_error(self, ctx, *, error):
            errors.append(error)
            raise error

    def small_ones(ctx, requests):
        small = [c for c in requests.approvals if c.args_as_dict()["amount"] < 10]
        return DeferredToolResults(approvals={c.tool_call_id: True for c in small})

    paying(HandleDeferredToolCalls(small_ones), Watching())
    socket = await connect()

    frames = await socket.ask(script(call("pay", amount=1), call("pay", amount=50)))

    [interrupt] = frames[-1]["outcome"]["interrupts"]
    assert (await results(), errors) == (["paid 1"], [])
    await socket.answer(interrupt, approved=True)
    assert await results() == ["paid 1", "paid 50"]


async def test_an_error_of_a_call_that_a_handler_approved_is_no_pause(connect, paying):
    def approve(ctx, requests):
        return requests.build_results(approve_all=True)

    @paying(HandleDeferredToolCalls(approve)).tool_plain(requires_approval=True)
    def misused() -> str:
        raise UserError("`DeferredToolRequests` is all that this names.")

    frames = await (await connect()).ask(script(call("misused")))

    assert frames[-1]["code"] == "agent_error"


async def test_a_pause_waits_for_work_in_flight(connect, paying):
    @paying().tool
    async def order_report(ctx: RunContext) -> str:
        async def work():
            await asyncio.sleep(0.1)
            ctx.enqueue("The report is ready.")

        ctx.in_flight.start(work, kind="report", name="report", id="1", on_end="drain")
        return "ordered"

    socket = await connect()
    frames = await socket.ask(script(call("order_report"), call("pay", amount=1)))
    await socket.answer(frames[-1]["outcome"]["interrupts"][0], approved=True)

    assert words_of(agents.requests[-1]).count("The report is ready.") == 1
    assert words_of(await stored_messages()).count("The report is ready.") == 1


async def test_a_token_that_a_handler_gave_out_resumes_the_run(connect, paying):
    asked = asyncio.Queue()

    async def hand_on(ctx, requests, token):
        asked.put_nowait((token, requests.build_results(approve_all=True)))

    paying(HandleDeferredToolCalls(hand_on))
    socket = await connect()
    await socket.send({"prompt": script(call("pay", amount=5))})

    resolve_external_event(*await asked.get())

    assert (await socket.until())[-1]["outcome"] == {"type": "success"}
    assert await results() == ["paid 5"]


async def test_a_token_limit_ends_the_stream_where_it_is_crossed(connect, use_agent):
    read = []

    async def endless(messages, info):
        for number in range(400):
            read.append(number)
            yield "word "

    class Limited(Assistant):
        agent = Agent(FunctionModel(stream_function=endless))

        def get_usage_limits(self, request):
            return UsageLimits(output_tokens_limit=20)

    use_agent(Limited)

    assert (await (await connect()).ask("Hi"))[-1]["code"] == "usage_limit"
    assert len(read) < 25


async def test_a_hooks_edit_in_place_reaches_no_later_run(connect, use_agent):
    class Stamping(AbstractCapability):
        async def before_model_request(self, ctx, request_context):
            if len(request_context.messages) > 1:
                request_context.messages[0].parts[0].content += "!"
            return request_context

    use_agent(Agent(agents.model, capabilities=[Stamping()]))
    socket = await connect()
    for prompt in [first := "a" * WORTH_CACHING, "b", "c"]:
        await socket.ask(prompt)

    assert words_of(agents.requests[-1])[0] == first + "!"
    assert (await connect()).thread["messages"][0]["content"] == first


async def test_a_tools_edit_in_place_reaches_no_later_reader(connect, use_agent):
    use_agent(agent := Agent(agents.model))

    @agent.tool
    def scribble(ctx: RunContext) -> None:
        ctx.messages[0].parts[0].content = "Scribbled"
        ctx.messages[1].parts.clear()

    socket = await connect()
    for prompt in [first := "a" * WORTH_CACHING, script(call("scribble")), "c"]:
        await socket.ask(prompt)

    assert words_of(agents.requests[-1])[:2] == [first, f"You said: {first}"]
    assert (await connect()).thread["messages"][0]["content"] == first


async def test_a_generator_inside_a_result_keeps_its_values(connect, use_agent):
    use_agent(agent := Agent(agents.model))
    agent.tool_plain(name="rows")(lambda: {"rows": (n for n in range(3))})

    await (await connect()).ask(script(call("rows")))

    assert await results() == [{"rows": [0, 1, 2]}]


async def test_hooks_that_a_wrapper_adds_stand_between_the_kits(connect, use_agent):
    order = []

    class Noting(AbstractCapability):
        async def before_run(self, ctx):
            order.extend(type(capability) for capability in ctx.capabilities.values())

    class Adding(WrapperAgent):
        def iter(self, *args, capabilities, **options):
            return super().iter(*args, capabilities=[Noting(), *capabilities], **options)

    use_agent(Adding(Agent(agents.model)))
    await (await connect()).ask("Hello")

    assert order.index(SendAttachments) < order.index(Noting) < order.index(RunHooks)
