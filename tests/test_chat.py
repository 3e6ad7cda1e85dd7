import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest
from ag_ui import core
from asgiref.sync import sync_to_async
from django.contrib.auth.models import AnonymousUser
from django.db import connection, transaction
from django.http import HttpResponse
from django.urls import path
from django.utils import translation
from pydantic import BaseModel
from pydantic_ai import Agent
from pydantic_ai.models.test import TestModel as SampleModel

from conversation_kit import chat
from conversation_kit.concurrency import blocking
from conversation_kit.exceptions import Refused, RunFailed, ThreadNotFound
from conversation_kit.models import Approval, Run, Thread
from tests.accounts.models import Account, ToolRun
from tests.support import agents
from tests.support.agents import call, fail, hold, say, script, think, wait
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.servers import ROOT
from tests.support.sockets import text_of
from tests.support.stored import eventually, stored_messages, words_of

WHOAMI = script(call("whoami"), say("Hello."))


def sync_view(request):
    return HttpResponse(chat.ask("t", WHOAMI, user=request.user).text)


async def async_view(request):
    return HttpResponse((await chat.aask("t", WHOAMI, user=request.user)).text)


urlpatterns = [
    path("sync/", sync_view),
    path("async/", async_view),
    path("non-atomic/", transaction.non_atomic_requests(lambda request: sync_view(request))),
]


def test_ask_makes_a_thread_and_continues_it(user, any_store):
    answer = chat.ask("t", "one", user=user)
    chat.ask("t", "two")

    assert answer == chat.Answer(
        outcome="success", output="You said: one", text="You said: one", interrupts=[]
    )
    assert words_of(chat.get_messages("t")) == ["one", "You said: one", "two", "You said: two"]
    assert [run.owner for run in Run.objects.all()] == [user, user]


def test_the_text_is_all_that_the_assistant_wrote(user):
    prompt = script(think("Hm."), say("First."), call("whoami"), say("Second."))
    answer = chat.ask("t", prompt, user=user)

    assert (answer.text, answer.output) == ("First.\n\nSecond.", "Second.")


def test_structured_output_is_an_instance(user, use_agent):
    class Total(BaseModel):
        amount: int

    use_agent(Agent(SampleModel(custom_output_args={"amount": 3}), output_type=Total))

    assert chat.ask("t", "Add it up", user=user).output == Total(amount=3)


def test_a_thread_without_a_user_is_the_sites_own(user):
    thread_id = uuid.uuid4()
    chat.ask(thread_id, "one")
    chat.ask(thread_id, "two")

    assert Thread.objects.get(pk=str(thread_id)).owner is None
    with pytest.raises(ThreadNotFound):
        chat.ask(thread_id, "three", user=user)


def test_a_user_cannot_ask_in_anothers_thread(user, stranger):
    chat.ask("t", "mine", user=user)

    with pytest.raises(ThreadNotFound):
        chat.ask("t", "theirs", user=stranger)


def test_a_retried_job_does_not_ask_twice(user):
    chat.ask("t", "one", user=user, run_id="job-1")

    with pytest.raises(Refused, match="duplicate"):
        chat.ask("t", "one", user=user, run_id="job-1")


def test_limits_apply(user, settings):
    settings.CONVERSATION_KIT_RATE_LIMIT = 1
    chat.ask("t", "one", user=user)

    with pytest.raises(Refused, match="rate_limited"):
        chat.ask("t", "two")


def test_a_failure_keeps_its_cause_out_of_its_message(user):
    prompt = script(say("Half"), fail("secret detail"))
    with pytest.raises(RunFailed) as raised:
        chat.ask("t", prompt, user=user)

    assert raised.value.code == "agent_error"
    assert "secret" not in str(raised.value)
    assert raised.value.__notes__ == ["RuntimeError: secret detail"]
    assert words_of(chat.get_messages("t")) == [prompt, "Half"]


