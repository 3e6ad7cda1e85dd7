"""From a client, only user content and assistant text get through."""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from django.utils.translation import gettext
from pydantic_ai.messages import (
    BinaryContent,
    FileUrl,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    TextContent,
    TextPart,
    UserContent,
    UserPromptPart,
    sanitize_messages,
)

from conversation_kit import history
from conversation_kit.concurrency.tasks import collect_in_turns
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused
from conversation_kit.files import inline
from conversation_kit.history import seeds
from conversation_kit.requests import RunRequest

from .chain import Handler
from .limits import check_seed

logger = logging.getLogger("conversation_kit.sanitize")


class SanitizeHistoryMiddleware:
    def __init__(self, get_response: Handler) -> None:
        self.get_response = get_response

    async def __call__(self, request: RunRequest) -> Any:
        sent = request.untrusted
        if conf.CLIENT_HISTORY == "seed" and not request.stored.messages:
            check_seed(sent.history)
            request = await _seeded(request)
        elif isinstance(sent.history, seeds.SentHistory):
            count = len(sent.history.said)
            logger.debug("Ignored %d client messages on %s", count, request.thread_id)
        if sent.files:
            turn = await _logged(request, "turn", [ModelRequest([UserPromptPart(sent.files)])])
            prompt = history.prompt_of(turn[0]) if turn else None
            request = replace(request, files=prompt.content if prompt else ())
            # Any more are for the limits to refuse.
            await in_site_thread(inline.check, request.files[: conf.MAX_ATTACHMENTS])
        return await self.get_response(request)


def sanitize(messages: Sequence[ModelMessage]) -> list[ModelMessage]:
    """Return what a client may say, marked as supplied by it."""
    with warnings.catch_warnings(action="ignore"):  # What was dropped is logged instead.
        messages = sanitize_messages(messages, strip_compaction_parts=True)
    # That keeps invented tool results, provider ids and more. Building new messages from the
    # few allowed fields also keeps out whatever fields later releases add.
    rebuilt = (_rebuilt(message) for message in messages)
    return [history.marked(message, client_supplied=True) for message in rebuilt if message.parts]


async def _seeded(request: RunRequest) -> RunRequest:
    if not (sent := await seeds.read(request.untrusted.history)):
        return request
    seed = await _logged(request, "history", sent)
    for file in inline.files_in(seed):
        inline.check_allowed(file)
    return replace(request, history=seed)


async def _logged(
    request: RunRequest, what: str, sent: Sequence[ModelMessage]
) -> list[ModelMessage]:
    try:
        kept = await collect_in_turns(clean for message in sent for clean in sanitize([message]))
    except ValueError as error:
        raise Refused("invalid", gettext("A file's address or type is not valid.")) from error
    if dropped := Counter(_kinds(sent)) - Counter(_kinds(kept)):
        counts = ", ".join(f"{count} {kind}" for kind, count in sorted(dropped.items()))
        logger.info("Dropped from the client's %s on %s: %s", what, request.thread_id, counts)
    return kept


def _rebuilt(message: ModelMessage) -> ModelMessage:
    if isinstance(message, ModelResponse):
        texts = (part.content for part in message.parts if isinstance(part, TextPart))
        return ModelResponse([TextPart(text) for text in texts if text])
    contents = (_content(part) for part in message.parts if isinstance(part, UserPromptPart))
    return ModelRequest([UserPromptPart(content) for content in contents if content])


def _content(prompt: UserPromptPart) -> str | list[UserContent]:
    if isinstance(prompt.content, str):
        return prompt.content
    items: list[UserContent] = []
    for item in prompt.content:
        match item:
            case str(text) | TextContent(content=text) if text:
                items.append(text)
            case BinaryContent():
                items.append(BinaryContent(item.data, media_type=item.media_type))
            case FileUrl() if item.url.lower().startswith(("http://", "https://")):
                items.append(type(item)(item.url, media_type=item.media_type))
    return items


def _kinds(messages: Sequence[ModelMessage]) -> Iterator[str]:
    for message in messages:
        if isinstance(message, ModelRequest) and message.instructions:
            yield "instructions"
        for part in message.parts:
            yield part.part_kind
            if isinstance(part, UserPromptPart) and not isinstance(part.content, str):
                files = (item for item in part.content if not isinstance(item, str | TextContent))
                yield from (item.kind for item in files)
