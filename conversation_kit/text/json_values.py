"""Making any value that a tool or an agent returns fit JSON."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from copy import copy
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db.models import QuerySet
from django.db.models.query import RawQuerySet
from django.utils.functional import Promise
from pydantic import BaseModel
from pydantic_core import from_json, to_json, to_jsonable_python

from .cleaning import fix_surrogates

# Pydantic's JSON parser stops at 200 levels, so anything deeper could not be read back.
MAX_DEPTH = 100
SCALARS = frozenset({str, int, float, bool, type(None)})


def json_safe(value: Any) -> Any:
    """Return the value itself if JSON can hold it, and otherwise the nearest thing."""
    return value if is_json(value) else storable(value)


def is_json(value: object) -> bool:
    if _holds_iterator(value):  # Trying would use it up.
        return False
    try:
        # Nested as deep as a tool's result lies in a checkpoint, with some to spare.
        from_json(to_json([[[[[[[[value]]]]]]]], bytes_mode="base64"))
    except ValueError:
        return False
    return True


def _holds_iterator(value: object) -> bool:
    waiting, seen = [value], set()
    while waiting:
        if type(value := waiting.pop()) in SCALARS or id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Iterator):
            return True
        if isinstance(value, Mapping):
            waiting += value.values()
        elif isinstance(value, list | tuple | set | frozenset):
            waiting += value
        elif isinstance(value, BaseModel):
            waiting += vars(value).values()
        elif dataclasses.is_dataclass(value):
            waiting += (getattr(value, field.name, None) for field in dataclasses.fields(value))
    return False


def storable(value: Any, parents: tuple[int, ...] = ()) -> Any:
    """Copy a value with broken text mended, and whatever JSON cannot hold described."""
    if isinstance(value, str | Promise):
        return fix_surrogates(value if isinstance(value, str) else str(value))
    if id(value) in parents or len(parents) > MAX_DEPTH:
        return "…"
    parents = (*parents, id(value))
    if isinstance(value, BaseModel):
        try:
            value = value.model_dump(by_alias=True, warnings=False)  # Without excluded fields.
        except ValueError:
            return f"<{type(value).__name__}>"
    if isinstance(value, Mapping):
        return {fix_surrogates(str(key)): storable(item, parents) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [storable(item, parents) for item in value]
    if isinstance(value, QuerySet | RawQuerySet | Iterator):
        with suppress(SynchronousOnlyOperation):  # On the event loop, it is only described.
            return [storable(item, parents) for item in value]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy(value)
        for field in dataclasses.fields(value):
            object.__setattr__(value, field.name, storable(getattr(value, field.name), parents))
        return value
    try:
        to_jsonable_python(value, bytes_mode="base64")
    except ValueError:
        return _described(value)
    return value


def with_texts(value: Any, change: Callable[[str], Any], *, keys: bool = True) -> Any:
    """Copy a value of JSON's types, with each of its texts changed."""
    if isinstance(value, Mapping):
        pairs = ((change(key) if keys else key, item) for key, item in value.items())
        return {key: with_texts(item, change, keys=keys) for key, item in pairs}
    if isinstance(value, list):
        return [with_texts(item, change, keys=keys) for item in value]
    return change(value) if isinstance(value, str) else value


def _described(value: object) -> str:
    try:
        return fix_surrogates(repr(value))
    except Exception:  # Such as a model's, that follows a foreign key on the event loop.
        return f"<{type(value).__name__}>"
