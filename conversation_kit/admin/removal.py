"""What deleting threads takes with it. Django's own preview would load every conversation."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.contrib.admin import AdminSite
from django.db.models import ProtectedError, RestrictedError
from django.db.models.deletion import Collector
from django.http import HttpRequest
from django.utils.text import capfirst

from conversation_kit.db.transactions import kit_connection
from conversation_kit.models import Thread


def preview(
    threads: Sequence[Thread], request: HttpRequest, site: AdminSite
) -> tuple[list[Any], dict[str, int], set[str], list[str]]:
    """Return what ``ModelAdmin.get_deleted_objects`` does."""
    collector = Collector(kit_connection().alias)
    try:
        collector.collect(list(threads))
    except (ProtectedError, RestrictedError) as error:  # By one of the site's own models.
        return [], {}, set(), [_named(row) for row in error.args[1]]
    counts = Counter({model: len(rows) for model, rows in collector.data.items()})
    for rows in collector.fast_deletes:
        counts[rows.model] += rows.count()
    counts = +counts
    lacking = {
        str(model._meta.verbose_name)
        for model in counts
        if site.is_registered(model)
        and not site.get_model_admin(model).has_delete_permission(request)
    }
    summary = {str(model._meta.verbose_name_plural): count for model, count in counts.items()}
    return [_named(thread) for thread in threads], summary, lacking, []


def _named(row: Any) -> str:
    return f"{capfirst(row._meta.verbose_name)}: {row}"
