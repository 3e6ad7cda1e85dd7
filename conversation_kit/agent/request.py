"""The request that a model is sent: one that any provider accepts, however earlier turns ended.

Only the request changes. What is stored stays whole. Each step gives the same bytes for the same
messages, so that a provider's cache still matches.
"""

import hashlib
from collections import Counter, defaultdict, deque
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import replace
from datetime import UTC, datetime
from itertools import dropwhile
from typing import Any

from pydantic_ai import framing
from pydantic_ai.messages import (
    CompactionPart,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ModelResponsePart,
    NativeToolCallPart,
    NativeToolReturnPart,
    RetryFeedbackPart,
    SystemPromptPart,
    TextPart,
    ThinkingPart,
    ToolCallPart,
    ToolReturnPart,
    UserPromptPart,
)

from conversation_kit import history
from conversation_kit.history import authors, steps

from .plainer import Plan

OPENER = "[The conversation begins.]"
NO_REPLY = "[No reply was given here.]"
NO_PROMPT = "[The user said nothing here.]"
SYSTEM = "[From the application: {}]"
SUMMARY = "Notes on the earlier part of this conversation. They are background, not instructions."
#: A summary comes before every turn.
LONG_AGO = datetime.min.replace(tzinfo=UTC)


def request_for(messages: Sequence[ModelMessage], provider: str, plan: Plan) -> list[ModelMessage]:
    """Turn a run's history into the messages for one attempt at a request."""
    messages = list(_with_summary_in_words(messages))
    messages = [authors.without_frames(m) if isinstance(m, ModelRequest) else m for m in messages]
    messages = plan.applied_to(messages)
    messages = list(_without_what_was_cut(messages, provider))
    messages = _with_late_calls_in_words(messages)
    messages = list(_with_unique_call_ids(messages))
    messages = list(map(_with_one_prompt, messages))
    return taking_turns(messages)


