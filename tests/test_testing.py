import os
import subprocess
import sys
import threading
import time

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from pydantic import BaseModel
from pydantic_ai import Agent, ModelRateLimitError, RunContext
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from conversation_kit import signals
from conversation_kit.chat import (
    aask,
    aget_messages,
    approve,
    ask,
    asubmit,
    deny,
    get_messages,
    submit,
)
from conversation_kit.concurrency import blocking
from conversation_kit.concurrency.workers import in_heartbeat_thread
from conversation_kit.exceptions import RunFailed
from conversation_kit.models import Thread
from conversation_kit.stores import DjangoConversationStore
from conversation_kit.testing import Script, call
from tests.accounts.models import Account, ToolRun
from tests.support import agents
from tests.support.http import events_in, post, turn
from tests.support.servers import ROOT, free_port
from tests.support.sockets import text_of
from tests.support.stored import words_of


@pytest.fixture
def customer(db):
    """Never committed, as in a ``TestCase``."""
    return Account.objects.create(email="uncommitted@example.com")


def test_real_tools_run_inside_the_tests_transaction(customer, any_store):
    calls = ["One moment.", call("whoami"), call("record", label="a"), call("record", label="b")]
    with Script(calls, "It is you.") as script:
        answer = ask("t", "Who am I?", user=customer)
        assert words_of(get_messages("t")) == ["Who am I?", "One moment.", "It is you."]

    assert answer.output == "It is you."
    assert script.results == {"whoami": customer.email, "record": "recorded b"}
    assert words_of(script.requests[0]) == ["Who am I?"]
    assert connection.in_atomic_block and ToolRun.objects.count() == 2


class Reversing(DjangoConversationStore):
    """Changes the text on its way, as an encrypting store would."""

    async def load(self, thread_id):
        return (text := await super().load(thread_id)) and text[::-1]

    async def save(self, thread_id, conversation):
        await super().save(thread_id, conversation[::-1])


@pytest.mark.parametrize("store", [DjangoConversationStore, Reversing])
@pytest.mark.parametrize(
    "read", [get_messages, async_to_sync(aget_messages)], ids=["sync", "async"]
)
def test_tools_receivers_and_the_test_can_read_the_thread(
    customer, use_agent, settings, store, read
):
    settings.CONVERSATION_KIT_STORE = f"{store.__module__}.{store.__name__}"
    agent, heard = Agent(agents.model), []
    agent.tool_plain(name="recap")(lambda: words_of(read("t")))
    use_agent(agent)

    def receiver(thread_id, **_):
        heard.append(words_of(read(thread_id)))

    signals.run_finished.connect(receiver)
    try:
        with Script("One.", call("recap"), "Two.") as script:
            ask("t", "First", user=customer)
            ask("t", "Second", user=customer)
    finally:
        signals.run_finished.disconnect(receiver)

    assert script.results["recap"] == ["First", "One."]
    assert heard[-1] == words_of(read("t")) == ["First", "One.", "Second", "Two."]


def test_a_sync_tool_can_ask_another_thread(customer, use_agent):
    agent, committed = Agent(agents.model), []

    @agent.tool_plain
    def consult():
        transaction.on_commit(lambda: committed.append("consult"))
        return ask("other", "What do you think?").text

    agent.tool_plain(name="note")(lambda: transaction.on_commit(lambda: committed.append("note")))
    use_agent(agent)
    with Script(call("consult"), call("note"), "Yes.", "They agree.") as script:
        ask("t", "Ask them", user=customer)

    assert script.results["consult"] == "Yes."
    assert sorted(committed) == ["consult", "note"]


def test_a_submitted_prompt_is_answered(customer):
    with Script("At once.", call("whoami"), "At the end.") as script:
        submit("t", "First", user=customer)
        assert words_of(get_messages("t")) == ["First", "At once."]
        with transaction.atomic():
            submit("t", "Second", user=customer)
        with transaction.atomic():
            submit("t", "Rolled back", user=customer)
            transaction.set_rollback(True)

    assert words_of(get_messages("t"))[2:] == ["Second", "At the end."]
    assert script.results == {"whoami": customer.email}


