"""The kit's capabilities, joined by their place among the site's.

Pydantic AI copies the run's context for every capability at every hook, so each costs a run about
half a millisecond whatever it does. ``RunHooks`` is the third and innermost. An agent with hooks of
its own gets the three and ``Processing``; any other gets them as one.
"""

from collections.abc import Sequence
from typing import Any

from pydantic_ai import RunContext
from pydantic_ai.capabilities import AbstractCapability, WrapToolExecuteHandler
from pydantic_ai.messages import ModelMessage

from conversation_kit.assistants import Assistant
from conversation_kit.files.sending import SendAttachments
from conversation_kit.ui.capability import ShowWork
from conversation_kit.ui.reports import Publish

from .hooks import RunHooks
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


class AllInOne(AroundTheSite, AroundTheModel, RunHooks):
    """Takes over from the three, for an agent that has nothing to stand between them."""

    # No processor follows, and having the hook at all costs a pass over the history.
    process_history = AbstractCapability.process_history

    def __init__(self, site: AroundTheSite, model: AroundTheModel, hooks: RunHooks) -> None:
        vars(self).update(vars(site) | vars(model) | vars(hooks))

    async def before_run(self, ctx: RunContext[Any]) -> None:
        await AroundTheModel.before_run(self, ctx)
        await RunHooks.before_run(self, ctx)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, handler: WrapToolExecuteHandler, **call: Any
    ) -> Any:
        async def inner(args: Any) -> Any:
            return await RunHooks.wrap_tool_execute(self, ctx, args=args, handler=handler)

        return await AroundTheSite.wrap_tool_execute(self, ctx, handler=inner, **call)
