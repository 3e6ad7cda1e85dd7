"""SQL that Django does not have, or has only in a form that is too slow here."""

import json
from collections.abc import Iterable
from typing import Any

from django.db.models import Func, IntegerField, Q
from django.db.models.expressions import RawSQL
from django.db.models.lookups import Contains

from .transactions import kit_connection


class ByteLength(Func):
    """A text's size. PostgreSQL knows it without fetching the text."""

    function = "OCTET_LENGTH"
    output_field = IntegerField()

    def as_sqlite(self, compiler: Any, connection: Any, **extra: Any) -> Any:
        return self.as_sql(compiler, connection, template="LENGTH(CAST(%(expressions)s AS BLOB))")


class Holds(Contains):
    """``contains``, which PostgreSQL does faster with ``STRPOS`` than with ``LIKE``."""

    def as_postgresql(self, compiler: Any, connection: Any) -> Any:
        text, params = compiler.compile(self.lhs)
        return f"STRPOS({text}, %s) > 0", (*params, self.rhs)


def among(ids: Iterable[str]) -> Q:
    """``pk__in``, for more text keys than a statement may have parameters."""
    unpacking = {
        "postgresql": "SELECT json_array_elements_text(%s::json)",
        "sqlite": "SELECT value FROM json_each(%s)",
    }
    keys = sorted(ids)
    sql = unpacking.get(kit_connection().vendor)
    return Q(pk__in=RawSQL(sql, [json.dumps(keys)]) if sql and len(keys) > 500 else keys)  # noqa: S611
