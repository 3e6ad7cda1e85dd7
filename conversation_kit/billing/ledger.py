"""Sums of what was used. It is in two tables: the runs, and what was spent beside them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, fields
from decimal import Decimal
from typing import Any, Self

from django.db.models import Count, Expression, F, Q, QuerySet, Sum, Value

from conversation_kit.models import Spend
from conversation_kit.models.runs import answers

Rows = QuerySet[Any]

#: What usage can be grouped by, and the column that holds it.
GROUPS = {"account": "account", "user": "owner", "agent": "agent", "model": "model"}
HAS_NO_PRICE = Q(cost=None) & (Q(input_tokens__gt=0) | Q(output_tokens__gt=0))
SUMS = {
    "runs": Count("pk"),
    "input_tokens": Sum("input_tokens"),
    "cache_read_tokens": Sum("cache_read_tokens"),
    "output_tokens": Sum("output_tokens"),
    "cost": Sum("cost"),
    "unpriced": Count("pk", filter=HAS_NO_PRICE),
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
    #: How many runs and records have no known price.
    unpriced: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Total") -> "Total":
        sums = {f.name: getattr(self, f.name) + getattr(other, f.name) for f in fields(self)}
        return Total(**sums)


@dataclass(frozen=True, slots=True)
class Ledger:
    """The same selection of both tables."""

    runs: Rows = field(default_factory=answers)
    spends: Rows = field(default_factory=Spend.objects.all)

    def __iter__(self) -> Iterator[Rows]:
        return iter([self.runs, self.spends])

    def narrowed(self, narrow: Callable[[Rows], Rows]) -> Self:
        return type(self)(*map(narrow, self))

    def filter(self, *conditions: Q, **lookups: Any) -> Self:
        return self.narrowed(lambda rows: rows.filter(*conditions, **lookups))

    def total(self) -> Total:
        sums = (_total(rows.aggregate(**_sums(rows))) for rows in self)
        return sum(sums, Total())

    def tokens_and_cost(self) -> tuple[int, Decimal]:
        """Return what a budget counts, in one query."""
        sums = {"tokens": Sum(F("input_tokens") + F("output_tokens")), "dollars": Sum("cost")}
        runs, spends = (rows.values(table=Value(1)).annotate(**sums) for rows in self)
        rows = list(runs.union(spends, all=True))
        tokens, dollars = (sum(row[name] or 0 for row in rows) for name in sums)
        return int(tokens), Decimal(dollars)

    def by(self, group: F | Expression) -> dict[Any, Total]:
        """Return the total for each value of an expression, the most tokens first."""
        totals: dict[Any, Total] = {}
        for rows in self:
            for row in rows.order_by().values(label=group).annotate(**_sums(rows)):
                label, total = row.pop("label"), _total(row)
                totals[label] = totals[label] + total if label in totals else total
        return dict(sorted(totals.items(), key=lambda pair: (-pair[1].tokens, str(pair[0]))))


def _sums(rows: Rows) -> dict[str, Any]:
    # Prefixed, because a sum may not take its column's name.
    return {f"sum_{n}": sql for n, sql in SUMS.items() if n != "runs" or rows.model is not Spend}


def _total(row: dict[str, Any]) -> Total:
    return Total(**{name.removeprefix("sum_"): value for name, value in row.items() if value})
