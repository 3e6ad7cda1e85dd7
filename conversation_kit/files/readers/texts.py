"""Text in the encodings that Excel and Windows write."""

from collections.abc import Sequence

import chardet

from .base import TEXT, Converted, Unreadable
from .codecs import NAMES


def read_text(data: bytes, codecs: Sequence[str]) -> Converted:
    found = chardet.detect(data, max_bytes=len(data), include_encodings=codecs, compat_names=False)
    codec = found["encoding"] or "utf-8"  # It has no name for a log full of colour codes.
    try:
        text = data.decode(codec)
    except UnicodeDecodeError:
        raise Unreadable("damaged" if found["encoding"] else "unsupported") from None
    if "\0" in text:
        raise Unreadable("unsupported")
    return Converted.from_text(text, TEXT, "" if text.encode() == data else NAMES[codec])
