"""No one run fills its thread, whatever a tool returns and however long the model goes on."""

import pytest
from pydantic_ai import Agent, BinaryContent, CallDeferred, ToolReturn
from pydantic_ai.capabilities import Hooks

from conversation_kit import chat
from conversation_kit.exceptions import Refused, RunFailed
from conversation_kit.models import Thread
from tests.support import agents, showing
from tests.support.agents import call, say, script
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.stored import parts_of

LIMIT = 80_000
LARGE = "é" * LIMIT


@pytest.fixture(autouse=True)
def _small_limits(settings):
    settings.CONVERSATION_KIT_MAX_RUN_BYTES = LIMIT
    settings.CONVERSATION_KIT_MAX_THREAD_BYTES = LIMIT * 3 // 2


@pytest.fixture
def results_of(user, use_agent):
    def results_of(result, calls=1, **options):
        use_agent(agent := Agent(agents.model, **options))
        agent.tool_plain(name="fetch")(lambda: result)
        assert chat.ask("t", script(*[call("fetch")] * calls), user=user).text == "Done."
        assert len(Thread.objects.get().conversation.encode()) < LIMIT * 1.2
        assert chat.ask("t", "And?").text == "You said: And?"
        return parts_of(chat.get_messages("t"), "tool-return")

    return results_of


@pytest.mark.parametrize(
    ("result", "start"),
    [
        (LARGE, "éé"),
        ([{"row": n} for n in range(LIMIT)], '[{"row":0}'),
        (BinaryContent(bytes(LIMIT), media_type="image/png"), "[The call worked"),
        (ToolReturn("Short", content=LARGE), "Short"),
        (ToolReturn("Short", metadata=LARGE), "Short"),
    ],
    ids=["text", "rows", "file", "content", "metadata"],
)
def test_a_result_that_does_not_fit_is_cut_and_the_model_is_told(results_of, result, start):
    [kept] = results_of(result)

    assert kept.outcome == "success"
    assert kept.content.startswith(start)
    assert "too large" in kept.content


def test_a_cut_result_keeps_its_card(results_of):
    [kept] = results_of(ToolReturn(LARGE, metadata=[showing.order_card()]))

    assert "cards/order.html" in str(kept.metadata)


def test_a_runs_results_share_the_room(results_of):
    kept = results_of("x" * (LIMIT // 3), calls=6)

    assert sorted("too large" in result.content for result in kept) == [False] * 2 + [True] * 4


def test_the_sites_hooks_get_the_whole_result(results_of):
    counting = Hooks(after_tool_execute=lambda ctx, *, result, **_: len(result))

    assert results_of(LARGE, capabilities=[counting])[0].content == LIMIT


def test_a_late_result_that_does_not_fit_is_refused_and_its_call_stays_open(user, use_agent):
    use_agent(agent := Agent(agents.model))

    @agent.tool_plain
    def report() -> str:
        raise CallDeferred

    chat.ask("t", script(call("report")), user=user)
    [waiting] = parts_of(chat.get_messages("t"), "tool-call")

    with pytest.raises(Refused, match="larger than"):
        chat.resolve("t", waiting.tool_call_id, LARGE)
    assert chat.resolve("t", waiting.tool_call_id, "Short").text == "Done."


def test_a_model_that_never_stops_is_stopped(user):
    with pytest.raises(RunFailed) as failure:
        chat.ask("t", script(say("More words. ", 10**9)), user=user)

    assert failure.value.code == "usage_limit"
    assert LIMIT // 10 < len(chat.get_messages("t")[-1].text) <= LIMIT // 8
    assert chat.ask("t", "And?").text == "You said: And?"
