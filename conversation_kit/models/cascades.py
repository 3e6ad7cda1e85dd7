"""How a deletion reaches the kit's rows without loading their words."""

from typing import Any

from django.db import models
from django.db.models.deletion import Collector


def cascade(collector: Collector, field: Any, rows: models.QuerySet[Any], using: str) -> None:
    """``CASCADE``, also for the admin's confirmation, which would load and list every row."""
    if Collector(using).can_fast_delete(rows):
        collector.fast_deletes.append(rows.select_related(None))
        return
    if rows.query.select_related:  # The admin, which only names each row and its parent.
        rows = rows.only(f"{field.name}__{field.target_field.name}")
    elif any(column.name == "conversation" for column in rows.model._meta.fields):
        rows = rows.defer("conversation")
    models.CASCADE(collector, field, rows, using)


def cascade_and_group(
    collector: Collector, field: Any, rows: models.QuerySet[Any], using: str
) -> None:
    """``cascade``, which also gives the threads that go together one list of their ids.

    ``pre_delete`` names one thread at a time. With the list, its first call serves them all.
    """
    cascade(collector, field, rows, using)
    ids: list[str] = []
    for model, threads in collector.data.items():
        if model._meta.concrete_model is field.related_model:
            for thread in threads:
                ids.append(thread.pk)
                thread._deleted_with = ids  # type: ignore[attr-defined]


cascade.lazy_sub_objs = cascade_and_group.lazy_sub_objs = True  # type: ignore[attr-defined]
