"""The usage page: Django's list with its filters, and charts in place of the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date, timedelta
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.auth import get_user_model
from django.db.models import Case, Count, F, QuerySet, Value, When
from django.http import HttpRequest, HttpResponse
from django.utils import timezone
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from conversation_kit.db.dates import midnight
from conversation_kit.models import Usage

from . import figures
from .base import ListOnlyAdmin

Runs = QuerySet[Any]

TOP_USERS = 10
SUMS = {
    "runs": Count("pk"),
    "tokens": figures.TOKENS,
    "dollars": figures.COST,
    "unpriced": figures.UNPRICED,
}


@dataclass(frozen=True, slots=True)
class Total:
    label: Any = ""
    runs: int = 0
    tokens: int | None = 0
    dollars: Decimal | None = None
    #: How many of the runs have no known price.
    unpriced: int = 0

    @property
    def written(self) -> dict[str, str]:
        return {
            "runs": figures.number(self.runs),
            "tokens": figures.number(self.tokens),
            "cost": figures.dollars(self.dollars, self.unpriced),
        }


class PeriodFilter(admin.SimpleListFilter):
    title = _("period")
    parameter_name = "period"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [
            ("7", _("Past 7 days")),
            ("30", _("Past 30 days")),
            ("90", _("Past 90 days")),
            ("month", _("This month")),
            ("last-month", _("Last month")),
        ]

    def value(self) -> str:
        chosen = super().value()
        return chosen if chosen and chosen in dict(self.lookup_choices) else "30"

    def choices(self, changelist: Any) -> Any:
        return list(super().choices(changelist))[1:]  # Without "All".

    def days(self) -> list[date]:
        last = timezone.localdate() if settings.USE_TZ else date.today()
        if self.value() == "last-month":
            last -= timedelta(days=last.day)
        count = int(self.value()) if self.value().isdigit() else last.day
        return [last - timedelta(days=back) for back in reversed(range(count))]

    def queryset(self, request: HttpRequest, queryset: Runs) -> Runs:
        days = self.days()
        end = midnight(days[-1] + timedelta(days=1))
        return queryset.filter(started_at__gte=midnight(days[0]), started_at__lt=end)


@admin.register(Usage)
class UsageAdmin(ListOnlyAdmin):
    allowed_lookups = frozenset({"agent", "model"})
    list_filter = [PeriodFilter, "agent", "model"]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().changelist_view(request, {"title": _("Usage"), **(extra_context or {})})
        context = getattr(response, "context_data", None) or {}
        if changelist := context.get("cl"):
            period = next(f for f in changelist.filter_specs if isinstance(f, PeriodFilter))
            context.update(report(changelist.queryset.order_by(), period.days()))
        return response


def report(runs: Runs, days: Sequence[date]) -> dict[str, Any]:
    daily = _by_day(runs, days)
    return {
        "total": Total(**runs.aggregate(**SUMS)),
        "days": daily,
        "charts": [
            _chart(gettext("Tokens by day"), daily, "tokens", "tokens"),
            _chart(gettext("Cost by day"), daily, "dollars", "cost"),
        ],
        "rankings": [
            _ranking(gettext("By agent"), _by(runs, "agent")),
            _ranking(gettext("By model"), _by(runs, "model")),
            _ranking(gettext("Top users"), _top_users(runs)),
        ],
    }


def _by(runs: Runs, field: str, limit: int | None = None) -> list[Total]:
    rows = runs.values(label=F(field)).annotate(**SUMS).order_by("-tokens", "label")
    return [Total(**row) for row in rows[:limit]]


def _by_day(runs: Runs, days: Sequence[date]) -> list[Total]:
    # Not TruncDate, which gives NULL on a MySQL whose time zone tables are not loaded.
    starts = [When(started_at__gte=midnight(day), then=Value(n)) for n, day in enumerate(days)]
    rows = runs.values(day=Case(*reversed(starts))).annotate(**SUMS)
    found = {row.pop("day"): row for row in rows}
    return [Total(day, **found.get(n, {})) for n, day in enumerate(days)]


def _top_users(runs: Runs) -> list[Total]:
    totals = _by(runs, "owner", TOP_USERS)
    users = get_user_model()._base_manager.in_bulk([total.label for total in totals])
    nobody = gettext("Guests, deleted users and the site itself")
    return [replace(total, label=users.get(total.label, nobody)) for total in totals]


def _chart(title: str, daily: Sequence[Total], measure: str, wording: str) -> dict[str, Any]:
    """Lay out columns in percentages, as SVG attributes: a strict CSP forbids inline styles."""
    values = [getattr(total, measure) or 0 for total in daily]
    step, highest = 100 / len(daily), max(values)
    columns = [
        {
            "total": total,
            "text": total.written[wording],
            "x": f"{step * (n + 0.1):.2f}%",
            "y": _percent(highest - value, highest),
            "height": _percent(value, highest),
            "is_unknown": measure == "dollars" and total.unpriced,
        }
        for n, (total, value) in enumerate(zip(daily, values, strict=True))
    ]
    return {
        "title": title,
        "columns": columns,
        "width": f"{step * 0.8:.2f}%",
        "highest": columns[values.index(highest)] if highest else None,
        "has_unknown": any(column["is_unknown"] for column in columns),
    }


def _ranking(title: str, totals: Sequence[Total]) -> dict[str, Any]:
    highest = max((total.tokens or 0 for total in totals), default=0)
    return {"title": title, "rows": [(t, _percent(t.tokens or 0, highest)) for t in totals]}


def _percent(part: Decimal | int, whole: Decimal | int) -> str:
    return f"{100 * part / (whole or 1):.2f}%"
