"""Cards, sources, downloads and changes: as a result stores them, and as people get them."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError
from pydantic_ai.messages import CitationSource, TextPart, ToolReturnPart, WebCitationSource
from pydantic_core import to_json

from conversation_kit.text.cleaning import as_title, fix_surrogates
from conversation_kit.text.typed_json import Types

from .marking import MARKS

#: The most that one entry shows, so that it fits in a frame.
MAX_BYTES = 256 * 1024
#: What a message adds around each.
OVERHEAD_BYTES = 600
MAX_TITLE_CHARS = 300
MAX_EXCERPT_CHARS = 1000
LINKABLE = re.compile(r"(https?://|/).{0,2000}", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True, slots=True)
class StoredCard:
    """A template's name and its data. Without a name, it stands for one that could not be kept."""

    kind: Literal["card"] = "card"
    template: str
    data: dict[str, Any]
    types: Types = ()
    send_data: bool = False


@dataclass(frozen=True, kw_only=True, slots=True)
class RenderedCard(StoredCard):
    """A card on its way to one reader, with no more data than they may have."""

    html: str


@dataclass(frozen=True, kw_only=True, slots=True)
class StoredSource:
    """Something that an answer rests on. Any of its fields may be empty."""

    kind: Literal["source"] = "source"
    title: str
    url: str
    excerpt: str


@dataclass(frozen=True, kw_only=True, slots=True)
class StoredDownload:
    """A file that a tool made. Without an id, it could not be saved."""

    kind: Literal["download"] = "download"
    attachment_id: str
    name: str
    media_type: str
    size: int


@dataclass(frozen=True, kw_only=True, slots=True)
class StoredChange:
    """A row of the site's that a tool changed."""

    kind: Literal["change"] = "change"
    model: str
    pk: str | None
    #: It stays the same when a retry or a redo carries the result over under a new id.
    key: str


Activity = StoredCard | StoredSource | StoredDownload | StoredChange

LOST_CARD = StoredCard(template="", data={})

_adapter: TypeAdapter[Activity] = TypeAdapter(Annotated[Activity, Field(discriminator="kind")])


def dump(activity: Activity) -> dict[str, Any]:
    """Return an item for the list in a result's metadata."""
    return {MARKS: _adapter.dump_python(activity, mode="json")}


def is_dumped(item: object) -> bool:
    return isinstance(item, dict) and MARKS in item


def of_result(part: ToolReturnPart) -> tuple[Activity, ...]:
    return shown(load(part.metadata)) if isinstance(part.metadata, list) else ()


def cited_in(part: TextPart) -> tuple[Activity, ...]:
    if not part.citations:
        return ()
    return shown(_cited(source) for citation in part.citations for source in citation.sources)


def shown(activities: Iterable[Activity]) -> tuple[Activity, ...]:
    """Return those that fit, with each source once."""
    distinct: dict[object, Activity] = {}
    for number, activity in enumerate(activities):
        if not isinstance(activity, StoredSource):
            distinct[number] = activity
        elif key := (source := tidied(activity)).url or source.title or source.excerpt:
            distinct.setdefault(key, source)
    fitting, room = [], MAX_BYTES
    for activity in distinct.values():
        if isinstance(activity, StoredCard) and size_of([activity]) > room:
            activity = LOST_CARD
        if (size := size_of([activity])) <= room:
            fitting.append(activity)
            room -= size
    return tuple(fitting)


def tidied(source: StoredSource) -> StoredSource:
    """Return a source that is short, and whose address is safe to link."""
    url = fix_surrogates(source.url).strip()
    return replace(
        source,
        title=as_title(source.title, MAX_TITLE_CHARS),
        url=url if LINKABLE.fullmatch(url) else "",
        excerpt=as_title(source.excerpt, MAX_EXCERPT_CHARS),
    )


def size_of(activities: Iterable[Activity]) -> int:
    return sum(len(to_json(activity)) + OVERHEAD_BYTES for activity in activities)


def load(metadata: Iterable[Any]) -> Iterator[Activity]:
    for item in filter(is_dumped, metadata):
        with suppress(ValidationError):  # A later release may have written it.
            yield _adapter.validate_python(item[MARKS])


def _cited(source: CitationSource) -> StoredSource:
    title, excerpt = source.title or "", next(iter(source.excerpts), "")
    if isinstance(source, WebCitationSource):
        return StoredSource(title=title, url=source.url, excerpt=excerpt)
    return StoredSource(title=title or source.document_id or "", url="", excerpt=excerpt)
