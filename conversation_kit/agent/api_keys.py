"""Keeping API keys out of errors. A gateway may quote one, and so may an HTTP client."""

import logging
import os
import re
import traceback
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from operator import attrgetter

from pydantic_ai import ModelAuthenticationError
from pydantic_ai.messages import ModelMessage, ModelResponse

logger = logging.getLogger("conversation_kit")

HIDDEN = "[API key]"
#: Anything shorter is a stand-in, such as "unused", and may be an ordinary word of the error.
MIN_KEY_CHARS = 10
#: The names of the headers and the environment variables that hold a key.
KEY_NAME = re.compile(r"authorization|(?:api.?|_)key$|token$|bearer", re.IGNORECASE)
#: Where the SDKs' errors have the HTTP request that failed.
REQUESTS = ["request", "response.request", "raw_response.request"]
LIKE_A_KEY = re.compile(r"(?<![\w+/=-])(?=[\w+/=-]*\d)[\w+/=-]{24,}", re.ASCII)


def hidden_in(text: str, error: BaseException) -> str:
    """Take the keys from the error itself, so that it does not matter which model raised it."""
    errors = _with_causes(error)
    named = [*os.environ.items(), *(header for each in errors for header in _headers_of(each))]
    words = (value.split() for name, value in named if KEY_NAME.search(name))
    keys = {each[-1] for each in words if each and len(each[-1]) >= MIN_KEY_CHARS}
    for key in sorted(keys, key=len, reverse=True):
        text = text.replace(key, HIDDEN)
    # Some SDKs keep no request.
    for refusal in (each for each in errors if isinstance(each, ModelAuthenticationError)):
        for word in LIKE_A_KEY.findall(str(refusal)):
            text = text.replace(word, HIDDEN)
    return text


def log_failure(summary: str, error: BaseException) -> None:
    details = "".join(traceback.format_exception(error))
    if (safe := hidden_in(details, error)) == details:
        logger.error("%s", summary, exc_info=error)
    else:
        logger.error("%s\n%s", summary, safe)


def without_error_texts(message: ModelMessage) -> ModelMessage:
    """After a fallback, a response quotes the errors before it. Keep only their types."""
    if not (isinstance(message, ModelResponse) and message.failed_attempts):
        return message
    attempts = [
        replace(attempt, error=attempt.error and attempt.error.partition(":")[0])
        for attempt in message.failed_attempts
    ]
    return replace(message, failed_attempts=attempts)


def _with_causes(error: BaseException) -> list[BaseException]:
    found = [error]
    for each in found:
        inner = each.exceptions if isinstance(each, BaseExceptionGroup) else ()
        for cause in [each.__cause__, each.__context__, *inner]:
            if cause is not None and not any(cause is known for known in found):
                found.append(cause)
    return found


def _headers_of(error: BaseException) -> Iterator[tuple[str, str]]:
    for path in REQUESTS:
        with suppress(AttributeError, RuntimeError):  # The second is httpx's for no request.
            headers = attrgetter(f"{path}.headers")(error)
            yield from ((str(name), str(value)) for name, value in headers.items())
