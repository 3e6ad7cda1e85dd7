"""What a run hands to the agent's call."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from pydantic_ai import DeferredToolResults, ToolApproved, ToolDenied, ToolFailed
from pydantic_ai.messages import ModelMessage, UserPromptPart

from conversation_kit import history
from conversation_kit.broadcast.checkpoints import Progress
from conversation_kit.models import Approval, Run
from conversation_kit.requests import RunRequest

DENIED = "The tool call was denied."


@dataclass(frozen=True, kw_only=True, slots=True)
class Claim:
    """A committed run, with all that executing it needs."""

    run: Run
    request: RunRequest
    #: The stored messages that the run continues from.
    past: Sequence[ModelMessage]
    #: What the run begins with: any seed, results for calls left open, the prompt, and any
    #: steps carried over from an earlier answer to it.
    opening: Sequence[ModelMessage] = ()
    #: On a resumed run, the calls that the thread was paused on, with their decisions.
    calls: Sequence[Approval] = ()
    #: The thread's calls that go on waiting.
    pending: Sequence[Approval] = ()
    #: On a later attempt, the calls that earlier ones began.
    earlier: Progress = field(default_factory=Progress)

    @property
    def prompt(self) -> UserPromptPart | None:
        """The prompt, if the run goes on from there and not from a tool's result."""
        return history.prompt_of(self.opening[-1]) if self.opening else None

    @property
    def still_waiting(self) -> bool:
        """Whether nothing is for the model, and the thread stays paused."""
        if self.run.kind == Run.Kind.ANSWER:
            return not (self.opening or self.calls)
        return any(not call.set_aside for call in self.pending)


def decided_results(calls: Sequence[Approval]) -> DeferredToolResults:
    answers = DeferredToolResults()
    for call in calls:
        if metadata := json.loads(call.metadata):
            answers.metadata[call.tool_call_id] = metadata
        if call.decision == Approval.Decision.ANSWERED:
            answers.calls[call.tool_call_id] = call.reply
        elif call.decision == Approval.Decision.FAILED:
            answers.calls[call.tool_call_id] = ToolFailed(call.reply)
        elif call.decision == Approval.Decision.APPROVED:
            edited = json.loads(call.edited_arguments) if call.edited_arguments else None
            answers.approvals[call.tool_call_id] = ToolApproved(override_args=edited)
        else:
            answers.approvals[call.tool_call_id] = ToolDenied(call.reply or DENIED)
    return answers
