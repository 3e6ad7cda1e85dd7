"""What tokens cost, in US dollars."""

from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from pydantic_ai.messages import ModelResponse

from conversation_kit.conf import conf

MILLION = 1_000_000
#: A million tokens in and out of a model with no known price, as a cap in money counts them.
ASSUMED = (15, 75)


def at_rates(rates: Sequence[float], input_tokens: int, output_tokens: int) -> Decimal:
    rate_in, rate_out = (Decimal(str(rate)) for rate in rates)
    return (rate_in * input_tokens + rate_out * output_tokens) / MILLION


def of(response: ModelResponse, asked_for: str = "") -> Decimal | None:
    """Return the site's price, or else the provider's, or else Pydantic AI's.

    A provider may answer under a longer name than the one that was ``asked_for``.
    """
    usage = response.usage
    for name in filter(None, [response.model_name, asked_for]):
        for key in [f"{response.provider_name}:{name}", name]:
            if key in conf.PRICES:
                return at_rates(conf.PRICES[key], usage.input_tokens, usage.output_tokens)
    return listed(response)


def listed(response: ModelResponse) -> Decimal | None:
    if response.usage.cost is None:
        with suppress(LookupError, ValueError):
            return response.cost().total_price
    return response.usage.cost
