"""Figures for a health check or for metrics, across all of the site's processes."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Min
from django.utils import timezone

from .models import PendingWork, Thread
from .models.runs import FAILURES, answers, staff_approvals, waiting_attempts, waiting_prompts
from .runs import lifecycle

__all__ = ["Status", "status"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Status:
    """What the site's chats are doing."""

    #: Answers that are being written, or that wait for their next attempt.
    live: int
    #: Runs that have lost their process. A server settles one within seconds.
    dead: int
    waiting_prompts: int
    #: The age of the oldest prompt that waits only for a server to start it.
    backlog_seconds: float
    #: Threads that wait for a person or for a staff approval.
    waiting_for_staff: int
    #: Runs that began within the period, and how many of them failed with no attempt to follow.
    started: int
    failed: int


def status(period: timedelta = timedelta(minutes=15)) -> Status:
    now, dead = timezone.now(), lifecycle.dead_runs()
    recent = answers().filter(started_at__gt=now - period)
    ready = lifecycle.next_in_line().filter(kind=PendingWork.Kind.PROMPT)
    writing = answers().filter(live=True).exclude(pk__in=dead.values("pk"))
    oldest = ready.aggregate(since=Min("created_at"))["since"]
    unclaimed = Thread.objects.filter(handed_over_at__isnull=False, taken_by=None).values("pk")
    return Status(
        live=writing.count() + waiting_attempts().count(),
        dead=dead.count(),
        waiting_prompts=waiting_prompts().count(),
        backlog_seconds=(now - oldest).total_seconds() if oldest else 0.0,
        waiting_for_staff=unclaimed.union(staff_approvals().values("thread")).count(),
        started=recent.count(),
        failed=recent.filter(status__in=FAILURES, retried=False).count(),
    )
