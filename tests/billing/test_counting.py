"""Every token is in the ledger once, below the providers' real SDKs."""

import asyncio
import random
from datetime import timedelta
from decimal import Decimal

import anyio
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.core.files.base import ContentFile
from django.db.models.functions import Now
from pydantic_ai import Agent, DeferredToolResults, RunContext, ToolAnnotations, UserError
from pydantic_ai.messages import ModelResponse, NativeToolReturnPart, TextPart, ThinkingPart
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.usage import RequestUsage

from conversation_kit import chat, runs, usage
from conversation_kit.agent.metering import use_of
from conversation_kit.models import Run, Spend, Thread
from conversation_kit.runs import retries
from tests.providers import PROVIDERS, Call, Drop, Hold, HttpError, Provider, Think
from tests.support import agents
from tests.support.agents import call, script
from tests.support.stored import eventually, is_idle, parts_of, stored_messages

WORDS = "Look both ways before you cross. " * 30
NO_SUCH_CALL = DeferredToolResults(approvals={"unknown": True})
total = sync_to_async(usage.total)


@pytest.fixture(params=PROVIDERS)
def provider(request, use_agent, settings, monkeypatch):
    settings.CONVERSATION_KIT_RATE_LIMIT = None
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0)
    with Provider(request.param) as provider:
        provider.counts_tokens = True
        agent = Agent(provider.model(), instructions="Be brief and kind. " * 200)

        @agent.tool_plain(annotations=ToolAnnotations(read_only=True), description=WORDS)
        async def look_up() -> str:
            return WORDS

        use_agent(agent)
        yield provider


def billed(provider, since=0):
    usages = provider.usages[since:]
    return sum(used.input for used in usages), sum(used.output for used in usages)


async def held_at(hold, hub):
    """Return the runner, once it has read all that was sent."""
    await hold.reached()
    await eventually(lambda: any("THE END" in runner.call.text() for runner in hub.runners))
    return next(iter(hub.runners))


async def crash(runner, hub):
    """Leave a run as a dead process would: with its last checkpoint, and a lapsed lease."""
    await hub.heartbeat.beat()
    live = Run.objects.filter(pk=runner.run.pk)
    await live.aupdate(holder=runner.run.key, heartbeat_at=Now() - timedelta(hours=1))
    await hub.heartbeat.beat()  # It finds that the run is no longer its own, and writes nothing.
    await eventually(lambda: runner not in hub.runners)


async def test_a_stopped_answer_is_estimated_from_all_that_was_sent_and_received(
    provider, user, hub
):
    thought = [] if provider.name == "openai-chat" else [Think(WORDS)]
    provider.script([*thought, WORDS, "THE END", hold := Hold()])
    notes = ContentFile(WORDS.encode() * 40, "notes.txt")
    asking = asyncio.create_task(chat.aask("t", "Hi", user=user, files=[notes]))

    (await held_at(hold, hub)).halt(Run.Status.STOPPED)

    answer, counted = await asking, await total()
    assert (counted.input_tokens, counted.output_tokens) == pytest.approx(billed(provider), 0.2)
    assert (counted.runs, counted.estimated, counted.unpriced) == (1, 1, provider.name == "local")
    assert (answer.usage.total_tokens, answer.usage.requests) == (counted.tokens, 1)


