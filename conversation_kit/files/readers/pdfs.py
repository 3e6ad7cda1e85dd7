"""PDFs, which the model gets as they are or as their text.

anydoc is quicker than pypdf, but runs words together, and gives nothing if one page seems scanned.
"""

import time
from io import BytesIO

from pypdf import PageObject, PdfReader, PdfWriter
from pypdf.errors import FileNotDecryptedError

from .base import MAX_CPU_SECONDS, PDF, Converted, Notes, Unreadable

#: Then the pages so far are given, since the process would soon be ended with none.
MAX_TEXT_SECONDS = MAX_CPU_SECONDS / 2


def read_pdf(data: bytes) -> Converted:
    data = data[data.index(b"%PDF-") :]  # Its offsets count from there, and providers look there.
    reader = _opened(data)
    if reader.is_encrypted:  # It opens without a password, but providers may take no encryption.
        PdfWriter(clone_from=reader).write(buffer := BytesIO())
        data = buffer.getvalue()
    return Converted(original_type=PDF, media_type=PDF, data=data, length=len(reader.pages))


def read_pdf_text(data: bytes) -> Converted:
    reader = _opened(read_pdf(data).data)
    texts: list[str] = []
    notes: Notes = {}
    for page in reader.pages:
        if texts and time.process_time() > MAX_TEXT_SECONDS:
            notes["first_pages"] = len(texts)
            break
        texts.append(_words(page))
    if without_text := texts.count(""):
        notes["pages_without_text"] = without_text
    pages = (
        f"[Page {number}]\n{text}" if text else f"[Page {number} has no text that can be read]"
        for number, text in enumerate(texts, 1)
    )
    return Converted.from_text("\n\n".join(pages), PDF, notes)


def _opened(data: bytes) -> PdfReader:
    reader = PdfReader(BytesIO(data))
    try:
        if not reader.pages:
            raise Unreadable("damaged")
    except FileNotDecryptedError:
        raise Unreadable("locked") from None
    return reader


def _words(page: PageObject) -> str:
    try:
        return "\n".join(filter(None, [page.extract_text().strip(), *_annotations(page)]))
    except MemoryError:
        raise
    except Exception:  # One broken font or page does not cost the others.
        return ""


def _annotations(page: PageObject) -> list[str]:
    """Return what was typed into a form's fields, and comments. Neither is the page's own text."""
    found = []
    for reference in page.annotations or []:
        annotation = reference.get_object()
        if annotation.get("/Subtype") == "/Widget":
            if value := annotation.get_inherited("/V"):
                name = annotation.get_inherited("/TU") or annotation.get_inherited("/T")
                found.append(f"[Field {name}] {value}")
        elif annotation.get("/Subtype") != "/Link" and annotation.get("/Contents"):
            found.append(f"[Comment] {annotation['/Contents']}")
    return list(dict.fromkeys(found))
