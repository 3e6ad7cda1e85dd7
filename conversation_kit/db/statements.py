"""For the few statements that every answer runs. The ORM takes longer to build one than the
database takes to run it."""

from collections.abc import Mapping
from datetime import datetime
from functools import cache
from typing import Any

from django.db import connections, router
from django.db.models import DateTimeField, Field, Model

_MOMENT: "Field[Any, Any]" = DateTimeField()


def first_row(model: type[Model], sql: str, *params: Any) -> Any:
    """Return a query's first row as the driver gives it, or ``None``."""
    connection = connections[router.db_for_write(model)]
    values = [
        _MOMENT.get_db_prep_value(param, connection) if isinstance(param, datetime) else param
        for param in params
    ]
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        return cursor.fetchone()


def update(model: type[Model], where: Mapping[str, Any], /, **values: Any) -> bool:
    """``model.objects.filter(**where).update(**values)``, for values that are no expressions."""
    connection, fields = connections[router.db_for_write(model)], _fields_of(model)
    quote = connection.ops.quote_name
    changes = ", ".join(f"{quote(fields[name].attname)} = %s" for name in values)
    conditions = " AND ".join(
        f"{quote(fields[name].attname)} {'IS NULL' if value is None else '= %s'}"
        for name, value in where.items()
    )
    named = [*values.items(), *(item for item in where.items() if item[1] is not None)]
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {quote(model._meta.db_table)} SET {changes} WHERE {conditions}",  # noqa: S608
            [fields[name].get_db_prep_save(value, connection) for name, value in named],
        )
        return bool(cursor.rowcount)


@cache
def _fields_of(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    return {field.attname: field for field in model._meta.fields}
