"""A tool's cards as HTML, for the page and the admin alike."""

import logging
from collections.abc import Iterable

from django.template.loader import render_to_string
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext

from conversation_kit.history.activities import StoredCard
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
    if card.template:
        try:
            html = render_to_string(card.template, typed_json.load(card.data, card.types))
            return SafeString(fix_surrogates(html))
        except Exception:
            logger.exception("The card %.200r could not be rendered", card.template)
    return format_html('<p class="ck-lost">{}</p>', gettext("This card cannot be shown."))
