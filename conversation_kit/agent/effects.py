"""What a run's calls may have done.

Models reuse call ids, so an id stands for a call only until its result is in the conversation.
From then on the effect is a mark on the message that holds that result.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

from pydantic_ai import ToolDefinition
from pydantic_ai.messages import ModelMessage, ToolReturnPart

from conversation_kit.broadcast.checkpoints import Effect, Progress
from conversation_kit.history import steps


class Effects:
    """The effect of each call that has begun."""

    def __init__(self, earlier: Mapping[str, Effect]) -> None:
        #: The calls of the open step, by id.
        self.begun = dict(earlier)
        self._ended: dict[tuple[str, datetime], Effect | None] = {}

    def follow(self, messages: Sequence[ModelMessage]) -> None:
        """Call between steps, with all of the run's messages."""
        for result in steps.results_in(messages):
            if (key := (result.tool_call_id, result.timestamp)) not in self._ended:
                self._ended[key] = self.begun.pop(result.tool_call_id, None)

    def of(self, result: ToolReturnPart) -> Effect | None:
        key = result.tool_call_id, result.timestamp
        return self._ended.get(key, self.begun.get(result.tool_call_id))

    def awaits_lasting(self, results: Sequence[ToolReturnPart]) -> bool:
        """Whether an approved or destructive call has begun, and has none of these results."""
        ended = {result.tool_call_id for result in results}
        return any(kind == "lasting" and key not in ended for key, kind in self.begun.items())

    def progress(self, messages: Sequence[ModelMessage]) -> Progress:
        marked = [steps.marked_if_lasting(message, self._lasts) for message in messages]
        return Progress(marked, dict(self.begun))

    def _lasts(self, result: ToolReturnPart) -> bool:
        effect = self.of(result)
        return effect == "lasting" or (effect == "atomic" and result.outcome == "success")


def effect_of(tool: ToolDefinition, approved: bool) -> Effect:
    hints = tool.annotations
    if approved or (hints and hints.destructive and not hints.read_only):
        return "lasting"
    # An MCP server's hints about itself are also in the tool's metadata, and do not count.
    is_the_sites_word = not (tool.metadata or {}).get("annotations")
    if hints and (hints.idempotent or hints.read_only) and is_the_sites_word:
        return "repeatable"
    return "once"
