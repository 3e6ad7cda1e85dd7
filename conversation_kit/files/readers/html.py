"""The words of an e-mail or an enclosed page that is written in HTML."""

import re
from html.parser import HTMLParser

UNSEEN = {"script", "style", "title"}
BLOCKS = {"blockquote", "br", "dd", "div", "dt", "hr", "li", "p", "pre", "table"}
BLOCKS |= {f"h{level}" for level in range(1, 7)}
#: They stand for the start of a table's row and cell, which a paragraph in it must not break up.
ROW, CELL = "\x01", "\x02"
#: Keeps a mark on the line of the words that follow it.
JOIN = "\x03"
OPENING = {"tr": ROW, "td": CELL, "th": CELL, "sup": "^", "s": "~~", "del": "~~", "strike": "~~"}
SPANS = {"colspan": "[Across {} columns] ", "rowspan": "[Down {} rows] "}


def html_text(html: str) -> str:
    parser = Words()
    parser.feed(html)
    parser.close()
    text = re.sub(rf"{JOIN}\s*", "", "".join(parser.pieces))
    rows = (" | ".join(map(str.strip, row.split(CELL))) for row in text.split(ROW))
    lines = (line.strip() for row in rows for line in row.splitlines())
    return "\n".join(line for line in lines if line.strip("| "))


class Words(HTMLParser):
    def __init__(self) -> None:
        super().__init__()
        self.pieces: list[str] = []
        self._unseen = self._preformatted = False
        self._address = ""

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._unseen = tag in UNSEEN
        self._preformatted |= tag == "pre"
        self.pieces.append("\n" if tag in BLOCKS else OPENING.get(tag, ""))
        if tag == "a":
            self._address = dict(attrs).get("href") or ""
        elif OPENING.get(tag) == CELL:
            spans = ((name, n) for name, n in attrs if name in SPANS and n and n.isdigit())
            self.pieces += [SPANS[name].format(n) + JOIN for name, n in spans if n != "1"]
        elif tag == "img":
            self.pieces.append(f"[Image: {alt}]" if (alt := dict(attrs).get("alt")) else "[Image]")

    def handle_endtag(self, tag: str) -> None:
        self._unseen = False
        self._preformatted &= tag != "pre"
        if tag == "a" and "://" in self._address and self._address != self.pieces[-1]:
            self.pieces.append(f" ({self._address})")
        self.pieces.append("\n" if tag in BLOCKS else "~~" if OPENING.get(tag) == "~~" else "")

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self.pieces.append(data if self._preformatted else re.sub(r"\s+", " ", data))
