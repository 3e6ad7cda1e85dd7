"""What can be left out of a request that a model keeps refusing."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import BaseModel, Field
from pydantic_ai.messages import (
    BinaryContent,
    FileUrl,
    ModelMessage,
    ModelRequest,
    ModelResponse,
    ToolReturnPart,
    UploadedFile,
    UserPromptPart,
)

from conversation_kit import history
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused
from conversation_kit.files.readers.base import PDF
from conversation_kit.files.thread_files import InlineFile
from conversation_kit.history import asides, steps

FILE = "[A file is left out here, because you cannot read it. Do not guess what it holds.]"
TURN = "[A message and its answer are left out here, because they were refused.]"
TOOLS = " Tools that were called for it: {names}."
SHORTENED = "\n[This was too long, and is shortened from {length} characters.]"

#: A part that can hold files and long texts.
Holder = UserPromptPart | ToolReturnPart


class Plan(BaseModel, frozen=True):
    """How one model's requests are made plainer.

    Parts are known by their times, since hooks copy messages and Pydantic AI merges them.
    """

    #: Whether a system message may only come first. That loses nothing.
    system_first: bool = False
    #: The parts whose PDFs are sent as text. With "all", their other files become notes too.
    files: Mapping[datetime, Literal["pdfs", "all"]] = {}
    #: The prompts whose turns are left out.
    refused: frozenset[datetime] = frozenset()
    #: The most characters of a result, or of each text that is attached to a prompt.
    lengths: Mapping[datetime, int] = {}
    #: The most tokens that the model seems to take. Summaries keep a request below that.
    window: int | None = None
    #: The last resort: the turns before this prompt are left out, with no summary.
    since: datetime | None = None
    #: The text of each PDF in ``files``, by its bytes. See ``with_texts``.
    texts: Mapping[bytes, str] = Field(default={}, exclude=True, repr=False)

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def applied_to(self, messages: Sequence[ModelMessage]) -> list[ModelMessage]:
        if self.since:
            messages = _since(messages, self.since)
        if self.refused:
            messages = list(_without_turns(messages, self.refused))
        if not (self.files or self.lengths):
            return list(messages)
        return [
            replace(m, parts=[*map(self._plainer, m.parts)]) if isinstance(m, ModelRequest) else m
            for m in messages
        ]

    async def with_texts(self, messages: Sequence[ModelMessage]) -> Self:
        """Read the PDFs that this plan sends as text."""
        texts = dict(self.texts)
        for part in holders_in(messages if self.files else ()):
            for file in files_of(part) if part.timestamp in self.files else ():
                if is_pdf(file) and file.data not in texts:
                    texts[file.data] = await in_site_thread(_text_of, file)
        return self.but(texts=texts)

    def _plainer(self, part: Any) -> Any:
        if not isinstance(part, Holder):
            return part
        if (level := self.files.get(part.timestamp)) and files_of(part):
            items = [self._as_text(item, level) for item in items_of(part)]
            part = replace(part, content=items)
        if (limit := self.lengths.get(part.timestamp)) and longest_in(part) > limit:
            if isinstance(part, ToolReturnPart):
                return replace(part, content=_shortened(_result_text(part), limit))
            words, *attached = part.content
            cut = (_shortened(item, limit) if isinstance(item, str) else item for item in attached)
            return replace(part, content=[words, *cut])
        return part

    def _as_text(self, item: Any, level: str) -> Any:
        if is_pdf(item):
            return self.texts.get(item.data) or FILE
        return FILE if level == "all" and _is_file(item) else item


def holders_in(messages: Sequence[ModelMessage]) -> Iterator[Holder]:
    return (part for message in messages for part in message.parts if isinstance(part, Holder))


def files_of(part: Holder) -> list[Any]:
    return [item for item in items_of(part) if _is_file(item)]


def is_pdf(item: object) -> bool:
    return isinstance(item, BinaryContent) and item.media_type == PDF


def longest_in(part: Holder) -> int:
    """Return the length of the longest text that may be shortened. A user's own words may not."""
    if isinstance(part, ToolReturnPart):
        return len(_result_text(part))
    return max((len(item) for item in items_of(part)[1:] if isinstance(item, str)), default=0)


def items_of(part: Holder) -> Sequence[Any]:
    return part.content if isinstance(part.content, list | tuple) else [part.content]


def _is_file(item: object) -> bool:
    return isinstance(item, BinaryContent | FileUrl | UploadedFile)


def _result_text(result: ToolReturnPart) -> str:
    return result.model_response_str(wrap_if_error=False)


def _shortened(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    note = SHORTENED.format(length=len(text))
    return text[: max(limit - len(note), 0)] + note


def _text_of(pdf: BinaryContent) -> str:
    try:
        return _shortened(InlineFile(pdf).read_text().strip(), conf.MAX_SENT_CHARS // 2)
    except Refused:
        return ""


def _since(messages: Sequence[ModelMessage], time: datetime) -> Sequence[ModelMessage]:
    """If that prompt is gone, a summary or a window has taken the turns before it too."""
    for start in reversed(range(1, len(messages))):
        if any(
            isinstance(p, UserPromptPart) and p.timestamp == time for p in messages[start].parts
        ):
            return [*history.system_request(messages), *messages[start:]]
    return messages


def _without_turns(
    messages: Sequence[ModelMessage], times: frozenset[datetime]
) -> Iterator[ModelMessage]:
    """Leave a note in each one's place. It names the tools, so that none is called for it twice."""
    starts = [n for n, message in enumerate(messages) if n and history.starts_turn(message)]
    for start, end in pairwise([0, *starts, len(messages)] if messages else []):
        first, *rest = messages[start:end]
        if isinstance(first, ModelResponse) or history.turn_time(first) not in times:
            yield from messages[start:end]
            continue
        ran = sorted({r.tool_name for r in steps.results_in(rest) if steps.may_have_run(r)})
        note = TURN + (TOOLS.format(names=", ".join(ran)) if ran else "")
        # Whatever else is in that request stays: the system prompt, or a summary.
        parts = [replace(p, content=note) if type(p) is UserPromptPart else p for p in first.parts]
        yield replace(first, parts=parts)
        yield from filter(asides.is_post, rest)
