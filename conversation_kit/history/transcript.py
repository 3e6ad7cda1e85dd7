"""A conversation as people read it: a flat list of entries with stable ids."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Literal

from pydantic_ai.messages import (
    BaseToolCallPart,
    BaseToolReturnPart,
    BinaryContent,
    CompactionPart,
    FilePart,
    FileUrl,
    ModelMessage,
    ModelRequestPart,
    ModelResponse,
    ModelResponsePart,
    RetryFeedbackPart,
    SystemPromptPart,
    TextContent,
    TextPart,
    ThinkingPart,
    ToolReturnPart,
    UserContent,
    UserPromptPart,
)
from pydantic_core import to_json

from conversation_kit.text import json_values
from conversation_kit.text.cleaning import as_title, fix_surrogates

from . import activities, endings, marking, notes, turns, withholding
from .activities import Activity
from .notes import Note
from .withholding import Part

REDACTED = "[REDACTED]"
#: Between an entry's id and the number of one of its activities.
ACTIVITY_INFIX = "-activity-"

Kind = Literal["user", "assistant", "reasoning", "call", "result", "system"]


@dataclass(frozen=True, kw_only=True, slots=True)
class File:
    """Has one of ``attachment_id``, ``data`` or, for a file on another site, ``url``."""

    media_type: str
    name: str = ""
    attachment_id: str = ""
    data: bytes = b""
    url: str = ""


@dataclass(frozen=True, kw_only=True, slots=True)
class Entry:
    """One thing in a chat: a question, an answer, a thought, a tool's call or its result."""

    kind: Kind
    #: The words. For a call, its arguments as JSON.
    text: str = ""
    id: str = ""
    #: The index of the message that this came from, and this entry's place within it.
    position: tuple[int, int] = (0, 0)
    timestamp: datetime | None = None
    files: Sequence[File] = ()
    #: A result's cards, sources and downloads, or the sources that an answer cites.
    activities: Sequence[Activity] = ()
    tool_name: str = ""
    tool_call_id: str = ""
    #: On a result: success, failed, denied, interrupted, retried, skipped or later.
    #: On words that the agent withdrew, which only staff see: retried, rejected or rewritten.
    outcome: str = ""
    #: On a call and its result: the "tool" is the agent's structured output.
    is_output: bool = False
    #: On a denied result: the user took back a request that waited for someone else.
    withdrawn: bool = False
    #: The site's code kept it from the owner, so only staff get it.
    withheld: bool = False
    client_supplied: bool = False
    #: On a post: the display name of the person who wrote it, or "" for the site itself.
    author: str | None = None
    #: On the last entry of a run that was cut short: stopped, failed, interrupted or truncated.
    ending: str = ""
    #: Why it failed or was interrupted: a key of ``endings.MESSAGES``.
    cause: str = ""
    #: What the owner was told of it, where that is more than the cause's usual words.
    message: str = ""
    #: What the model was not sent of the chat so far, or only in a plainer form.
    notes: Sequence[Note] = ()

    @property
    def activities_by_id(self) -> dict[str, Activity]:
        return {f"{self.id}{ACTIVITY_INFIX}{n}": item for n, item in enumerate(self.activities, 1)}


