"""Django's ways of saying no, as a failed call that the model can explain."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from django.core.exceptions import (
    NON_FIELD_ERRORS,
    ObjectDoesNotExist,
    PermissionDenied,
    ValidationError,
)
from django.http import Http404
from pydantic_ai import ToolFailed

logger = logging.getLogger("conversation_kit")


@contextmanager
def as_failed_call() -> Iterator[None]:
    """Only a ``ValidationError`` is written for people. The others' words may hold anything."""
    try:
        yield
    except ValidationError as error:
        by_field = hasattr(error, "error_dict")
        words = in_words(error.message_dict) if by_field else " ".join(error.messages)
        raise ToolFailed(words) from error
    except (PermissionDenied, ObjectDoesNotExist, Http404) as error:
        logger.info("A tool call failed", exc_info=True)
        is_denied = isinstance(error, PermissionDenied)
        reason = "The user is not allowed to do this." if is_denied else "That was not found."
        raise ToolFailed(reason) from error


def in_words(errors: Mapping[str, Iterable[Any]]) -> str:
    """Return a line for each field's errors."""
    lines = {name: " ".join(map(str, messages)) for name, messages in errors.items()}
    return "\n".join(
        line if name == NON_FIELD_ERRORS else f"{name}: {line}" for name, line in lines.items()
    )
