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
from conversation_kit.transports import sizes

CLIENT_ID = re.compile(r"[!-~]{1,128}")


@dataclass(frozen=True, slots=True)
class Stop:
    """Asks to stop a run or withdraw a waiting prompt. Without an id, the live run."""

    run_id: str | None


@dataclass(frozen=True, slots=True)
class Withdraw:
    """Asks to take a waiting prompt back, and to be told whether that was in time."""

    run_id: str


@dataclass(frozen=True, slots=True)
class Promote:
    """Asks to stop the live answer, and start this waiting prompt next."""

    run_id: str


class Ping:
    """Asks for a sign of life."""


class Read:
    """Says that the owner has seen the thread as it is now."""


Command = Stop | Withdraw | Promote | Ping | Read


class Options(BaseModel):
    """What either form may ask for. The full form has them in ``forwardedProps``."""

    retry: StrictBool = False
    if_busy: Literal["refuse", "queue"] = Field(default="refuse", alias="ifBusy")
    latest: str = ""


class FullForm(core.RunAgentInput):
    """AG-UI's request, whose validation ends at the first wrong message."""

    messages: list[core.Message] = Field(fail_fast=True)


class ToolResult(BaseModel):
    """What one of the client's tools returned or, with ``error``, why it did not."""

    tool_call_id: str = Field(alias="toolCallId")
    content: str = ""
    error: str = ""


class ShortForm(BaseModel):
    """A request without the chat so far."""

    prompt: str = ""
    history: list[Any] | None = None
    replace: str = ""
    model: str | None = None
    attachments: list[uuid.UUID] = []
    resume: list[core.ResumeEntry] = []
    context: list[core.Context] = []
    context_of: str = Field(default="", alias="contextOf")
    tools: list[core.Tool] = []
    results: list[ToolResult] = []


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
        data = json.loads(text)
    except RecursionError:
        raise sizes.too_deep() from None
    except ValueError as error:
        raise _invalid(f"The frame is not valid JSON: {error}") from None
    if not isinstance(data, dict):
        raise _invalid("The frame is not a JSON object")
    sizes.check(data)
    written = json.dumps(data, ensure_ascii=False)
    return data if (mended := fix_surrogates(written)) == written else dict(json.loads(mended))


def run_id_of(data: dict[str, Any]) -> str | None:
    run_id = data.get("runId")
    if run_id is not None and not (isinstance(run_id, str) and CLIENT_ID.fullmatch(run_id)):
        raise _invalid("runId must be 1 to 128 printable ASCII characters, without spaces")
    return run_id


def decode(data: dict[str, Any], blank: RunRequest) -> RunRequest | Command:
    """Decode a frame. ``blank`` holds what the transport knows: thread, identity and agent."""
    match data.get("type"):
        case "ping":
            return Ping()
        case "read":
            return Read()
        case "stop":
            return Stop(run_id_of(data))
        case "withdraw":
            return Withdraw(_waiting_id(data))
        case "promote":
            return Promote(_waiting_id(data))
        case None:
            return decode_run(data, blank)
    raise _invalid('The frame\'s type is none of "stop", "withdraw", "promote", "ping" and "read"')


def _waiting_id(data: dict[str, Any]) -> str:
    if (run_id := run_id_of(data)) is None:
        raise _invalid("runId must name the waiting prompt")
    return run_id


def decode_run(data: dict[str, Any], blank: RunRequest) -> RunRequest:
    request = replace(blank, run_id=run_id_of(data) or blank.run_id)
    with _refusing_bad_messages():
        if "messages" in data:
            form = FullForm.model_validate(data)
            return _full_form(form, data["messages"], _with_options(request, form.forwarded_props))
        if data.keys() & {"prompt", "replace", "attachments", "resume", "results"}:
            return _short_form(ShortForm.model_validate(data), _with_options(request, data))
    raise _invalid('The frame has neither "prompt" nor "messages"')


@contextmanager
def _refusing_bad_messages(*, after: int = 0) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        raise _invalid(history.describe(error, after=after)) from None
    except (ValueError, TypeError, KeyError):  # From Pydantic AI's own checks, quoting the input.
        raise _invalid("A message in the request cannot be read") from None


def _with_options(request: RunRequest, sent: object) -> RunRequest:
    if not isinstance(sent, dict):
        return request
    return replace(request, **dict(Options.model_validate(sent)))


def _short_form(form: ShortForm, request: RunRequest) -> RunRequest:
    if not (form.prompt.strip() or form.replace or form.attachments or form.resume or form.results):
        raise Refused("invalid", gettext("The message is empty."))
    said = [*map(_said_in_parts, form.history or ())]
    return replace(
        request,
        prompt=form.prompt,
        replace=form.replace,
        model_choice=form.model or "",
        attachments=form.attachments,
        decisions=[_decision(entry) for entry in form.resume],
        tool_results={r.tool_call_id: r.error or r.content for r in form.results},
        failed_tools={result.tool_call_id for result in form.results if result.error},
        context_of=form.context_of,
        keep_context=True,  # Unlike the full form, it is not sent again with each request.
        untrusted=Untrusted(
            history=seeds.lazy(said, [*enumerate(form.history or ())], _in_history),
            tools=form.tools,
            context=form.context,
        ),
    )


def _in_history(numbered: tuple[int, object]) -> list[ModelMessage]:
    index, message = numbered
    with _refusing_bad_messages(after=index):
        return history.load([message])


def _full_form(form: FullForm, sent: list[Any], request: RunRequest) -> RunRequest:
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


def _invalid(cause: str) -> Refused:
    return Refused("invalid", f"{cause}.")
