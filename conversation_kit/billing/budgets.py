"""Caps on what an owner or an account may use, and checking them against the ledger."""

import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple

from cachetools import LRUCache
from django.conf import settings
from django.db.models import Count, Exists, F, Min, OuterRef, Q, Sum
from django.utils import formats, timezone
from django.utils.translation import gettext

from conversation_kit.concurrency.forking import reset_in_child
from conversation_kit.exceptions import Refused
from conversation_kit.models import Run, Spend
from conversation_kit.models.usage import MAX_ACCOUNT_CHARS

from . import prices
from .ledger import Rows

#: A check that reads more rows than this remembers the sum of all but the latest.
MANY_ROWS, LATEST_ROWS = 300, 100
#: For how long. Only an import adds rows among those that have been summed.
REMEMBERED_SECONDS = 3600


@dataclass(frozen=True, kw_only=True, slots=True)
class Budget:
    """What an owner or an account may use in a calendar day or month, across all agents."""

    period: Literal["day", "month"]
    tokens: int | None = None
    #: In US dollars.
    cost: Decimal | None = None


@dataclass(frozen=True, slots=True)
class BillingAccount:
    """Who pays for a run, such as an organization. All runs with one key share its budgets."""

    key: str
    budgets: Sequence[Budget] = ()

    def __post_init__(self) -> None:
        is_text = isinstance(self.key, str) and self.key.isprintable()
        if not (is_text and 0 < len(self.key) <= MAX_ACCOUNT_CHARS):
            raise ValueError(f"An account's key is a text of 1 to {MAX_ACCOUNT_CHARS} characters.")


@dataclass(frozen=True, slots=True)
class Cap:
    """A budget, and whose rows of the ledger it counts."""

    budget: Budget
    column: Literal["payer", "account"]
    key: str

    def check(self, begun: datetime | None = None) -> None:
        """Raise ``Refused`` if the budget is used up. A run counts where it has ``begun``."""
        budget, (start, end) = self.budget, _period(self.budget, begun)
        tokens, cost, _ = _used(self.column, self.key, start)
        out_of_tokens = budget.tokens is not None and tokens >= budget.tokens
        if out_of_tokens or (budget.cost is not None and cost >= budget.cost):
            resets = f"{formats.date_format(end, 'DATETIME_FORMAT')} {end.tzname() or ''}".strip()
            message = (
                gettext("Your account has reached its shared usage limit. It resets on %(time)s.")
                if self.column == "account"
                else gettext("You have reached your usage limit. It resets on %(time)s.")
            )
            raise Refused("over_budget", message % {"time": resets})


def check(caps: Sequence[Cap], begun: datetime | None = None) -> None:
    for cap in caps:
        cap.check(begun)


def _period(budget: Budget, at: datetime | None) -> tuple[datetime, datetime]:
    # The site's time zone: in their own, users could start a new day by changing it.
    zone = timezone.get_default_timezone() if settings.USE_TZ else None
    now = at.astimezone(zone) if at and zone else at or datetime.now(zone)
    first = now.replace(hour=0, minute=0, second=0, microsecond=0, fold=0)
    if budget.period == "day":
        return first, first + timedelta(days=1)
    first = first.replace(day=1)
    return first, (first + timedelta(days=31)).replace(day=1)


class Used(NamedTuple):
    """What some rows count toward a budget."""

    tokens: int = 0
    cost: Decimal = Decimal(0)
    rows: int = 0

    def plus(self, other: "Used") -> "Used":
        return Used(self.tokens + other.tokens, self.cost + other.cost, self.rows + other.rows)


class Subtotal(NamedTuple):
    """The sum of a period's rows up to a time, before which none will change."""

    used: Used
    until: datetime
    expires: float


_subtotals: LRUCache[tuple[str, str, datetime], Subtotal] = LRUCache(10_000)
_lock = threading.Lock()


@reset_in_child
def _unlock() -> None:
    global _lock
    _lock = threading.Lock()


def _used(column: str, key: str, start: datetime) -> Used:
    """Add up someone's rows since a time, at a cost that does not grow with their number."""
    with _lock:
        earlier = _subtotals.get((column, key, start))
    if earlier is None or earlier.expires < time.monotonic():
        earlier = Subtotal(Used(), start, time.monotonic() + REMEMBERED_SECONDS)
    later = Spend.objects.filter(**{column: key}, started_at__gte=earlier.until)
    live = Run.objects.filter(**{column: key}, live=True, started_at__gte=earlier.until)
    used = _sum(later)
    if used.rows > MANY_ROWS:
        latest = later.order_by("-started_at").values_list("started_at", flat=True)[LATEST_ROWS]
        # A run's rows have the time of its start, and change for as long as it is live.
        until = min(latest, live.aggregate(first=Min("started_at"))["first"] or latest)
        settled = earlier.used.plus(_sum(later.filter(started_at__lt=until)))
        with _lock:
            _subtotals[column, key, start] = Subtotal(settled, until, earlier.expires)
    # A run without a budget of its own enters the ledger only when it ends.
    entered = Spend.objects.filter(started_at=OuterRef("started_at"), key=OuterRef("key"))
    return earlier.used.plus(used).plus(_sum(live.filter(~Exists(entered))))


def _sum(rows: Rows) -> Used:
    sums = rows.aggregate(
        rows=Count("*"),
        tokens=Sum(F("input_tokens") + F("output_tokens")),
        known=Sum("cost"),
        unpriced_in=Sum("input_tokens", filter=Q(cost=None)),
        unpriced_out=Sum("output_tokens", filter=Q(cost=None)),
    )
    sums = {name: value or 0 for name, value in sums.items()}
    assumed = prices.at_rates(prices.ASSUMED, sums["unpriced_in"], sums["unpriced_out"])
    return Used(int(sums["tokens"]), sums["known"] + assumed, sums["rows"])
