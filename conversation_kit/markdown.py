"""Markdown as HTML that is safe to show, for the page and the admin alike.

The HTML is written here from the parser's events, so it holds no tag or attribute that this
file does not name, and there is nothing to clean afterwards.
"""

import re
from collections.abc import Callable
from html import escape
from typing import Any

import pyromark
from django.utils.safestring import SafeString

from .rendering.highlighting import highlight
from .text.cleaning import database_safe

parser = pyromark.Markdown(
    options=pyromark.Options.ENABLE_TABLES
    | pyromark.Options.ENABLE_STRIKETHROUGH
    | pyromark.Options.ENABLE_TASKLISTS
)

SAFE_URL = re.compile(r"https?://|mailto:|tel:|/", re.IGNORECASE)
BARE_URL = re.compile(r"(\bhttps?://(?:[^\s<>()\"]|\([^\s<>()\"]*\))+(?<![.,:;!?'*\]。、]))")
LINE_BREAK = re.compile(r"<br ?/?>", re.IGNORECASE)

PLAIN_TAGS = {
    "BlockQuote": "blockquote",
    "Emphasis": "em",
    "Item": "li",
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


def blocks(text: str, highlighter: Highlighter = highlight) -> list[str]:
    """Return one element for each top-level block."""
    writer = Writer(highlighter)
    for event in parser.events(database_safe(text)):
        writer.write(*named(event))
    return writer.blocks


def named(value: Any) -> tuple[str, Any]:
    """Split an event or a tag, which is either ``"Name"`` or ``{"Name": details}``."""
    return (value, None) if isinstance(value, str) else next(iter(value.items()))


class Writer:
    def __init__(self, highlighter: Highlighter) -> None:
        self.highlighter = highlighter
        self.blocks: list[str] = []
        self.html: list[str] = []
        #: For each open tag, its name and the HTML that closes it.
        self.open: list[tuple[str, str]] = []
        self.links = 0
        self.url = ""
        self.language = ""
        self.code: list[str] = []
        self.alignments: tuple[str, ...] = ()
        self.column = 0

    def write(self, event: str, value: Any) -> None:
        if event == "Start":
            name, details = named(value)
            opening, closing = self._tag(name, details)
            self.html.append(opening)
            self.open.append((name, closing))
        elif event == "End":
            name, closing = self.open.pop()
            self.links -= name in {"Link", "Image"}
            if name == "CodeBlock":
                self.html.append(self._code_lines())
            elif closing == "</a>" and self.html[-1] == _anchor(self.url):
                self.html.append(escape(self.url))  # It has no words of its own.
            self.html.append(closing)
        elif self._parent == "CodeBlock":
            self.code.append(value)
        else:
            self.html.append(self._leaf(event, value))
        if not self.open:
            self.blocks.append("".join(self.html))
            self.html.clear()

    @property
    def _parent(self) -> str:
        return self.open[-1][0] if self.open else ""

    def _leaf(self, event: str, value: Any) -> str:
        match event:
            case "Text" if "://" in value and not self.links and self._parent != "HtmlBlock":
                return _with_links(value)
            case "Code":
                return f'<code dir="ltr">{escape(value)}</code>'
            case "SoftBreak" | "HardBreak":
                return "<br>"
            # The only way that a table's cell can have two lines.
            case "InlineHtml" if self._parent == "TableCell" and LINE_BREAK.fullmatch(value):
                return "<br>"
            case "Rule":
                return "<hr>"
            case "TaskListMarker":
                return "☑ " if value else "☐ "
        return escape(value)

    def _tag(self, name: str, details: Any) -> tuple[str, str]:
        direction = "" if self.open else ' dir="auto"'
        match name:
            # Bare, so that an item stays as it is when a later one makes its list loose.
            case "Paragraph" if self.html and self.html[-1] == "<li>":
                return "", ""
            case "Heading":  # Whichever levels a model picks, the page's own outline holds.
                tag = details["level"].lower()
                return f'<{tag}{direction} aria-level="3">', f"</{tag}>"
            case "List" if details is None:
                return f"<ul{direction}>", "</ul>"
            case "List":
                return f'<ol{direction} start="{details:d}">', "</ol>"
            case "HtmlBlock":
                return f'<p{direction} class="ck-verbatim">', "</p>"
            case "CodeBlock":
                return self._code_block(named(details)[1] or "")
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
                return self._link(details)
        return f"<{PLAIN_TAGS[name]}{direction}>", f"</{PLAIN_TAGS[name]}>"

    def _code_block(self, info: str) -> tuple[str, str]:
        self.language = next(iter(info.split()), "")[:40]
        header = f'<div class="ck-code-header">{escape(self.language)}</div>'
        opening = f'<div class="ck-code" dir="ltr">{header}<pre tabindex="0"><code>'
        return opening, "</code></pre></div>"

    def _code_lines(self) -> str:
        code, self.code = "".join(self.code), []
        return "".join(f"<span>{line}</span>" for line in self.highlighter(code, self.language))

    def _cell(self) -> tuple[str, str]:
        tag = "th" if self._parent == "TableHead" else "td"
        alignment = self.alignments[self.column % len(self.alignments)].lower()
        self.column += 1
        attribute = f' class="ck-{alignment}"' if alignment in {"center", "right"} else ""
        return f"<{tag}{attribute}>", f"</{tag}>"

    def _link(self, details: Any) -> tuple[str, str]:
        self.links += 1
        url = ("mailto:" if details["link_type"] == "Email" else "") + details["dest_url"]
        if self.links > 1:
            return "", ""
        if SAFE_URL.match(url):
            self.url = url
            return _anchor(url), "</a>"
        if details["link_type"] == "Autolink":  # Such as the end of ``vector<std::string>``.
            return "&lt;", "&gt;"
        return "[", f"]({escape(url)})"


def _anchor(url: str) -> str:
    return f'<a href="{escape(url)}" target="_blank" rel="noopener noreferrer nofollow">'


def _with_links(text: str) -> str:
    pieces = enumerate(BARE_URL.split(text))
    return "".join(f"{_anchor(p)}{escape(p)}</a>" if n % 2 else escape(p) for n, p in pieces)
