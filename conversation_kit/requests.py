"""The one request object that every transport builds and every middleware sees."""

import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from ag_ui.core import Context, Tool
from pydantic_ai.messages import ModelMessage, UserContent

from .billing.budgets import BillingAccount, Cap
from .conversations.threads import StoredThread
from .identity import Identity, User
from .models import PendingWork

__all__ = ["Decision", "RunRequest"]


@dataclass(frozen=True, kw_only=True, slots=True)
class Decision:
    """An answer to an open approval."""

    interrupt_id: str
    approved: bool
    reason: str = ""
    arguments: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Untrusted:
    """What a client sent besides its question. Only middleware reads it."""

    history: Sequence[ModelMessage] = ()
    files: Sequence[UserContent] = ()
    tools: Sequence[Tool] = ()
    context: Sequence[Context] = ()
    state: Any = None


@dataclass(frozen=True, kw_only=True, slots=True)
class RunRequest:
    """A request to start a run. Middleware changes it with ``dataclasses.replace``."""

    thread_id: str
    identity: Identity
    run_id: str = field(default_factory=lambda: str(uuid.uuid4()))
    #: An alias. By the time middleware runs, it is the one the thread began with.
    agent: str = "default"
    #: The primary key that the client named as the subject, not yet looked up.
    subject_key: str = ""
    #: The object that the thread is about, from the assistant's ``get_subjects``.
    subject: Any = None
    #: What ``get_billing_account`` returned.
    account: BillingAccount | None = None
    #: A key of ``get_model_choices``, or nothing.
    model_choice: str = ""

    #: The text of the new turn.
    prompt: str = ""
    #: The id that the client gave the new turn, if any.
    message_id: str = ""
    #: Ids of uploads to send with the prompt.
    attachments: Sequence[uuid.UUID] = ()
    #: The id of a user message to redo: as it was, or with ``prompt`` in its place.
    replace: str = ""
    #: The question before the new turn in the client's chat, which tells an edit from a reused id.
    previous_prompt: str | None = None
    #: The id of the last message that the client shows. A redo from an older view is refused.
    latest: str = ""

    #: Whether ``context`` stays with the question, for when that is resumed or redone.
    keep_context: bool = False
    #: The id of an earlier question whose context this one has.
    context_of: str = ""
    #: Whether the kit takes the answer up again after a crash, a shutdown or a passing fault.
    retry: bool = False
    #: Whether a prompt waits when a run is live or a call is open.
    if_busy: Literal["refuse", "queue"] = "refuse"
    #: Whether its decisions are only saved here, and a server goes on from them.
    leave_to_server: bool = False
    #: The row that the request was rebuilt from, if it has been waiting.
    work: PendingWork | None = None
    decisions: Sequence[Decision] = ()
    #: Who made the decisions, when it was not the thread's owner.
    approver: User = None
    #: Results of the client's own tools by call id. Only those the thread waits for count.
    tool_results: Mapping[str, str] = field(default_factory=dict)
    #: The ids of those among them that are errors.
    failed_tools: Collection[str] = ()
    #: The same for calls that raised ``CallDeferred``. These come only from the site's own code.
    deferred_results: Mapping[str, str] = field(default_factory=dict)

    untrusted: Untrusted = field(default_factory=Untrusted)

    # Filled from ``untrusted`` by SanitizeHistoryMiddleware.
    history: Sequence[ModelMessage] = ()
    files: Sequence[UserContent] = ()
    # Filled from ``untrusted`` where the Assistant opts in.
    tools: Sequence[Tool] = ()
    context: Sequence[Context] = ()
    state: Any = None

    #: The thread as it was read just before the middleware ran.
    stored: StoredThread = field(default_factory=StoredThread)
    #: Checks that may raise ``Refused``. They run in the transaction that accepts the prompt,
    #: one request at a time for each payer, so that racing requests cannot share a last slot.
    quotas: Sequence[Callable[[], None]] = ()
    #: The budgets that are checked again before each request to the model.
    caps: Sequence[Cap] = ()

    @property
    def user(self) -> User:
        """The thread's owner: ``AnonymousUser`` for a guest."""
        return self.identity.user

    @property
    def actor(self) -> User:
        """Who is asking: the owner or, for a decision, whoever made it."""
        return self.approver or self.user
