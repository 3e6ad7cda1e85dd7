"""Office's files, which are ZIP archives of XML."""

from io import BytesIO
from zipfile import ZipFile

from .base import DOCX, MAX_DOCUMENT_BYTES, MAX_UNPACKED_BYTES, XLSX, Converted, Unreadable


def read_office_file(data: bytes) -> Converted:
    with ZipFile(BytesIO(data)) as archive:
        # A size that understates does no harm: ``zipfile`` reads no further than it says.
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise Unreadable("unpacked_size")
        parts = [name for name in archive.namelist() if name.endswith(".xml")]
        if any(name.startswith("xl/workbook") for name in parts):
            from .workbooks import workbook_text

            return Converted.from_text(workbook_text(data, archive), XLSX)
        if any(name.startswith("word/document") for name in parts):
            if sum(archive.getinfo(name).file_size for name in parts) > MAX_DOCUMENT_BYTES:
                raise Unreadable("document_size")
            from .documents import document_text

            return Converted.from_text(document_text(data), DOCX)
    raise Unreadable("unsupported")
