"""Runs. ``lifecycle`` has a run's whole life, and the other modules lead up to its steps.

``accept`` brings it requests and ``dispatch`` the work that has waited. ``execute`` calls the agent
between ``advance`` and ``settle``.

This package is the one way in for every transport. It is not public API.
"""

from conversation_kit.broadcast.watcher import (
    Handover,
    QueueChanged,
    Snapshot,
    TitleChanged,
    Update,
    Watcher,
)

from .accept import request_stop, start, stop
from .dispatch import deliver_posts, serve, work_off
from .execute import Runner
from .hub import Hub, get_hub, nudge
from .lifecycle import Queued
from .queue import post, submit
from .reordering import promote, withdraw

__all__ = [
    "Handover",
    "Hub",
    "QueueChanged",
    "Queued",
    "Runner",
    "Snapshot",
    "TitleChanged",
    "Update",
    "Watcher",
    "deliver_posts",
    "get_hub",
    "nudge",
    "post",
    "promote",
    "request_stop",
    "serve",
    "start",
    "stop",
    "submit",
    "withdraw",
    "work_off",
]
