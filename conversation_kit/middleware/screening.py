"""The one way in for a client's words: ``Assistant.screen_input`` sees each before it is stored.

All of this blocks. A hook that fails refuses the request.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from ag_ui.core import Context, Tool
from django.utils.translation import gettext
from pydantic_ai.messages import (
    BinaryContent,
    FileUrl,
    ModelMessage,
    TextContent,
    TextPart,
    UserContent,
    UserPromptPart,
)

from conversation_kit import history
from conversation_kit.access import subjects
from conversation_kit.assistants import InputKind, call_hook_blocking, get_assistant, is_default
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused, unavailable
from conversation_kit.files import attachments, conversions
from conversation_kit.files.readers.base import TEXT
from conversation_kit.files.thread_files import InlineFile, StoredFile
from conversation_kit.files.uploads import clean_name
from conversation_kit.models import Approval, Attachment, Thread
from conversation_kit.requests import Decision, RunRequest
from conversation_kit.text.json_values import with_texts
from conversation_kit.values.files import ThreadFile

logger = logging.getLogger("conversation_kit")

#: The most different texts in one request. Each may cost the site a call to another service.
MAX_TEXTS = 5000


def is_on(alias: str) -> bool:
    return alias in conf.AGENTS and not is_default(get_assistant(alias).screen_input)


def screened(request: RunRequest) -> RunRequest:
    """Return a request that has passed the middleware, with every text as the hook leaves it."""
    screen = Screen(request)
    # A client sends the results of earlier calls again and again, and they count for nothing.
    awaited = {c.tool_call_id for c in request.stored.pending if c.kind == Approval.Kind.CLIENT}
    results = ((key, text) for key, text in request.tool_results.items() if key in awaited)
    passed = replace(
        request,
        prompt=screen.text(request.prompt, "prompt"),
        previous_prompt=screen.previous_prompt(),
        history=[screen.message(message) for message in request.history],
        files=list(screen.items(request.files, "prompt")),
        decisions=[screen.decision(decision) for decision in request.decisions],
        tool_results={key: screen.text(text, "result") for key, text in results},
        context=[screen.context(item) for item in request.context],
        tools=[screen.tool(tool) for tool in request.tools],
        state=screen.value(request.state, "context"),
    )
    if request.attachments:
        uploads = attachments.usable(request.thread_id, request.identity)
        for upload in uploads.filter(pk__in=request.attachments):
            screen.upload(upload)
    return passed


def screened_text(request: RunRequest, text: str, kind: InputKind) -> str:
    """Screen a text that passes no middleware first. The request need only name a thread."""
    if not (text and any(map(is_on, conf.AGENTS))):
        return text
    thread = Thread.objects.filter(pk=request.thread_id).defer("conversation").first()
    if not is_on(alias := thread.agent if thread else request.agent):
        return text
    request = replace(request, agent=alias, subject=subjects.subject_for(request, thread))
    return Screen(request).text(text, kind)


def screen_older_uploads(request: RunRequest) -> None:
    """Screen a thread's files that were imported, or sent before the site had the hook."""
    uploads = Attachment.objects.filter(thread=request.thread_id, is_download=False)
    for key in uploads.filter(is_screened=False).values_list("pk", flat=True):
        (row := uploads.filter(pk=key)).update(problem="")
        try:
            Screen(request).upload(row.get())
        except Refused as refusal:  # It is left out: for good, or until the next run tries again.
            problem = refusal.message[:255] or refusal.code[:255]
            row.update(problem=problem, is_screened=refusal.code != "unavailable")


class Screen:
    """Asks the hook about one request's texts, and about each only once."""

    def __init__(self, request: RunRequest) -> None:
        self.request, self.hook = request, get_assistant(request.agent).screen_input
        self._passed: dict[tuple[str, InputKind], str] = {}

    def text(self, text: str, kind: InputKind) -> str:
        if text and (text, kind) not in self._passed:
            if len(self._passed) == MAX_TEXTS:
                raise Refused("too_large", gettext("The message has too many parts."))
            self._passed[text, kind] = self._ask(text, kind)
        return text and self._passed[text, kind]

    def value(self, value: Any, kind: InputKind) -> Any:
        return with_texts(value, partial(self.text, kind=kind))

    def previous_prompt(self) -> str | None:
        """An edit is known by the question before it, which is stored as the hook left it."""
        request, text = self.request, self.request.previous_prompt
        if not text or history.find_prompt(request.stored.messages, request.message_id) is None:
            return text
        return self.text(text, "history")

    def message(self, message: ModelMessage) -> ModelMessage:
        parts: Any = list(message.parts)
        for place, part in enumerate(parts):
            if isinstance(part, TextPart | UserPromptPart) and isinstance(part.content, str):
                parts[place] = replace(part, content=self.text(part.content, "history"))
            elif isinstance(part, UserPromptPart):
                parts[place] = replace(part, content=list(self.items(part.content, "history")))
        return replace(message, parts=parts)

    def items(self, items: Sequence[UserContent], kind: InputKind) -> Iterator[UserContent]:
        for item in items:
            match item:
                case str():
                    yield self.text(item, kind)
                case TextContent():
                    yield replace(item, content=self.text(item.content, kind))
                case FileUrl() if (url := self.text(item.url, "file")) != item.url:
                    yield url  # What is left of it leads nowhere.
                case BinaryContent() if (text := self._changed(InlineFile(item))) is not None:
                    yield BinaryContent(text.encode(errors="replace"), media_type=TEXT)
                case _:
                    yield item

    def decision(self, decision: Decision) -> Decision:
        edited = self.value(decision.arguments, "arguments")
        return replace(decision, reason=self.text(decision.reason, "reason"), arguments=edited)

    def context(self, item: Context) -> Context:
        description, value = (self.text(t, "context") for t in (item.description, item.value))
        return Context(description=description, value=value)

    def tool(self, tool: Tool) -> Tool:
        return Tool(
            name=self.text(tool.name, "context"),
            description=self.text(tool.description, "context"),
            parameters=self.value(tool.parameters, "context"),
        )

    def upload(self, upload: Attachment) -> None:
        """Leave only the original as it is."""
        try:
            name, text = self.text(upload.name, "file"), self._changed(StoredFile(upload))
        except Refused:
            if not upload.is_screened:  # Or its text would be made anew, and never screened.
                conversions.replace_text(upload, None)
            raise
        if text is not None:
            conversions.replace_text(upload, text)
        Attachment.objects.filter(pk=upload.pk).update(name=clean_name(name), is_screened=True)

    def _changed(self, file: ThreadFile) -> str | None:
        """Return what the hook makes of a file's text, unless it has none or stays as it is."""
        try:
            written = file.read_text()
        except FileNotFoundError as error:  # The storage may yet give it to the model.
            raise unavailable() from error
        except Refused as refusal:
            if refusal.code != "unsupported_type":
                raise
            return None
        return None if (text := self.text(written, "file")) == written else text

    def _ask(self, text: str, kind: InputKind) -> str:
        try:
            passed: object = call_hook_blocking(self.hook, self.request, text, kind)
            if not isinstance(passed, str):
                raise TypeError("screen_input returns a text, or raises Refused.")
        except Refused:
            raise
        except Exception as error:
            logger.exception("screen_input failed on thread %s", self.request.thread_id)
            raise unavailable() from error
        return passed
