"""A Word document as text, with its headings, lists and tables marked as in Markdown."""

from collections.abc import Iterator
from io import BytesIO
from xml.etree.ElementTree import Element

import mammoth
from defusedxml.ElementTree import fromstring

from .numbering import with_numbers_written

HEADINGS = {f"h{level}": "#" * level + " " for level in range(1, 7)}
LISTS = {"ul", "ol"}


def document_text(data: bytes) -> str:
    html = mammoth.convert_to_html(
        BytesIO(with_numbers_written(data)),
        convert_image=mammoth.images.img_element(lambda image: {}),
        include_embedded_style_map=False,
    ).value
    return "\n\n".join(_blocks(fromstring(f"<body>{html}</body>")))


def _blocks(parent: Element) -> Iterator[str]:
    for element in parent:
        if element.tag == "table":
            yield "\n".join(_rows(element))
        elif element.tag in LISTS:
            yield "\n".join(_items(element))
        elif words := _words(element).strip():
            yield HEADINGS.get(element.tag, "") + words


def _rows(table: Element) -> Iterator[str]:
    rows = [row for part in table for row in ([part] if part.tag == "tr" else part)]
    merged_until: dict[int, int] = {}  # By column: the last row that a cell from above covers.
    for number, row in enumerate(rows):
        cells: list[str] = []
        for cell in row:
            while merged_until.get(len(cells), -1) >= number:
                cells.append("")
            words = " ".join(_blocks(cell)).replace("\n", " ").replace("|", r"\|")
            for column in range(int(cell.get("colspan", 1))):
                merged_until[len(cells)] = number + int(cell.get("rowspan", 1)) - 1
                cells.append("" if column else words)
        yield f"| {' | '.join(cells)} |"


def _items(items: Element, indent: str = "") -> Iterator[str]:
    for number, item in enumerate(items, 1):
        yield f"{indent}{f'{number}.' if items.tag == 'ol' else '-'} {_words(item).strip()}"
        for inner in item:
            if inner.tag in LISTS:
                yield from _items(inner, indent + "  ")


def _words(element: Element) -> str:
    inner = (
        ("" if child.tag in LISTS else _words(child)) + (child.tail or "") for child in element
    )
    words, address = (element.text or "") + "".join(inner), element.get("href", "")
    match element.tag:
        case "br" | "p":
            return f"{words}\n"
        case "img":
            return f"[Image: {alt}]" if (alt := element.get("alt")) else "[Image]"
        case "input":
            return "[x]" if element.get("checked") else "[ ]"
        case "s":
            return f"~~{words}~~"
        case "sup" if not words.startswith("["):  # That is a footnote's number.
            return f"^{words}"
        case "a" if address.startswith(("#footnote-ref", "#endnote-ref")):
            return ""
        case "a" if address and not address.startswith("#") and address != words:
            return f"{words} ({address})"
    return words
