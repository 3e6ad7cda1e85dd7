"""Marking searched words in a transcript's HTML."""

from collections.abc import Iterator, Sequence
from html import escape
from html.parser import HTMLParser

from django.utils.safestring import SafeString

from conversation_kit.search.terms import spans


def marked(html: SafeString, terms: Sequence[str]) -> SafeString:
    """Put ``<mark>`` around the terms, also where they run across tags."""
    if not terms:
        return html
    document = _Document()
    document.feed(html)
    document.close()
    return SafeString("".join(_pieces(document, spans("".join(document.texts), terms))))


class _Document(HTMLParser):
    """HTML as its tags and the texts between them."""

    def __init__(self) -> None:
        super().__init__()
        self.tags: list[str] = [""]
        #: The text after each tag.
        self.texts: list[str] = [""]

    def handle_starttag(self, tag: str, attrs: object) -> None:
        self._add(self.get_starttag_text() or "")

    handle_startendtag = handle_starttag

    def handle_endtag(self, tag: str) -> None:
        self._add(f"</{tag}>")

    def handle_data(self, data: str) -> None:
        self.texts[-1] += data

    def _add(self, tag: str) -> None:
        self.tags.append(tag)
        self.texts.append("")


def _pieces(document: _Document, places: Sequence[tuple[int, int]]) -> Iterator[str]:
    waiting, offset = list(reversed(places)), 0
    for tag, text in zip(document.tags, document.texts, strict=True):
        yield tag
        done = 0
        while waiting and waiting[-1][0] < offset + len(text):
            start, end = (max(0, place - offset) for place in waiting[-1])
            words = escape(text[start:end])
            yield escape(text[done:start]) + (f"<mark>{words}</mark>" if words.strip() else words)
            done = end
            if end > len(text):  # It goes on after the next tag.
                break
            waiting.pop()
        yield escape(text[done:])
        offset += len(text)
