"""``Assistant.around_run``: a sync context manager around async work."""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from contextvars import copy_context
from typing import Any, TypeVar

from conversation_kit.assistants import get_assistant, is_default
from conversation_kit.concurrency.locale import RequestLocale
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.requests import RunRequest

logger = logging.getLogger("conversation_kit")

T = TypeVar("T")


async def around_run(request: RunRequest, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
    """Do the work with the context variables that the site's hook sets."""
    hook = get_assistant(request.agent).around_run
    if is_default(hook):
        return await work()
    # It may block, so it gets a thread. A variable is reset only in the context that set it.
    context, stack, locale = copy_context(), ExitStack(), RequestLocale.current()

    def enter() -> RequestLocale:
        locale.activate()
        stack.enter_context(hook(request))
        return RequestLocale.current()

    async def leave() -> None:
        await asyncio.wait([entering])  # A stop cannot interrupt its thread.
        try:
            await in_site_thread(context.run, stack.close)
        except Exception:  # The answer has been given, and stays.
            logger.exception("around_run failed after a run on thread %s", request.thread_id)

    entering = asyncio.create_task(in_site_thread(context.run, enter))
    try:
        chosen = await asyncio.shield(entering)
        (inside := context.copy()).run(chosen.activate)
        return await asyncio.create_task(work(), context=inside)
    finally:
        await asyncio.shield(leave())
