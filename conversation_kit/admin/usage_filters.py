"""The usage page's filters."""

from datetime import date, timedelta
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.admin.options import IncorrectLookupParameters
from django.contrib.auth import get_user_model
from django.core.exceptions import ValidationError
from django.http import HttpRequest
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from conversation_kit.billing.ledger import Rows
from conversation_kit.db.dates import midnight
from conversation_kit.text.cleaning import database_safe

NOBODY = _("Guests, deleted users and the site itself")
NO_ACCOUNT = _("No account")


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

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        days = self.days()
        end = midnight(days[-1] + timedelta(days=1))
        return queryset.filter(started_at__gte=midnight(days[0]), started_at__lt=end)


class ColumnFilter(admin.SimpleListFilter):
    """Keeps the rows with one value in the column that the parameter names."""

    parameter_name: str

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        rows = model_admin.get_queryset(request).order_by()
        values = rows.values_list(self.parameter_name, flat=True).distinct()
        return [(value, value or "-") for value in sorted(values)]

    def has_output(self) -> bool:
        return self.value() is not None or bool(self.lookup_choices)

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        if (value := self.value()) is None:
            return queryset
        return queryset.filter(**{self.parameter_name: database_safe(value)})


class AgentFilter(ColumnFilter):
    title = _("agent")
    parameter_name = "agent"


class ModelFilter(ColumnFilter):
    title = _("model")
    parameter_name = "model"


class AccountFilter(ColumnFilter):
    """There may be thousands, so one is chosen from the page's table, and shown only then."""

    title = _("account")
    parameter_name = "account"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [] if (key := self.value()) is None else [(key, key or NO_ACCOUNT)]


class UserFilter(ColumnFilter):
    """Chosen as an account is."""

    title = _("user")
    parameter_name = "owner"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        if not (key := self.value()):
            return [] if key is None else [("", NOBODY)]
        # By way of the usage, so that it names nobody outside this person's scope.
        is_known = self.queryset(request, model_admin.get_queryset(request)).exists()
        users = get_user_model()._base_manager.filter(pk=key) if is_known else []
        return [(key, str(user)) for user in users]

    def queryset(self, request: HttpRequest, queryset: Rows) -> Rows:
        if (key := self.value()) is None:
            return queryset
        try:
            return queryset.filter(owner=database_safe(key) or None)
        except (ValueError, ValidationError) as error:
            raise IncorrectLookupParameters(error) from error