@pytest.mark.parametrize(
    ("arguments", "error", "cause"),
    [
        ({"thread_id": 7}, TypeError, "thread_id must be a str, not int"),
        ({"thread_id": "a b"}, Refused, "A thread id is"),
        ({"thread_id": "t\0"}, Refused, "A thread id is"),
        ({"prompt": None}, TypeError, "prompt must be a str, not NoneType"),
        ({"prompt": " \n"}, Refused, "empty"),
        ({"prompt": "x" * 100_001}, Refused, "too_large"),
        ({"run_id": 7}, TypeError, "run_id must be a str"),
        ({"run_id": "x" * 129}, Refused, "1 to 128"),
        ({"agent": "nobody"}, Refused, "no agent of that name"),
        ({"user": 7}, TypeError, "saved user"),
        ({"user": Account(email="new@example.com")}, TypeError, "saved user"),
        ({"user": AnonymousUser()}, Refused, "not signed in"),
    ],
)
def test_bad_arguments_name_the_cause_and_store_nothing(user, arguments, error, cause):
    with pytest.raises(error, match=cause):
        chat.ask(**{"thread_id": "t", "prompt": "Hi", "user": user, **arguments})

    assert not Thread.objects.exists()


def test_a_broken_character_is_mended(user):
    assert chat.ask("t", "a\0\ud83d", user=user).text == "You said: a\0\ufffd"


def test_messages_are_the_callers_own_copy(user):
    prompt = "long enough to be cached " * 1000
    chat.ask("t", prompt, user=user)
    chat.get_messages("t")[0].parts[-1].content = "changed"

    assert words_of(chat.get_messages("t"))[0] == prompt
    assert chat.get_messages("missing") == []


def test_unreadable_text_is_refused_with_the_cause(user):
    Thread.objects.create(pk="t", owner=user, conversation='{"role": "x"')

    with pytest.raises(Refused, match="unreadable"):
        chat.get_messages("t")


def test_approve_runs_the_call_as_the_owner(user, staff):
    prompt = script(call("refund", label="x", amount=500), say("Refunded."))
    paused = chat.ask("t", prompt, user=user)
    [interrupt] = paused.interrupts
    assert (paused.outcome, paused.output) == ("interrupt", None)

    with pytest.raises(Refused, match="forbidden"):
        chat.approve("t", interrupt.id, by=user)
    answer = chat.approve("t", interrupt.id, by=staff, arguments={"label": "edited"})

    assert answer.text == "Refunded."
    assert ToolRun.objects.get().label == "edited"
    assert Approval.objects.get().decided_by == staff
    assert Run.objects.latest("pk").owner == user
    with pytest.raises(Refused, match="not open"):
        chat.approve("t", interrupt.id, by=staff)


def test_deny_tells_the_model_why(user, stranger):
    [interrupt] = chat.ask("t", script(call("refund", label="x")), user=user).interrupts

    with pytest.raises(TypeError, match="saved user"):
        chat.deny("t", interrupt.id, by=None)
    with pytest.raises(Refused, match="forbidden"):
        chat.deny("t", interrupt.id, by=stranger)
    with pytest.raises(ThreadNotFound):
        chat.deny("other", interrupt.id, by=user)
    chat.deny("t", interrupt.id, by=user, reason="Not today")

    assert agents.requests[-1][-1].parts[0].content == "Not today"
    assert not ToolRun.objects.exists()


def test_stream_yields_typed_events(user):
    events = list(chat.stream("t", script(think("Hm."), call("whoami"), say("Hi")), user=user))

    assert type(events[0]) is core.RunStartedEvent
    assert type(events[-1]) is core.RunFinishedEvent
    assert [e.content for e in events if type(e) is core.ToolCallResultEvent] == [user.email]
    assert [e.delta for e in events if type(e) is core.TextMessageContentEvent] == ["Hi"]


async def test_leaving_a_stream_does_not_stop_the_run(user, hub, gate):
    prompt = script(hold(gate), say("All of it"))
    await asyncio.to_thread(lambda: next(chat.stream("a", prompt, user=user)))
    events = chat.astream("b", prompt, user=user)
    await anext(events)
    await events.aclose()
    await hub.heartbeat.beat()  # It would find a stop that was written to the database.
    gate.touch()

    await eventually(lambda: Run.objects.filter(status="finished").count() == 2)
    for thread_id in "ab":
        assert words_of(await chat.aget_messages(thread_id)) == [prompt, "All of it"]


async def test_an_open_page_sees_the_run_and_can_stop_it(user, connect):
    socket = await connect()
    asking = asyncio.create_task(chat.aask("t", script(say("Half"), wait(60)), user=user))
    assert text_of(await socket.until("TEXT_MESSAGE_CONTENT")) == "Half"
    await socket.send({"type": "stop"})

    assert await asking == chat.Answer(outcome="cancelled", output=None, text="Half", interrupts=[])


async def test_deleting_the_thread_ends_the_wait(user, hub):
    asking = asyncio.create_task(chat.aask("t", script(wait(60)), user=user))
    await eventually(Thread.objects.exists)
    await Thread.objects.all().adelete()

    with pytest.raises(RunFailed, match="deleted"):
        await asking


