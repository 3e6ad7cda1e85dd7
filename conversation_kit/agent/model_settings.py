"""The settings that the kit gives a request, wherever the agent and its model have none."""

from itertools import islice
from typing import Any, cast

from pydantic_ai.messages import ModelRequest
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.settings import CacheConfig, ModelSettings

from conversation_kit.conf import conf

#: These are about the agent's own answer.
NOT_FOR_SUMMARIES = frozenset({"cache", "stop_sequences", "tool_choice", "parallel_tool_calls"})


def with_defaults(request: ModelRequestContext, *, repeats: bool) -> ModelSettings:
    """``repeats`` says that the next request's messages begin like these.

    Writing to a cache costs extra, so otherwise only tools and fixed instructions are cached.
    """
    is_read_again = repeats and not _changes_its_instructions(request)
    cache = is_read_again or CacheConfig(messages=False)
    return _filled_in(request.model, request.model_settings or {}, cache=cache)


def _changes_its_instructions(request: ModelRequestContext) -> bool:
    """Instructions come first, so with a clock in them no two requests begin alike."""
    parts = request.model_request_parameters.instruction_parts or ()
    if not any(part.dynamic and part.on_change != "append" for part in parts):
        return False
    sent = (m.instructions for m in reversed(request.messages) if isinstance(m, ModelRequest))
    return len(set(islice(filter(None, sent), 2))) > 1


def for_a_summary(model: Model, settings: ModelSettings, tokens: int) -> ModelSettings:
    kept = cast(ModelSettings, {k: v for k, v in settings.items() if k not in NOT_FOR_SUMMARIES})
    if kept.get("max_tokens", tokens) < tokens:
        kept["max_tokens"] = tokens
    return _filled_in(model, kept)


def _filled_in(model: Model, settings: ModelSettings, **defaults: Any) -> ModelSettings:
    if seconds := conf.MAX_SILENCE_SECONDS:
        defaults["first_event_timeout"] = seconds
    models = model.models if isinstance(model, FallbackModel) else [model]
    own = {name for each in models for name in each.settings or ()}
    return cast(ModelSettings, {k: v for k, v in defaults.items() if k not in own} | dict(settings))
