"""Keeping a model's API key out of errors. A gateway may quote it, and so may an HTTP client."""

import logging
import traceback
from collections.abc import Iterator
from contextlib import suppress

from pydantic_ai.models import Model, infer_model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.wrapper import WrapperModel

logger = logging.getLogger("conversation_kit")

#: Anything shorter is a stand-in, such as "unused", and may be an ordinary word of the error.
MIN_KEY_CHARS = 10


def hidden_in(text: str, model: object) -> str:
    for key in _keys_of(model):
        text = text.replace(key, "[API key]")
    return text


def log_failure(summary: str, error: Exception, model: object) -> None:
    details = "".join(traceback.format_exception(error))
    if (safe := hidden_in(details, model)) == details:
        logger.error("%s", summary, exc_info=error)
    else:
        logger.error("%s\n%s", summary, safe)


def _keys_of(model: object) -> Iterator[str]:
    if isinstance(model, str):  # Its provider takes the key from the environment.
        with suppress(Exception):  # This may be the very error that is being reported.
            yield from _keys_of(infer_model(model))
    elif isinstance(model, FallbackModel):
        for each in model.models:
            yield from _keys_of(each)
    elif isinstance(model, WrapperModel):
        yield from _keys_of(model.wrapped)
    elif isinstance(model, Model) and model.provider:
        for name in ["api_key", "auth_token"]:
            key = getattr(model.provider.client, name, None)
            if isinstance(key, str) and len(key.strip()) >= MIN_KEY_CHARS:
                yield key.strip()
