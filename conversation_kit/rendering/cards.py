"""A tool's cards as HTML. That is all that a client gets of one, unless the site says more."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from django.template.loader import render_to_string
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext

from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.history.activities import MAX_BYTES, RenderedCard, StoredCard, size_of
from conversation_kit.history.transcript import Entry
from conversation_kit.text import typed_json
from conversation_kit.text.cleaning import fix_surrogates

logger = logging.getLogger("conversation_kit")


def cards_in(entries: Iterable[Entry]) -> dict[str, StoredCard]:
    found = (pair for entry in entries for pair in entry.activities_by_id.items())
    return {key: activity for key, activity in found if isinstance(activity, StoredCard)}


def render_all(cards: dict[str, StoredCard]) -> dict[str, str]:
    return {key: render(card) for key, card in cards.items()}


def render(card: StoredCard) -> SafeString:
    """Render without a request, so that every reader gets the same. The site's tags may block."""
    if isinstance(card, RenderedCard):
        return SafeString(card.html)
    if card.template:
        try:
            html = render_to_string(card.template, typed_json.load(card.data, card.types))
            return SafeString(fix_surrogates(html))
        except Exception:
            logger.exception("The card %.200r could not be rendered", card.template)
    return _lost()


def rendered(entries: Iterable[Entry]) -> list[Entry]:
    """Return the entries with their cards' HTML, as far as it fits in a frame. Blocks."""
    return [_rendered(entry) if cards_in([entry]) else entry for entry in entries]


async def arendered(entries: Sequence[Entry]) -> Sequence[Entry]:
    return await in_site_thread(rendered, entries) if cards_in(entries) else entries


def for_clients(card: StoredCard) -> dict[str, Any]:
    html = card.html if isinstance(card, RenderedCard) else str(_lost())
    return {"template": card.template, "html": html} | (
        {"data": card.data} if card.send_data else {}
    )


def _rendered(entry: Entry) -> Entry:
    shown, room = [], MAX_BYTES - size_of(entry.activities)
    for activity in entry.activities:
        if isinstance(activity, StoredCard):
            card = RenderedCard(
                template=activity.template,
                html=render(activity),
                data=activity.data if activity.send_data else {},
                send_data=activity.send_data,
            )
            if (growth := size_of([card]) - size_of([activity])) <= room:
                activity, room = card, room - growth
        shown.append(activity)
    return replace(entry, activities=tuple(shown))


def _lost() -> SafeString:
    return format_html('<p class="ck-lost">{}</p>', gettext("This card cannot be shown."))
