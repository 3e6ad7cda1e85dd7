"""Text, in whichever encoding it was saved."""

import re

import chardet

from .base import TEXT, Converted, Notes, Unreadable

#: Of a terminal's log. chardet takes them for a sign that the file is no text.
COLOURS = re.compile(rb"\x1b\[[\d;]*[mK]")


def read_text(data: bytes, encoding: str = "") -> Converted:
    """Guess the encoding, unless it is known."""
    encoding = encoding or _guess(COLOURS.sub(b"", data))
    text = data.decode(encoding).removeprefix("\ufeff")
    if text.encode() == data or encoding.lower().startswith("utf-8"):
        encoding = ""
    is_guess = encoding and not encoding.lower().startswith(("utf-16", "utf-32"))
    notes: Notes = {"encoding": encoding} if is_guess else {}
    # Databases' exports have a stray NUL now and then.
    return Converted.from_text(text.replace("\0", "\ufffd"), TEXT, notes, encoding)


def _guess(data: bytes) -> str:
    found = chardet.detect(data, max_bytes=len(data), prefer_superset=True, no_match_encoding=None)
    if not found["encoding"]:
        raise Unreadable("unsupported")
    return found["encoding"]
