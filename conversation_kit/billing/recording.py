"""Writing usage into the ledger."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, fields
from decimal import Decimal
from typing import Any, Self

from django.db.models import QuerySet
from pydantic_ai.messages import ModelResponse

from conversation_kit.db.transactions import lock_thread, write_transaction
from conversation_kit.models import Run, Spend
from conversation_kit.text.cleaning import database_safe

from . import prices

MAX_MODEL_CHARS = 200
TOKENS = ["input_tokens", "cache_read_tokens", "output_tokens"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Use:
    """What one model used, in one request or in several."""

    model: str = ""
    input_tokens: int = 0
    cache_read_tokens: int = 0
    output_tokens: int = 0
    #: ``None`` if the price is unknown.
    cost: Decimal | None = Decimal(0)
    #: Whether some of it was not reported by the provider.
    estimated: bool = False

    @classmethod
    def of(cls, response: ModelResponse, asked_for: str = "", *, estimated: bool = False) -> Self:
        return cls(
            model=database_safe(response.model_name or asked_for)[:MAX_MODEL_CHARS],
            **{name: getattr(response.usage, name) for name in TOKENS},
            cost=prices.of(response, asked_for),
            estimated=estimated,
        )

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def by_model(uses: Iterable[Use]) -> list[Use]:
    """Add up each model's uses, in the order in which the models first come."""
    groups: dict[tuple[str, bool], list[Use]] = {}
    for use in uses:
        groups.setdefault((use.model, use.cost is None), []).append(use)
    return [total_of(group) for group in groups.values()]


def total_of(uses: Sequence[Use]) -> Use:
    """Add uses up under the first one's model. Others' prices never pass for its unknown one."""
    first = uses[0] if uses else Use()
    is_unpriced = first.cost is None and any(use.tokens for use in uses)
    return Use(
        model=first.model,
        **{name: sum(getattr(use, name) for use in uses) for name in TOKENS},
        cost=None if is_unpriced else sum((use.cost or Decimal(0) for use in uses), Decimal(0)),
        estimated=any(use.estimated for use in uses),
    )


def run_columns(uses: Sequence[Use]) -> dict[str, Any]:
    """Return the figures that a run shows of itself. No sum is ever made of these."""
    total = total_of(uses)
    return {name: getattr(total, name) for name in ["model", *TOKENS, "cost"]}


def enter(run: Run, uses: Sequence[Use], *, again: bool) -> None:
    """Write a run's rows, in the caller's transaction. The first model's counts the run."""
    if again:
        _rows_of(run).delete()
    rows = [beside(run, use, key=run.key, started_at=run.started_at) for use in uses or [Use()]]
    rows[0].runs = 1
    Spend.objects.bulk_create(rows)


def entered(run: Run) -> list[Use]:
    names = [field.name for field in fields(Use)]
    return [Use(**row) for row in _rows_of(run).order_by("-runs").values(*names)]


def _rows_of(run: Run) -> QuerySet[Spend]:
    return Spend.objects.filter(started_at=run.started_at, key=run.key)  # Times are indexed.


def beside(run: Run, use: Use, **columns: Any) -> Spend:
    """Return an unsaved row that counts wherever the run does."""
    shared = ["thread_id", "owner_id", "payer", "account", "agent"]
    return Spend(**{name: getattr(run, name) for name in shared}, **asdict(use), **columns)


def save(spend: Spend) -> None:
    """Save a row, also if its thread or its owner has gone meanwhile."""
    with write_transaction():
        if spend.thread_id and not lock_thread(spend.thread_id):
            spend.thread = None
            # No run names a user who has been deleted or erased.
            if not Run.objects.filter(owner=spend.owner_id).exists():
                spend.owner = None
        spend.save(force_insert=True)
