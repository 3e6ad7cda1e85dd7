"""The site's choice of model, and who pays for it."""

from decimal import Decimal

import pytest
from asgiref.sync import sync_to_async
from pydantic_ai import Agent, RunContext
from pydantic_ai.messages import ModelResponse, TextPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from conversation_kit import chat, usage
from conversation_kit.assistants import Assistant, BillingAccount, Budget
from conversation_kit.exceptions import Refused
from conversation_kit.models import Run
from conversation_kit.testing import Script
from tests.providers import PROVIDERS, Call, HttpError, Provider, Think
from tests.support import agents
from tests.support.agents import Scripted, call, follow_script, hold, script
from tests.support.sockets import text_of
from tests.support.stored import eventually


class Choosing(Scripted):
    def get_model_choices(self, user):
        return {"fast": "Fast", "deep": "Thorough"}

    def get_language_model(self, request):
        if request.model_choice:
            return FunctionModel(stream_function=follow_script, model_name=request.model_choice)
        return None

    def get_billing_account(self, request):
        return BillingAccount("org", [Budget(period="month", tokens=10_000)])


async def finished(count):
    await eventually(lambda: Run.objects.filter(live=None).count() == count)
    return [(run.model, run.account) async for run in Run.objects.order_by("pk")]


async def test_a_choice_holds_through_an_approval_and_the_queue(use_agent, connect, staff, gate):
    use_agent(Choosing)
    socket = await connect()
    assert (await socket.ask("Hi", model="gpt-5.2"))[-1]["code"] == "invalid"
    await socket.ask("Hi")
    asked = (await socket.ask(script(call("refund", label="r")), model="deep"))[-1]
    await socket.send({"prompt": "Next", "model": "fast", "ifBusy": "queue"})
    await socket.until("queued")

    await chat.aapprove("t", asked["outcome"]["interrupts"][0]["id"], by=staff)

    assert await finished(4) == [(model, "org") for model in ["scripted", "deep", "deep", "fast"]]


async def test_a_decision_goes_on_with_the_choice_of_its_own_turn(use_agent, connect, staff):
    class StaffOnly(Choosing):
        def can_approve(self, user, call):
            return user.is_staff

    use_agent(StaffOnly)
    await (await connect()).ask(script(call("refund", label="a")), model="deep")
    second = script(call("refund", label="b"))
    asked = (await (await connect()).ask(second, model="fast", ifBusy="queue"))[-1]

    await chat.aapprove("t", asked["outcome"]["interrupts"][-1]["id"], by=staff)

    assert [model for model, _ in await finished(3)] == ["deep", "fast", "fast"]


async def test_a_shared_budget_outlives_a_user_and_stops_a_waiting_prompt(
    use_agent, connect, user, stranger, gate
):
    use_agent(Choosing)
    await chat.aask("other", "Hi", user=stranger)
    socket = await connect()
    await socket.send({"prompt": script(hold(gate), agents.say("."))})
    await socket.send({"prompt": "Next", "ifBusy": "queue"})
    await socket.until("queued")
    await usage.arecord(model="search", input_tokens=10_000, thread_id="other")
    await stranger.adelete()

    gate.touch()

    assert (await socket.until("RUN_ERROR"))[-1]["code"] == "over_budget"
    with pytest.raises(Refused, match="shared usage limit"):
        await chat.aask("new", "Hi", user=user)


@pytest.mark.parametrize("shares_usage", [True, False])
async def test_a_sub_agent_is_filed_under_its_own_model(use_agent, hub, user, shares_usage):
    def reply(messages, info):
        used = RequestUsage(input_tokens=7000, output_tokens=70, cost=Decimal(2))
        return ModelResponse([TextPart("Found")], usage=used)

    main = Agent(agents.model)

    @main.tool
    async def research(ctx: RunContext, model: str, times: int = 1) -> str:
        helper = Agent(FunctionModel(reply, model_name=model))
        for _ in range(times):
            await helper.run("Look", usage=ctx.usage if shares_usage else None)
        return "Found"

    use_agent(main)
    calls = [call("research", model="a"), call("research", model="b", times=2)]

    answer = await chat.aask("t", script(*calls), user=user, run_id="r")

    totals = await sync_to_async(usage.totals)("model")
    own = totals.pop("scripted")
    assert {name: (t.tokens, t.cost) for name, t in totals.items()} == {
        "a": (7070, 2),
        "b": (14140, 4),
    }
    assert 0 < own.tokens < 1000 and (own.runs, own.cost, own.unpriced) == (1, 0, 1)
    run, whole = await Run.objects.aget(), own.tokens + 7070 * 3
    assert answer.usage.total_tokens == run.input_tokens + run.output_tokens == whole
    assert answer.run_id == "r"


async def test_a_thread_goes_on_across_providers(use_agent, connect, monkeypatch):
    use_agent(Choosing)
    socket = await connect()
    for name in [*PROVIDERS, *PROVIDERS]:
        with Provider(name) as provider:
            monkeypatch.setattr(Choosing, "get_language_model", lambda *_: provider.model())
            thought = [] if name == "openai-chat" else [Think("Hm")]
            provider.script([*thought, Call("whoami")], [f"From {name}"])

            assert text_of(await socket.ask("Hi")) == f"From {name}", provider.refusals


@pytest.mark.parametrize("by_name", [False, True])
async def test_a_key_that_an_error_quotes_is_not_kept(
    use_agent, connect, monkeypatch, caplog, by_name
):
    use_agent(Choosing)
    with Provider("openai-chat") as provider:
        model = provider.model()
        model.client.api_key = key = "sk-of-one-organization"
        if by_name:
            model = "openai-chat:gpt-4o"
            monkeypatch.setenv("OPENAI_API_KEY", key)
            monkeypatch.setenv("OPENAI_BASE_URL", provider.url)
        monkeypatch.setattr(Choosing, "get_language_model", lambda *_: model)
        provider.script(HttpError(401, f"Incorrect key: {key}"))

        await (await connect()).ask("Hi")

    for text in [(await Run.objects.aget()).error, caplog.text]:
        assert "Incorrect key: [API key]" in text and key not in text


async def test_a_script_needs_neither_an_agents_model_nor_a_key(use_agent, hub, user):
    class ByName(Assistant):
        agent = Agent()

        def get_language_model(self, request):
            return "anthropic:claude-sonnet-4-6"

    use_agent(ByName)
    async with Script("Scripted"):
        assert (await chat.aask("t", "Hi", user=user)).text == "Scripted"
