"""Tools whose writes commit together with the record of their result."""

import inspect
import logging
from collections.abc import Callable
from contextvars import ContextVar
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from django.db import transaction

from conversation_kit.db.transactions import kit_connection, take_sqlites_write_lock

logger = logging.getLogger("conversation_kit")

P = ParamSpec("P")
T = TypeVar("T")

#: On a tool's function, and on any other decorator's that wraps it: the function inside.
MARK = "conversation_kit_atomic"

#: Set by a run for one call: that function, and what records its result in its transaction.
recording: ContextVar[tuple[object, Callable[[Any], Any]] | None] = ContextVar(
    "recording", default=None
)


def atomic(function: Callable[P, T]) -> Callable[P, T]:
    """Commit a sync tool's writes and the record of its result together, or neither.

    Called in any other way than as a tool of a run, it is an ordinary transaction.
    """
    if inspect.iscoroutinefunction(function):
        raise TypeError(f"@atomic needs a sync tool, and {function.__name__} is async.")

    @wraps(function)
    def in_transaction(*args: P.args, **kwargs: P.kwargs) -> T:
        called, record = recording.get() or (None, None)
        connection, committed = kit_connection(), list[bool]()
        token = recording.set(None)  # What the tool calls in turn is part of this call.
        try:
            with transaction.atomic(connection.alias):
                take_sqlites_write_lock()
                connection.on_commit(lambda: committed.append(True))
                result = function(*args, **kwargs)
                if record and called is function:
                    result = record(result)
        except Exception:
            if not committed:
                raise
            logger.exception("%s has committed, but an on_commit() failed", function.__name__)
        finally:
            recording.reset(token)
        return result

    setattr(in_transaction, MARK, function)
    return in_transaction
