"""A client's frames as requests. This module knows their shapes, and none of the rules."""

import json
import re
import uuid
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal

from ag_ui import core
from django.template.defaultfilters import filesizeformat
from django.utils.translation import gettext
from pydantic import BaseModel, Field, StrictBool, ValidationError
from pydantic_ai.messages import ModelMessage, ModelRequest, ToolReturnPart
from pydantic_ai.ui.ag_ui import AGUIAdapter

from conversation_kit import history
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused
from conversation_kit.history import seeds, transcript
from conversation_kit.requests import Decision, RunRequest, Untrusted
from conversation_kit.text.cleaning import fix_surrogates

MAX_DEPTH = 64
CLIENT_ID = re.compile(r"[!-~]{1,128}")


@dataclass(frozen=True, slots=True)
class Stop:
    """Asks to stop a run or withdraw a waiting prompt. Without an id, the live run."""

    run_id: str | None


class Ping:
    """Asks for a sign of life."""


class Read:
    """Says that the owner has seen the thread as it is now."""


class Options(BaseModel):
    """What either form may ask for. The full form has them in ``forwardedProps``."""

    retry: StrictBool = False
    if_busy: Literal["refuse", "queue"] = Field(default="refuse", alias="ifBusy")
    latest: str = ""


class ShortForm(BaseModel):
    """A request without the chat so far."""

    prompt: str = ""
    history: list[Any] | None = None
    replace: str = ""
    model: str | None = None
    attachments: list[uuid.UUID] = []
    resume: list[core.ResumeEntry] = []


class DecisionPayload(BaseModel):
    """The payload of an answer to an approval."""

    approved: StrictBool
    reason: str | None = None
    edited_args: dict[str, Any] | None = Field(default=None, alias="editedArgs")


