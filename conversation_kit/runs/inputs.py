"""An accepted request as data, so that any process can execute it, now or later."""

import logging
import uuid
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal
from zoneinfo import ZoneInfo

from ag_ui.core import Context, Tool
from django.utils import timezone
from pydantic import BaseModel, JsonValue
from pydantic_ai.messages import ModelRequest, UserPromptPart

from conversation_kit import history
from conversation_kit.assistants import BillingAccount
from conversation_kit.concurrency.locale import RequestLocale
from conversation_kit.history import ParsedHistory
from conversation_kit.identity import Identity
from conversation_kit.requests import RunRequest

logger = logging.getLogger("conversation_kit")


class Fields(BaseModel):
    """The fields of ``RunRequest`` that are stored as they are."""

    run_id: str
    agent: str = "default"
    model_choice: str = ""
    prompt: str = ""
    message_id: str = ""
    attachments: list[uuid.UUID] = []
    replace: str = ""
    retry: bool = False
    keep_context: bool = False
    tools: list[Tool] = []
    context: list[Context] = []
    state: JsonValue = None


class RunInput(BaseModel):
    """The value of ``Run.input`` and ``PendingWork.input``. Decisions have rows of their own."""

    version: Literal[1]
    request: Fields
    #: The seed, and a message that holds the inline files, as Pydantic AI's JSON.
    history: str = ""
    files: str = ""
    #: The key of the billing account. The subject is the thread's.
    account: str = ""
    #: Whether someone else decided, whom the owner's budgets do not bind.
    by_approver: bool = False
    network: str = ""
    language: str | None = None
    time_zone: str = ""
    script_prefix: str = "/"

    @property
    def text(self) -> str:
        return self.model_dump_json(exclude_defaults=True, by_alias=True)

    def as_request(self, thread_id: str, owner: Identity) -> RunRequest:
        fields: dict[str, Any] = dict(self.request)
        holders = (history.prompt_of(m) for m in ParsedHistory.parse(self.files).messages)
        return RunRequest(
            thread_id=thread_id,
            identity=replace(owner, network=self.network),
            account=BillingAccount(self.account) if self.account else None,
            history=ParsedHistory.parse(self.history).messages,
            files=[file for holder in holders if holder for file in holder.content],
            **fields,
        )

    def activate_locale(self) -> None:
        zone = timezone.get_default_timezone()
        with suppress(LookupError, ValueError):  # A fixed offset has no name to be found by.
            zone = ZoneInfo(self.time_zone)
        RequestLocale(self.language, zone, self.script_prefix).activate()


def dump(request: RunRequest) -> str:
    """Return the stored form, or nothing if a middleware has added what JSON cannot hold."""
    if type(request) is not RunRequest:
        return ""
    locale = RequestLocale.current()
    files = [ModelRequest([UserPromptPart(request.files)])] if request.files else []
    try:
        return RunInput(
            version=1,
            request=Fields.model_validate(request, from_attributes=True),
            history=history.dump(request.history) if request.history else "",
            files=history.dump(files) if files else "",
            account=request.account.key if request.account else "",
            by_approver=bool(request.approver),
            network=request.identity.network,
            language=locale.language,
            time_zone=str(locale.time_zone),
            script_prefix=locale.script_prefix,
        ).text
    except ValueError:
        logger.debug("The request %s cannot be stored, so it runs only once", request.run_id)
        return ""


def load(text: str) -> RunInput | None:
    """Return ``None`` for a request that was not stored, or was by a newer release."""
    with suppress(ValueError):
        return RunInput.model_validate_json(text)
    return None
