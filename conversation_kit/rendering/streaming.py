"""Rendering an answer while it grows, in time and bytes proportional to its length.

Finished blocks are rendered once. So are the finished rows of the open block: a list's items,
a table's rows, the lines of code. Plain words need no rendering at all, because the browser
adds each delta to the end of what it shows. The last patch comes from rendering the whole text,
so an answer always ends as a reload would show it.
"""

import re
from dataclasses import dataclass
from html import escape

from conversation_kit import markdown

from .direction import RIGHT_TO_LEFT
from .highlighting import LINE, AnswerHighlighter, highlight
from .masking import mask
from .parsing import named, parser

#: Each character that arrives pays for rendering this many. It bounds what rows cannot: one
#: endless paragraph or item is rendered less and less often.
CREDIT_PER_CHARACTER = 16
FIRST_CREDIT = 4096

MARKUP = re.compile(r"[\n*_`~\[\])<>|\\&#$†】\ue200-\ue206]")
# A line whose kind is settled: it has a letter, and is no fence or link definition.
SETTLED_LINE = re.compile(r"(?!.*(?:```|~~~)|\s*\[).*[^\W\d_]")
OPEN_MARK = re.compile("\ue200[^\ue201]*$|†[^】]*$")


@dataclass(frozen=True, slots=True)
class Patch:
    """Replaces everything from a top-level block on, or from one of that block's rows on."""

    block: int
    row: int
    html: str
    #: Spaces that rendering trimmed from the end, and that the next words need.
    tail: str = ""


class LiveMarkdown:
    """One growing answer, which gives the patches that keep a browser's copy up to date."""

    def __init__(self) -> None:
        self._finished: list[str] = []
        #: A hash of each finished block's HTML.
        self._sent: list[int] = []
        self._highlighter = AnswerHighlighter()
        # The open block is ``_rows`` and then ``_rest``, which parses alone after ``_head``.
        self._rows: list[str] = []
        self._row = 0
        self._head = self._rest = ""
        self._coloured: dict[tuple[str, str], str] = {}
        self._credit = FIRST_CREDIT
        self._stale = self._in_line = self._in_code = self._runs_right_to_left = False
        #: The length of the open block's text, which is the most that one patch renders.
        self.open_length = 0

    def add(self, delta: str) -> None:
        self._rest += delta
        self.open_length += len(delta)
        self._credit += CREDIT_PER_CHARACTER * len(delta)
        has_markup = "\n" in delta if self._in_code else bool(MARKUP.search(delta))
        self._stale |= has_markup or not self._in_line
        if not (delta.isascii() or self._in_code or self._runs_right_to_left):
            self._stale |= bool(RIGHT_TO_LEFT.search(delta))  # The block may turn round.

    @property
    def due(self) -> bool:
        return self._stale and self._credit >= len(self._head) + len(self._rest)

    @property
    def may_rewrite(self) -> bool:
        """Whether the last patch renders more than the open block."""
        return bool(self._finished)

    def patch(self) -> Patch:
        source = self._head + self._rest
        self._credit -= len(source)
        # Only whole lines count: "2" is a paragraph until it becomes "2. An item".
        starts, rows = _outline(source[: source.rfind("\n") + 1])
        block, row = len(self._sent), self._row
        if len(starts) > 1:
            row, html = 0, self._finish_blocks(starts[-1] - len(self._head))
            html += self._preview(self._rest)
        else:
            html = self._preview(source)
            # An item that is numbered out of turn would lose its number if rendered alone.
            if len(rows) > 1 and "<li value=" not in html:
                self._rows.append(source[len(self._head) : rows[-1]])
                self._row += len(rows) - 1
                self._head, self._rest = source[: rows[0]], source[rows[-1] :]
        return Patch(block, row, html, self._note_last_line(html))

    def last_patch(self) -> Patch:
        """Replace all from the first block that the end changed, as a late footnote does."""
        blocks = markdown.blocks("".join([*self._finished, *self._rows, self._rest]))
        same = 0
        for sent, block in zip(self._sent, blocks, strict=False):
            if sent != hash(block):
                break
            same += 1
        return Patch(same, 0, "".join(blocks[same:]))

    def _finish_blocks(self, length: int) -> str:
        """Render them whole, since rows alone can get a colour wrong."""
        self._finished.append("".join([*self._rows, self._rest[:length]]))
        self._rows, self._row, self._head, self._rest = [], 0, "", self._rest[length:]
        self.open_length = len(self._rest)
        self._coloured.clear()
        blocks = markdown.blocks(self._finished[-1], self._highlighter)
        self._sent += map(hash, blocks)
        return "".join(blocks)

    def _preview(self, source: str) -> str:
        return "".join(markdown.blocks(source, self._highlight_each_line))

    def _highlight_each_line(self, code: str, language: str) -> list[str]:
        if self.open_length > self._highlighter.allowance:
            return LINE.findall(escape(code))
        html = []
        for line in LINE.findall(code):
            if line.endswith("\n") and (line, language) not in self._coloured:
                self._coloured[line, language] = highlight(line, language)
            html.append(self._coloured.get((line, language)) or escape(line))
        return html

    def _note_last_line(self, html: str) -> str:
        line = self._rest.rpartition("\n")[2]
        self._stale = False
        self._in_line = bool(SETTLED_LINE.match(line))
        self._in_code = html.rpartition("</pre></div>")[2] in {"", "</li></ol>", "</li></ul>"}
        if self._in_code:
            return ""
        self._runs_right_to_left = html.rfind(' dir="rtl"') > html.rfind(' dir="auto"')
        self._in_line &= "|" not in line and not OPEN_MARK.search(line)
        return " " if line.endswith(" ") else ""


def _outline(text: str) -> tuple[list[int], list[int]]:
    """Return the offsets of the lines that begin top-level blocks, and the last one's rows."""
    masked = mask(text)
    data = masked.encode()
    blocks: list[int] = []
    rows: list[int] = []
    depth = 0
    for event, span in parser.events_with_range(masked):
        kind, tag = named(event)
        depth -= kind == "End"
        if kind in {"Start", "Rule"} and depth < 2:
            name, details = named(tag or kind)
            start = data.rfind(b"\n", 0, span["start"] + 1) + 1
            if depth == 0:
                blocks.append(start)
                rows, container = [], name
                if name == "CodeBlock" and details != "Indented":
                    rows = _later_lines(data, start, span["end"])
            elif container in {"List", "BlockQuote"} or name == "TableRow":
                rows.append(start)
        depth += kind == "Start"
    return _in_text(text, data, blocks), _in_text(text, data, rows)


def _later_lines(data: bytes, start: int, end: int) -> list[int]:
    return [start + found.end() for found in re.finditer(b"\n", data[start : end - 1])]


def _in_text(text: str, data: bytes, offsets: list[int]) -> list[int]:
    """Find in the text the lines that start at these offsets of its masked bytes."""
    found, previous, position = [], 0, 0
    for offset in offsets:
        for _ in range(data.count(b"\n", previous, offset)):
            position = text.index("\n", position) + 1
        found.append(position)
        previous = offset
    return found
