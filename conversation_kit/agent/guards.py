"""Finding out where the site's own code could change or withhold what the model writes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from pydantic import PydanticUserError, TypeAdapter
from pydantic_ai import DeferredToolRequests, NativeOutput, PromptedOutput, TextOutput, ToolOutput
from pydantic_ai.agent import AbstractAgent, WrapperAgent
from pydantic_ai.capabilities import AbstractCapability, Hooks, WrapperCapability

STREAM_HOOKS = frozenset({"get_wrapper_model"})
RESPONSE_HOOKS = frozenset({"after_model_request", "wrap_model_request"})
OUTPUT_HOOKS = frozenset(
    {"after_run", "wrap_run"}
    | {
        f"{when}_{what}"
        for when in ["before", "after", "wrap"]
        for what in ["node_run", "output_validate", "output_process"]
    }
)
HOOKS = STREAM_HOOKS | RESPONSE_HOOKS | OUTPUT_HOOKS
#: An agent of the site's own class can do anything around these.
AGENT_METHODS = frozenset({"run", "iter"})
LIBRARIES = ("pydantic_ai.", "conversation_kit.")


@dataclass(frozen=True, kw_only=True, slots=True)
class Guards:
    """Where the site's code has a say."""

    #: On words as they come.
    stream: bool = False
    #: On each of the model's responses, once it is whole.
    response: bool = False
    #: On the run's output, at its end.
    output: bool = False


def of_capabilities(root: AbstractCapability[Any]) -> Guards:
    found: list[AbstractCapability[Any]] = []
    root.apply(found.append)
    hooks = {hook for capability in found for hook in _hooks_of(capability)}
    return Guards(
        stream=root.has_wrap_run_event_stream or root.has_on_event or bool(hooks & STREAM_HOOKS),
        response=bool(hooks & RESPONSE_HOOKS),
        output=bool(hooks & OUTPUT_HOOKS),
    )


def has_own_methods(agent: AbstractAgent[Any, Any]) -> bool:
    if isinstance(agent, WrapperAgent) and has_own_methods(agent.wrapped):
        return True
    return bool(_written_by_the_site(type(agent), AGENT_METHODS))


def runs_code(output_type: Any) -> bool:
    """Whether an output type is a function, or a class with validators."""
    match output_type:
        case ToolOutput(output=inner) | NativeOutput(outputs=inner) | PromptedOutput(outputs=inner):
            return runs_code(inner)
        case Sequence():
            return any(map(runs_code, output_type))
        case TextOutput():
            return True
    if output_type in (str, None, DeferredToolRequests):
        return False
    try:
        return _has_function(TypeAdapter(output_type).core_schema)
    except PydanticUserError:  # Such as a function that takes the run's context.
        return True


def _has_function(schema: object) -> bool:
    if isinstance(schema, dict):
        calls = schema.get("function") or schema.get("post_init") or schema.get("custom_init")
        return bool(calls) or any(map(_has_function, schema.values()))
    return isinstance(schema, list | tuple) and any(map(_has_function, schema))


def _hooks_of(capability: AbstractCapability[Any]) -> Iterator[str]:
    yield from _written_by_the_site(type(capability), HOOKS)
    if isinstance(capability, WrapperCapability):
        yield from _hooks_of(capability.wrapped)
    if isinstance(capability, Hooks):  # It has every method. Only its repr names those in use.
        in_use = Hooks.__repr__(capability)
        yield from (hook for hook in HOOKS if repr(hook) in in_use)


@cache
def _written_by_the_site(kind: type, methods: frozenset[str]) -> frozenset[str]:
    modules = {name: getattr(getattr(kind, name), "__module__", "") for name in methods}
    return frozenset(name for name, module in modules.items() if not module.startswith(LIBRARIES))
