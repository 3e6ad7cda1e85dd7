"""The calls of ``@atomic`` tools, of which the database knows for certain whether they happened.

The tool's transaction notes its result on the run. Whoever gives up on a call notes that it has
none. Only the first note counts, so a tool that is still running then rolls back.
"""

import logging
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace
from typing import Any

from django.db import InterfaceError, OperationalError
from pydantic_ai import FunctionToolset, ModelRetry, RunContext, Tool, ToolFailed, ToolReturn
from pydantic_ai.exceptions import ToolFailedError, ToolRetryError
from pydantic_ai.messages import ModelRequest, ToolCallPart, ToolReturnPart

from conversation_kit import history
from conversation_kit.broadcast.checkpoints import Progress
from conversation_kit.concurrency.workers import in_database_thread
from conversation_kit.conf import conf
from conversation_kit.history import ParsedHistory, steps
from conversation_kit.text import json_values
from conversation_kit.tools.transactions import MARK, recording
from conversation_kit.ui import metadata

from .failures import AtomicCallCut
from .model_history import has_hooks

logger = logging.getLogger("conversation_kit")

#: Given a call's key and a text, it returns the call's first note, or ``None`` if the run is lost.
Note = Callable[[str, str], str | None]

WITHHELD = "The call succeeded and took effect, but its result was not kept."
#: A result may take this share of the bound on a run, since nothing cuts it once it is noted.
RECORD_SHARE = 8
#: How often a call is begun within one attempt, if the database rolls it back each time.
TRIES = 3


class AtomicCalls:
    """Gives each such call of a run the means to note its result."""

    def __init__(self, note: Note, progress: Callable[[], Progress]) -> None:
        self._note, self._progress = note, progress

    async def execute(
        self, ctx: RunContext[Any], call: ToolCallPart, execute: Callable[[], Awaitable[Any]]
    ) -> Any:
        """Execute a call of any tool."""
        if (tool := _atomic_tool(ctx, call)) is None:
            return await execute()
        key = _key(self._progress(), call.tool_call_id)
        is_as_returned = _is_out_of_reach(tool, ctx)
        may_have_committed = False

        def record(result: Any) -> Any:
            nonlocal may_have_committed
            whole = result if isinstance(result, ToolReturn) else ToolReturn(result)
            # Once, and for the caller too, since it may use up an iterator.
            whole = replace(whole, return_value=json_values.json_safe(whole.return_value))
            text = _dump(call, whole) if is_as_returned else ""
            if not text or len(text.encode()) > conf.MAX_RUN_BYTES // RECORD_SHARE:
                text = _dump(call, ToolReturn(WITHHELD))
            if self._note(key, text) != text:
                raise ToolFailed(history.NEVER_RAN.text)
            may_have_committed = True
            return whole if isinstance(result, ToolReturn) else whole.return_value

        token = recording.set((getattr(tool.function, MARK), record))
        try:
            for _ in range(TRIES - 1):
                try:
                    return await execute()  # Its write-ahead waits until the database is back.
                except (InterfaceError, OperationalError):
                    if may_have_committed:
                        raise
                    logger.warning("A call of %s was rolled back", call.tool_name, exc_info=True)
            return await execute()
        except (ModelRetry, ToolFailed, ToolRetryError, ToolFailedError):
            # The model must not be told of a failure, such as a timeout, if the call committed.
            if not (noted := await in_database_thread(self._note, key, "")):
                raise
            logger.warning("A call of %s failed after its commit", call.tool_name, exc_info=True)
            [result] = steps.results_in(ParsedHistory.parse(noted).messages)
            return ToolReturn(result.content)
        except (InterfaceError, OperationalError) as error:  # Such as an outage, or a deadlock.
            raise AtomicCallCut(error) from error
        finally:
            recording.reset(token)


def has_open(progress: Progress) -> bool:
    return "atomic" in (progress.begun or {}).values()


def resolved(progress: Progress, note: Note) -> Progress:
    """Give each atomic call that has no result the one that it committed. The rest never ran."""
    begun, messages = dict(progress.begun or {}), list(progress.messages)
    for call_id in [call_id for call_id, effect in begun.items() if effect == "atomic"]:
        del begun[call_id]
        messages += ParsedHistory.parse(note(_key(progress, call_id), "") or None).messages
    return replace(progress, messages=messages, begun=begun)


def _key(progress: Progress, call_id: str) -> str:
    """Name the call of this id that has no result yet. Earlier steps may have used the id."""
    earlier = sum(result.tool_call_id == call_id for result in steps.results_in(progress.messages))
    return f"{earlier}:{call_id}"


def _dump(call: ToolCallPart, result: ToolReturn) -> str:
    part = ToolReturnPart(
        call.tool_name,
        result.return_value,
        call.tool_call_id,
        metadata=metadata.without_files(result.metadata) or None,
        ui_visibility=call.ui_visibility,
    )
    return history.dump([history.marked(ModelRequest([part]), lasting=True)])


def _atomic_tool(ctx: RunContext[Any], call: ToolCallPart) -> Tool[Any] | None:
    manager, toolsets = ctx.tool_manager, list[object]()
    if not (manager and manager.tools and (called := manager.tools.get(call.tool_name))):
        return None
    manager.toolset.apply(toolsets.append)
    marked = (tool for tool in _tools_in(toolsets) if hasattr(tool.function, MARK))
    # By its validator, since a toolset may have given it another name.
    return next((t for t in marked if t.function_schema.validator is called.args_validator), None)


def _is_out_of_reach(tool: Tool[Any], ctx: RunContext[Any]) -> bool:
    """Whether nothing of the site's stands between the tool and its readers, to withhold a part."""
    agent = ctx.agent
    is_decorated = getattr(tool.function, "__wrapped__", None) is not getattr(tool.function, MARK)
    if agent is None or has_hooks(agent) or is_decorated:
        return False
    return any(other is tool for other in _tools_in(agent.toolsets))


def _tools_in(toolsets: Iterable[object]) -> list[Tool[Any]]:
    plain = (toolset for toolset in toolsets if isinstance(toolset, FunctionToolset))
    return [tool for toolset in plain for tool in toolset.tools.values()]
