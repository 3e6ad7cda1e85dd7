"""The kit's capabilities, joined by their place among the site's.

Pydantic AI copies the run's context for every capability at every hook, so each costs a run about
half a millisecond whatever it does. ``RunHooks`` is the third and innermost. ``Processing`` joins
them only for an agent that has hooks of its own.
"""

from collections.abc import Sequence

from pydantic_ai.messages import ModelMessage

from conversation_kit.assistants import Assistant
from conversation_kit.files.sending import SendAttachments
from conversation_kit.ui.capability import ShowWork
from conversation_kit.ui.reports import Publish

from .pacing import Pacing, Shortcut
from .sendable import OpenStep, Sendable
from .shortening import Shortening


class AroundTheSite(SendAttachments, ShowWork):
    """Sends files in before the site's hooks, and keeps what tools show after them."""

    def __init__(
        self, thread_id: str, assistant: Assistant, given: Sequence[ModelMessage], publish: Publish
    ) -> None:
        SendAttachments.__init__(self, thread_id, assistant, given)
        ShowWork.__init__(self, thread_id, publish)


class AroundTheModel(Sendable, Shortening, Pacing):
    """Makes each request acceptable, and paces its answer."""

    def __init__(
        self, given: Sequence[ModelMessage], step: OpenStep | None, shortcut: Shortcut
    ) -> None:
        Sendable.__init__(self, step)
        Shortening.__init__(self, [*given, *step.results] if step else given)
        Pacing.__init__(self, shortcut)
