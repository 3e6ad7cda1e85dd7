"""An Excel workbook as text: each sheet's name, and then its rows as CSV.

anydoc rounds numbers and drops hidden rows and formulas. openpyxl's own reader checks every style
and setting, and so refuses workbooks that Excel opens. This reads only cells and their formats.
"""

import re
from collections import defaultdict
from datetime import datetime, time, timedelta
from functools import cache
from itertools import islice
from xml.etree.ElementTree import Element

from openpyxl.formula.translate import Translator
from openpyxl.styles.numbers import BUILTIN_FORMATS, is_date_format, is_timedelta_format
from openpyxl.utils.cell import coordinate_to_tuple, get_column_letter
from openpyxl.utils.datetime import MAC_EPOCH, WINDOWS_EPOCH, from_excel, from_ISO8601
from openpyxl.utils.escape import unescape

from .archives import Archive, attribute, tag_of
from .base import MAX_CELLS, Notes, Unreadable, as_csv
from .number_formats import REGIONAL_DATES, formatted
from .passages import words_of

CELL = re.compile(rb"<(?:\w+:)?c[ >/]")
TRUE = {"1", "true"}

#: By the row's number. A row reaches as far as its last cell.
Rows = dict[int, list[str]]


def workbook_text(archive: Archive, name: str, notes: Notes) -> str:
    book, links = archive.tree(name), archive.links(name)
    sheets = (link.target for link in links.values() if link.kind == "worksheet")
    found = (
        c for sheet in sheets if sheet in archive.parts for c in CELL.finditer(archive.read(sheet))
    )
    if any(islice(found, MAX_CELLS, None)):  # Far quicker than finding out by reading them.
        raise Unreadable("cells")
    parts = {link.kind: link.target for link in links.values()}
    cells = Cells(book, archive.tree(parts.get("styles", "")), notes)
    if (strings := parts.get("sharedStrings")) in archive.parts:
        cells.read_strings(archive, strings or "")
    texts = []
    for sheet in book.iterfind("{*}sheets/{*}sheet"):
        link = links.get(attribute(sheet, "id"))
        title = f"# Sheet: {unescape(sheet.get('name', ''))}"
        title += "" if sheet.get("state", "visible") == "visible" else " (hidden)"
        if not link or link.target not in archive.parts:
            notes["sheets"] = int(notes.get("sheets", 0)) + 1
            texts.append(f"{title}\n[The sheet is missing from the file]\n")
            continue
        rows, merged = cells.read_sheet(archive, link.target)
        title += " (a cell that is merged down is repeated in each row)" if merged else ""
        texts.append(f"{title}\n{as_csv(rows[number] for number in sorted(rows))}")
    if len(texts) == notes.get("sheets", 0):
        raise Unreadable("damaged")
    return "\n".join(texts)


