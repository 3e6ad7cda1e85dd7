"""Sums of runs, and how they are written."""

from decimal import Decimal

from django.db.models import Count, F, Q, Sum
from django.utils.formats import number_format
from django.utils.translation import gettext

TOKENS = Sum(F("input_tokens") + F("output_tokens"))
COST = Sum("cost")
UNPRICED = Count("pk", filter=Q(cost=None) & (Q(input_tokens__gt=0) | Q(output_tokens__gt=0)))


def number(value: int | None) -> str:
    return number_format(value or 0, force_grouping=True)


def dollars(cost: Decimal | None, unpriced: int = 0) -> str:
    """Write a cost, saying so if some of it has no known price."""
    if unpriced and not cost:
        return gettext("unknown")
    cost = cost or Decimal(0)
    places = 2 if cost >= 1 or not cost else max(4, -cost.adjusted())
    text = "$" + number_format(round(cost, places), places, force_grouping=True)
    return gettext("%(cost)s + unknown") % {"cost": text} if unpriced else text