@pytest.mark.parametrize("seed", [1, 2])
async def test_the_ledger_has_what_was_billed_through_stops_retries_and_crashes(
    provider, user, hub, seed
):
    chance = random.Random(f"{seed} {provider.name}")
    endings = ["whole", "refused", "dropped", "stopped", "crashed"]
    for number, ending in enumerate(chance.sample(endings, 5) + chance.choices(endings, k=2)):
        before, replies = await total(), len(provider.usages)
        words, hold = [WORDS * chance.randint(1, 3), "THE END"], Hold()
        last = {
            "whole": [words],
            "refused": [HttpError(429), words],
            "dropped": [[*words, Drop()], words],
            "stopped": [[*words, hold]],
            "crashed": [[*words, hold], words],
        }
        provider.script(*[[WORDS, Call("look_up")]] * chance.randint(0, 2), *last[ending])
        await chat.asubmit(thread_id := f"t{chance.randint(0, 1)}", f"Turn {number}", user=user)
        working = asyncio.create_task(runs.work_off(thread_id))
        if ending == "stopped":
            (await held_at(hold, hub)).halt(Run.Status.STOPPED)
        elif ending == "crashed":
            await crash(await held_at(hold, hub), hub)
        await working
        while not await sync_to_async(is_idle)():
            await runs.work_off(thread_id)

        after = await total()
        counted = (
            after.input_tokens - before.input_tokens,
            after.output_tokens - before.output_tokens,
        )
        is_exact = ending in {"whole", "refused"}
        assert not provider.replies and not provider.refusals
        assert counted == pytest.approx(billed(provider, replies), 0 if is_exact else 0.2), ending
        assert after.estimated - before.estimated == (not is_exact), ending

    shown = [run.input_tokens + run.output_tokens async for run in Run.objects.all()]
    assert (after.runs, after.tokens) == (len(shown), sum(shown))
    assert await Spend.objects.acount() == len(shown)


@pytest.mark.parametrize("doomed", ["thread", "user"])
async def test_deleting_a_dead_runs_thread_does_not_make_it_free(provider, user, hub, doomed):
    provider.script([WORDS, Call("look_up")], [WORDS, "THE END", hold := Hold()])
    await chat.asubmit("t", "Hi", user=user)
    working = asyncio.create_task(runs.work_off("t"))
    await crash(await held_at(hold, hub), hub)
    working.cancel()

    await (Thread.objects.all() if doomed == "thread" else user).adelete()

    counted = await total()
    assert (counted.input_tokens, counted.output_tokens) == pytest.approx(billed(provider), 0.2)
    assert counted.runs == 1


def helper(name):
    used = RequestUsage(input_tokens=7000, output_tokens=70, cost=Decimal(2))
    reply = ModelResponse([TextPart("Found")], usage=used)
    return Agent(FunctionModel(lambda *_: reply, model_name=name))


async def test_each_agent_of_a_tool_is_counted_once_whether_or_not_it_shares_usage(
    use_agent, user, hub
):
    use_agent(agent := Agent(agents.model))

    async def in_a_group():
        async with anyio.create_task_group() as group:
            for _ in "ab":
                group.start_soon(helper("nested").run, "Look")
        await helper("after").run("Look")

    @agent.tool
    async def research(ctx: RunContext) -> str:
        await helper("first").run("Look")
        await helper("second").run("Look")
        await helper("shared").run("Look", usage=ctx.usage)
        await asyncio.gather(*(helper("together").run("Look", usage=ctx.usage) for _ in "ab"))
        await asyncio.gather(helper("beside").run("Look"), in_a_group(), in_a_group())
        return "Found"

    await chat.aask("t", script(call("research")), user=user)

    totals = await sync_to_async(usage.totals)("model")
    assert totals.pop("scripted").runs == 1
    runs = dict(first=1, second=1, shared=1, together=2, beside=1, nested=4, after=2)  # noqa: C408
    assert totals == {
        name: usage.Total(input_tokens=n * 7000, output_tokens=n * 70, cost=Decimal(n * 2))
        for name, n in runs.items()
    }


async def test_a_tools_tasks_are_made_as_the_site_wants_and_no_others_are_touched(
    use_agent, user, hub
):
    use_agent(agent := Agent(agents.model))
    loop, made, waiting = asyncio.get_running_loop(), [], asyncio.Event()

    def sites_factory(loop, work, **options):
        made.append(task := asyncio.Task(work, loop=loop, **options))
        return task

    @agent.tool_plain
    async def research() -> bool:
        (unwanted := asyncio.create_task(helper("never").run("Look"))).cancel()
        waiting.set()
        await asyncio.sleep(0.1)
        return unwanted in made and unwanted.cancelled()

    loop.set_task_factory(sites_factory)
    try:
        asking = asyncio.create_task(chat.aask("t", script(call("research")), user=user))
        await waiting.wait()
        assert loop.get_task_factory() is sites_factory
        await asking
    finally:
        loop.set_task_factory(None)

    assert [part.content for part in parts_of(await stored_messages(), "tool-return")] == [True]


