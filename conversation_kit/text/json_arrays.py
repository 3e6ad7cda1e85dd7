"""Finding the items of a JSON array in its text. Anything else raises ``ValueError``."""

import json
import re
from collections.abc import Iterator

OPENING, COMMA, CLOSING = (re.compile(rf"[ \t\r\n]*\{mark}[ \t\r\n]*") for mark in "[,]")


def spans(array: str) -> Iterator[tuple[int, int]]:
    """Yield where each item starts and ends."""
    decoder, gap = json.JSONDecoder(), OPENING.match(array)
    while gap:
        _, end = decoder.raw_decode(array, gap.end())
        yield gap.end(), end
        if CLOSING.fullmatch(array, end):
            return
        gap = COMMA.match(array, end)
    raise ValueError("Not a JSON array.")


def slices(array: str, length: int) -> Iterator[str]:
    """Yield the same items in shorter arrays, each of about ``length`` characters."""
    first = end = 0
    for start, end in spans(array):
        first = first or start
        if end - first > length:
            yield f"[{array[first:end]}]"
            first = 0
    if first:
        yield f"[{array[first:end]}]"