def parse(text: str | bytes) -> dict[str, Any]:
    """Parse a client's JSON object, with broken characters mended."""
    if len(text if isinstance(text, bytes) else text.encode()) > conf.MAX_REQUEST_BYTES:
        message = gettext("The request is larger than %(limit)s.")
        raise Refused("too_large", message % {"limit": filesizeformat(conf.MAX_REQUEST_BYTES)})
    if not text.strip():
        raise _invalid("The frame is empty")
    try:
        data = _without_surrogates(json.loads(text))
    except RecursionError:
        raise _invalid(f"The JSON is nested more than {MAX_DEPTH} levels deep") from None
    except ValueError as error:
        raise _invalid(f"The frame is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise _invalid("The frame is not a JSON object")
    return data


def run_id_of(data: dict[str, Any]) -> str | None:
    run_id = data.get("runId")
    if run_id is not None and not (isinstance(run_id, str) and CLIENT_ID.fullmatch(run_id)):
        raise _invalid("runId must be 1 to 128 printable ASCII characters, without spaces")
    return run_id


def decode(data: dict[str, Any], blank: RunRequest) -> RunRequest | Stop | Ping | Read:
    """Decode a frame. ``blank`` holds what the transport knows: thread, identity and agent."""
    match data.get("type"):
        case "ping":
            return Ping()
        case "read":
            return Read()
        case "stop":
            return Stop(run_id_of(data))
        case None:
            return decode_run(data, blank)
    raise _invalid('The frame\'s type is none of "stop", "ping" and "read"')


def decode_run(data: dict[str, Any], blank: RunRequest) -> RunRequest:
    request = replace(blank, run_id=run_id_of(data) or blank.run_id)
    with _refusing_bad_messages():
        if "messages" in data:
            form = core.RunAgentInput.model_validate(data)
            return _full_form(form, data["messages"], _with_options(request, form.forwarded_props))
        if data.keys() & {"prompt", "replace", "attachments", "resume"}:
            return _short_form(ShortForm.model_validate(data), _with_options(request, data))
    raise _invalid('The frame has neither "prompt" nor "messages"')


@contextmanager
def _refusing_bad_messages() -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise _invalid(history.describe(error)) from None
    except (ValueError, TypeError, KeyError):  # From Pydantic AI's own checks, quoting the input.
        raise _invalid("A message in the request cannot be read") from None


def _with_options(request: RunRequest, sent: object) -> RunRequest:
    if not isinstance(sent, dict):
        return request
    return replace(request, **dict(Options.model_validate(sent)))


def _short_form(form: ShortForm, request: RunRequest) -> RunRequest:
    if not (form.prompt.strip() or form.replace or form.attachments or form.resume):
        raise Refused("invalid", gettext("The message is empty."))
    said = [*map(_said_in_parts, form.history or ())]
    load = _refusing_bad_messages()(history.load)  # In one piece, so that an error has its place.
    return replace(
        request,
        prompt=form.prompt,
        replace=form.replace,
        model_choice=form.model or "",
        attachments=form.attachments,
        decisions=[_decision(entry) for entry in form.resume],
        untrusted=Untrusted(history=seeds.lazy(said, [form.history], load)),
    )


def _full_form(form: core.RunAgentInput, sent: list[Any], request: RunRequest) -> RunRequest:
    if form.thread_id != request.thread_id:
        raise _invalid("threadId names another thread than this connection's")
    # The new turn is the last user message, if no answer follows it. The rest is history.
    messages = list(form.messages)
    spoken = [m for m in messages if m.role in {"user", "assistant", "tool"}]
    items: Sequence[Any] = ()
    if spoken and isinstance(turn := spoken[-1], core.UserMessage):
        sent = [raw for raw, message in zip(sent, messages, strict=True) if message is not turn]
        messages = [message for message in messages if message is not turn]
        prompts = [history.prompt_of(message) for message in _loaded(turn)]
        content = next((prompt.content for prompt in prompts if prompt), ())
        items = [content] if isinstance(content, str) else content
        request = replace(request, message_id=turn.id if CLIENT_ID.fullmatch(turn.id) else "")
    said = (_loaded(m) for m in reversed(messages) if isinstance(m, core.UserMessage))
    before = next(filter(history.prompt_of, chain.from_iterable(said)), None)
    results = (message for message in messages if isinstance(message, core.ToolMessage))
    return replace(
        request,
        prompt="\n\n".join(item for item in items if isinstance(item, str)),
        previous_prompt=None if before is None else transcript.words_and_files(before)[0],
        decisions=[_decision(entry) for entry in form.resume or ()],
        tool_results={result.tool_call_id: _result_text(result) for result in results},
        untrusted=Untrusted(
            history=seeds.lazy([*map(_said_in_content, sent)], messages, _loaded),
            files=[item for item in items if not isinstance(item, str)],
            tools=form.tools or (),
            context=form.context or (),
            state=form.state,
        ),
    )


def _said_in_content(message: dict[str, Any]) -> object:
    """What a seed may keep of an AG-UI message."""
    return message.get("content") if message.get("role") in ("user", "assistant") else None


def _said_in_parts(message: object) -> object:
    """The same for one of Pydantic AI's, not yet validated. Any other shape counts whole."""
    match message:
        case {"parts": list(parts)} if all(isinstance(part, dict) for part in parts):
            kept = ("user-prompt", "text", None)
            return [part.get("content") for part in parts if part.get("part_kind") in kept]
    return message


@_refusing_bad_messages()
def _loaded(message: core.Message) -> list[ModelMessage]:
    if isinstance(message, core.ToolMessage):  # The adapter raises if its call is absent.
        return [ModelRequest([ToolReturnPart("", "", message.tool_call_id)])]
    if isinstance(message, core.ActivityMessage):
        return []
    # ``encrypted_value`` would let the client make a message load as another kind.
    plain = message.model_copy(update={"encrypted_value": None})
    with warnings.catch_warnings(action="ignore"):
        return AGUIAdapter.load_messages([plain])


def _result_text(result: core.ToolMessage) -> str:
    content = result.content
    if not isinstance(content, str):
        content = "\n".join(part.text for part in content if isinstance(part, core.TextPart))
    return content or result.error or ""


def _decision(entry: core.ResumeEntry) -> Decision:
    if entry.status == "cancelled":
        return Decision(interrupt_id=entry.interrupt_id, approved=False)
    payload = DecisionPayload.model_validate(entry.payload)
    return Decision(
        interrupt_id=entry.interrupt_id,
        approved=payload.approved,
        reason=payload.reason or "",
        arguments=payload.edited_args,
    )


def _without_surrogates(value: Any, depth: int = 0) -> Any:
    if depth > MAX_DEPTH:
        raise RecursionError
    if isinstance(value, str):
        return fix_surrogates(value)
    if isinstance(value, list):
        return [_without_surrogates(item, depth + 1) for item in value]
    if isinstance(value, dict):
        return {
            fix_surrogates(key): _without_surrogates(item, depth + 1) for key, item in value.items()
        }
    return value


def _invalid(cause: str) -> Refused:
    return Refused("invalid", f"{cause}.")
