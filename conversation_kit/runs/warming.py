"""Work that a server does once as it starts, so that no chat is held up by it later."""

from contextlib import suppress
from functools import cache

from django.utils.module_loading import import_string
from pydantic_ai.messages import ModelMessagesTypeAdapter

from conversation_kit.conf import conf


@cache
def warm_up() -> None:
    for path in conf.AGENTS.values():
        with suppress(Exception):  # The system checks say what is wrong, and so will its first run.
            import_string(path)
    # Or each of the first prompts would build this validator at once, on threads of their own.
    ModelMessagesTypeAdapter.rebuild()
