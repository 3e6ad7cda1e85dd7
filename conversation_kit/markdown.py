"""Markdown as HTML that is safe to show, for the page and the admin alike.

The HTML is written here from the parser's events, so it holds no tag or attribute that this
file or ``rendering.maths`` does not name, and there is nothing to clean afterwards.
"""

import re
from collections.abc import Callable
from html import escape
from typing import Any

from django.utils.safestring import SafeString

from .rendering.direction import direction_of
from .rendering.highlighting import AnswerHighlighter
from .rendering.masking import MARKED_FORMULA, UNSPACED, unmask
from .rendering.maths import BLOCK_FORMULA, render_formula
from .rendering.parsing import events, named

SAFE_URL = re.compile(r"https?://|mailto:|tel:|/", re.IGNORECASE)
# An address ends at any script's punctuation, at a symbol, and where Latin runs into, say, Chinese.
_IN_URL = (
    rf"(?!(?<=[A-Za-z0-9])[,.:;!?]?[{UNSPACED}])"
    r"[^\s<>()\"«»،؛؟۔।॥։።၊။។\u2014-\u2bff\u3001-\u3003\u3008-\u301f\uff01-\uff65"
    r"\U0001f000-\U0001faff]"
)
BARE_URL = re.compile(
    rf"((?<![A-Za-z0-9])https?://(?:{_IN_URL}|\((?:{_IN_URL})*\))+(?<![.,:;!?'*\]]))"
)
LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)

PLAIN_TAGS = {
    "BlockQuote": "blockquote",
    "Emphasis": "em",
    "Paragraph": "p",
    "Strikethrough": "del",
    "Strong": "strong",
    "TableRow": "tr",
}

#: Given code and its language, returns the HTML of each line.
Highlighter = Callable[[str, str], list[str]]


def render(text: str) -> SafeString:
    """Render Markdown. HTML in it is shown as written, and an image becomes a link."""
    return SafeString("".join(blocks(text)))


def blocks(text: str, highlighter: Highlighter | None = None) -> list[str]:
    """Return one element for each top-level block."""
    writer = Writer(highlighter or AnswerHighlighter())
    for event, value in events(text):
        writer.write(event, value)
    return writer.blocks


