"""PDFs, which the model gets as they are."""

from io import BytesIO

from pypdf import PdfReader
from pypdf.errors import FileNotDecryptedError

from .base import PDF, Converted, Unreadable


def read_pdf(data: bytes) -> Converted:
    try:
        pages = len(PdfReader(BytesIO(data)).pages)
    except FileNotDecryptedError:
        raise Unreadable("locked") from None
    if not pages:
        raise Unreadable("damaged")
    return Converted(original_type=PDF, media_type=PDF, data=data, length=pages)
