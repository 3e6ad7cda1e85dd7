"""Whether a request asks a stored question again, and whether that takes the old turn's place."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.utils.translation import gettext
from pydantic_ai.messages import ModelMessage, ModelResponse, UserContent

from conversation_kit import history
from conversation_kit.exceptions import Refused
from conversation_kit.history import transcript
from conversation_kit.requests import RunRequest


@dataclass(frozen=True, kw_only=True, slots=True)
class Redo:
    #: Where the stored question is.
    index: int
    text: str
    files: Sequence[UserContent]
    #: If not, the question is asked again at the end.
    replaces: bool


def redo_of(request: RunRequest, resent: int | None) -> Redo | None:
    messages = request.stored.messages
    index = history.find_prompt(messages, request.replace) if request.replace else resent
    if index is None:
        if request.replace:
            raise Refused("invalid", gettext("The message to replace is not in this chat."))
        return None
    text, files = words_and_files(messages[index])
    is_retry = request.prompt.strip() in {"", text.strip()} and index == _latest(messages)
    if not (request.replace or is_retry or _has_same_predecessor(request, index)):
        return None  # More likely an id that was used twice.
    # A retry must not make the model forget what its tools have done, or it would do it again.
    acted = any(isinstance(m, ModelResponse) and m.tool_calls for m in messages[index:])
    rejects_answer = request.replace and not history.marks(messages[-1]).get("ending")
    keeps_turn = is_retry and acted and not rejects_answer
    return Redo(index=index, text=text, files=files, replaces=not keeps_turn)


def find_resent(request: RunRequest) -> int | None:
    """AG-UI clients regenerate and edit by sending the chat up to a stored question."""
    if not request.message_id:
        return None
    return history.find_prompt(request.stored.messages, request.message_id)


def words_and_files(message: ModelMessage) -> tuple[str, list[UserContent]]:
    prompt = history.prompt_of(message)
    assert prompt
    items = [prompt.content] if isinstance(prompt.content, str) else prompt.content
    entry = transcript.entry_for(prompt)
    assert entry
    return entry.text, [item for item in items if transcript.files_in([item])]


def _latest(messages: Sequence[ModelMessage]) -> int | None:
    return next(history.prompts_newest_first(messages), None)


def _has_same_predecessor(request: RunRequest, index: int) -> bool:
    sent, stored = request.untrusted.history, request.stored.messages[:index]
    theirs, ours = _latest(sent), _latest(stored)
    if theirs is None or ours is None:
        return False
    return words_and_files(sent[theirs])[0] == words_and_files(stored[ours])[0]
