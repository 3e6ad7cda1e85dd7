"""What a tool shows people besides its result: cards, sources, downloads and progress."""

from .capability import progress
from .values import Card, Download, Source

__all__ = ["Card", "Download", "Source", "progress"]
