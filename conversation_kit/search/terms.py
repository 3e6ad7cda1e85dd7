"""What counts as the same word. Python decides, because each database has its own idea."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from django.utils.translation import gettext

from conversation_kit.exceptions import Refused
from conversation_kit.text.cleaning import database_safe

MAX_TERMS = 10
MAX_TERM_CHARS = 1000

# What people type in place of characters that Unicode does not decompose.
TYPED_AS = {
    **dict.fromkeys("‘’‚‛ʼʻ′", "'"),
    **dict.fromkeys("“”„‟«»", '"'),
    **dict.fromkeys("‐‑‒–—−", "-"),
    **dict(zip("øłđħı", "oldhi", strict=True)),
    "æ": "ae",
    "œ": "oe",
}
UNTYPED = re.compile(f"[{''.join(TYPED_AS)}]")
# Accents, Hebrew and Arabic vowel points, and what is invisible. Other scripts' marks are letters.
IGNORED = re.compile(
    "[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u0640\u064b-\u065f\u0670\u00ad\u200b-\u200f\ufe0f]"
)
# A quotation mark counts only at the edge of a word, so the one in "didn't" opens nothing.
TERM = re.compile(r"""(["'])(.+?)\1(?!\S)|(\S+)""")
PIECE = re.compile(r"(?s).{1,65536}\S*")


def fold(text: str) -> str:
    """Return text without its case, accents, kinds of quotation mark and line breaks."""
    # In pieces, since a list of all its words takes thirty times a text's memory.
    return " ".join(filter(None, (_folded(piece[0]) for piece in PIECE.finditer(text))))


def _folded(text: str) -> str:
    text = database_safe(text)
    plain = text.lower() if text.isascii() else unicodedata.normalize("NFC", _decomposed(text))
    return " ".join(plain.split())


def terms_of(query: str) -> list[str]:
    """Split a query into folded words and quoted phrases. Raises ``Refused`` if it is too long."""
    found = ((phrase or word).strip() for _, phrase, word in TERM.findall(fold(query)))
    terms = [term for term in dict.fromkeys(found) if term]
    if len(terms) > MAX_TERMS:
        message = gettext("Search for at most %d terms. Quote a phrase to make it one.")
        raise Refused("invalid", message % MAX_TERMS)
    if any(len(term) > MAX_TERM_CHARS for term in terms):
        message = gettext("Search for a phrase of at most %d characters.")
        raise Refused("invalid", message % MAX_TERM_CHARS)
    return terms


def terms_in(text: str, terms: Sequence[str]) -> list[str]:
    folded = fold(text)
    return [term for term in terms if term in folded]


def spans(text: str, terms: Sequence[str]) -> list[tuple[int, int]]:
    """Return where the terms start and end in the text as it was written."""
    if not (present := terms_in(text, terms)):
        return []
    pieces = [_decomposed_character(character) for character in text]
    origins = [index for index, piece in enumerate(pieces) for _ in piece] + [len(text)]
    longest_first = sorted(map(_decomposed, present), key=len, reverse=True)
    pattern = "|".join(r"\s+".join(map(re.escape, term.split())) for term in longest_first)
    found: list[tuple[int, int]] = []
    for match in re.finditer(pattern, "".join(pieces)):
        # Up to the next character that counts, which takes in an accent that is written apart.
        start, end = origins[match.start()], max(origins[match.end()], origins[match.end() - 1] + 1)
        if found and start < found[-1][1]:  # Two matches within one character, such as ß.
            start, _ = found.pop()
        found.append((start, end))
    return found


def _decomposed(text: str) -> str:
    # An acute accent that stands for an apostrophe would decompose to a space.
    letters = IGNORED.sub("", unicodedata.normalize("NFKD", text.replace("´", "'")).casefold())
    return UNTYPED.sub(lambda match: TYPED_AS[match[0]], letters)


_decomposed_character = lru_cache(maxsize=4096)(_decomposed)
