"""PDFs, which the model gets as they are."""

from io import BytesIO

from pypdf import PdfReader, PdfWriter
from pypdf.errors import FileNotDecryptedError

from .base import PDF, Converted, Unreadable


def read_pdf(data: bytes) -> Converted:
    reader = PdfReader(BytesIO(data))
    try:
        pages = len(reader.pages)
    except FileNotDecryptedError:
        raise Unreadable("locked") from None
    if not pages:
        raise Unreadable("damaged")
    if reader.is_encrypted:  # It opens without a password, but providers may take no encryption.
        PdfWriter(clone_from=reader).write(buffer := BytesIO())
        data = buffer.getvalue()
    return Converted(original_type=PDF, media_type=PDF, data=data, length=pages)
