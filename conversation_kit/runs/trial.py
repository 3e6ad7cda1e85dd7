"""Answering a request with the site's hooks and middleware, and storing nothing."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import ModelMessage, UserContent

from conversation_kit.assistants import Assistant
from conversation_kit.conf import conf
from conversation_kit.files.sending import SendAttachments
from conversation_kit.history import ParsedHistory
from conversation_kit.middleware.chain import chain
from conversation_kit.models import Run
from conversation_kit.requests import RunRequest
from conversation_kit.storage.threads import StoredThread

from .admission import admit
from .agent.call import AgentCall
from .claim import Claim, question
from .log import RunLog


class Trial(AgentCall):
    """Reads the uploads of another thread, and keeps no downloads."""

    def __init__(self, claim: Claim, files_of: str) -> None:
        super().__init__(claim, RunLog(claim.run, claim.request.thread_id, ()), _write_nothing)
        self.files_of = files_of

    def _around_the_site(
        self, assistant: Assistant, given: list[ModelMessage]
    ) -> AbstractCapability[Any]:
        return SendAttachments(self.files_of, assistant, given)


async def prepare(
    request: RunRequest, past: Sequence[ModelMessage], files: Sequence[UserContent], asked_in: str
) -> Trial:
    """Rates and budgets are checked in a claim's transaction, so none applies."""
    request = await admit(request, StoredThread(history=ParsedHistory(messages=past)))
    passed = await chain(tuple(conf.MIDDLEWARE), _as_it_is)(request)
    # A thread's question has the middleware's changes already.
    request = replace(passed, prompt=request.prompt) if asked_in else passed
    run, words = Run(client_id=request.run_id), [request.prompt] if request.prompt.strip() else []
    opening = [question(words, list(files), str(run.key), "")]
    return Trial(Claim(run=run, request=request, past=past, opening=opening), asked_in)


async def _as_it_is(request: RunRequest) -> RunRequest:
    return request


async def _write_nothing() -> None:
    pass
