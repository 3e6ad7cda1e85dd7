"""What ``useChat`` posts, as a request. This module knows its shapes, and none of the rules."""

import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Literal

from ag_ui.core import Context, Tool
from django.urls import reverse
from django.utils.translation import gettext
from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError
from pydantic.alias_generators import to_camel
from pydantic_ai.messages import ModelMessage
from pydantic_ai.ui.vercel_ai import VercelAIAdapter
from pydantic_ai.ui.vercel_ai.request_types import FileUIPart, TextUIPart, UIMessage
from pydantic_core import to_json

from conversation_kit import history
from conversation_kit.exceptions import Refused
from conversation_kit.history import seeds, transcript
from conversation_kit.requests import Decision, RunRequest, Untrusted
from conversation_kit.transports.ag_ui.decoder import CLIENT_ID

from .encoder import ANSWER_SUFFIX, REPEAT_SUFFIX

UPLOAD_ID = re.compile(r"/([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12})/$")


class Shape(BaseModel):
    """Ignores what it does not know. Pydantic AI's own models refuse what the client adds."""

    model_config = ConfigDict(alias_generator=to_camel)


class Approval(Shape):
    """A request for approval, with its answer if it has one."""

    id: str
    approved: StrictBool | None = None
    reason: str | None = None


class Part(Shape):
    """As much of a text, a file or a tool's part as is read."""

    type: str
    text: str = ""
    url: str = ""
    media_type: str = ""
    state: str = ""
    tool_call_id: str = ""
    provider_executed: bool = False
    approval: Approval | None = None
    output: Any = None
    error_text: str = ""

    @property
    def upload(self) -> uuid.UUID | None:
        """The id of the upload, if this is a file at the address that uploading gave out."""
        found = self.type == "file" and self.url.startswith("/") and UPLOAD_ID.search(self.url)
        if found and self.url == reverse("conversation_kit:attachment", args=[found[1]]):
            return uuid.UUID(found[1])
        return None


class Message(Shape):
    """A UI message."""

    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[Part]


class Form(Shape):
    """The default transport's body, and what a client may add to it."""

    messages: list[Message] = Field(min_length=1, fail_fast=True)
    trigger: Literal["submit-message", "regenerate-message"] = "submit-message"
    message_id: str | None = None

    retry: StrictBool = False
    model: str | None = None
    latest: str = ""
    tools: list[Tool] = []
    context: list[Context] = []
    state: Any = None

    @property
    def is_redo(self) -> bool:
        last = self.messages[-1]
        is_named = self.trigger == "regenerate-message" or self.message_id == last.id
        return last.role == "user" and is_named


def parse(data: dict[str, Any]) -> Form:
    try:
        return Form.model_validate(data)
    except ValidationError as error:
        raise Refused("invalid", f"{history.describe(error)}.") from None


def decode(form: Form, blank: RunRequest) -> RunRequest:
    """``blank`` holds what the transport knows: thread, identity, agent and subject."""
    request = replace(
        blank,
        retry=form.retry,
        model_choice=form.model or "",
        latest=form.latest.removesuffix(ANSWER_SUFFIX),
        untrusted=Untrusted(tools=form.tools, context=form.context, state=form.state),
    )
    if form.messages[-1].role == "user":
        return _asking(form.messages, request)
    named = (message for message in form.messages if message.id == form.message_id)
    return _answering(next(named, form.messages[-1]).parts, request)


def as_redo(form: Form, request: RunRequest, stored: Sequence[ModelMessage]) -> RunRequest:
    """A question that was refused is in the client's chat alone. Asked again, it is new."""
    if history.find_prompt(stored, request.message_id) is None:
        return request
    request = replace(request, replace=request.message_id)
    if form.trigger == "submit-message":
        return request
    # Without an id, the client means the chat's last answer, and may not know that it is not.
    latest = request.latest or ("" if form.message_id else request.message_id)
    untrusted = replace(request.untrusted, files=())
    return replace(request, prompt="", attachments=(), untrusted=untrusted, latest=latest)


def _asking(messages: Sequence[Message], request: RunRequest) -> RunRequest:
    *earlier, turn = messages
    loaded = _loaded(turn)
    prompt, files = transcript.words_and_files(loaded[0]) if loaded else ("", [])
    uploads = [upload for part in turn.parts if (upload := part.upload)]
    if not (prompt.strip() or files or uploads or any(part.url for part in turn.parts)):
        raise Refused("invalid", gettext("The message is empty."))
    while earlier and earlier[-1].role == "user":  # The client keeps a prompt that was refused.
        earlier.pop()
    said = [[p.text + p.url for p in m.parts if p.type in {"text", "file"}] for m in earlier]
    seen = seeds.lazy(said, earlier, _loaded)
    return replace(
        request,
        prompt=prompt,
        message_id=turn.id if CLIENT_ID.fullmatch(turn.id) else "",
        attachments=uploads,
        untrusted=replace(request.untrusted, history=seen, files=files),
    )


def _answering(parts: Sequence[Part], request: RunRequest) -> RunRequest:
    decisions = [
        Decision(interrupt_id=asked.id, approved=asked.approved, reason=asked.reason or "")
        for part in parts
        if part.state == "approval-responded"
        if (asked := part.approval) and asked.approved is not None
    ]
    results = {
        REPEAT_SUFFIX.sub("", part.tool_call_id): _result_text(part)
        for part in parts
        if part.state in {"output-available", "output-error"} and not part.provider_executed
    }
    return replace(request, decisions=decisions, tool_results=results)


def _result_text(part: Part) -> str:
    if part.state == "output-error":
        return part.error_text
    return part.output if isinstance(part.output, str) else to_json(part.output).decode()


def _loaded(message: Message) -> list[ModelMessage]:
    plain = UIMessage(id=message.id, role=message.role, parts=[*_words_and_files(message)])
    try:
        return VercelAIAdapter.load_messages([plain])
    except ValueError:  # From Pydantic AI's own checks, quoting the input.
        raise Refused("invalid", gettext("A file's address or type is not valid.")) from None


def _words_and_files(message: Message) -> Iterator[TextUIPart | FileUIPart]:
    for part in message.parts:
        if part.type == "text":
            yield TextUIPart(text=part.text)
        # A path is one that the kit gave out, for a file that it has.
        elif part.type == "file" and message.role == "user" and not part.url.startswith("/"):
            yield FileUIPart(url=part.url, media_type=part.media_type)