@pytest.mark.skipif(not hasattr(asyncio, "eager_task_factory"), reason="new in Python 3.12")
async def test_a_tool_can_use_anyio_on_a_loop_that_starts_tasks_eagerly(use_agent, user, hub):
    use_agent(agent := Agent(agents.model))

    async def in_a_scope():
        with anyio.move_on_after(60):
            await helper("nested").run("Look")

    @agent.tool_plain
    async def research() -> None:
        async with anyio.create_task_group() as group:
            group.start_soon(in_a_scope)

    hub.loop.set_task_factory(asyncio.eager_task_factory)
    try:
        await chat.aask("t", script(call("research")), user=user)
    finally:
        hub.loop.set_task_factory(None)

    assert (await sync_to_async(usage.total)(model="nested")).input_tokens == 7000


async def test_a_sync_tools_sub_agent_is_counted_once(use_agent, user, hub):
    use_agent(agent := Agent(agents.model))

    @agent.tool
    def research(ctx: RunContext) -> str:
        return async_to_sync(helper("first").run)("Look", usage=ctx.usage).output

    await chat.aask("t", script(call("research")), user=user)

    totals = await sync_to_async(usage.totals)("model")
    assert (totals.keys(), totals["first"].input_tokens) == ({"scripted", "first"}, 7000)


async def test_a_sub_agents_stopped_request_is_estimated(use_agent, user, hub):
    use_agent(agent := Agent(agents.model))

    async def never_answer(messages, info):
        hub.runner_on("t").halt(Run.Status.STOPPED)
        await asyncio.Event().wait()

    @agent.tool_plain
    async def research() -> None:
        await Agent(FunctionModel(never_answer)).run("word" * 20_000)

    await chat.aask("t", script(call("research")), user=user)

    counted = await total()
    assert (counted.input_tokens, counted.estimated) == (pytest.approx(20_000, 0.05), 1)


async def test_a_sub_agent_that_never_began_does_not_pay_for_its_history(use_agent, user, hub):
    use_agent(agent := Agent(agents.model))
    earlier = (await helper("earlier").run("Look")).all_messages()

    @agent.tool_plain
    async def research() -> str:
        first = await helper("first").run("Look")
        for history in [earlier, first.all_messages()]:
            with pytest.raises(UserError):
                await helper("broken").run(
                    message_history=history, deferred_tool_results=NO_SUCH_CALL
                )
        return "Found"

    await chat.aask("t", script(call("research")), user=user)

    totals = await sync_to_async(usage.totals)("model")
    assert (totals.keys(), totals["first"].input_tokens) == ({"scripted", "first"}, 7000)


def test_search_results_that_the_reasoning_repeats_are_read_and_not_written():
    found = NativeToolReturnPart("web_search", {"results": [{"content": WORDS}]})
    parts = [ThinkingPart(f"I will search. {WORDS}"), found, TextPart("Look both ways.")]

    use = use_of(ModelResponse(parts, model_name="m", state="interrupted"), sent=lambda: 0)

    assert use.output_tokens < 10 < len(WORDS) // 4 < use.input_tokens


@pytest.mark.parametrize("key", ["claude-sonnet-4-6", "anthropic:claude-sonnet-4-6"])
async def test_the_sites_prices_win(use_agent, user, hub, settings, key):
    settings.CONVERSATION_KIT_PRICES = {key: (1000, 0.1), "embedder": (2, 0)}
    with Provider("anthropic") as provider:
        use_agent(Agent(provider.model()))
        answer = await chat.aask("t", "Hi", user=user)
    await usage.arecord(model="embedder", input_tokens=500_000)
    await usage.arecord(model="embedder", input_tokens=500_000, cost=Decimal(30))

    assert answer.usage.cost == Decimal("0.0100002")  # 10 tokens in, and 2 out.
    assert (await total()).cost == answer.usage.cost + 1 + 30
