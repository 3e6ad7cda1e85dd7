"""Runs: accepted in ``claim``, driven by ``runner``, stored by ``settle``, heard in ``audience``.

This package is the one way in for every transport. It is not public API.
"""

from .hub import Hub, get_hub, nudge, request_stop
from .runner import Runner
from .start import start, stop
from .watcher import Snapshot, Watcher

__all__ = [
    "Hub",
    "Runner",
    "Snapshot",
    "Watcher",
    "get_hub",
    "nudge",
    "request_stop",
    "start",
    "stop",
]
