"""Answering a request with the site's hooks and middleware, and storing nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, UserContent

from conversation_kit.agent.call import AgentCall
from conversation_kit.agent.claims import Claim
from conversation_kit.assistants import Assistant
from conversation_kit.broadcast.log import RunLog
from conversation_kit.concurrency.workers import in_site_thread
from conversation_kit.conf import conf
from conversation_kit.conversations.threads import StoredThread
from conversation_kit.files.sending import SendAttachments
from conversation_kit.history import ParsedHistory
from conversation_kit.middleware import screening
from conversation_kit.middleware.chain import chain
from conversation_kit.models import Run
from conversation_kit.requests import RunRequest

from . import preparing
from .openings import question


class DryRun(AgentCall):
    """Reads the uploads of another thread, and keeps no downloads."""

    def __init__(self, claim: Claim, files_of: str) -> None:
        log = RunLog(claim.run, claim.request.thread_id, ())
        super().__init__(claim, log, _write_nothing, note=lambda _, result: result)
        self.files_of = files_of

    def _outermost(
        self, assistant: Assistant, given: list[ModelMessage]
    ) -> list[AbstractCapability[Any]]:
        return [SendAttachments(self.files_of, assistant, given)]


async def prepare(
    request: RunRequest, past: Sequence[ModelMessage], files: Sequence[UserContent], asked_in: str
) -> DryRun:
    """Rates and budgets are checked in a claim's transaction, so none applies."""
    request = await preparing.prepare(request, StoredThread(history=ParsedHistory(messages=past)))
    passed = await chain(tuple(conf.MIDDLEWARE), _as_it_is)(request)
    # A thread's question has the middleware's changes already.
    request = replace(passed, prompt=request.prompt) if asked_in else passed
    if screening.is_on(request.agent) and not asked_in:
        request = await in_site_thread(screening.screened, request)
    run, words = Run(client_id=request.run_id), [request.prompt] if request.prompt.strip() else []
    opening = [question(words, list(files), str(run.key), "")]
    return DryRun(Claim(run=run, request=request, past=past, opening=opening), asked_in)


async def _as_it_is(request: RunRequest) -> RunRequest:
    return request


async def _write_nothing() -> bool:
    return True