class EntryIds:
    """Numbers a run's entries, so that streamed and stored ones get the same ids."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.counts: Counter[str] = Counter()

    def __call__(self, entry: Entry) -> Entry:
        # Results are streamed as they come but stored in the order of their calls.
        series = f"result-{entry.tool_call_id[:64]}" if entry.kind == "result" else entry.kind
        self.counts[series] += 1
        return replace(entry, id=f"{self.prefix}-{series}-{self.counts[series]}")

    def skip(self, entry: Entry) -> None:
        """Go on counting after an entry that has its id."""
        series, _, number = entry.id.removeprefix(f"{self.prefix}-").rpartition("-")
        if entry.id.startswith(self.prefix) and number.isdecimal():
            self.counts[series] = int(number)


def entries(messages: Sequence[ModelMessage], *, staff: bool = False) -> list[Entry]:
    """Return every entry, oldest first. Only staff get system prompts and hidden tools."""
    return list(newest_first(messages, staff=staff))[::-1]


def find(messages: Sequence[ModelMessage], entry_id: str, *, staff: bool = False) -> Entry | None:
    return next((e for e in newest_first(messages, staff=staff) if e.id == entry_id), None)


def title_of(messages: Sequence[ModelMessage]) -> str:
    prompts = (turns.prompt_of(message) for message in messages)
    entry = next((entry_for(prompt) for prompt in prompts if prompt), None)
    return as_title(entry.text or "".join(file.name for file in entry.files[:1])) if entry else ""


def words_and_files(question: ModelMessage) -> tuple[str, list[UserContent]]:
    prompt = turns.prompt_of(question)
    assert prompt
    items = [prompt.content] if isinstance(prompt.content, str) else prompt.content
    return _user_entry(items).text, [item for item in items if files_in([item])]


def newest_first(
    messages: Sequence[ModelMessage], *, stop: int | None = None, staff: bool = False
) -> Iterator[Entry]:
    """Work backwards one run at a time, so that a page costs the same in any thread."""
    end = len(messages) if stop is None else min(stop, len(messages))
    while end:
        start, run_id = end - 1, messages[end - 1].run_id
        while run_id and start and messages[start - 1].run_id == run_id:
            start -= 1
        yield from reversed(_run_entries(messages, start, end, staff))
        end = start


def entry_for(part: ModelRequestPart | ModelResponsePart, *, staff: bool = False) -> Entry | None:
    """Return what a reader sees of a part, if anything. It has no id yet."""
    match part:
        case UserPromptPart(content=content):
            return _user_entry([content] if isinstance(content, str) else content)
        case TextPart(content=text) if text:
            return Entry(kind="assistant", text=text, activities=activities.cited_in(part))
        case ThinkingPart(content=text) if text:
            return Entry(kind="reasoning", text=text)
        case FilePart(content=content):
            return Entry(kind="assistant", files=files_in([content]))
        case BaseToolCallPart() | BaseToolReturnPart() if staff or part.ui_visibility != "private":
            return _tool_entry(part, staff)
        case SystemPromptPart(content=text) | CompactionPart(content=str(text)) if staff:
            return Entry(kind="system", text=text)
        case RetryFeedbackPart() if staff:
            return Entry(kind="system", text=part.model_response())
    return None


def _run_entries(
    messages: Sequence[ModelMessage], start: int, end: int, staff: bool
) -> list[Entry]:
    name = EntryIds(messages[start].run_id or f"m{start}")
    # Apart, so that staff and owner see the same entry under the same id.
    name_hidden = EntryIds(f"{name.prefix}-hidden")
    found: list[Entry] = []
    withheld_calls: set[str] = set()
    for index in range(start, end):
        message, marks = messages[index], marking.marks(messages[index])
        prompt, count = turns.prompt_of(message), len(found)
        withdrawn = _why_withdrawn(messages, index)
        for place, part, withheld in _placed_parts(message):
            if (entry := entry_for(part, staff=staff)) is None:
                continue
            if entry.kind == "call":
                (withheld_calls.add if withheld else withheld_calls.discard)(entry.tool_call_id)
            if withheld or entry.tool_call_id in withheld_calls:
                entry = replace(entry, withheld=True)
            if entry.kind == "user" and prompt is None:
                entry = replace(entry, kind="system")
            elif isinstance(part, TextPart) and not isinstance(part, Answer):
                entry = replace(entry, outcome=withdrawn)
            elif entry.kind == "result" and marks.get("earlier"):
                entry = replace(entry, notes=[Note("done_earlier")])
            entry = replace(
                entry,
                id=turns.prompt_id(message, index),
                position=(index, place),
                timestamp=getattr(part, "timestamp", message.timestamp),
                client_supplied=bool(marks.get("client_supplied")),
                author=marks.get("author") if marks.get("aside") else None,
            )
            if part is not prompt:
                hidden = entry.withheld or getattr(part, "ui_visibility", None) == "private"
                entry = name_hidden(entry) if hidden else name(entry)
            # Left out only now, so that the rest keep the ids that they were streamed under.
            if staff or not _for_staff_only(entry):
                found.append(entry)
        # A summary is told of where the chat goes on from it, which may be in a later run.
        if (
            len(found) > count
            and index
            and marking.KEPT_TURNS in marking.marks(messages[index - 1])
        ):
            found[count] = replace(found[count], notes=[Note("summarized")])
        if found and notes.NOTES in marks:
            found[-1] = replace(found[-1], notes=[*found[-1].notes, *notes.on(message)])
        if found and (ending := marks.get("ending")):
            cause = marks.get("cause") or endings.USUAL_CAUSES.get(str(ending), "")
            told = str(marks.get("told", ""))
            found[-1] = replace(found[-1], ending=str(ending), cause=str(cause), message=told)
        elif len(found) > count and _cut_off_elsewhere(messages, index, end):
            found[-1] = replace(found[-1], ending="interrupted", cause="interrupted")
    return found


def _placed_parts(message: ModelMessage) -> list[tuple[int, Part, bool]]:
    """Return a message's parts with their places, and whether each is withheld."""
    withheld, shown = withholding.split(message)
    parts = [(n, part, n in withheld) for n, part in (withheld | shown).items()]
    if isinstance(answer := marking.marks(message).get("answer"), str):
        parts.append((max([len(message.parts), *(n + 1 for n in shown)]), Answer(answer), False))
    return parts


