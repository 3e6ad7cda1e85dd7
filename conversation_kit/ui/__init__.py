"""What a tool shows people besides its result: cards, sources, downloads, changes, progress."""

from conversation_kit.values.ui import Card, Changed, Download, Source

from .capability import progress

__all__ = ["Card", "Changed", "Download", "Source", "progress"]
