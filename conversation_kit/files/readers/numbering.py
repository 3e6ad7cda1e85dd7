"""The numbers of a Word document's clauses, which Word works out only as it shows them.

anydoc counts headings straight through where their styles give the level: 1.2 comes out as 3.
"""

import re
from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement

W = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
KEEP_SPACES = "{http://www.w3.org/XML/1998/namespace}space"
ROMAN = {"m": 1000, "cm": 900, "d": 500, "cd": 400, "c": 100, "xc": 90, "l": 50, "xl": 40}
ROMAN |= {"x": 10, "ix": 9, "v": 5, "iv": 4, "i": 1}
#: Beyond this, a number is written in digits whatever its format.
MAX_SPELLED = 3999


def write_numbers(document: Element, numbering: Element, styles: Element) -> None:
    """Make each paragraph's number a part of its words."""
    lists = Lists(numbering, styles)
    for paragraph in document.iter(f"{W}p"):
        if label := lists.next_label(paragraph):
            _write(label, paragraph)


class Lists:
    """Counts a document's numbered paragraphs, in order."""

    def __init__(self, numbering: Element, styles: Element) -> None:
        self._lists = _by("numId", numbering.findall(f"{W}num"))
        self._kinds = _by("abstractNumId", numbering.findall(f"{W}abstractNum"))
        self._styles = _by("styleId", styles.findall(f"{W}style"))
        #: Lists of one kind count on from each other, unless one says where it starts.
        self._counts: dict[str, dict[int, int]] = defaultdict(dict)
        self._begun: set[tuple[str, int]] = set()

    def next_label(self, paragraph: Element) -> str:
        list_id, depth = (
            self._setting(paragraph, "numId"),
            int(self._setting(paragraph, "ilvl") or 0),
        )
        if list_id not in self._lists or paragraph.find(f"{W}pPr/{W}rPr/{W}del") is not None:
            return ""
        level = self._level(list_id, depth)
        if _value(level, "numFmt") == "bullet":
            return ""
        counts = self._counts[_value(self._lists[list_id], "abstractNumId")]
        restart = _value(self._lists[list_id], f"lvlOverride[@{W}ilvl='{depth}']", "startOverride")
        if restart and (list_id, depth) not in self._begun:
            counts[depth] = int(restart)
        else:
            counts[depth] = counts[depth] + 1 if depth in counts else _start(level)
        self._begun.add((list_id, depth))
        for deeper in [other for other in counts if other > depth]:
            del counts[deeper]

        def number(place: re.Match[str]) -> str:
            outer = self._level(list_id, index := int(place[1]) - 1)
            return spelled(counts.setdefault(index, _start(outer)), _value(outer, "numFmt"))

        return re.sub(r"%(\d)", number, _value(level, "lvlText"))

    def _setting(self, paragraph: Element, name: str) -> str:
        """A paragraph's own list or level, or else that of its style or the style's base."""
        style = self._styles.get(_value(paragraph, "pPr", "pStyle"))
        sources = [paragraph, style, self._styles.get(_value(style, "basedOn"))]
        return next(filter(None, (_value(each, "pPr", "numPr", name) for each in sources)), "")

    def _level(self, list_id: str, depth: int) -> Element | None:
        own, path = self._lists[list_id], f".//{W}lvl[@{W}ilvl='{depth}']"
        kind = self._kinds.get(_value(own, "abstractNumId"), own)
        return next(iter(own.findall(path) + kind.findall(path)), None)


def _by(attribute: str, elements: list[Element]) -> dict[str, Element]:
    return {element.get(W + attribute, ""): element for element in elements}


def _value(element: Element | None, *path: str) -> str:
    found = None if element is None else element.find("/".join(W + step for step in path))
    return "" if found is None else found.get(f"{W}val", "")


def _start(level: Element | None) -> int:
    return int(_value(level, "start") or 0)


def spelled(number: int, number_format: str) -> str:
    if not (0 < number <= MAX_SPELLED and number_format.endswith(("Letter", "Roman"))):
        return str(number)
    letters = ""
    if number_format.endswith("Letter"):  # After z come aa, bb and cc.
        rounds, place = divmod(number - 1, 26)
        letters = chr(ord("a") + place) * (rounds + 1)
    else:
        for numeral, worth in ROMAN.items():
            times, number = divmod(number, worth)
            letters += numeral * times
    return letters.upper() if number_format.startswith("upper") else letters


def _write(label: str, paragraph: Element) -> None:
    """Put the label first, and take the paragraph out of its list."""
    [settings, *_] = paragraph.findall(f"{W}pPr")
    settings[:] = [setting for setting in settings if setting.tag != f"{W}numPr"]
    settings.insert(0, in_list := Element(f"{W}numPr"))
    for name in ["ilvl", "numId"]:
        SubElement(in_list, W + name, {f"{W}val": "0"})
    paragraph.insert(1, run := Element(f"{W}r"))
    SubElement(run, f"{W}t", {KEEP_SPACES: "preserve"}).text = f"{label} "
