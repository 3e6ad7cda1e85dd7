"""What a run's sub-agents used. The run's own figures include it, and are under its own model."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any

from pydantic_ai import capture_run_conversation
from pydantic_ai.messages import ModelMessage, ModelResponse
from pydantic_ai.usage import RunUsage

from conversation_kit.models import Run, Spend

from . import recording

TOKENS = ["input_tokens", "cache_read_tokens", "output_tokens"]


class Delegation:
    """Notes the responses of the agents that a run's tools call."""

    def __init__(self) -> None:
        self._responses: list[ModelResponse] = []

    @contextmanager
    def watching(self, own_run_id: str | None) -> Iterator[None]:
        """Wrap one tool call. Pydantic AI shows only the first agent that runs inside it."""
        with capture_run_conversation() as captured:
            try:
                yield
            finally:
                messages = captured.conversation.messages if captured.conversation else []
                if messages and (run_id := messages[-1].run_id) != own_run_id:
                    self._responses += _responses(m for m in messages if m.run_id == run_id)

    def total(self, measured: RunUsage, own: Iterable[ModelMessage]) -> RunUsage:
        """Return the run's whole usage. ``measured`` has only sub-agents given ``ctx.usage``."""
        if not self._responses:
            return measured
        mine = _sum(_responses(own))
        seen = mine + _sum(self._responses)
        total = copy(measured) if measured.total_tokens >= seen.total_tokens else seen
        if mine.total_tokens and mine.cost is None:
            total.cost = None  # A sub-agent's price must not pass for the whole run's.
        return total

    def by_model(self, measured: RunUsage, own: Iterable[ModelMessage]) -> dict[str, RunUsage]:
        names = {response.model_name or "" for response in self._responses}
        used = {n: _sum(r for r in self._responses if (r.model_name or "") == n) for n in names}
        if used and (unseen := measured - _sum([*_responses(own), *self._responses])).requests > 0:
            used[""] = used.get("", RunUsage()) + unseen
        return used


def refiled(run: Run, spent: Mapping[str, Any], used: Mapping[str, RunUsage]) -> list[Spend]:
    """Move usage to the models that had it: each gets a row, and the run's model its negative."""
    rows = []
    for model, usage in used.items():
        moved = recording.columns(model, usage)
        taken = {name: -moved[name] for name in TOKENS}
        cost = -usage.cost if usage.cost and spent["cost"] is not None else None
        for columns in [moved, {**taken, "model": spent["model"], "cost": cost}]:
            rows.append(recording.beside(run, started_at=run.started_at, **columns))
    return rows


def _responses(messages: Iterable[ModelMessage]) -> list[ModelResponse]:
    return [message for message in messages if isinstance(message, ModelResponse)]


def _sum(responses: Iterable[ModelResponse]) -> RunUsage:
    total = RunUsage()
    for response in responses:
        total.incr(response.usage)
        total.requests += 1
    return total
