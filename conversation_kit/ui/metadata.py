"""Turning what a tool shows into what its result stores. A fault costs only its own item."""

import logging
import uuid
from collections.abc import Sequence
from typing import Any

from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.files import downloads
from conversation_kit.files.uploads import clean_name
from conversation_kit.history import activities
from conversation_kit.history.activities import (
    Activity,
    StoredCard,
    StoredChange,
    StoredDownload,
    StoredSource,
)
from conversation_kit.text import typed_json
from conversation_kit.values.ui import Card, Changed, Download, Source

logger = logging.getLogger("conversation_kit")

Item = Card | Source | Download | Changed


async def as_stored(metadata: Any, thread_id: str) -> Any:
    """Return a result's metadata as it is stored. The site's own items stay as they are."""
    items = [metadata] if isinstance(metadata, Item) else metadata
    if not isinstance(items, list | tuple):
        return metadata
    if not any(isinstance(item, Item) or activities.is_dumped(item) for item in items):
        return metadata
    # In a thread, because a card may hold a queryset, and a storage may be slow.
    return await in_site_thread(_all_stored, items, thread_id)


def without_files(metadata: Any) -> list[Any]:
    """Return what a result shows as it is stored, with each download as one that was lost."""
    items = metadata if isinstance(metadata, list | tuple) else [metadata]
    stored = [
        _lost(item) if isinstance(item, Download) else _stored(item, "")
        for item in items
        if isinstance(item, Item)
    ]
    return [*map(activities.dump, activities.shown(stored))]


def _all_stored(items: Sequence[Any], thread_id: str) -> list[Any]:
    stored = [_stored(item, thread_id) for item in items if isinstance(item, Item)]
    if activities.size_of(stored) > activities.MAX_BYTES:
        logger.warning("A tool on thread %s gave more cards and sources than fit", thread_id)
    # Data that a tool passes on from elsewhere must not pass for a card.
    own = [item for item in items if not (isinstance(item, Item) or activities.is_dumped(item))]
    return [*own, *map(activities.dump, activities.shown(stored))]


def _stored(item: Item, thread_id: str) -> Activity:
    match item:
        case Card():
            return _card(item)
        case Source():
            title, url, excerpt = (str(text or "") for text in (item.title, item.url, item.excerpt))
            return activities.tidied(StoredSource(title=title, url=url, excerpt=excerpt))
        case Download():
            return _download(item, thread_id)
        case Changed():
            return StoredChange(model=item.model, pk=item.pk, key=uuid.uuid4().hex)


def _card(card: Card) -> StoredCard:
    try:
        data, types = typed_json.dump(card.data)
    except Exception:  # The tool has done its work, and its result has to be kept.
        logger.exception("The data of the card %s cannot be stored", card.template)
        return activities.LOST_CARD
    return StoredCard(
        template=str(card.template), data=data, types=types, send_data=bool(card.send_data)
    )


def _download(download: Download, thread_id: str) -> StoredDownload:
    name, data = clean_name(str(download.name)), download.data
    try:
        row = downloads.store(thread_id, name, data.encode() if isinstance(data, str) else data)
    except Exception:
        logger.exception("A download on thread %s could not be saved", thread_id)
        return _lost(download)
    return StoredDownload(
        attachment_id=str(row.pk), name=name, media_type=row.media_type, size=row.size
    )


def _lost(download: Download) -> StoredDownload:
    name = clean_name(str(download.name))
    return StoredDownload(attachment_id="", name=name, media_type="", size=0)
