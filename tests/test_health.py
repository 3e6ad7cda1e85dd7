from dataclasses import replace
from datetime import timedelta

from django.utils import timezone

from conversation_kit import chat, health
from conversation_kit.models import PendingWork, Thread
from tests.support.agents import call, script
from tests.support.callers import settled_sync_calls  # noqa: F401
from tests.support.staffing import add_run


def test_it_counts_what_is_live_waiting_and_failed(user):
    assert health.status().backlog_seconds == health.status().started == 0
    now, earlier = timezone.now(), timezone.now() - timedelta(hours=1)
    for name, beat in {"live": now, "dead": earlier}.items():
        thread = Thread.objects.create(pk=name, owner=user)
        add_run(thread, status="running", live=True, heartbeat_at=beat)
    for fields in [{}, {"retried": True}, {"started_at": earlier}]:
        add_run(None, status="failed", **fields)
    chat.ask("both", script(call("refund", label="a", amount=500)), user=user)
    chat.hand_over("both")
    chat.post("news", "Shipped", user=user)
    for name, since in {"live": earlier, "free": now - timedelta(minutes=1)}.items():
        chat.submit(name, "Next", user=user)
        PendingWork.objects.filter(thread=name).update(created_at=since)

    status = health.status()

    assert 60 <= status.backlog_seconds < 3600
    assert status == replace(
        status, live=1, dead=1, waiting_prompts=2, waiting_for_staff=1, started=5, failed=1
    )
    assert health.status(timedelta(days=1)).failed == 2