class Cells:
    """Reads the cells of one workbook's sheets, as Excel shows them but with every digit."""

    def __init__(self, book: Element, styles: Element, notes: Notes) -> None:
        is_1904 = attribute(book.find("{*}workbookPr"), "date1904") in TRUE
        self._epoch = MAC_EPOCH if is_1904 else WINDOWS_EPOCH
        #: A program that cannot calculate stores 0 for each formula, and asks Excel to.
        self._uncalculated = attribute(book.find("{*}calcPr"), "fullCalcOnLoad") in TRUE
        codes = BUILTIN_FORMATS | dict.fromkeys(REGIONAL_DATES, "yyyy-mm-dd")
        for code in styles.iterfind("{*}numFmts/{*}numFmt"):
            codes[int(code.get("numFmtId", 0))] = code.get("formatCode", "")
        self._formats = {
            str(number): codes.get(int(style.get("numFmtId") or 0), "General")
            for number, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf"))
        }
        self._strings: list[str] = []
        self._shared_formulas: dict[str, Translator] = {}
        self._notes = notes
        self._count = 0

    def read_strings(self, archive: Archive, name: str) -> None:
        for element in archive.elements(name):
            if tag_of(element) == "si":
                self._strings.append(_string(element))
                element.clear()

    def read_sheet(self, archive: Archive, name: str) -> tuple[Rows, bool]:
        """Return the rows that have a value, and whether any was filled from a merged cell."""
        rows: Rows = defaultdict(list)
        number, merged = 0, False
        for element in archive.elements(name):
            if (tag := tag_of(element)) == "row":
                number = int(element.get("r") or number + 1)
                if any(row := self._row(element, number)):
                    rows[number] = row
                element.clear()
            elif tag == "mergeCell":
                merged |= self._repeat_down(rows, element.get("ref", ""))
        return rows, merged

    def _row(self, element: Element, number: int) -> list[str]:
        values: dict[int, str] = {}
        column = 0
        for cell in element:
            if tag_of(cell) == "c":
                column = coordinate_to_tuple(place)[1] if (place := cell.get("r")) else column + 1
                values[column] = self._value(cell, number, column)
        # The gaps between cells are not in the XML, but take as long to write.
        self._spend(width := max(values, default=0))
        return [values.get(column, "") for column in range(1, width + 1)]

    def _repeat_down(self, rows: Rows, span: str) -> bool:
        first, _, last = span.partition(":")
        (top, column), (bottom, _) = map(coordinate_to_tuple, [first, last or first])
        if not (value := "".join(rows.get(top, [])[column - 1 : column])):
            return False
        below = [rows[number] for number in range(top + 1, bottom + 1) if number in rows]
        for row in below:
            self._spend(added := max(column - len(row), 0))
            row += [""] * added
            row[column - 1] = value
        return bool(below)

    def _spend(self, cells: int) -> None:
        self._count += cells
        if self._count > MAX_CELLS:
            raise Unreadable("cells")

    def _value(self, cell: Element, row: int, column: int) -> str:
        parts = {tag_of(part): part for part in cell}
        kind, stored = cell.get("t") or "n", (parts["v"].text or "" if "v" in parts else "")
        if (formula := parts.get("f")) is not None:
            if formula.get("t") == "shared" and formula.text:
                place = f"{get_column_letter(column)}{row}"
                self._shared_formulas[formula.get("si", "")] = Translator(f"={formula.text}", place)
            if stored in {"", "0"} if self._uncalculated else not (stored or kind == "str"):
                self._notes["formulas"] = ""
                return self._formula(formula, f"{get_column_letter(column)}{row}")
        if "is" in parts:
            return _string(parts["is"])
        if not stored:
            return ""
        match kind:
            case "n":
                return self._number(stored, self._formats.get(cell.get("s") or "0", "General"))
            case "s":
                return self._strings[int(stored)]
            case "b":
                return "TRUE" if stored in TRUE else "FALSE"
            case "d":
                return _moment(from_ISO8601(stored))
        return _unescaped(stored)

    def _formula(self, formula: Element, place: str) -> str:
        if not formula.text and (shared := self._shared_formulas.get(formula.get("si", ""))):
            return str(shared.translate_formula(place))
        return f"={formula.text or ''}"

    def _number(self, stored: str, code: str) -> str:
        try:
            number = int(stored) if stored.lstrip("-").isdigit() else float(stored)
            if _is_date(code):
                return _moment(from_excel(number, self._epoch, is_timedelta_format(code)))
        except (ValueError, OverflowError):  # Not a number after all, or past the last date.
            return stored
        return formatted(number, code)


_is_date = cache(is_date_format)


def _string(element: Element) -> str:
    return _unescaped(words_of(element))


def _unescaped(text: str) -> str:
    """Office writes a carriage return as ``_x000D_``."""
    return unescape(text).replace("\r\n", "\n").replace("\r", "\n").replace("\0", "")


def _moment(value: object) -> str:
    match value:
        case datetime():
            return str(value.date() if value.time() == time() else value)
        case timedelta():
            minutes, seconds = divmod(round(abs(value).total_seconds()), 60)
            return f"{'-' * (value.days < 0)}{minutes // 60}:{minutes % 60:02}:{seconds:02}"
    return str(value)
