"""Uploads in a conversation: a small reference in the record, and bytes only for the model."""

import logging
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from django.db.models import Q
from django.utils.translation import gettext
from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    TextContent,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from conversation_kit import history
from conversation_kit.access import policy
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.exceptions import Refused
from conversation_kit.history.transcript import attachment_of
from conversation_kit.identity import Identity
from conversation_kit.models import Attachment

logger = logging.getLogger("conversation_kit")


def attach(ids: Sequence[uuid.UUID], thread_id: str, identity: Identity) -> list[UserContent]:
    """Tie the sender's own uploads to a thread, and return references to them."""
    if not ids:
        return []
    usable = policy.own_attachments(identity).filter(Q(thread=None) | Q(thread=thread_id))
    found = usable.select_for_update().in_bulk(ids)
    if len(found) < len(set(ids)):
        raise Refused("invalid", gettext("An attachment was not found. Attach it again."))
    Attachment.objects.filter(pk__in=found).update(thread=thread_id)
    return [reference(found[key]) for key in dict.fromkeys(ids)]


def reference(attachment: Attachment) -> TextContent:
    """Text and not a URL, so that code without the kit can still continue the thread."""
    about = {
        "attachment": str(attachment.pk),
        "name": attachment.name,
        "media_type": attachment.media_type,
    }
    return TextContent(f"[Attached file: {attachment.name}]", metadata={history.MARKS: about})


class SendAttachments(AbstractCapability[Any]):
    """Adds each referenced file to the model's request, and not to the run's messages."""

    def __init__(self, thread_id: str) -> None:
        self.thread_id = thread_id
        self.contents: dict[str, UserContent] = {}

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        messages = list(request_context.messages)
        rich = [index for index, message in enumerate(messages) if any(_items(message))]
        files = (attachment_of(item) for index in rich for item in _items(messages[index]))
        if wanted := {file.attachment_id for file in files if file} - self.contents.keys():
            self.contents |= await in_site_thread(self._read, wanted)
        for index in rich:
            messages[index] = self._with_files(messages[index])
        request_context.messages = messages
        return request_context

    def _with_files(self, message: ModelMessage) -> ModelMessage:
        assert isinstance(message, ModelRequest)
        parts = [
            replace(part, content=list(self._expanded(part.content)))
            if isinstance(part, UserPromptPart) and not isinstance(part.content, str)
            else part
            for part in message.parts
        ]
        return replace(message, parts=parts)

    def _expanded(self, items: Iterable[UserContent]) -> Iterator[UserContent]:
        for item in items:
            yield item
            if file := attachment_of(item):
                yield self.contents.get(file.attachment_id, "[The file is no longer available]")

    def _read(self, ids: set[str]) -> dict[str, UserContent]:
        contents: dict[str, UserContent] = {}
        uploads = Attachment.objects.filter(thread=self.thread_id)
        for upload in uploads.filter(pk__in=ids):
            try:
                with upload.file.open("rb") as file:
                    data = file.read()
            except FileNotFoundError:
                logger.warning("Attachment %s is missing from its storage", upload.pk)
                continue
            if upload.media_type.startswith("text/"):  # Every model reads text; few read files.
                contents[str(upload.pk)] = data.decode("utf-8-sig", "replace")
            else:
                contents[str(upload.pk)] = BinaryContent(data, media_type=upload.media_type)
        return contents


def _items(message: ModelMessage) -> Iterator[UserContent]:
    if isinstance(message, ModelRequest):
        for part in message.parts:
            if isinstance(part, UserPromptPart) and not isinstance(part.content, str):
                yield from part.content