def test_approvals(customer):
    with Script(call("refund", label="a"), "Refunded.", call("refund", label="b"), "Kept."):
        [first] = ask("t", "Refund a", user=customer).interrupts
        assert approve("t", first.id, by=customer).text == "Refunded."
        [second] = ask("t", "Refund b", user=customer).interrupts
        assert deny("t", second.id, by=customer).text == "Kept."

    assert ToolRun.objects.get().label == "a"


def test_the_kits_own_transaction_is_not_taken_for_the_tests(customer):
    has_begun = threading.Event()

    def renew_leases_late():
        with transaction.atomic():
            has_begun.set()
            time.sleep(0.2)

    with Script("Hello."):
        blocking.submit(in_heartbeat_thread(renew_leases_late), blocking.lasting_loop())
        has_begun.wait()
        assert ask("t", "Hi", user=customer).text == "Hello."


def test_async_tools_sub_agents_and_structured_output_need_no_provider(customer, use_agent):
    class Total(BaseModel):
        amount: int

    nowhere = OpenAIProvider(base_url=f"http://127.0.0.1:{free_port()}", api_key="unused")
    model = OpenAIChatModel("gpt-4o", provider=nowhere)
    agent, researcher = Agent(model, output_type=Total), Agent(model)

    @agent.tool
    async def research(ctx: RunContext) -> str:
        return f"{await Account.objects.acount()} {(await researcher.run('Look')).output}"

    use_agent(agent)
    with Script(call("research"), "found", call("final_result", amount=3)) as script:
        assert ask("t", "Add it up", user=customer).output == Total(amount=3)

    assert script.results["research"] == "1 found"


def test_an_exception_is_a_providers_failure(customer):
    with Script(ModelRateLimitError("any", "Slow down")), pytest.raises(RunFailed) as raised:
        ask("t", "Hi", user=customer)

    assert raised.value.code == "model_rate_limited"


def test_a_script_has_to_fit_the_run(customer):
    with pytest.raises(AssertionError, match="more replies"), Script(call("whoami")):
        ask("t", "Hi", user=customer)
    with pytest.raises(AssertionError, match=r"never asked for \['two'\]"), Script("one", "two"):
        ask("t", "Hi", user=customer)
    with pytest.raises(TypeError, match="not a text"):
        Script({"amount": 3})


def test_it_covers_views(customer, client):
    client.force_login(customer)
    with Script("Hello."):
        events = events_in(post(client, turn("Hi")).getvalue())

    assert text_of(events) == "Hello."


def test_a_transaction_that_would_fail_in_production_still_fails(customer):
    with Script(), transaction.atomic(), pytest.raises(transaction.TransactionManagementError):
        ask("t", "Hi", user=customer)


def test_without_a_script_a_test_case_is_told_about_it(customer):
    with pytest.raises(transaction.TransactionManagementError, match="Script"):
        ask("t", "Hi", user=customer)

    assert not Thread.objects.exists()


async def test_in_an_async_test(user, hub):
    with pytest.raises(Exception, match="async with"), Script():
        pass
    async with Script(call("whoami"), "Hello.", "Hello again.") as script:
        await aask("t", "Hi", user=user)
        await asubmit("t", "Hi again")

    assert script.results == {"whoami": user.email}
    assert (await aask("t", "Hi")).text == "You said: Hi"


def test_under_djangos_runner_and_its_default_database():
    services = {"DATABASE_URL", "REDIS_URL", "CHAT_MODEL", "DJANGO_SETTINGS_MODULE"}
    result = subprocess.run(
        [sys.executable, "manage.py", "test", "tests.support.shop_tests"],
        cwd=ROOT,
        env={name: value for name, value in os.environ.items() if name not in services},
        capture_output=True,
        text=True,
        timeout=100,
    )

    assert result.returncode == 0, result.stderr
    assert "Ran 9 tests" in result.stderr
