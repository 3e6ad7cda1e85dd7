"""Reading the usage page's figures from Python, and adding to them."""

import uuid
from dataclasses import asdict, replace
from datetime import date, datetime, timedelta
from decimal import Decimal
from typing import Any, Literal

from asgiref.sync import sync_to_async
from django.db.models import F
from pydantic_ai.messages import ModelResponse
from pydantic_ai.usage import RequestUsage

from .billing import ledger, recording
from .billing.budgets import BillingAccount
from .billing.ledger import GROUPS, Rows, Total
from .db.dates import midnight
from .exceptions import ThreadNotFound
from .identity import Identity, User
from .models import Run, Spend
from .models.runs import answers

__all__ = ["Total", "arecord", "record", "total", "totals"]


def total(**filters: Any) -> Total:
    """Add up usage. The filters are ``since``, ``until``, and what ``totals`` can group by."""
    return ledger.total(_rows(**filters))


def totals(by: Literal["account", "user", "agent", "model"], **filters: Any) -> dict[Any, Total]:
    """Add up usage for each account, user's primary key, agent or model, the largest first."""
    if by not in GROUPS:
        raise ValueError(f"by is one of {list(GROUPS)}, not {by!r}.")
    return ledger.by(_rows(**filters), F(GROUPS[by]))


def record(
    *,
    model: str,
    input_tokens: int = 0,
    output_tokens: int = 0,
    cost: Decimal | None = None,
    thread_id: str | uuid.UUID | None = None,
    user: User = None,
    account: str | None = None,
) -> None:
    """Count something else, such as a search or an embedding, toward usage and budgets.

    With ``thread_id`` it counts for the user, account and agent of that thread's latest run.
    """
    if not all(type(count) is int and count >= 0 for count in (input_tokens, output_tokens)):
        raise ValueError("Tokens are whole numbers, and not negative.")
    price = None if cost is None else Decimal(str(cost))
    if price is not None and not (price.is_finite() and 0 <= price < 10**10):
        raise ValueError("cost is an amount of US dollars, and not negative.")
    used = RequestUsage(input_tokens=input_tokens, output_tokens=output_tokens)
    use = recording.Use.of(ModelResponse([], model_name=model, usage=used))
    if price is not None:
        use = replace(use, cost=price)
    if thread_id is None:
        spend = Spend(**asdict(use))
    elif run := _latest_run(str(thread_id)):
        spend = recording.beside(run, use)
    else:
        raise ThreadNotFound(str(thread_id))
    if user is not None:
        spend.owner_id, spend.payer = user.pk, Identity(user=user).payer
    if account is not None:
        spend.account = BillingAccount(account).key
    recording.save(spend)


async def arecord(**arguments: Any) -> None:
    """The async form of ``record``."""
    await sync_to_async(record)(**arguments)


def _latest_run(thread_id: str) -> Run | None:
    runs = answers().filter(thread=thread_id).defer("prompt", "checkpoint")
    # A prompt that was refused after it had waited leaves a run that nobody pays for.
    return runs.exclude(payer="", account="").last() or runs.last()


def _rows(*, since: date | None = None, until: date | None = None, **exact: Any) -> Rows:
    if unknown := exact.keys() - GROUPS.keys():
        raise TypeError(f"Usage cannot be filtered by {', '.join(sorted(unknown))}.")
    rows = Spend.objects.filter(**{GROUPS[name]: value for name, value in exact.items()})
    if since is not None:
        start = since if isinstance(since, datetime) else midnight(since)
        rows = rows.filter(started_at__gte=start)
    if until is not None:
        end = until if isinstance(until, datetime) else midnight(until + timedelta(days=1))
        rows = rows.filter(started_at__lt=end)
    return rows
