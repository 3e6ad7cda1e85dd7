"""Putting a thread's files into the model's request, and never into the conversation."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.messages import BinaryContent, ModelMessage, ModelRequest, TextContent, UserContent
from pydantic_ai.models import ModelRequestContext

from conversation_kit import history
from conversation_kit.assistants import Assistant, call_hook
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.history.transcript import attachment_of

from . import bounds, inline
from .thread_files import InlineFile, ThreadFile, stored_files

#: An upload's id, or an inline file's bytes.
Key = str | bytes

FOR_TOOLS = "[Only tools can read the file {name}]"
REPEATED = "[The same file follows in a later message]"


class SendAttachments(AbstractCapability[Any]):
    """Adds the files that the prompts refer to, before the site's own hooks see the request."""

    def __init__(self, thread_id: str, assistant: Assistant) -> None:
        self.thread_id = thread_id
        self.assistant = assistant
        #: The messages as the run was given them, before any hook changed them.
        self._given: Sequence[ModelMessage] = ()
        #: Chosen once, since later steps may find the hooks' changes in the run's messages.
        self._contents: dict[Key, UserContent] | None = None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost")

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        if self._contents is None:
            self._given = list(request_context.messages)
            self._contents = await self._choose(self._given)
        if self._contents:
            sent: set[Key] = set()
            messages = [self._with_files(m, sent) for m in reversed(request_context.messages)]
            request_context.messages = messages[::-1]
        return request_context

    def files(self, ctx: RunContext[Any]) -> list[ThreadFile]:
        """Return the thread's uploads, and the inline files of this run's messages. Blocks."""
        # An approved tool runs before the first request.
        found = map(InlineFile, inline.files_in(self._given or ctx.messages))
        return [*stored_files(self.thread_id), *{file.id: file for file in found}.values()]

    async def _choose(self, messages: Sequence[ModelMessage]) -> dict[Key, UserContent]:
        prompts = [items for m in messages if any(map(_key, items := inline.prompt_items(m)))]
        if not prompts:
            return {}
        contents: dict[Key, UserContent] = {}
        wanted: dict[int, dict[Key, ThreadFile]] = {number: {} for number in range(len(prompts))}
        for key, (number, file) in (await in_site_thread(self._find, prompts)).items():
            if file is None:
                contents[key] = bounds.MISSING
            elif await call_hook(self.assistant.sends_to_model, file):
                wanted[number][key] = file
            else:
                contents[key] = FOR_TOOLS.format(name=file.name)
        by_id = await in_site_thread(bounds.contents, [[*f.values()] for f in wanted.values() if f])
        return contents | {
            key: by_id[f.id] for files in wanted.values() for key, f in files.items()
        }

    def _find(
        self, prompts: Sequence[Sequence[UserContent]]
    ) -> dict[Key, tuple[int, ThreadFile | None]]:
        """Return each file, with the number of the last prompt that has it."""
        uploads: dict[Key, ThreadFile] = {file.id: file for file in stored_files(self.thread_id)}
        return {
            key: (number, InlineFile(item) if isinstance(item, BinaryContent) else uploads.get(key))
            for number, items in enumerate(prompts)
            for item in items
            if (key := _key(item))
        }

    def _with_files(self, message: ModelMessage, sent: set[Key]) -> ModelMessage:
        assert self._contents
        items = inline.prompt_items(message)
        if not any(_key(item) in self._contents for item in items):
            return message
        expanded: list[UserContent] = []
        for item in items:
            if (key := _key(item)) is None or key not in self._contents:
                expanded.append(item)
                continue
            if isinstance(item, TextContent):
                # Without its mark, so that what a history processor keeps is not expanded again.
                expanded.append(item.content)
            content = REPEATED if key in sent else self._contents[key]
            if isinstance(item, BinaryContent) and isinstance(content, BinaryContent):
                content = replace(content, vendor_metadata=item.vendor_metadata)
            expanded.append(content)
            sent.add(key)
        assert isinstance(message, ModelRequest)
        prompt = history.prompt_of(message)
        assert prompt
        filled = replace(prompt, content=expanded)
        return replace(message, parts=[filled if p is prompt else p for p in message.parts])


def _key(item: UserContent) -> Key | None:
    if isinstance(item, BinaryContent):
        return item.data
    return file.attachment_id if (file := attachment_of(item)) else None
