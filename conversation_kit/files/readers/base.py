"""What every reader gives, and the limits that they keep."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from io import StringIO

MIB = 1024 * 1024

MAX_MEGAPIXELS = 50
MAX_UNPACKED_BYTES = 100 * MIB
#: Of XML that is held whole. A workbook's sheets are read row by row.
MAX_DOCUMENT_BYTES = 20 * MIB
MAX_CELLS = 1_000_000
MAX_MEMORY_BYTES = 1024 * MIB
MAX_CPU_SECONDS = 30

TEXT = "text/plain"
PDF = "application/pdf"
MAIL = "message/rfc822"
#: By their extensions.
OFFICE_TYPES = {
    "docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "pptx": "application/vnd.openxmlformats-officedocument.presentationml.presentation",
    "odt": "application/vnd.oasis.opendocument.text",
    "ods": "application/vnd.oasis.opendocument.spreadsheet",
    "odp": "application/vnd.oasis.opendocument.presentation",
    "doc": "application/msword",
    "xls": "application/vnd.ms-excel",
    "xlsb": "application/vnd.ms-excel.sheet.binary.macroenabled.12",
    "ppt": "application/vnd.ms-powerpoint",
    "rtf": "application/rtf",
}

SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "image/tiff": rb"II\*\0|MM\0\*",
    "image/avif": rb"(?s)\0...ftypavi[fs]",
    "image/heic": rb"(?s)\0...ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    # Viewers allow stray text first. An archive's header is no text, and a text that only
    # mentions the mark has no object after it.
    PDF: rb"(?s)%PDF-|[^\0-\x08]{1,1024}?%PDF-\d\.\d\s.{0,200}?\d\s+obj",
}

#: What was cut, left out or guessed, with a number or a name. ``files.notes`` has the words.
Notes = dict[str, int | str]


@dataclass(frozen=True, kw_only=True, slots=True)
class Converted:
    """A file as the model gets it."""

    #: What the original turned out to be.
    original_type: str
    media_type: str
    #: In UTF-8, if it is text.
    data: bytes
    #: The characters of a text, the pages of a PDF, or the pieces of an image.
    length: int = 0
    #: If ``data`` is several images, one after another.
    piece_sizes: list[int] = field(default_factory=list)
    #: A thumbnail, if it is an image.
    preview: bytes = b""
    #: The original's encoding, if it is text and not UTF-8.
    encoding: str = ""
    notes: Notes = field(default_factory=dict)

    @classmethod
    def from_text(
        cls, text: str, original_type: str, notes: Notes | None = None, encoding: str = ""
    ) -> "Converted":
        return cls(
            original_type=original_type,
            media_type=TEXT,
            data=text.encode(errors="replace"),
            length=len(text),
            encoding=encoding,
            notes=notes or {},
        )


@dataclass(kw_only=True, slots=True)
class Document:
    """A file's own text, and the files that it holds, by name."""

    original_type: str
    text: str
    notes: Notes = field(default_factory=dict)
    enclosed: list[tuple[str, bytes]] = field(default_factory=list)


class Unreadable(Exception):
    """Its argument names the cause, which ``files.converting`` puts into words."""


def type_by_signature(data: bytes) -> str | None:
    return next((name for name, start in SIGNATURES.items() if re.match(start, data)), None)


def as_csv(rows: Iterable[list[str]]) -> str:
    """Leave out empty rows, and the empty cells at the end of each."""
    writer = csv.writer(text := StringIO(), lineterminator="\n")
    for row in rows:
        if any(row):
            writer.writerow(row[: max(number for number, cell in enumerate(row, 1) if cell)])
    return text.getvalue()
