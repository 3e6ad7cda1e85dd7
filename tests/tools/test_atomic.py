"""An atomic tool's writes and its recorded result are both there, or neither."""

import asyncio
import json
import threading
from functools import wraps

import pytest
from django.db import OperationalError, connection, transaction
from pydantic_ai import Agent, FunctionToolset, ToolReturn
from pydantic_ai.capabilities import Hooks
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from conversation_kit import chat
from conversation_kit.history import steps
from conversation_kit.models import Run
from conversation_kit.runs import retries
from conversation_kit.testing import Script
from conversation_kit.testing import call as scripted
from conversation_kit.tools import atomic
from conversation_kit.ui import Card, Download
from tests.accounts.models import ToolRun
from tests.support import agents
from tests.support.agents import call, say, script
from tests.support.crashes import crash
from tests.support.stored import stored_messages

#: SQLite has one writer, so nothing can settle a run while its tool's transaction is open.
needs_two_writers = pytest.mark.skipif(connection.vendor == "sqlite", reason="needs two writers")


class Pause:
    """Holds a tool's thread the first time that it gets here."""

    def __init__(self):
        self.reached, self.released = threading.Event(), threading.Event()

    def __call__(self):
        if not self.reached.is_set():
            self.reached.set()
            assert self.released.wait(25)

    async def wait(self):
        assert await asyncio.to_thread(self.reached.wait, 25)


@pytest.fixture
def pause():
    yield (pause := Pause())
    pause.released.set()


@pytest.fixture
def book(pause):
    @atomic
    def book(label: str, held: str = "") -> ToolReturn:
        """``held`` is "before" or "after" its commit."""
        ToolRun.objects.create(label=label)
        if held == "before":
            try:
                pause()
            finally:
                book.left.set()
        elif held == "after":
            transaction.on_commit(pause)
        shown = [Card("cards/refund.html", {"label": label}), Download("a.txt", "a")]
        return ToolReturn(f"booked {label}", metadata=shown)

    book.left = threading.Event()
    return book


@pytest.fixture
def use_book(book, use_agent):
    def use_book(model=agents.model, capabilities=(), **options):
        agent = Agent(model, capabilities=capabilities)
        agent.tool_plain(**options)(book)
        use_agent(agent)

    return use_book


async def results():
    return [(r.outcome, r.content) for r in steps.results_in(await stored_messages())]


async def effects():
    return sorted([label async for label in ToolRun.objects.values_list("label", flat=True)])


async def until_whole(socket):
    while (await socket.until())[-1]["type"] != "RUN_FINISHED":
        pass


async def begin(socket, *calls, approval):
    """Send a prompt that asks for retries, and approve all that it pauses on."""
    frame = {"prompt": script(*calls, say("Done")), "retry": True}
    if approval:
        asked = (await socket.ask(frame["prompt"]))[-1]["outcome"]["interrupts"]
        yes = {"status": "resolved", "payload": {"approved": True}}
        frame = {"resume": [{"interruptId": ask["id"], **yes} for ask in asked], "retry": True}
    await socket.send(frame)


@pytest.mark.parametrize("approval", [False, True])
@pytest.mark.parametrize("held", ["after", pytest.param("before", marks=needs_two_writers)])
async def test_after_a_crash_the_run_goes_on_and_each_call_has_one_effect(
    connect, hub, use_book, pause, approval, held
):
    use_book(requires_approval=approval, sequential=True)
    socket = await connect()
    calls = [call("book", label="a"), call("book", label="b", held=held), call("book", label="c")]
    await begin(socket, *calls, approval=approval)
    await pause.wait()

    await crash(hub, checkpoint=False)
    await until_whole(socket)
    pause.released.set()

    assert await results() == [("success", f"booked {label}") for label in "abc"]
    assert await effects() == ["a", "b", "c"]
    assert not await Run.objects.exclude(committed="").aexists()


@pytest.mark.parametrize(("failures", "attempt"), [(2, 1), (3, 2)])
async def test_an_approved_call_that_the_database_fails_runs_again(
    connect, use_agent, monkeypatch, failures, attempt
):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0)
    agent, errors = Agent(agents.model), [OperationalError("deadlock detected")] * failures

    @agent.tool_plain(requires_approval=True)
    @atomic
    def pay() -> str:
        ToolRun.objects.create(label="a")
        if errors:
            raise errors.pop()
        return "Paid."

    use_agent(agent)
    await begin(socket := await connect(), call("pay"), approval=True)
    await until_whole(socket)

    assert (await results(), await effects()) == ([("success", "Paid.")], ["a"])
    assert (await Run.objects.alatest("pk")).attempt == attempt


async def test_a_call_whose_commit_is_in_doubt_is_not_begun_again(connect, use_agent, monkeypatch):
    monkeypatch.setattr(retries, "BACKOFF_SECONDS", 0)
    agent, begun = Agent(agents.model), []

    @atomic
    def pay() -> str:
        begun.append(ToolRun.objects.create(label="a"))
        return "Paid."

    @agent.tool_plain
    @wraps(pay)
    def lose_the_reply():
        pay()
        raise OperationalError("server closed the connection")

    use_agent(agent)
    await begin(socket := await connect(), call("pay"), approval=False)
    await until_whole(socket)

    assert (len(begun), await effects()) == (1, ["a"])
    assert [outcome for outcome, _ in await results()] == ["success"]


