"""Runs. A prompt goes through ``accept``, ``claim``, ``execute`` and ``settle``, in that order.

``agent`` calls the site's agent, ``broadcast`` gets a run's ``log`` to those who watch, and
``dispatch`` starts what nobody is asking for at that moment: retries and waiting prompts.

This package is the one way in for every transport. It is not public API.
"""

from .accept import start, stop
from .broadcast.watcher import Handover, QueueChanged, Snapshot, TitleChanged, Update, Watcher
from .dispatch import serve
from .execute import Runner
from .hub import Hub, get_hub, nudge
from .queue import Queued, submit
from .stopping import request_stop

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
    "get_hub",
    "nudge",
    "request_stop",
    "serve",
    "start",
    "stop",
    "submit",
]
