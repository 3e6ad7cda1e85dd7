"""A prompt's context stays with its question, since the user may have moved on by its answer."""

from collections.abc import Sequence

from ag_ui.core import Context
from pydantic_ai.messages import ModelRequest

from conversation_kit import history
from conversation_kit.requests import RunRequest

from . import approvals


def kept_on(question: ModelRequest, request: RunRequest) -> ModelRequest:
    if not (request.keep_context and request.context):
        return question
    return history.marked(question, context=[[c.description, c.value] for c in request.context])


def of_question(request: RunRequest) -> Sequence[Context]:
    """Return the context of the question that a request repeats, redoes or answers a call of."""
    messages, named = request.stored.messages, request.replace or request.context_of
    index = history.find_prompt(messages, named) if named else _asker(request)
    items = () if index is None else history.marks(messages[index]).get("context", ())
    return [Context(description=description, value=value) for description, value in items]


def _asker(request: RunRequest) -> int | None:
    if request.prompt.strip() or (call := approvals.answered_by(request)) is None:
        return None
    messages = request.stored.messages
    # The chat may have gone on since the call, and models reuse a call's id.
    own = [index for index, message in enumerate(messages) if message.run_id == str(call.run.key)]
    return next(history.prompts_newest_first(messages[: own[-1]] if own else messages), None)
