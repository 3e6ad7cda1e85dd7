"""What a run used, for the usage page and for budgets."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import Any

from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.usage import RequestUsage, RunUsage

from conversation_kit.history import marks, transcript
from conversation_kit.text.cleaning import database_safe

CHARACTERS_PER_TOKEN = 4


def spent(
    past: Sequence[ModelMessage],
    added: Sequence[ModelMessage],
    measured: RunUsage | None,
    abandoned: bool,
) -> dict[str, Any]:
    """Return a run's usage as ``Run`` fields. ``measured`` includes sub-agents, when known."""
    paid_now = (m for m in added if m.run_id and not marks(m).get("carried"))
    responses = [message for message in paid_now if isinstance(message, ModelResponse)]
    usages: list[RunUsage | RequestUsage] = [measured] if measured else [r.usage for r in responses]
    if responses and responses[-1].state != "complete" and not responses[-1].usage.output_tokens:
        # Providers report usage at a stream's end, and stopping early must not be free.
        usages.append(_estimate(responses[-1], [*past, *added]))
    elif abandoned and added and not responses:  # Nor is stopping before the first token.
        earlier = (
            message for message in reversed([*past, *added]) if isinstance(message, ModelResponse)
        )
        silence = replace(next(earlier, ModelResponse([])), parts=[], usage=RequestUsage())
        usages.append(_estimate(silence, [*past, *added]))
    costs = [usage.cost for usage in usages if usage.total_tokens]
    known = [cost for cost in costs if cost is not None]
    models = [response.model_name for response in responses if response.model_name]
    return {
        "model": database_safe(models[-1])[:200] if models else "",
        "input_tokens": sum(usage.input_tokens for usage in usages),
        "cache_read_tokens": sum(usage.cache_read_tokens for usage in usages),
        "output_tokens": sum(usage.output_tokens for usage in usages),
        "cost": sum(known, Decimal(0)) if known or not costs else None,
    }


def _estimate(response: ModelResponse, messages: Sequence[ModelMessage]) -> RequestUsage:
    usage = RequestUsage(output_tokens=_tokens(response))
    if not response.usage.input_tokens:
        for message in reversed(messages):
            if isinstance(message, ModelResponse) and message.usage.input_tokens:
                usage.input_tokens += message.usage.total_tokens  # It covers all before it.
                break
            if message is not response:
                usage.input_tokens += _tokens(message)
    if response.model_name:
        with suppress(LookupError, ValueError):  # An unknown price stays unknown.
            usage.cost = replace(response, usage=usage).cost().total_price
    return usage


def _tokens(message: ModelMessage) -> int:
    entries = (transcript.entry_for(part, staff=True) for part in message.parts)
    characters = sum(len(entry.text) for entry in entries if entry)
    return -(-characters // CHARACTERS_PER_TOKEN)