class Writer:
    """Turns the parser's events into HTML."""

    def __init__(self, highlighter: Highlighter) -> None:
        self.highlighter = highlighter
        self.blocks: list[str] = []
        self.html: list[str] = []
        #: For each open tag, its name and the HTML that closes it.
        self.open: list[tuple[str, str]] = []
        #: Text since the last tag. An address or a formula can span several events.
        self.words: list[str] = []
        #: The open block's words, without its code and formulas.
        self.prose: list[str] = []
        self.links = 0
        self.url = ""
        self.language = ""
        #: For each open list, the number that its next item would get, and the last one written.
        self.numbers: list[tuple[int, int | None]] = []
        self.alignments: tuple[str, ...] = ()
        self.column = 0

    def write(self, event: str, value: Any) -> None:
        if event in {"Text", "Html", "SoftBreak", "HardBreak"}:
            self.words.append("\n" if value is None else value)
            return
        if self.words:
            self.html.append(self._text("".join(self.words)))
            self.words.clear()
        if event == "Start":
            name, details = named(value)
            opening, closing = self._tag(name, details)
            self.html.append(opening)
            self.open.append((name, closing))
        elif event == "End":
            self._close()
        else:
            self.html.append(self._leaf(event, value))
        if not self.open:
            direction = direction_of(" ".join(self.prose))
            self.html[0] = self.html[0].replace('dir="auto"', f'dir="{direction}"')
            self.blocks.append("".join(self.html))
            self.html.clear()
            self.prose.clear()

    @property
    def _parent(self) -> str:
        return self.open[-1][0] if self.open else ""

    def _close(self) -> None:
        name, closing = self.open.pop()
        if name == "List":
            self.numbers.pop()
        elif name in {"Link", "Image"}:
            self.links -= 1
            if not self.links and self.html[-1] == _anchor(self.url):
                self.html.append(escape(self.url))  # It has no words of its own.
        self.html.append(closing)

    def _text(self, text: str) -> str:
        if self._parent == "CodeBlock":
            lines = self.highlighter(unmask(text), self.language)
            return "".join(f"<span>{line}</span>" for line in lines)
        if self._parent == "HtmlBlock":
            return escape(unmask(text))
        if text.isascii():
            return self._prose(text)
        first, *rest = map(unmask, MARKED_FORMULA.split(text))
        html = [self._prose(first)]
        for source, after in zip(rest[::2], rest[1::2], strict=True):
            formula = render_formula(source)
            ends_its_line = formula.startswith(BLOCK_FORMULA)
            html += formula, self._prose(after.removeprefix("\n") if ends_its_line else after)
        return "".join(html)

    def _prose(self, text: str) -> str:
        self.prose.append(text)
        html = _with_links(text) if "://" in text and not self.links else escape(text)
        return html.replace("\n", "<br>")

    def _leaf(self, event: str, value: Any) -> str:
        match event:
            case "Code":
                return f'<code dir="ltr">{escape(unmask(value))}</code>'
            # In brackets, or a note on 10 would make it 10².
            case "FootnoteReference":
                return f"<sup>[{escape(unmask(value))}]</sup>"
            # The only way that a table's cell can have two lines.
            case "InlineHtml" if self._parent == "TableCell" and LINE_BREAK.fullmatch(value):
                return "<br>"
            case "Rule":
                return "<hr>"
            case "TaskListMarker":
                return "☑ " if value else "☐ "
        return escape(unmask(value))

    def _tag(self, name: str, details: Any) -> tuple[str, str]:
        direction = "" if self.open else ' dir="auto"'
        match name:
            # Bare, so that an item stays as it is when a later one makes its list loose.
            case "Paragraph" if self._parent == "Item" and self.html[-1].startswith("<li"):
                return "", ""
            case "Paragraph" if self.html and self.html[-1].endswith("]</sup> "):
                return "", ""  # A footnote's words follow its label.
            case "FootnoteDefinition":
                label = f"<sup>[{escape(unmask(details))}]</sup> "
                return f'<div{direction} class="ck-footnote">{label}', "</div>"
            case "Heading":  # Whichever levels a model picks, the page's own outline holds.
                tag = details["level"].lower()
                return f'<{tag}{direction} aria-level="3">', f"</{tag}>"
            case "List":
                self.numbers.append((details or 0, None))
                if details is None:
                    return f"<ul{direction}>", "</ul>"
                return f'<ol{direction} start="{details:d}">', "</ol>"
            case "Item":
                return "<li>" if details is None else self._numbered_item(details), "</li>"
            case "HtmlBlock":
                return f'<p{direction} class="ck-verbatim">', "</p>"
            case "CodeBlock":
                return self._code_block(unmask(named(details)[1] or ""))
            case "Table":
                self.alignments = details
                opening = f'<div{direction} class="ck-table" tabindex="0"><table>'
                return opening, "</tbody></table></div>"
            case "TableHead":
                self.column = 0
                return "<thead><tr>", "</tr></thead><tbody>"
            case "TableCell":
                return self._cell()
            case "Link" | "Image":
                return self._link(details, is_image=name == "Image")
        return f"<{PLAIN_TAGS[name]}{direction}>", f"</{PLAIN_TAGS[name]}>"

    def _numbered_item(self, written: int) -> str:
        expected, previous = self.numbers[-1]
        number = expected if written == previous == 1 else written  # "1. 1. 1." asks for counting.
        self.numbers[-1] = number + 1, written
        value = "" if number == expected else f' value="{number:d}"'
        return f'<li{value} class="ck-long-number">' if number > 99 else f"<li{value}>"

    def _code_block(self, info: str) -> tuple[str, str]:
        self.language = next(iter(info.split()), "")
        header = f'<div class="ck-code-header">{escape(info)}</div>'
        opening = f'<div class="ck-code" dir="ltr">{header}<pre tabindex="0"><code>'
        return opening, "</code></pre></div>"

    def _cell(self) -> tuple[str, str]:
        tag = "th" if self._parent == "TableHead" else "td"
        alignment = self.alignments[self.column % len(self.alignments)].lower()
        self.column += 1
        attribute = f' class="ck-{alignment}"' if alignment in {"center", "right"} else ""
        return f"<{tag}{attribute}>", f"</{tag}>"

    def _link(self, details: Any, *, is_image: bool) -> tuple[str, str]:
        self.links += 1
        kind, title = details["link_type"], escape(unmask(details["title"]))
        url = ("mailto:" if kind == "Email" else "") + unmask(details["dest_url"])
        if not SAFE_URL.match(url):
            if kind == "Autolink":  # Such as the end of ``vector<std::string>``.
                return "&lt;", "&gt;"
            title = title and f" &quot;{title}&quot;"
            return "![" if is_image else "[", f"]({escape(url)}{title})"
        title = title and f" ({title})"
        if self.links > 1:
            return "", title
        self.url = url
        if kind == "Shortcut":  # Such as the [1] of a citation.
            return f"{_anchor(url)}[", "]</a>"
        return _anchor(url), f"</a>{title}"


def _anchor(url: str) -> str:
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer nofollow">'


def _with_links(text: str) -> str:
    pieces = enumerate(BARE_URL.split(text))
    return "".join(f"{_anchor(p)}{escape(p)}</a>" if n % 2 else escape(p) for n, p in pieces)
