"""For the few statements that every answer runs. The ORM takes longer to build one than the
database takes to run it."""

from collections.abc import Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import Any, TypeVar

from django.db import connections, router
from django.db.models import DateTimeField, Field, Model
from django.db.models.functions import Now
from django.db.models.signals import post_save, pre_save

M = TypeVar("M", bound=Model)

_MOMENT: "Field[Any, Any]" = DateTimeField()


def first_row(model: type[Model], sql: str, *params: Any) -> Any:
    return next(iter(rows(model, sql, *params)), None)


def rows(model: type[Model], sql: str, *params: Any) -> Sequence[Any]:
    """Return a query's rows as the driver gives them."""
    connection = connections[router.db_for_write(model)]
    values = [
        _MOMENT.get_db_prep_value(param, connection) if isinstance(param, datetime) else param
        for param in params
    ]
    with connection.cursor() as cursor:
        cursor.execute(sql, values)
        return list(cursor.fetchall())


def instance_from(model: type[M], names: Sequence[str], row: Sequence[Any]) -> M:
    """Make a model of a driver's row. The fields that it lacks are deferred."""
    connection, fields = connections[router.db_for_write(model)], _fields_of(model)
    values = []
    for name, value in zip(names, row, strict=True):
        column = fields[name].get_col(model._meta.db_table)
        converters = connection.ops.get_db_converters(column) + column.get_db_converters(connection)
        for convert in converters:
            value = convert(value, column, connection)
        values.append(value)
    return model.from_db(connection.alias, names, values)


def insert(row: Model) -> None:
    """``row.save(force_insert=True)``, for values that are no expressions other than ``Now()``."""
    model = type(row)
    connection, fields = connections[router.db_for_write(model)], _fields_of(model)
    is_heard = pre_save.has_listeners(model) or post_save.has_listeners(model)
    if is_heard or connection.vendor != "postgresql":
        row.save(force_insert=True)
        return
    given = {name: value for name in fields if (value := getattr(row, name)) is not None}
    timed = [name for name, value in given.items() if isinstance(value, Now)]
    sent = [name for name in given if name not in timed and given[name] != fields[name].db_default]
    returned = [model._meta.pk.attname, *timed]
    places = ["%s"] * len(sent) + ["STATEMENT_TIMESTAMP()"] * len(timed)
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {model._meta.db_table} ({', '.join(sent + timed)})"  # noqa: S608
            f" VALUES ({', '.join(places)}) RETURNING {', '.join(returned)}",
            [fields[name].get_db_prep_save(given[name], connection) for name in sent],
        )
        vars(row).update(zip(returned, cursor.fetchone(), strict=True))
    row._state.adding, row._state.db = False, connection.alias


def update(model: type[Model], where: Mapping[str, Any], /, **values: Any) -> bool:
    """``model.objects.filter(**where).update(**values)``, for values that are no expressions."""
    with connections[router.db_for_write(model)].cursor() as cursor:
        cursor.execute(*update_sql(model, where, values))
        return bool(cursor.rowcount)


def update_sql(
    model: type[Model], where: Mapping[str, Any], values: Mapping[str, Any]
) -> tuple[str, list[Any]]:
    connection, fields = connections[router.db_for_write(model)], _fields_of(model)
    quote = connection.ops.quote_name
    changes = ", ".join(f"{quote(fields[name].attname)} = %s" for name in values)
    conditions = " AND ".join(
        f"{quote(fields[name].attname)} {'IS NULL' if value is None else '= %s'}"
        for name, value in where.items()
    )
    named = [*values.items(), *(item for item in where.items() if item[1] is not None)]
    return (
        f"UPDATE {quote(model._meta.db_table)} SET {changes} WHERE {conditions}",  # noqa: S608
        [fields[name].get_db_prep_save(value, connection) for name, value in named],
    )


@cache
def _fields_of(model: type[Model]) -> dict[str, "Field[Any, Any]"]:
    return {field.attname: field for field in model._meta.fields}