async def test_a_stop_after_the_commit_records_the_result_for_good(connect, use_book, pause):
    use_book()
    socket = await connect()
    await socket.send({"prompt": script(call("book", label="a", held="after"))})
    await pause.wait()

    await socket.send({"type": "stop"})
    frames = await socket.until()

    assert "booked a" in json.dumps(frames) and "cards/refund.html" in json.dumps(frames)
    await socket.ask("Something else", replace=frames[0]["input"]["messages"][0]["id"])
    assert (await results(), await effects()) == ([("success", "booked a")], ["a"])


@needs_two_writers
@pytest.mark.parametrize("cut_by", ["stop", "timeout"])
async def test_a_tool_that_outlasts_its_call_rolls_back(connect, use_book, book, pause, cut_by):
    use_book(timeout=3 if cut_by == "timeout" else None)
    socket = await connect()
    await socket.send({"prompt": script(call("book", label="a", held="before"), say("Sorry"))})
    await pause.wait()
    if cut_by == "stop":
        await socket.send({"type": "stop"})
    await socket.until()

    pause.released.set()
    await asyncio.to_thread(book.left.wait)
    use_book()  # The next call may take its time.
    await socket.ask(script(call("book", label="b")))

    cut = "skipped" if cut_by == "stop" else "retried"
    assert [outcome for outcome, _ in await results()] == [cut, "success"]
    assert await effects() == ["b"]


async def test_a_timeout_after_the_commit_is_a_success(connect, use_book):
    use_book(timeout=6)  # The commit has to fit in, on a busy machine too.

    await (await connect()).ask(script(call("book", label="a", held="after")))

    assert (await results(), await effects()) == ([("success", "booked a")], ["a"])


@pytest.mark.parametrize("held", ["after", pytest.param("before", marks=needs_two_writers)])
async def test_a_reused_call_id_is_not_taken_for_the_earlier_call(connect, use_book, pause, held):
    async def respond(messages, info):
        arguments = {"label": "b", "held": held} if len(messages) > 1 else {"label": "a"}
        yield {0: DeltaToolCall("book", json.dumps(arguments), tool_call_id="same")}

    use_book(FunctionModel(stream_function=respond))
    socket = await connect()
    await socket.send({"prompt": "Twice"})
    await pause.wait()
    await socket.send({"type": "stop"})
    await socket.until()

    first, second = await results()
    assert first == ("success", "booked a")
    assert second == ("success", "booked b") if held == "after" else second[0] == "skipped"


@pytest.mark.parametrize("between", ["hook", "toolset"])
async def test_a_result_that_the_site_might_have_changed_is_not_recorded(
    connect, use_agent, use_book, book, pause, between
):
    if between == "hook":
        use_book(
            capabilities=[Hooks(after_tool_execute=lambda ctx, **_: "Redacted")], name="x_book"
        )
    else:
        use_agent(Agent(agents.model, toolsets=[FunctionToolset([book]).prefixed("x")]))
    socket = await connect()
    await socket.send({"prompt": script(call("x_book", label="a", held="after"))})
    await pause.wait()

    await socket.send({"type": "stop"})

    assert "booked" not in json.dumps(await socket.until())
    [(outcome, text)] = await results()
    assert outcome == "success" and "took effect" in text


def test_an_error_rolls_back_unless_it_comes_after_the_commit(user, use_agent, book, caplog):
    agent = Agent(agents.model)

    @agent.tool_plain
    @atomic
    def fail(late: bool) -> str:
        book(f"late={late}")  # Part of this call, and no call of its own.
        if not late:
            raise ToolRun.DoesNotExist
        transaction.on_commit(lambda: 1 / 0)
        return "Booked."

    use_agent(agent)
    chat.ask("t", script(call("fail", late=False), call("fail", late=True)), user=user)

    told = [result.content for result in steps.results_in(chat.get_messages("t"))]
    assert told == ["That was not found.", "Booked."]
    assert list(ToolRun.objects.values_list("label", flat=True)) == ["late=True"]
    assert "ZeroDivisionError" in caplog.text


def test_it_runs_under_a_script_in_the_tests_transaction(db, django_user_model, use_book):
    use_book()
    customer = django_user_model.objects.create(email="uncommitted@example.com")

    with Script(scripted("book", label="a"), "Done.") as played:
        chat.ask("t", "Book it", user=customer)

    assert played.results == {"book": "booked a"} and ToolRun.objects.count() == 1


def test_an_async_tool_is_refused():
    async def book():
        pass

    with pytest.raises(TypeError, match="book is async"):
        atomic(book)


async def test_a_record_does_not_get_round_the_bound_on_a_run(
    connect, hub, use_agent, pause, settings
):
    settings.CONVERSATION_KIT_MAX_RUN_BYTES = 8000
    use_agent(agent := Agent(agents.model))

    @agent.tool_plain
    @atomic
    def dump() -> str:
        transaction.on_commit(pause)
        return "x" * 50_000

    socket = await connect()
    await begin(socket, call("dump"), approval=False)
    await pause.wait()

    await crash(hub)
    await until_whole(socket)

    [(outcome, content)] = await results()
    assert (outcome, len(content) < 8000) == ("success", True)