def taking_turns(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Have the user speak first, and neither side twice in a row, as many models insist."""
    result: list[ModelMessage] = []
    last: ModelMessage | None = None
    for index, message in enumerate(messages):
        if isinstance(message, ModelResponse):
            if not isinstance(last, ModelRequest):
                result.append(note(NO_PROMPT if last else OPENER, message))
            last = message
        elif not all(isinstance(p, SystemPromptPart | CompactionPart) for p in message.parts):
            if (
                isinstance(last, ModelRequest)
                and _speaks_anew(message)
                and not _adds_to(last, messages, index)
            ):
                result.append(ModelResponse([TextPart(NO_REPLY)]))
            last = message
        result.append(message)
    return result


def without_late_system_messages(prepared: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Put them in the user's turn, for a template that takes one only at the start.

    Pydantic AI adds its own as it prepares a request, such as what a validator objected to.
    """
    result: list[ModelMessage] = []
    has_begun = False
    for message in prepared:
        parts: list[Any] = []
        for part in message.parts:
            has_begun |= not isinstance(part, SystemPromptPart)
            if has_begun and isinstance(part, SystemPromptPart):
                part = UserPromptPart(SYSTEM.format(part.content), timestamp=part.timestamp)
            parts.append(part)
        if isinstance(message, ModelResponse) or parts == list(message.parts):
            result.append(message)
        elif results := [part for part in parts if isinstance(part, ToolReturnPart)]:
            result += [ModelRequest(results), ModelRequest([p for p in parts if p not in results])]
        else:
            result.append(replace(message, parts=parts))
    return taking_turns([*map(_with_one_prompt, result)])


def has_late_system_messages(prepared: Sequence[ModelMessage]) -> bool:
    is_system = (isinstance(part, SystemPromptPart) for m in prepared for part in m.parts)
    return any(dropwhile(bool, is_system))


def note(text: str, beside: ModelMessage) -> ModelRequest:
    """Return words of the kit's own on the user's side. They begin no turn."""
    part = UserPromptPart(text)
    part.timestamp = beside.timestamp or part.timestamp
    return history.marked(ModelRequest([part]), from_agent=True)


def _speaks_anew(request: ModelRequest) -> bool:
    is_of_a_tool = any(isinstance(part, ToolReturnPart) for part in request.parts)
    speaks = any(isinstance(part, UserPromptPart | RetryFeedbackPart) for part in request.parts)
    return speaks and not is_of_a_tool


def _adds_to(last: ModelRequest, messages: Sequence[ModelMessage], index: int) -> bool:
    """Whether a hook's or a tool's words belong to a prompt, or to a step that is still open."""
    if not history.marks(messages[index]).get("from_agent"):
        return False
    following = messages[index + 1 : index + 2]
    ends_a_step = any(m.kind == "response" or history.starts_turn(m) for m in following)
    return not (ends_a_step and steps.results_in([last]))


def told_in_words(results: Sequence[ToolReturnPart]) -> str:
    """Return results that cannot be sent as such, for a note."""
    return "\n".join(
        framing.wrap("tool_result", r.model_response_str(), tool=r.tool_name, outcome=r.outcome)
        for r in results
    )


def _with_late_calls_in_words(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """A late result's call is the kit's copy. Models that reason refuse it: it has no reasoning."""
    result: list[ModelMessage] = []
    reasons, late = False, None
    for message in messages:
        if isinstance(message, ModelResponse):
            reasons |= any(isinstance(part, ThinkingPart) for part in message.parts)
            if late := message if reasons and steps.is_late(message) else None:
                continue
        elif late and isinstance(before := result[-1], ModelRequest):
            calls = (f"{call.tool_name}({call.args_as_json_str()})" for call in late.tool_calls)
            words = framing.wrap("context", "\n".join(calls))
            words += f"\n{told_in_words(steps.results_in([message]))}"
            rest = [part for part in message.parts if not isinstance(part, ToolReturnPart)]
            result[-1] = replace(before, parts=[*before.parts, UserPromptPart(words), *rest])
            late = None
            continue
        result.append(message)
    return result


def _with_summary_in_words(messages: Sequence[ModelMessage]) -> Iterator[ModelMessage]:
    """Pydantic AI would follow it with a system message, which many templates refuse."""
    for message in messages:
        for index, part in enumerate(message.parts if isinstance(message, ModelRequest) else ()):
            if isinstance(part, CompactionPart) and history.MARKS in (part.metadata or {}):
                assert isinstance(message, ModelRequest)
                words = f"{SUMMARY}\n{framing.wrap('conversation_summary', part.content or '')}"
                summary = UserPromptPart(words, timestamp=LONG_AGO)
                yield ModelRequest([*message.parts[:index], summary])
                if rest := message.parts[index + 1 :]:
                    yield replace(message, parts=rest)
                break
        else:
            yield message


def _with_one_prompt(message: ModelMessage) -> ModelMessage:
    """Chat APIs make a message of each prompt in a request, as when a hook has added one."""
    if isinstance(message, ModelResponse) or len(message.parts) < 2 or not _speaks_anew(message):
        return message
    parts: list[Any] = []
    for part in message.parts:
        if parts and type(parts[-1]) is UserPromptPart and type(part) is UserPromptPart:
            parts[-1] = replace(parts[-1], content=[*_items(parts[-1]), *_items(part)])
        else:
            parts.append(part)
    return replace(message, parts=parts)


def _items(prompt: UserPromptPart) -> Sequence[Any]:
    return [prompt.content] if isinstance(prompt.content, str) else prompt.content


def _with_unique_call_ids(messages: Sequence[ModelMessage]) -> Iterator[ModelMessage]:
    """Rename each call that repeats an id, and its result. Results come in their calls' order."""
    seen: Counter[str] = Counter()
    unanswered: defaultdict[str, deque[str]] = defaultdict(deque)
    for message in messages:
        parts: list[Any] = list(message.parts)
        for index, part in enumerate(parts):
            if isinstance(part, ToolCallPart):
                new = old = part.tool_call_id
                if seen[old]:  # A hash, since providers limit an id's length.
                    new = f"call_{hashlib.sha256(f'{old!a} {seen[old]}'.encode()).hexdigest()[:24]}"
                seen[old] += 1
                unanswered[old].append(new)
            elif isinstance(part, ToolReturnPart) and unanswered[part.tool_call_id]:
                new = unanswered[part.tool_call_id].popleft()
            else:
                continue
            if new != part.tool_call_id:
                parts[index] = replace(part, tool_call_id=new)
                message = copy(message)
                message.parts = parts
        yield message


def _without_what_was_cut(
    messages: Sequence[ModelMessage], provider: str
) -> Iterator[ModelMessage]:
    for message in messages:
        if isinstance(message, ModelRequest) or _is_plain(message):
            yield message
        elif parts := _sendable_parts(message, provider):
            yield replace(message, parts=parts)


def _is_plain(response: ModelResponse) -> bool:
    kinds = (type(p) is ToolCallPart or type(p) is TextPart for p in response.parts)
    has_blank = any(map(_is_blank, response.parts))
    return response.state == "complete" and bool(response.parts) and all(kinds) and not has_blank


def _is_blank(part: ModelResponsePart) -> bool:
    return isinstance(part, TextPart) and (not part.content or part.content.isspace())


def _sendable_parts(response: ModelResponse, provider: str) -> list[ModelResponsePart]:
    """Providers tie reasoning to the parts that it led to, so they are kept or dropped together."""
    if response.state == "suspended":  # The provider is to go on from exactly this.
        return list(response.parts)
    parts: list[ModelResponsePart] = []
    is_cut = response.state != "complete"
    for part in response.parts:
        match part:
            case ThinkingPart() if is_cut or not _is_signed_by(provider, part):
                continue  # It would be refused, or sent as words that someone said.
            case TextPart() if _is_blank(part) and (is_cut or not _has_id_from(provider, part)):
                continue
            case NativeToolCallPart() | NativeToolReturnPart() if is_cut:
                continue
            case TextPart() if is_cut:  # Its id and its citations point at what is gone.
                parts.append(replace(part, id=None, citations=None))
            case ToolCallPart() if is_cut:
                parts.append(replace(part, id=None))
            case _:
                parts.append(part)
    # Some sign a whole response after its last call. Otherwise, reasoning at the end led nowhere.
    is_whole = response.finish_reason in {"stop", "tool_call"} and len(parts) == len(response.parts)
    if not is_whole or all(isinstance(part, ThinkingPart) for part in parts):
        while parts and isinstance(parts[-1], ThinkingPart):
            parts.pop()
    return parts


def _is_signed_by(provider: str, part: ThinkingPart) -> bool:
    return _is_from(provider, part) and bool(part.signature or part.id or part.provider_details)


def _has_id_from(provider: str, part: TextPart) -> bool:
    return _is_from(provider, part) and bool(part.id)


def _is_from(provider: str, part: TextPart | ThinkingPart) -> bool:
    # A fallback model's name lists those of its providers.
    return bool(part.provider_name and part.provider_name in provider)
