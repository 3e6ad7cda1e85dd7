"""Comparing the words that a file holds with the words that were read, since no reader is whole."""

import re
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element

from .archives import Archive, tag_of
from .base import MAX_DOCUMENT_BYTES, Unreadable

#: The parts that hold words for people, and what a passage of each is called.
PARTS = {
    r"word/(document|footnotes|endnotes)\d*|ppt/(notes)?slides/[^/]+|content": "Passage",
    r"word/header\d*": "Header",
    r"word/footer\d*": "Footer",
    r"(word|xl)/comments\d*|(ppt|xl)/comments/[^/]+": "Comment",
    r"\w+/(diagrams/data|charts/chart|drawings/drawing)\d*|object \d+/content": "In a drawing",
    r"styles": "Header or footer",
}
PARAGRAPHS = {"p", "h", "comment", "cm"}
#: A second copy for older programs, what was deleted or moved away, and a slide's number.
UNSEEN = {"Fallback", "del", "moveFrom", "tracked-changes", "fld", "rPh"}
#: They lie within a paragraph, and are no part of its sentence.
ASIDES = {"note", "annotation", "frame", "oMath", "oMathPara"}
OPEN_DOCUMENT = "{urn:oasis:"
HEADING = "[These words are in the file too. Above, they are missing or incomplete.]"


def worded_parts(archive: Archive) -> dict[str, Element]:
    names = [name for name in archive.parts if _label(name)]
    if "styles.xml" in names and not archive.read("mimetype").endswith(b".text"):
        names.remove("styles.xml")  # Those of sheets and slides are samples that nobody wrote.
    if sum(archive.parts[name].file_size for name in names) > MAX_DOCUMENT_BYTES:
        raise Unreadable("document_size")
    return {name: archive.tree(name) for name in names}


def missing_passages(parts: Mapping[str, Element], read: Sequence[str]) -> str:
    """Return each paragraph of the parts that is not whole among those that were read."""
    read = [_bare(paragraph) for paragraph in read]
    whole, joined = set(read), "".join(read)
    missing = []
    for name, root in parts.items():
        label = _label(name)
        for paragraph in _paragraphs(root):
            bare = _bare(words := words_of(paragraph))
            # The body's may have been split or joined. A comment's words may be there by chance.
            if bare and bare not in whole and not (label == "Passage" and bare in joined):
                cell = f" on {paragraph.get('ref')}" if paragraph.get("ref") else ""
                missing.append(f"[{label}{cell}] {words.strip()}")
    return "\n".join([HEADING, *dict.fromkeys(missing)]) if missing else ""


def words_of(element: Element, is_open: bool = False) -> str:
    """Return a paragraph's own words. OpenDocument has them anywhere, and Office in two tags."""
    is_open = is_open or element.tag.startswith(OPEN_DOCUMENT)
    words = [element.text or ""] if is_open or tag_of(element) in {"t", "text"} else []
    for child in element:
        if (tag := tag_of(child)) in {"br", "tab", "line-break", "s"}:
            words.append(" ")
        elif not (tag in PARAGRAPHS or tag in UNSEEN or tag in ASIDES):
            words.append(words_of(child, is_open))
        if is_open:
            words.append(child.tail or "")
    return "".join(words)


def _label(name: str) -> str:
    return next((PARTS[part] for part in PARTS if re.fullmatch(rf"({part})\.xml", name)), "")


def _paragraphs(element: Element) -> Iterator[Element]:
    for child in element:
        if (tag := tag_of(child)) in PARAGRAPHS:
            yield child
        if tag not in UNSEEN:
            yield from _paragraphs(child)


def _bare(words: str) -> str:
    return "".join(words.split()).replace("\xad", "").replace("\u200b", "").casefold()
