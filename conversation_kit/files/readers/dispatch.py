"""Which reader a file's bytes call for.

Each is imported only then, since a library takes longer to import than most files take to read.
"""

import re

from .base import PDF, TEXT, Converted, Document, Unreadable, type_by_signature

ZIP = b"PK\x03\x04"
#: Office's container before 2007, which also wraps newer files that have a password.
COMPOUND_FILE = b"\xd0\xcf\x11\xe0"
RTF = b"{\\rtf"
HEADERS = re.compile(rb"(?:\xef\xbb\xbf)?(?:From .*\n)?((?:[!-9;-~]+:.*\n(?:[ \t].*\n)*+)++)")
#: A letter that only begins with "From:" has neither of the others.
MAIL_HEADERS = [rb"(?im)^From:", rb"(?im)^(MIME-Version|Content-Type|Message-ID):"]
#: Of files within files, such as a workbook in an e-mail that another forwards.
MAX_DEPTH = 3


def read(data: bytes, *, encoding: str = "", as_text: bool = False, depth: int = 0) -> Converted:
    media_type = type_by_signature(data)
    if media_type == PDF:
        from .pdfs import read_pdf, read_pdf_text

        return read_pdf_text(data) if as_text else read_pdf(data)
    if media_type:
        if as_text:
            raise Unreadable("unsupported")
        from .images import read_image

        return read_image(data, media_type)
    if data.startswith(ZIP):
        from .packages import read_package

        return _with_enclosed(read_package(data), depth)
    if data.startswith((COMPOUND_FILE, RTF)):
        if "EncryptedPackage".encode("utf-16-le") in data:
            raise Unreadable("locked")
        from .documents import read_older_format

        return _with_enclosed(read_older_format(data), depth)
    if (head := HEADERS.match(data)) and all(re.search(name, head[1]) for name in MAIL_HEADERS):
        from .mail import read_mail

        return _with_enclosed(read_mail(data), depth)
    from .texts import read_text

    return read_text(data, encoding)


def _with_enclosed(document: Document, depth: int) -> Converted:
    """Add the text of each file within it, or a mark."""
    texts, notes, left_out = [document.text], dict(document.notes), 0
    for name, data in document.enclosed:
        if inner := _enclosed(data, depth + 1):
            text = inner.data.decode()
            if inner.original_type == TEXT and name.lower().endswith((".htm", ".html", ".xhtml")):
                from .html import html_text

                text = html_text(text)
            texts.append(f"[Enclosed file: {name}]\n{text}")
            notes |= inner.notes
            if inner.original_type == PDF:
                notes["enclosed_pdf"] = ""
            left_out += int(inner.notes.get("enclosed", 0))
        else:
            texts.append(f"[Enclosed file, left out: {name}]")
            left_out += 1
    if left_out:
        notes["enclosed"] = left_out
    return Converted.from_text("\n\n".join(filter(None, texts)), document.original_type, notes)


def _enclosed(data: bytes, depth: int) -> Converted | None:
    try:
        return read(data, as_text=True, depth=depth) if depth <= MAX_DEPTH else None
    except (MemoryError, ImportError):
        raise
    except Exception:  # It does not cost the file around it.
        return None