@pytest.mark.urls(__name__)
@pytest.mark.parametrize("url", ["/sync/", "/async/"])
def test_from_a_view_under_wsgi(client, user, url):
    client.force_login(user)

    assert client.get(url).text == "Hello."
    assert agents.requests[-1][-1].parts[0].content == user.email


@pytest.mark.urls(__name__)
@pytest.mark.parametrize("url", ["/sync/", "/async/"])
async def test_from_a_view_under_asgi(async_client, user, connect, url):
    socket = await connect()
    await async_client.aforce_login(user)

    assert (await async_client.get(url)).text == "Hello."
    assert text_of(await socket.until()) == "Hello."
    assert agents.requests[-1][-1].parts[0].content == user.email


@pytest.mark.urls(__name__)
def test_inside_a_transaction_it_says_what_to_do(client, user, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    client.force_login(user)

    with pytest.raises(transaction.TransactionManagementError, match="non_atomic_requests"):
        client.get("/sync/")
    assert client.get("/non-atomic/").text == "Hello."
    with transaction.atomic():
        transaction.on_commit(lambda: chat.ask("t", "later"))
    assert words_of(chat.get_messages("t"))[-1] == "You said: later"


async def test_the_sync_form_in_async_code_says_what_to_do(user):
    with pytest.raises(RuntimeError, match="await the async function"):
        chat.ask("t", "Hi", user=user)


def test_many_threads_share_one_loop_and_keep_their_language(user, use_agent):
    agent, loops = Agent(agents.model), set()

    @agent.tool_plain
    async def language() -> str:
        loops.add(asyncio.get_running_loop())
        return translation.get_language()

    def ask_in(code):
        with translation.override(code):
            chat.ask(code, script(call("language")), user=user)

    use_agent(agent)
    with ThreadPoolExecutor() as pool:
        list(pool.map(ask_in, codes := ["de", "fr", "ja"]))
    assert [chat.get_messages(code)[2].parts[0].content for code in codes] == codes
    assert len(loops) == 1


async def test_a_sync_tool_can_ask_another_thread_on_the_servers_loop(user, hub, use_agent):
    agent = Agent(agents.model)

    @agent.tool_plain
    def delegate() -> str:
        assert blocking.callers_loop() is hub.loop
        return chat.ask("other", "Hi").text

    use_agent(agent)
    blocking.use_this_loop()
    await chat.aask("t", script(call("delegate")), user=user)

    assert (await stored_messages())[2].parts[0].content == "You said: Hi"


def test_a_job_keeps_its_own_connection(user):
    before = connection.connection
    chat.ask("t", WHOAMI, user=user)

    assert connection.connection is before is not None


def test_ctrl_c_stops_the_run_and_stores_it(user, use_agent, request):
    # A test run in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    agent = Agent(agents.model)

    @agent.tool_plain
    async def press_ctrl_c() -> None:
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        await asyncio.sleep(60)

    use_agent(agent)
    prompt = script(say("Half"), wait(0.2), call("press_ctrl_c"))
    with pytest.raises(KeyboardInterrupt):
        chat.ask("t", prompt, user=user)

    assert Run.objects.get().status == "stopped"
    assert words_of(chat.get_messages("t")) == [prompt, "Half"]


async def test_a_page_on_a_server_sees_a_command_in_another_process(user, serve, connect):
    server = await sync_to_async(serve)()
    socket = await connect(server=server)
    await socket.ask("one")
    code = f"from conversation_kit.chat import ask; ask('t', {script(say('Half'), wait(60))!r})"
    with subprocess.Popen(
        [sys.executable, "-W", "error", "-m", "django", "shell", "-c", code],
        cwd=ROOT,
        env=os.environ | environment_of(server),
        stderr=subprocess.PIPE,
    ) as command:
        try:
            assert text_of(await socket.until("TEXT_MESSAGE_CONTENT", timeout=60)) == "Half"
            await socket.send({"type": "stop"})
            assert (await socket.until())[-1]["outcome"] == {"type": "cancelled"}
            assert command.communicate(timeout=30)[1] == b""
            assert command.returncode == 0
        finally:
            command.kill()


def environment_of(server):
    settings = json.dumps(server.settings)
    return {"DJANGO_SETTINGS_MODULE": "tests.settings", "TEST_SERVER_SETTINGS": settings}
