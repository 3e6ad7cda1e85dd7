"""What anydoc reads, as text: documents and slides marked as in Markdown, and sheets as CSV.

Its own Markdown has no mark for a picture, and shows a merged cell as an empty one.
"""

from collections.abc import Iterator, Sequence

import anydoc

from .base import MAX_CELLS, OFFICE_TYPES, Document, Notes, Unreadable, as_csv
from .numbering import spelled

SHEETS = {"xlsx", "ods"}
MARKERS = {
    "lower_alpha": "lowerLetter",
    "upper_alpha": "upperLetter",
    "lower_roman": "lowerRoman",
    "upper_roman": "upperRoman",
}


def read_older_format(data: bytes) -> Document:
    """Read a format that is not XML, and so cannot be checked for what is missing."""
    writer = Writer(data)
    kind = {"xlsx": "xlsb" if data.startswith(b"PK") else "xls"}.get(writer.kind, writer.kind)
    notes = writer.notes | {"older_workbook" if writer.kind in SHEETS else "older_document": ""}
    return Document(original_type=OFFICE_TYPES[kind], text=writer.text, notes=notes)


class Writer:
    """Reads a file, and writes it as ``text``."""

    def __init__(self, data: bytes) -> None:
        kind = anydoc.format_from_bytes(data)
        if kind is None or kind not in OFFICE_TYPES:
            raise Unreadable("unsupported")
        try:
            document = anydoc.to_document(data, kind)
        except anydoc.EncryptedError:
            raise Unreadable("locked") from None
        except anydoc.ResourceLimitError:
            raise Unreadable("complexity") from None
        self.kind: str = kind
        self.notes: Notes = {}
        #: Each paragraph's own words, without marks.
        self.paragraphs: list[str] = []
        self._cells = 0
        self._footnotes = {note.id: number for number, note in enumerate(document.notes, 1)}
        footnotes = (
            f"[^{self._footnotes[note.id]}]: {self._blocks(note.blocks, ' ')}"
            for note in document.notes
        )
        self.text = "\n\n".join([self._blocks(document.blocks, "\n\n"), *footnotes])

    def _blocks(self, blocks: Sequence[anydoc.Block] | None, between: str) -> str:
        return between.join(filter(None, map(self._block, blocks or [])))

    def _block(self, block: anydoc.Block) -> str:
        if table := block.table:
            return self._table(table)
        if items := block.list:
            return "\n".join(self._items(items))
        match block.kind:
            case "block_quote":  # On a slide, the speaker's notes.
                return "> " + self._blocks(block.blocks, "\n").replace("\n", "\n> ")
            case "math":
                return f"$${block.text}$$"
            case "code_block":
                self.paragraphs += (block.text or "").splitlines()
                return f"```\n{block.text}\n```"
        own: list[str] = []
        words = self._inlines(block.content, own).strip()
        self.paragraphs.append("".join(own))
        if block.kind == "heading" and words:
            return (
                f"# Sheet: {words}"
                if self.kind in SHEETS
                else f"{'#' * (block.level or 1)} {words}"
            )
        return words

    def _items(self, items: anydoc.List) -> Iterator[str]:
        for number, item in enumerate(items.items, items.start):
            label = f"{spelled(number, MARKERS.get(items.marker, ''))}."
            label = item.marker_label or ("-" if items.marker == "bullet" else label)
            yield f"{label} " + self._blocks(item.blocks, "\n").replace("\n", "\n  ")

    def _table(self, table: anydoc.Table) -> str:
        is_sheet = self.kind in SHEETS
        rows: list[list[str]] = []
        for slots in table.grid:
            self._cells += len(slots)
            if self._cells > MAX_CELLS:
                raise Unreadable("cells")
            rows.append(row := [])
            for column, slot in enumerate(slots):
                if cell := slot.cell:
                    row.append(self._blocks(cell.blocks, "\n"))
                elif slot.origin_col == column:  # Merged down, so it holds for this row too.
                    row.append(rows[slot.origin_row or 0][column])
                else:
                    row.append("" if is_sheet else "[merged]")
        if is_sheet:
            return as_csv(rows).removesuffix("\n")
        lines = (" | ".join(cell.replace("|", r"\|") for cell in row) for row in rows)
        return "\n".join(f"| {line} |".replace("\n", " ") for line in lines)

    def _inlines(self, inlines: Sequence[anydoc.Inline] | None, own: list[str]) -> str:
        return "".join(self._inline(inline, own) for inline in inlines or [])

    def _inline(self, inline: anydoc.Inline, own: list[str]) -> str:
        match inline.kind:
            case "text":
                own.append(words := inline.text or "")
                return f"~~{words}~~" if inline.style and inline.style.strike else words
            case "link":
                words, target = self._inlines(inline.content, own), inline.target
                if target and target.kind != "anchor" and target.value != words:
                    return f"{words} ({target.value})"
                return words
            case "image":
                self.notes["pictures"] = ""
                return f"[Image: {inline.alt}]" if inline.alt else "[Image]"
            case "note_ref":
                return f"[^{self._footnotes.get(inline.note_id or '', '?')}]"
            case "line_break":
                return "\n"
            case "math":
                return f"${inline.text}$"
            case "checkbox":
                return "[x]" if inline.checked else "[ ]"
        return ""
