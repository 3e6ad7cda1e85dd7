"""An Excel workbook as text: each sheet's name, and then its rows as CSV."""

import csv
import re
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from io import BytesIO, StringIO
from itertools import islice
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.styles.numbers import BUILTIN_FORMATS

from .base import MAX_CELLS, Unreadable
from .number_formats import REGIONAL_DATES, formatted

CELL = re.compile(rb"<(?:\w+:)?c[ >/]")
#: Excel stores each formula's result. Programs that write workbooks often do not.
NO_RESULT = re.compile(rb"</f>(?:<v ?/>|<v></v>)?</c>")

# The readers have a process of their own, so the site's use of this table is not affected.
BUILTIN_FORMATS.update(dict.fromkeys(REGIONAL_DATES, "yyyy-mm-dd"))


def workbook_text(data: bytes, archive: ZipFile) -> str:
    cells, lacks_results = 0, False
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            xml = archive.read(name)
            cells += sum(1 for _ in islice(CELL.finditer(xml), MAX_CELLS + 1))
            lacks_results |= bool(NO_RESULT.search(xml))
    if cells > MAX_CELLS:
        raise Unreadable("cells")

    results = _sheets(data, results=True)
    formulas = _sheets(data, results=False) if lacks_results else None
    text = StringIO()
    writer = csv.writer(text, lineterminator="\n")
    spanned = 0
    for number, sheet in enumerate(results):
        hidden = "" if sheet.sheet_state == "visible" else " (hidden)"
        text.write(f"# Sheet: {sheet.title}{hidden}\n")
        rows = _rows(sheet)
        if formulas:
            rows = map(_filled_in, rows, _rows(formulas[number]))
        for row in rows:
            # The gaps between cells are not in the XML, but take as long to write.
            if (spanned := spanned + len(row)) > MAX_CELLS:
                raise Unreadable("cells")
            if any(row):
                writer.writerow(_trimmed(row))
        text.write("\n")
    return text.getvalue().removesuffix("\n")


def _sheets(data: bytes, *, results: bool) -> Sequence[Any]:
    book = load_workbook(BytesIO(data), read_only=True, data_only=results, keep_links=False)
    if not book.worksheets:
        raise Unreadable("damaged")
    return book.worksheets


def _rows(sheet: Any) -> Iterator[list[str]]:
    sheet.reset_dimensions()  # Some programs state a size that leaves cells out.
    return (["" if cell.value is None else _shown(cell) for cell in row] for row in sheet.rows)


def _filled_in(results: list[str], formulas: list[str]) -> list[str]:
    return [result or formula for result, formula in zip(results, formulas, strict=True)]


def _trimmed(row: list[str]) -> list[str]:
    while not row[-1]:
        row.pop()
    return row


def _shown(cell: Any) -> str:
    match cell.value:
        case bool(value):
            return str(value).upper()
        case int(value) | float(value):
            return formatted(value, cell.number_format)
        case datetime() as value:
            return str(value.date() if value.time() == time() else value)
        case timedelta() as value:
            minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
        case value:
            return str(getattr(value, "text", value))  # An array formula is an object.
