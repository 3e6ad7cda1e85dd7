"""Writing down what was spent outside a run's own requests."""

from typing import Any

from django.contrib.auth import get_user_model
from pydantic_ai.usage import RequestUsage, RunUsage

from conversation_kit.db.transactions import write_transaction
from conversation_kit.models import Run, Spend, Thread
from conversation_kit.text.cleaning import database_safe

MAX_MODEL_CHARS = 200


def columns(model: str, usage: RequestUsage | RunUsage) -> dict[str, Any]:
    return {
        "model": database_safe(model)[:MAX_MODEL_CHARS],
        "input_tokens": usage.input_tokens,
        "cache_read_tokens": usage.cache_read_tokens,
        "output_tokens": usage.output_tokens,
        "cost": usage.cost,
    }


def beside(run: Run, **used: Any) -> Spend:
    """Return an unsaved spend that counts wherever the run does."""
    shared = ["thread_id", "owner_id", "payer", "account", "agent"]
    return Spend(**{name: getattr(run, name) for name in shared}, **used)


def save(spend: Spend) -> None:
    """Save a spend, also if its thread or its owner has been deleted meanwhile."""
    with write_transaction():
        thread = Thread.objects.filter(pk=spend.thread_id).select_for_update()
        if spend.thread_id and not thread.values_list("pk"):
            owners = get_user_model()._base_manager.using(thread.db)
            spend.thread = None
            spend.owner = (
                owners.filter(pk=spend.owner_id).first() if spend.owner_id is not None else None
            )
        spend.save(force_insert=True)
