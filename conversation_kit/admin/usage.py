"""The usage page: Django's list with its filters, and sums in place of the rows."""

import csv
from collections.abc import Mapping, Sequence
from dataclasses import astuple, fields
from datetime import date
from decimal import Decimal
from typing import Any

from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.admin.views.main import ChangeList
from django.contrib.auth import get_user_model
from django.core.exceptions import BadRequest, PermissionDenied
from django.db.models import Case, F, Q, Value, When
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, re_path
from django.utils.http import content_disposition_header
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe

from conversation_kit.access import policy
from conversation_kit.billing import ledger
from conversation_kit.billing.ledger import GROUPS, Rows, Total
from conversation_kit.db.dates import midnight
from conversation_kit.models import Usage
from conversation_kit.text.cleaning import database_safe

from . import charts
from . import usage_filters as filters
from .base import ListOnlyAdmin
from .figures import Line
from .reading import paged

ROWS_PER_PAGE = 20
TITLES = {
    "account": _("By account"),
    "agent": _("By agent"),
    "model": _("By model"),
    "user": _("By user"),
}
PAGE_PARAMETERS = [f"page_of_{group}" for group in GROUPS]
#: A spreadsheet runs a cell that begins with one of these.
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


class UsageList(ChangeList):
    """What the filters and the search have selected."""

    def get_filters_params(self, params: Any = None) -> dict[str, Any]:
        lookups = super().get_filters_params(params)
        return {name: value for name, value in lookups.items() if name not in PAGE_PARAMETERS}

    def get_query_string(self, new_params: Any = None, remove: Any = None) -> str:
        return super().get_query_string(new_params, [*(remove or ()), *PAGE_PARAMETERS])

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        specs: list[Any] = self.filter_specs
        self.days = next(s for s in specs if isinstance(s, filters.PeriodFilter)).days()


@admin.register(Usage)
class UsageAdmin(ListOnlyAdmin):
    """Tokens and cost by day, account, agent, model and user."""

    list_filter = [
        filters.PeriodFilter,
        filters.AccountFilter,
        filters.UserFilter,
        filters.AgentFilter,
        filters.ModelFilter,
    ]
    search_fields = ["account"]  # Shows the search box. ``get_search_results`` does the work.
    search_help_text = _("By account or username.")

    def get_urls(self) -> list[URLPattern]:
        pattern = rf"^by-(?P<group>day|{'|'.join(GROUPS)})\.csv$"
        view = self.admin_site.admin_view(require_safe(self.csv_view))
        return [re_path(pattern, view, name="conversation_kit_usage_csv"), *super().get_urls()]

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return UsageList

    def get_queryset(self, request: HttpRequest) -> Rows:
        return super().get_queryset(request).filter(policy.usage_in_scope(request.user))

    def get_search_results(
        self, request: HttpRequest, queryset: Rows, search_term: str
    ) -> tuple[Rows, bool]:
        return queryset.filter(_matching(search_term)), False

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        response = super().changelist_view(request, {"title": _("Usage"), **(extra_context or {})})
        context = getattr(response, "context_data", None) or {}
        if selected := context.get("cl"):
            context.update(_report(request, selected))
        return response

    def csv_view(self, request: HttpRequest, group: str) -> HttpResponse:
        if not self.has_view_permission(request):
            raise PermissionDenied
        try:
            selected: Any = self.get_changelist_instance(request)
        except IncorrectLookupParameters as error:
            raise BadRequest("The usage page has no such filter.") from error
        file_name = f"usage-by-{group}-{selected.days[0]}-to-{selected.days[-1]}.csv"
        response = HttpResponse(
            "\ufeff",  # Or Excel would read the names in the computer's own encoding.
            content_type="text/csv; charset=utf-8",
            headers={"Content-Disposition": content_disposition_header(True, file_name)},
        )
        writer = csv.writer(response)
        writer.writerow([group, *(field.name for field in fields(Total))])
        for name, total in _by_name(selected, group).items():
            writer.writerow(map(_cell, [name, *astuple(total)]))
        return response


def _matching(words: str) -> Q:
    if not (words := database_safe(words).strip()):
        return Q()
    username = f"owner__{get_user_model().USERNAME_FIELD}__icontains"
    return Q(account__icontains=words) | Q(**{username: words})


def _report(request: HttpRequest, selected: UsageList) -> dict[str, Any]:
    days = [Line(day, total) for day, total in _by_day(selected.queryset, selected.days).items()]
    totals = {group: ledger.by(selected.queryset, F(GROUPS[group])) for group in TITLES}
    if not any(totals["account"]):
        del totals["account"]
    return {
        "total": Line("", sum((day.total for day in days), Total())),
        "days": days,
        "is_narrowed": bool(policy.usage_in_scope(request.user)),
        "query": selected.get_query_string(),
        "charts": [
            charts.daily(gettext("Tokens by day"), days, "tokens"),
            charts.daily(gettext("Cost by day"), days, "cost"),
        ],
        "rankings": [_ranking(request, selected, *pair) for pair in totals.items() if pair[1]],
    }


def _by_day(rows: Rows, days: Sequence[date]) -> dict[date, Total]:
    # Not TruncDate, which gives NULL on a MySQL whose time zone tables are not loaded.
    starts = [When(started_at__gte=midnight(day), then=Value(n)) for n, day in enumerate(days)]
    found = ledger.by(rows, Case(*reversed(starts)))
    return {day: found.get(n, Total()) for n, day in enumerate(days)}


def _ranking(
    request: HttpRequest, selected: UsageList, group: str, totals: Mapping[Any, Total]
) -> dict[str, Any]:
    pages = paged(request, f"page_of_{group}", list(totals), ROWS_PER_PAGE)
    keys, highest = list(pages["page"]), max(total.tokens for total in totals.values())
    labels: dict[Any, Any] = {"": filters.NO_ACCOUNT} if group == "account" else {}
    if group == "user":
        labels = {None: filters.NOBODY, **get_user_model()._base_manager.in_bulk(keys)}
    rows = []
    for key in keys:
        url = selected.get_query_string({GROUPS[group]: "" if key is None else str(key)})
        line = Line(labels.get(key, key), totals[key], url)
        rows.append((line, charts.percent(line.tokens, highest)))
    return {"group": group, "title": TITLES[group], "rows": rows, "pages": pages}


def _by_name(selected: UsageList, group: str) -> Mapping[Any, Total]:
    if group == "day":
        return _by_day(selected.queryset, selected.days)
    column = f"owner__{get_user_model().USERNAME_FIELD}" if group == "user" else GROUPS[group]
    return ledger.by(selected.queryset, F(column))


def _cell(value: object) -> str:
    if isinstance(value, Decimal):
        return f"{value.normalize():f}"
    text = "" if value is None else str(value)
    return f"'{text}" if text.lstrip(" ").startswith(FORMULA_STARTS) else text
