"""Spelling out what anydoc would drop from the middle of a sentence, and so change its meaning.

It would read ten to the sixth as "106" and "5 µg" as "5 g". No comparison of words finds those.
"""

import re
from string import ascii_letters
from xml.etree.ElementTree import Element

from .archives import Archive, attribute, tag_of
from .base import Notes
from .numbering import write_numbers
from .passages import OPEN_DOCUMENT, words_of

GREEK = "αβχδεφγηιϕκλμνοπθρστυϖωξψζΑΒΧΔΕΦΓΗΙϑΚΛΜΝΟΠΘΡΣΤΥςΩΞΨΖ"
#: What the common characters of two symbol fonts look like.
SYMBOLS = {
    "Symbol": dict(zip(ascii_letters + "-£³±°´®¹»", GREEK + "−≤≥±°×→≠≈", strict=True)),
    "Wingdings": dict(zip("üûþýo¨à", "✓✗☑☒☐☐→", strict=True)),
}


def rewrite(root: Element, archive: Archive, notes: Notes) -> None:
    if root.tag.startswith(OPEN_DOCUMENT):
        _rewrite_open_document(root, notes)
        return
    if tag_of(root) == "document":
        write_numbers(root, archive.tree("word/numbering.xml"), archive.tree("word/styles.xml"))
    for run in root.findall(".//{*}r"):
        _rewrite_run(run, notes)


def _rewrite_run(run: Element, notes: Notes) -> None:
    text_tag = run.tag.removesuffix("r") + "t"
    for child in list(run):
        match tag_of(child):
            case "ruby":  # A word with its reading above it.
                _replace(child, text_tag, "".join(map(words_of, child.findall("{*}rubyBase"))))
            case "noBreakHyphen":
                _replace(child, text_tag, "-")
            case "sym":
                character = chr(int(attribute(child, "char") or "0", 16) % 256)
                if not (symbol := SYMBOLS.get(attribute(child, "font"), {}).get(character)):
                    notes["symbols"] = ""
                _replace(child, text_tag, symbol or "[symbol]")
            case "fldChar" if choice := _choice(child):
                run.insert(list(run).index(child), text := Element(text_tag))
                text.text = choice
            case "t" if child.text and child.text.strip() and _is_raised(run):
                child.text = f"^{child.text}"


def _is_raised(run: Element) -> bool:
    if (style := run.find("{*}rPr")) is None:
        return False
    on_a_slide = re.match("[1-9]", style.get("baseline", ""))
    return bool(on_a_slide) or attribute(style.find("{*}vertAlign"), "val") == "superscript"


def _choice(field: Element) -> str:
    """Return what a form's tick box or drop-down list shows."""
    if (box := field.find("{*}ffData/{*}checkBox")) is not None:
        states = [*box.findall("{*}checked"), *box.findall("{*}default")]
        return "[x]" if states and attribute(states[0], "val") not in {"0", "false"} else "[ ]"
    if (menu := field.find("{*}ffData/{*}ddList")) is not None:
        chosen = [*menu.findall("{*}result"), *menu.findall("{*}default"), None][0]
        entries = menu.findall("{*}listEntry")[int(attribute(chosen, "val") or 0) :]
        return attribute(entries[0], "val") if entries else ""
    return ""


def _rewrite_open_document(root: Element, notes: Notes) -> None:
    raised = {
        attribute(style, "name")
        for style in root.iterfind(".//{*}style")
        if re.match("super|[1-9]", attribute(style.find("{*}text-properties"), "text-position"))
    }
    for span in root.iterfind(".//{*}span"):
        if span.text and attribute(span, "style-name") in raised:
            span.text = f"^{span.text}"
    for paragraph in [*root.iterfind(".//{*}p"), *root.iterfind(".//{*}h")]:
        span_tag = paragraph.tag[:-1] + "span"
        for comment in paragraph.findall(".//{*}annotation"):
            words = " ".join(map(words_of, comment.iterfind(".//{*}p")))
            _replace(comment, span_tag, f"[Comment: {words}]")
        for reading in paragraph.findall(".//{*}ruby-text"):
            _replace(reading, span_tag, "")
        for field in [*paragraph.findall(".//{*}fieldmark"), *paragraph.findall(".//{*}control")]:
            notes["symbols"] = ""
            _replace(field, span_tag, "[form field]")


def _replace(element: Element, tag: str, text: str) -> None:
    tail = element.tail
    element.clear()
    element.tag, element.text, element.tail = tag, text, tail
