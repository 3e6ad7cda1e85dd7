"""Office's and OpenDocument's files, which are ZIP archives of XML."""

import re

from .archives import Archive
from .base import OFFICE_TYPES, Document, Notes
from .passages import missing_passages, worded_parts

PICTURES = re.compile(r"(^|/)(media|pictures)/.|^xl/charts/.|^object \d+/")
ENCLOSURES = {"aFChunk", "package", "oleObject"}


def read_package(data: bytes) -> Document:
    archive = Archive(data)
    notes: Notes = {"pictures": ""} if any(map(PICTURES.search, archive.parts)) else {}
    if workbook := archive.first_like(r"xl/workbook\d*\.xml"):
        from .workbooks import workbook_text

        kind, paragraphs = "xlsx", []
        text = workbook_text(archive, workbook, notes)
        parts = worded_parts(archive)
    else:
        from .documents import Writer, read_older_format
        from .rewriting import rewrite

        if archive.first_like(r"xl/workbook\.bin"):
            return read_older_format(data)
        parts = worded_parts(archive)
        for root in parts.values():
            rewrite(root, archive, notes)
        writer = Writer(archive.saved_with(parts))
        kind, text, paragraphs = writer.kind, writer.text, writer.paragraphs
        notes |= writer.notes
    return Document(
        original_type=OFFICE_TYPES[kind],
        text="\n\n".join(filter(None, [text, missing_passages(parts, paragraphs)])),
        notes=notes,
        enclosed=_enclosed(archive),
    )


def _enclosed(archive: Archive) -> list[tuple[str, bytes]]:
    """A chart's workbook is not among them, since it may hold far more than the chart shows."""
    names = (
        link.target
        for name in archive.parts
        if "/charts/" not in name
        for link in archive.links(name).values()
        if link.kind in ENCLOSURES and link.target in archive.parts
    )
    return [(name.rpartition("/")[2], archive.read(name)) for name in dict.fromkeys(names)]
