"""The parts of a ZIP archive, as Office finds them: in any case, and with either slash."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from io import BytesIO
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, iterparse, register_namespace, tostring
from zipfile import ZipFile

from .base import MAX_UNPACKED_BYTES, Unreadable


class Link(NamedTuple):
    kind: str
    target: str


class Archive:
    def __init__(self, data: bytes) -> None:
        self._zip = ZipFile(BytesIO(data))
        members = [member for member in self._zip.infolist() if not member.is_dir()]
        # A size that understates does no harm: ``zipfile`` reads no further than it says.
        if sum(member.file_size for member in members) > MAX_UNPACKED_BYTES:
            raise Unreadable("unpacked_size")
        self.parts = {member.filename.replace("\\", "/").lower(): member for member in members}
        manifest = "meta-inf/manifest.xml"
        if manifest in self.parts and b":encryption-data" in self.read(manifest):
            raise Unreadable("locked")

    def first_like(self, pattern: str) -> str:
        return next((name for name in self.parts if re.fullmatch(pattern, name)), "")

    def read(self, name: str) -> bytes:
        return self._zip.read(self.parts[name])

    def elements(self, name: str) -> Iterator[Element]:
        """Yield each element once it is complete. The root is the last."""
        # Expat fetches no entities and bounds their growth, and the process has limits too.
        events = iterparse(self._zip.open(self.parts[name]), ["start-ns", "end"])  # noqa: S314
        for event, found in events:
            if event == "end":
                yield found
            elif not re.fullmatch(r"(ns\d+)?", found[0]):
                register_namespace(*found)  # Attributes name prefixes, so a copy has to keep them.

    def tree(self, name: str) -> Element:
        """Return a part's root, or an empty element if there is no such part."""
        return [*self.elements(name)][-1] if name in self.parts else Element("")

    def links(self, name: str) -> dict[str, Link]:
        """Return a part's relationships by their ids."""
        folder, own = posixpath.split(name)
        found = {}
        for link in self.tree(posixpath.join(folder, "_rels", f"{own}.rels")):
            target = unquote(link.get("Target", "")).replace("\\", "/").lower()
            target = posixpath.normpath(posixpath.join(folder, target)).lstrip("/")
            found[link.get("Id", "")] = Link(link.get("Type", "").rpartition("/")[2], target)
        return found

    def saved_with(self, changed: Mapping[str, Element]) -> bytes:
        with ZipFile(buffer := BytesIO(), "w") as copy:
            for name, member in self.parts.items():
                data = tostring(changed[name], "utf-8") if name in changed else self.read(name)
                copy.writestr(member.filename.replace("\\", "/"), data)
        return buffer.getvalue()


def tag_of(element: Element) -> str:
    """Without its namespace, which differs between Office's usual and Strict formats."""
    return element.tag.rpartition("}")[2]


def attribute(element: Element | None, name: str) -> str:
    """Return an attribute in any namespace, or an empty string."""
    items = [] if element is None else element.items()
    return next((value for key, value in items if key.rpartition("}")[2] == name), "")
