"""Sums of the ledger, which is the table of ``Spend``. Every total comes from here."""

from dataclasses import dataclass, fields
from decimal import Decimal
from typing import Any

from django.db.models import Count, Expression, F, Q, QuerySet, Sum

Rows = QuerySet[Any]

#: What usage can be grouped by, and the column that holds it.
GROUPS = {"account": "account", "user": "owner", "agent": "agent", "model": "model"}
HAS_NO_PRICE = Q(cost=None) & (Q(input_tokens__gt=0) | Q(output_tokens__gt=0))
SUMS = {
    "runs": Sum("runs"),
    "input_tokens": Sum("input_tokens"),
    "cache_read_tokens": Sum("cache_read_tokens"),
    "output_tokens": Sum("output_tokens"),
    "cost": Sum("cost"),
    "unpriced": Count("pk", filter=HAS_NO_PRICE),
    "estimated": Count("pk", filter=Q(estimated=True)),
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Total:
    """What some runs used, with their sub-agents and whatever else was recorded."""

    runs: int = 0
    input_tokens: int = 0
    #: The part of the input that came from the provider's cache.
    cache_read_tokens: int = 0
    output_tokens: int = 0
    #: In US dollars, of the part whose price is known.
    cost: Decimal = Decimal(0)
    #: How many entries have no known price. A run has one for each model that it used.
    unpriced: int = 0
    #: How many hold tokens that the provider did not report.
    estimated: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Total") -> "Total":
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        return Total(**sums)


def total(rows: Rows) -> Total:
    return _total(rows.aggregate(**_sums()))


def by(rows: Rows, group: F | Expression) -> dict[Any, Total]:
    """Return the total for each value of an expression, the most tokens first."""
    groups = rows.order_by().values(label=group).annotate(**_sums())
    totals = [(row.pop("label"), _total(row)) for row in groups]
    return dict(sorted(totals, key=lambda pair: (-pair[1].tokens, str(pair[0]))))


def _sums() -> dict[str, Any]:
    return {f"sum_{name}": sql for name, sql in SUMS.items()}  # None may take a column's name.


def _total(row: dict[str, Any]) -> Total:
    return Total(**{name.removeprefix("sum_"): value for name, value in row.items() if value})
