"""An agent, and the site's rules around it."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import TYPE_CHECKING, Any, Literal, TypeVar, cast

from django.utils.module_loading import import_string
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.usage import UsageLimits

from .concurrency.workers import in_site_thread
from .conf import conf
from .identity import User
from .requests import RunRequest

if TYPE_CHECKING:
    from .attachments import ThreadFile

__all__ = ["Assistant", "Budget", "PendingCall"]

T = TypeVar("T")


@dataclass(frozen=True, kw_only=True, slots=True)
class PendingCall:
    """A tool call that needs approval, with the arguments it would run with."""

    name: str
    arguments: Mapping[str, Any]
    thread_id: str
    owner: User


@dataclass(frozen=True, kw_only=True, slots=True)
class Budget:
    """What one owner may use in a calendar day or month, across all agents."""

    period: Literal["day", "month"]
    tokens: int | None = None
    #: In US dollars.
    cost: Decimal | None = None


class Assistant:
    """Subclass this, set ``agent``, and override the hooks you need.

    Hooks run in a worker thread, so they may use the ORM. They may also be ``async def``.
    """

    agent: AbstractAgent[Any, Any]

    #: How many earlier turns the model is sent. The stored conversation stays whole.
    history_window: int | None = None

    #: Whether an AG-UI client's own tools are offered to the model.
    accept_client_tools = False
    #: Whether ``request.context`` and ``request.state`` hold what the client sent.
    accept_client_context = False
    accept_client_state = False

    def can_chat(self, user: User) -> bool:
        return True

    def can_approve(self, user: User, call: PendingCall) -> bool:
        return bool(user == call.owner)

    def get_deps(self, request: RunRequest) -> Any:
        return None

    def get_usage_limits(self, request: RunRequest) -> UsageLimits | None:
        return None

    def get_budgets(self, user: User) -> list[Budget]:
        return []

    def sends_to_model(self, file: "ThreadFile") -> bool:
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


async def call_hook(hook: Callable[..., T], *args: object) -> T:
    """Call one of the site's hooks, sync or async, and return its final result."""
    is_default = getattr(hook, "__func__", hook) in vars(Assistant).values()
    cannot_block = is_default or inspect.iscoroutinefunction(hook)
    result: Any = hook(*args) if cannot_block else await in_site_thread(hook, *args)
    # Behind a decorator, an async hook looks sync, and its coroutine would count as a yes.
    while inspect.isawaitable(result):
        result = await result
    return cast(T, result)
