"""An agent, and the site's rules around it."""

import asyncio
import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar, cast

from django.db.models import QuerySet
from django.utils.module_loading import import_string
from django.utils.translation import gettext
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.models import Model
from pydantic_ai.usage import UsageLimits

from .billing.budgets import BillingAccount, Budget
from .concurrency import blocking
from .concurrency.workers import in_site_thread
from .conf import conf
from .identity import User
from .requests import RunRequest
from .values.files import ThreadFile
from .values.ui import Card

__all__ = ["Assistant", "BillingAccount", "Budget", "PendingCall"]

T = TypeVar("T")
InputKind = Literal["prompt", "history", "file", "reason", "arguments", "result", "context"]


@dataclass(frozen=True, kw_only=True, slots=True)
class PendingCall:
    """A tool call that needs approval, with the arguments it would run with."""

    name: str
    arguments: Mapping[str, Any]
    thread_id: str
    owner: User


class Assistant:
    """Subclass this, set ``agent``, and override the hooks you need.

    Hooks run in a worker thread, so they may use the ORM. They may also be ``async def``.
    """

    agent: AbstractAgent[Any, Any]

    #: How many earlier turns the model is sent. The stored conversation stays whole.
    history_window: int | None = None
    #: How many turns the window's start moves at a time. A provider caches a start that stays.
    history_step: int = 1
    #: Older turns are summarized past this many tokens. By default, at 80% of the model's window.
    history_tokens: int | None = None
    #: Writes the summaries. By default, the model that answers does.
    summary_model: Model | str | None = None

    #: How long one run may take. By default, ``CONVERSATION_KIT_MAX_RUN_SECONDS``.
    max_run_seconds: float | None = None

    #: Whether the model's own words are streamed although the agent may yet change them.
    stream_before_validation = False

    #: Whether an AG-UI client's own tools are offered to the model.
    accept_client_tools = False
    #: Whether ``request.context`` and ``request.state`` hold what the client sent.
    accept_client_context = False
    accept_client_state = False

    #: What a thread's owner may do with it.
    allow_delete = True
    allow_redo = True
    allow_attachments = True

    #: Writes a thread's title after its first answer. Without one, the question is the title.
    title_model: Model | str | None = None

    def get_subjects(self, user: User) -> QuerySet[Any] | None:
        """Return what this user may chat about, or ``None`` for a chat without subjects."""
        return None

    def can_chat(self, user: User) -> bool:
        return True

    def can_approve(self, user: User, call: PendingCall) -> bool:
        return bool(user == call.owner)

    def around_run(self, request: RunRequest) -> AbstractContextManager[object]:
        """Wrap each attempt. The context variables that it sets hold in all the agent's code."""
        return nullcontext()

    def get_preview(self, call: PendingCall) -> Card | None:
        """Return a card to show in place of the arguments of a call that waits for approval."""
        return None

    def get_deps(self, request: RunRequest) -> Any:
        return None

    def get_usage_limits(self, request: RunRequest) -> UsageLimits | None:
        return None

    def get_budgets(self, user: User) -> list[Budget]:
        return []

    def get_billing_account(self, request: RunRequest) -> BillingAccount | None:
        return None

    def get_model_choices(self, user: User) -> Mapping[str, str]:
        """Return labels by key. With two or more, the page has a picker."""
        return {}

    def get_language_model(self, request: RunRequest) -> Model | str | None:
        """Return the model for this run, or ``None`` for the agent's own."""
        return None

    def get_title_model(self, request: RunRequest) -> Model | str | None:
        return self.title_model

    def get_starters(self, user: User, subject: Any) -> Sequence[str]:
        """Return prompts to offer in an empty chat."""
        return []

    def get_display_name(self, user: User) -> str:
        """Return what a thread's owner is shown of a person who writes to them."""
        return getattr(user, "first_name", "") or gettext("Support")

    def screen_input(self, request: RunRequest, text: str, kind: InputKind) -> str:
        """Return a client's text as it is to be stored and sent on, or raise ``Refused``."""
        return text

    def screen_output(self, request: RunRequest, text: str) -> str:
        """The same for each paragraph that the model writes, before anyone sees it."""
        return text

    def sends_to_model(self, file: ThreadFile) -> bool:
        """If not, the model is told the file's name, and only tools can read it."""
        return True


def get_assistant(alias: str) -> Assistant:
    """Make the assistant for an alias in ``CONVERSATION_KIT_AGENTS``."""
    target = import_string(conf.AGENTS[alias])
    if isinstance(target, AbstractAgent):
        assistant = Assistant()
        assistant.agent = target
        return assistant
    if not (isinstance(target, type) and issubclass(target, Assistant)):
        raise TypeError("it is neither a Pydantic AI agent nor an Assistant subclass")
    return target()


def run_seconds(alias: str) -> float:
    """Return how long one of this assistant's runs may take."""
    with suppress(Exception):  # The run itself reports an assistant that cannot be made.
        if (seconds := get_assistant(alias).max_run_seconds) is not None:
            return seconds
    return conf.MAX_RUN_SECONDS


def is_default(hook: Callable[..., Any]) -> bool:
    return getattr(hook, "__func__", hook) in vars(Assistant).values()


def call_hook_blocking(hook: Callable[..., T], *args: object) -> T:
    """``call_hook`` for a view."""
    result: Any = hook(*args)
    while inspect.isawaitable(result):
        result = blocking.call(asyncio.wait_for, result, None)
    return cast(T, result)


async def call_hook(hook: Callable[..., T], *args: object) -> T:
    """Call one of the site's hooks, sync or async, and return its final result."""
    cannot_block = is_default(hook) or inspect.iscoroutinefunction(hook)
    result: Any = hook(*args) if cannot_block else await in_site_thread(hook, *args)
    # Behind a decorator, an async hook looks sync, and its coroutine would count as a yes.
    while inspect.isawaitable(result):
        result = await result
    return cast(T, result)
