"""The files of a thread, for its agent's tools."""

from typing import Any

from pydantic_ai import RunContext

from .concurrency.workers import in_site_thread
from .files.sending import SendAttachments
from .values.files import ThreadFile

__all__ = ["ThreadFile", "aget_files", "get_files"]


def get_files(ctx: RunContext[Any]) -> list[ThreadFile]:
    """Return the files of the thread that a tool is running in, oldest first."""
    for capability in ctx.capabilities.values():
        if isinstance(capability, SendAttachments):
            return [*capability.files(ctx)]
    return []  # The agent is being run without the kit, so nothing is attached.


async def aget_files(ctx: RunContext[Any]) -> list[ThreadFile]:
    """The async form of ``get_files``."""
    return await in_site_thread(get_files, ctx)
