from datetime import timedelta
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone
from pydantic_ai.messages import BinaryContent

from conversation_kit import chat
from conversation_kit.exceptions import RunFailed
from conversation_kit.models import Feedback
from tests.accounts.models import Account
from tests.support.agents import call, fail, script
from tests.support.staffing import (
    THREADS,
    add_run,
    reads_conversations,
    save_thread,
    staff_with,
    turn,
)


def test_fifty_threads_of_images_cost_the_queries_of_one_and_no_text(boss):
    def add(number):
        owner = Account.objects.create(email=f"{number}@example.com")
        picture = BinaryContent(b"\xfb\xff" * 5000, media_type="image/png")
        add_run(save_thread(f"t{number}", turn(["Look", picture]), owner), input_tokens=5)

    def queries(**query):
        with CaptureQueriesContext(connection) as captured:
            assert boss.get(THREADS, query).status_code == 200
        assert not reads_conversations(captured)
        return len(captured)

    add(0)
    few, searching = queries(), queries(q="example", scope="labels")
    for number in range(1, 50):
        add(number)

    assert queries() == queries(o="6") == few
    assert queries(q="example", scope="labels") == searching
    assert queries(state="failed", rating="up", agent="default") == few


def test_columns_add_up_the_runs_and_keep_unknown_prices_unknown(boss, user):
    priced, mixed, unpriced = (
        save_thread(name, turn("Hi"), user, message_count=2) for name in ["a", "b", "c"]
    )
    add_run(priced, input_tokens=1000, output_tokens=200, cost=Decimal("0.01"))
    add_run(priced, input_tokens=30, output_tokens=4, cost=Decimal("0.0025"))
    add_run(mixed, input_tokens=7, cost=Decimal("1234.5"))
    add_run(mixed, input_tokens=7)
    add_run(unpriced, input_tokens=9)

    html = boss.get(THREADS).text

    for tokens, cost in [("1,234", "$0.0125"), ("14", "$1,234.50 + unknown"), ("9", "unknown")]:
        assert f'"field-tokens">{tokens}</td><td class="field-cost">{cost}</td>' in html


def test_filters(listed, boss, user):
    long_ago = timezone.now() - timedelta(days=40)
    chat.ask("mine", script(call("refund", label="a")), user=user)
    chat.ask("large", script(call("refund", label="b", amount=500)), user=user)
    for thread_id in ["failed", "recovered"]:
        with pytest.raises(RunFailed):
            chat.ask(thread_id, script(fail()), user=user)
    chat.ask("recovered", "Again", user=user)
    running = {"live": True, "status": "running"}
    add_run(save_thread("live", []), heartbeat_at=timezone.now(), **running)
    add_run(save_thread("dead", []), heartbeat_at=long_ago, **running)
    old = save_thread("old", [], agent="sales", updated_at=long_ago)
    for message_id in "ab":
        Feedback.objects.create(thread=old, message_id=message_id, rating="down")

    assert listed(state="running") == {"live"}
    assert listed(state="waiting") == {"mine", "large"}
    assert listed(state="staff") == {"large"}
    assert listed(state="failed") == {"failed", "dead"}
    assert listed(agent="sales") == listed(rating="down") == {"old"}
    assert listed(rating="up") == set()
    assert boss.get(THREADS, {"agent": "a\0b"}).status_code == 400
    assert listed(updated_at__lt=long_ago + timedelta(days=1)) == {"old"}
    assert listed(owner=user.pk) == {"mine", "large", "failed", "recovered"}


@pytest.mark.parametrize(
    "lookup", ["title__startswith", "conversation__contains", "runs__error__contains", "guest"]
)
def test_the_address_bar_cannot_ask_about_words(user, lookup):
    assert staff_with("view_thread").get(THREADS, {lookup: "a"}).status_code == 400


def test_staff_without_a_thread_permission_get_nothing(user):
    save_thread("t", turn("Hi"), user)
    client = staff_with("view_usage")

    for page in ["", "t/change/", "t/delete/", "t/history/", "t/download.json", "no/change/"]:
        assert client.get(THREADS + page).status_code == 403


def test_nothing_can_be_added_or_changed(boss, user):
    save_thread("t", turn("Hi"), user)

    assert boss.get(THREADS + "add/").status_code == 403
    assert boss.post(THREADS + "t/change/", {"conversation": "[]"}).status_code == 403
