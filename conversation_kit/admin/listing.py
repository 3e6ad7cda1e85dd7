"""The thread list's figures, tags and filters. None of them reads a conversation."""

from typing import Any

from django.contrib import admin
from django.db.models import (
    Aggregate,
    Case,
    Exists,
    F,
    OuterRef,
    QuerySet,
    Subquery,
    Sum,
    TextChoices,
    Value,
    When,
)
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from conversation_kit.billing.ledger import SUMS
from conversation_kit.conf import conf
from conversation_kit.models import Feedback, Run, Spend, Thread, lease_lapsed
from conversation_kit.models.runs import (
    FAILURES,
    answers,
    open_approvals,
    staff_approvals,
    waiting_attempts,
)
from conversation_kit.text.cleaning import database_safe

Threads = QuerySet[Thread]


class State(TextChoices):
    RUNNING = "running", _("Running")
    WAITING = "waiting", _("Waiting for approval")
    FAILED = "failed", _("Failed")


def evidence_of(state: str) -> list[QuerySet[Any]]:
    """Return the rows that put their thread in a state."""
    if state == State.WAITING:
        return [open_approvals()]
    live = Run.objects.filter(live=True)
    if state == State.RUNNING:
        return [live.exclude(lease_lapsed()), waiting_attempts()]
    later = answers().filter(thread=OuterRef("thread"), pk__gt=OuterRef("pk"))
    failed = Run.objects.filter(status__in=FAILURES, retried=False)
    return [failed.filter(~Exists(later)), live.filter(lease_lapsed())]


def threads_of(evidence: list[QuerySet[Any]]) -> QuerySet[Any, Any]:
    first, *others = (rows.values("thread") for rows in evidence)
    return first.union(*others, all=True) if others else first


def summarized(threads: Threads) -> Threads:
    """Add each thread's state and sums, as subqueries so that only the page's rows pay."""

    def total(aggregate: Aggregate) -> Any:
        rows = Spend.objects.filter(thread=OuterRef("pk")).values("thread")
        return Subquery(rows.annotate(total=aggregate).values("total"))

    states = [
        When(Exists(rows.filter(thread=OuterRef("pk"))), then=Value(state))
        for state in State.values
        for rows in evidence_of(state)
    ]
    return threads.annotate(
        current_state=Case(*states, default=Value("")),
        token_total=total(Sum(F("input_tokens") + F("output_tokens"))),
        cost_total=total(SUMS["cost"]),
        unpriced=total(SUMS["unpriced"]),
    )


def owner_of(thread: Thread) -> Any:
    return thread.owner or (gettext("Guest") if thread.guest else None)


def name_of(thread_id: str, title: str = "", url: str = "") -> str:
    """Name a thread by its title or, without one, by its id."""
    name = format_html('<bdi class="ck-thread-name">{}</bdi>', title or thread_id)
    return format_html('<a class="ck-link" href="{}">{}</a>', url, name) if url else name


def tag(kind: str, label: object) -> str:
    return format_html('<span class="ck-tag ck-{}">{}</span>', kind, label)


def handover_tag(thread: Thread) -> str:
    if thread.taken_by:
        return tag("taken", gettext("With %(person)s") % {"person": thread.taken_by})
    return tag("waiting", gettext("Waiting for a person")) if thread.handover else ""


class StateFilter(admin.SimpleListFilter):
    title = _("state")
    parameter_name = "state"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        running, waiting, failed = State.choices
        people = [("person", _("Waiting for a person")), ("taken", _("With a person"))]
        return [running, waiting, ("staff", _("Waiting for staff")), *people, failed]

    def queryset(self, request: HttpRequest, queryset: Threads) -> Threads:
        state = self.value()
        if state == "person":
            return queryset.filter(handed_over_at__isnull=False, taken_by=None)
        if state == "taken":
            return queryset.filter(taken_by__isnull=False)
        if state == "staff":
            return queryset.filter(pk__in=staff_approvals().values("thread"))
        if state in State.values:
            return queryset.filter(pk__in=threads_of(evidence_of(state)))
        return queryset


class AgentFilter(admin.SimpleListFilter):
    title = _("agent")
    parameter_name = "agent"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        # From the settings, because asking the table means reading all of it.
        return [(alias, alias) for alias in conf.AGENTS]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        alias = self.value()
        return queryset.filter(agent=database_safe(alias)) if alias else queryset


class FeedbackFilter(admin.SimpleListFilter):
    title = _("feedback")
    parameter_name = "rating"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [(rating.value, rating.label.capitalize()) for rating in Feedback.Rating]

    def queryset(self, request: HttpRequest, queryset: Threads) -> Threads:
        if self.value() not in Feedback.Rating.values:
            return queryset
        rated = Feedback.objects.filter(rating=self.value())
        return queryset.filter(pk__in=rated.values("thread"))


class ScopeFilter(admin.SimpleListFilter):
    """Holds the choice only. The search itself acts on it."""

    title = _("where to search")
    parameter_name = "scope"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("labels", _("Not in the conversation"))]

    def queryset(self, request: HttpRequest, queryset: Threads) -> Threads:
        return queryset
