"""Putting a thread's files into the model's request, and never into the conversation."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import (
    BinaryContent,
    ModelMessage,
    ModelRequest,
    TextContent,
    UserContent,
    UserPromptPart,
)
from pydantic_ai.models import ModelRequestContext

from conversation_kit.assistants import Assistant, call_hook
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.history.transcript import attachment_of

from . import bounds, inline
from .thread_files import InlineFile, SendableFile, stored_files

#: An upload's id, or an inline file's bytes.
Key = str | bytes
Prompt = Sequence[UserContent]
Contents = dict[Key, list[bounds.Content]]

FOR_TOOLS = "[Only tools can read the file {name}]"
REPEATED = "[The same file follows in a later message]"


class SendAttachments(AbstractCapability[Any]):
    """Adds the files that the prompts refer to, before the site's own hooks see the request."""

    def __init__(self, thread_id: str, assistant: Assistant, given: Sequence[ModelMessage]) -> None:
        self.thread_id = thread_id
        self.assistant = assistant
        #: The run's history, before Pydantic AI merges what users and tools said in a row.
        self.given = given
        #: Chosen once, so that every step of the run starts the same.
        self._contents: Contents | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def process_history(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        # This replaces the run's history, so it is only for the processors that follow.
        others = (type(other) for other in ctx.capabilities.values() if other is not self)
        if all(kind.process_history is AbstractCapability.process_history for kind in others):
            return messages
        return await self._all_with_files(ctx, messages)

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        request_context.messages = await self._all_with_files(ctx, request_context.messages)
        return request_context

    def files(self, ctx: RunContext[Any]) -> list[SendableFile]:
        """Return the thread's uploads, and the inline files of this run's prompts. Blocks."""
        items = (item for prompt in self._prompts(ctx) for item in prompt)
        found = (InlineFile(item) for item in items if isinstance(item, BinaryContent))
        return [*stored_files(self.thread_id), *{file.id: file for file in found}.values()]

    def _prompts(self, ctx: RunContext[Any]) -> list[Prompt]:
        """Return the prompts that have files."""
        new = () if isinstance(ctx.prompt, str | None) else ctx.prompt
        return [items for items in [*inline.prompts_in(self.given), new] if any(map(_key, items))]

    async def _choose(self, prompts: Sequence[Prompt]) -> Contents:
        if not prompts:
            return {}
        contents: Contents = {}
        keys: dict[SendableFile, Key] = {}
        wanted: list[list[SendableFile]] = [[] for _ in prompts]
        for key, (number, file) in (await in_site_thread(self._find, prompts)).items():
            if file is None:
                contents[key] = [bounds.MISSING]
            elif await call_hook(self.assistant.sends_to_model, file):
                keys[file] = key
                wanted[number].append(file)
            else:
                contents[key] = [FOR_TOOLS.format(name=file.name)]
        chosen = await in_site_thread(bounds.contents, [files for files in wanted if files])
        return contents | {keys[file]: content for file, content in chosen.items()}

    def _find(self, prompts: Sequence[Prompt]) -> dict[Key, tuple[int, SendableFile | None]]:
        """Return each file, with the number of the last prompt that has it."""
        uploads: dict[Key, SendableFile] = {file.id: file for file in stored_files(self.thread_id)}
        return {
            key: (number, InlineFile(item) if isinstance(item, BinaryContent) else uploads.get(key))
            for number, items in enumerate(prompts)
            for item in items
            if (key := _key(item))
        }

    async def _all_with_files(
        self, ctx: RunContext[Any], messages: list[ModelMessage]
    ) -> list[ModelMessage]:
        if self._contents is None:
            self._contents = await self._choose(self._prompts(ctx))
        if not self._contents:
            return messages
        sent: set[Key] = set()
        return [self._with_files(message, sent) for message in reversed(messages)][::-1]

    def _with_files(self, message: ModelMessage, sent: set[Key]) -> ModelMessage:
        if not (isinstance(message, ModelRequest) and any(map(inline.items_of, message.parts))):
            return message
        parts = [
            replace(part, content=list(self._expanded(part.content, sent)))
            if isinstance(part, UserPromptPart) and not isinstance(part.content, str)
            else part
            for part in reversed(message.parts)
        ]
        return replace(message, parts=parts[::-1])

    def _expanded(self, items: Prompt, sent: set[Key]) -> Iterator[UserContent]:
        assert self._contents
        for item in items:
            if (key := _key(item)) is None or key not in self._contents:
                yield item
                continue
            if isinstance(item, TextContent):
                # Without its mark, so that what a history processor keeps is not expanded again.
                yield item.content
            for content in [REPEATED] if key in sent else self._contents[key]:
                if isinstance(item, BinaryContent) and isinstance(content, BinaryContent):
                    content = replace(content, vendor_metadata=item.vendor_metadata)
                yield content
            sent.add(key)


def _key(item: UserContent) -> Key | None:
    if isinstance(item, BinaryContent):
        return item.data
    return file.attachment_id if (file := attachment_of(item)) else None
