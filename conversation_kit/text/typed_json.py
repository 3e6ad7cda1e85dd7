"""Dates, times and decimals through JSON and back.

They are written as strings, and a list beside the data says where they are. So any reader can use
the data as it is, and no value in it can be mistaken for a tag.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from datetime import date, datetime, time
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.utils.functional import Promise

from .cleaning import fix_surrogates

MAX_DEPTH = 32

Path = Sequence[str | int]
#: For each such value, the name of its type and the keys that lead to it.
Types = Sequence[tuple[str, Path]]

PARSERS: dict[str, Callable[[str], object]] = {
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "time": time.fromisoformat,
    "decimal": Decimal,
}


def dump(data: Mapping[str, Any]) -> tuple[dict[str, Any], Types]:
    """Raises ``TypeError``, which names the place of a value that cannot be written."""
    types: list[tuple[str, Path]] = []
    return _plain(dict(data), [], types), types


def load(data: dict[str, Any], types: Types) -> dict[str, Any]:
    data = deepcopy(data)
    for name, (*parents, last) in types:
        holder: Any = data
        for key in parents:
            holder = holder[key]
        holder[last] = PARSERS[name](holder[last])
    return data


def _plain(value: object, path: Path, types: list[tuple[str, Path]]) -> Any:
    if len(path) > MAX_DEPTH:
        raise TypeError(f"The data is nested more than {MAX_DEPTH} levels deep.")
    match value:
        case None | bool():
            return value
        case int():
            return int(value)
        case float():
            return float(value) if math.isfinite(value) else None
        case str():  # A plain one, since a ``SafeString`` would be safe only until it is stored.
            return fix_surrogates(str.__str__(value))
        case Promise() | UUID():
            return _plain(str(value), path, types)
        case datetime() | date() | time():
            kind = next(kind for kind in (datetime, date, time) if isinstance(value, kind))
            types.append((kind.__name__, path))
            return value.isoformat()
        case Decimal():
            types.append(("decimal", path))
            return str(value)
        case Mapping():
            items = {fix_surrogates(str(key)): item for key, item in value.items()}
            return {key: _plain(item, [*path, key], types) for key, item in items.items()}
        case list() | tuple() | QuerySet():
            return [_plain(item, [*path, index], types) for index, item in enumerate(value)]
    place = ".".join(map(str, path))
    raise TypeError(f"{place} is of the type {type(value).__name__}, which cannot be stored.")
