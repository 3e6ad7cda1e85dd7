"""How sums of usage are written."""

from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from django.utils.formats import number_format
from django.utils.translation import gettext

from conversation_kit.billing.ledger import Total


@dataclass(frozen=True, slots=True)
class Line:
    """A total, and what it is the total of."""

    label: Any
    total: Total
    #: Where the usage page shows this line alone.
    url: str = ""

    @property
    def tokens(self) -> int:
        return self.total.tokens

    @property
    def cost(self) -> Decimal:
        return self.total.cost

    @property
    def written(self) -> dict[str, str]:
        return {
            "runs": number(self.total.runs),
            "tokens": ("≈" if self.total.estimated else "") + number(self.tokens),
            "cost": dollars(self.cost, self.total.unpriced),
        }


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
