from datetime import timedelta
from decimal import Decimal

from django.utils import timezone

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
