import csv
from datetime import timedelta
from decimal import Decimal

import pytest
from django.utils import timezone

from conversation_kit import usage
from tests.accounts.models import Account
from tests.support.staffing import add_run, staff_with

USAGE = "/admin/conversation_kit/usage/"


def test_sums_by_day_agent_model_and_user(boss, user, stranger):
    yesterday, long_ago = (timezone.now() - timedelta(days=days) for days in [1, 40])
    add_run(None, owner=user, model="a", input_tokens=1000, output_tokens=500, cost=Decimal(2))
    add_run(None, owner=stranger, model="<b>", agent="sales", input_tokens=70, started_at=yesterday)
    add_run(None, owner=user, model="a", input_tokens=9, cost=Decimal(9), started_at=long_ago)

    response = boss.get(USAGE)

    shown = response.context
    assert shown["total"].written == {"runs": "2", "tokens": "1,570", "cost": "$2.00 + unknown"}
    assert [day.tokens for day in shown["days"][-3:]] == [0, 70, 1500]
    assert [
        [(str(total.label), total.written["cost"]) for total, _ in ranking["rows"]]
        for ranking in shown["rankings"]
    ] == [
        [("default", "$2.00"), ("sales", "unknown")],
        [("a", "$2.00"), ("<b>", "unknown")],
        [(user.email, "$2.00"), (stranger.email, "unknown")],
    ]
    assert "<b>" not in response.text
    assert boss.get(USAGE, {"period": "90", "model": "a"}).context["total"].tokens == 1509


def test_it_has_its_own_permission(transactional_db):
    assert staff_with("view_thread").get(USAGE).status_code == 403
    assert "There were no runs" in staff_with("view_usage").get(USAGE).text
    assert staff_with("read_thread").get(f"{USAGE}by-user.csv").status_code == 403


def test_every_user_and_account_can_be_reached(boss):
    for number in range(1, 51):
        owner = Account.objects.create(email=f"user{number}@example.com")
        add_run(None, owner=owner, account=f"org-{number % 2}", input_tokens=number)
    add_run(None, input_tokens=1000)

    def lines(group, url):
        rankings = boss.get(USAGE + url).context["rankings"]
        return [line for r in rankings if r["group"] == group for line, _ in r["rows"]]

    assert [(line.label, line.tokens) for line in lines("account", "")] == [
        ("No account", 1000),
        ("org-0", 650),
        ("org-1", 625),
    ]
    last = lines("user", "?page_of_user=3")[-1]
    assert last.label.email == "user1@example.com"
    for url in [last.url, "?q=user1@"]:
        assert [(line.label, line.tokens) for line in lines("account", url)] == [("org-1", 1)]
    for group in ["user", "account"]:
        assert [line.tokens for line in lines("user", lines(group, "")[0].url)] == [1000]
    assert boss.get(USAGE, {"owner": "x"}).status_code == 302
    assert boss.get(f"{USAGE}by-user.csv", {"owner": "x"}).status_code == 400


def test_the_csv_and_the_public_totals_agree_with_the_page(boss, user):
    add_run(None, owner=user, account="=Müller, Ltd", model="a", input_tokens=7, cost=Decimal(10))
    usage.record(model="search", output_tokens=3, cost=Decimal("1e-7"), account="=Müller, Ltd")
    usage.record(model="search", input_tokens=1, user=user)

    def rows(group, **query):
        text = boss.get(f"{USAGE}by-{group}.csv", query).content.decode("utf-8-sig")
        return list(csv.reader(text.splitlines()))

    assert rows("account") == [
        [
            "account",
            "runs",
            "input_tokens",
            "cache_read_tokens",
            "output_tokens",
            "cost",
            "unpriced",
            "estimated",
        ],
        ["'=Müller, Ltd", "1", "7", "0", "3", "10.0000001", "0", "0"],
        ["", "0", "1", "0", "0", "0", "1", "0"],
    ]
    assert [row[0] for row in rows("user", model="search")] == ["user", "", user.email]
    today = timezone.localdate()
    assert rows("day")[-1][:3] == [str(today), "1", "8"]
    assert boss.get(USAGE).context["total"].total == usage.total(since=today, until=today)
    assert usage.totals("user")[user.pk] == usage.total(user=user)
    assert usage.total(until=today - timedelta(days=1)) == usage.Total()


@pytest.mark.parametrize("bad", [{"input_tokens": -1}, {"cost": "NaN"}, {"account": ""}])
def test_a_bad_record_is_refused(db, bad):
    with pytest.raises(ValueError):
        usage.record(model="search", **bad)
