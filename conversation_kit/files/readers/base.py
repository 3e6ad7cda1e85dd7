"""What every reader gives, and the limits that they keep."""

import re
from dataclasses import dataclass

MIB = 1024 * 1024

MAX_MEGAPIXELS = 50
MAX_UNPACKED_BYTES = 100 * MIB
#: Of a Word document's XML, which is far slower to read than a workbook's.
MAX_DOCUMENT_BYTES = 10 * MIB
MAX_CELLS = 1_000_000
MAX_MEMORY_BYTES = 1024 * MIB
MAX_CPU_SECONDS = 30

TEXT = "text/plain"
PDF = "application/pdf"
DOCX = "application/vnd.openxmlformats-officedocument.wordprocessingml.document"
XLSX = "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet"

SIGNATURES = {
    "image/png": rb"\x89PNG\r\n\x1a\n",
    "image/jpeg": rb"\xff\xd8\xff",
    "image/gif": rb"GIF8[79]a",
    "image/webp": rb"(?s)RIFF....WEBP",
    "image/heic": rb"(?s)\0...ftyp(hei[cxms]|hev[cx]|m[is]f1)",
    PDF: rb"%PDF-",
}


@dataclass(frozen=True, kw_only=True, slots=True)
class Converted:
    """A file as the model gets it."""

    #: What the original turned out to be.
    original_type: str
    media_type: str
    #: In UTF-8, if it is text.
    data: bytes
    #: The characters of a text, or the pages of a PDF.
    length: int = 0
    #: A thumbnail, if it is an image.
    preview: bytes = b""
    #: The original's encoding, if it is text and not UTF-8.
    encoding: str = ""

    @classmethod
    def from_text(cls, text: str, original_type: str, encoding: str = "") -> "Converted":
        return cls(
            original_type=original_type,
            media_type=TEXT,
            data=text.encode(errors="replace"),
            length=len(text),
            encoding=encoding,
        )


class Unreadable(Exception):
    """Its argument names the cause, which ``files.converting`` puts into words."""


def type_by_signature(data: bytes) -> str | None:
    return next((name for name, start in SIGNATURES.items() if re.match(start, data)), None)