class Answer(TextPart):
    """The text that the agent made of a message. It stands when the model's own is withdrawn."""


def _why_withdrawn(messages: Sequence[ModelMessage], index: int) -> str:
    marks = marking.marks(messages[index])
    if "answer" in marks:
        return "rewritten"
    if marks.get("rejected"):
        return "rejected"
    following = (part for message in messages[index + 1 : index + 2] for part in message.parts)
    return "retried" if any(isinstance(part, RetryFeedbackPart) for part in following) else ""


def _for_staff_only(entry: Entry) -> bool:
    is_withdrawn = entry.kind == "assistant" and bool(entry.outcome)
    return entry.kind == "system" or entry.withheld or is_withdrawn


def _cut_off_elsewhere(messages: Sequence[ModelMessage], index: int, end: int) -> bool:
    """Whether a response that other code saved, without our marks, was cut short."""
    message = messages[index]
    cut = isinstance(message, ModelResponse) and message.state == "interrupted"
    return cut and not marking.marks(messages[end - 1])


def _user_entry(content: Sequence[UserContent]) -> Entry:
    texts = [
        item if isinstance(item, str) else item.content
        for item in content
        if isinstance(item, str | TextContent) and not attachment_of(item)
    ]
    return Entry(kind="user", text="\n\n".join(texts), files=files_in(content))


def _tool_entry(part: BaseToolCallPart | BaseToolReturnPart, staff: bool) -> Entry:
    entry = Entry(
        kind="call",
        tool_name=fix_surrogates(part.tool_name),
        tool_call_id=fix_surrogates(part.tool_call_id),
        is_output=part.tool_kind == "output",
    )
    if isinstance(part, BaseToolCallPart):
        return replace(entry, text=arguments_text(part))
    if turns.is_stand_in(part):
        return replace(entry, kind="result", outcome="later")
    withdrawn = part.outcome == "denied" and str(part.content).startswith(turns.WITHDRAWN)
    entry = replace(entry, kind="result", outcome=part.outcome, withdrawn=withdrawn)
    if part.ui_visibility == "redacted" and not staff:
        return replace(entry, text=REDACTED)
    if isinstance(part, ToolReturnPart):  # The metadata of a provider's tool is the provider's.
        entry = replace(entry, activities=activities.of_result(part))
    content = json_values.json_safe(part.content)
    part = replace(
        part, content=content if isinstance(part, ToolReturnPart) else _readable(content)
    )
    text = part.model_response_str(wrap_if_error=False)
    return replace(entry, text=text, files=files_in(part.files))


def _readable(value: object) -> object:
    """Drop the blobs that a provider's own tool returns for that provider alone."""
    if isinstance(value, dict):
        return {k: _readable(v) for k, v in value.items() if not str(k).startswith("encrypted_")}
    return [*map(_readable, value)] if isinstance(value, list) else value


def arguments_text(call: BaseToolCallPart) -> str:
    if isinstance(call.args, str):
        return fix_surrogates(call.args) or "{}"
    return to_json(json_values.json_safe(call.args or {})).decode()


def attachment_of(item: UserContent) -> File | None:
    """Return the upload that an item of a prompt stands for, if it stands for one."""
    if isinstance(item, TextContent) and isinstance(item.metadata, dict):
        match item.metadata.get(marking.MARKS):
            case {"attachment": str(key), "name": str(name), "media_type": str(media_type)}:
                return File(attachment_id=key, name=name, media_type=media_type)
    return None


def files_in(content: Sequence[UserContent]) -> list[File]:
    files = []
    for item in content:
        if isinstance(item, BinaryContent):
            files.append(File(data=item.data, media_type=item.media_type))
        elif isinstance(item, FileUrl):
            files.append(File(url=item.url, media_type=f"{item.kind.removesuffix('-url')}/*"))
        elif attachment := attachment_of(item):
            files.append(attachment)
    return files
