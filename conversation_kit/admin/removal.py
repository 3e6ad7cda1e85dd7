"""Deleting threads from the admin."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin import AdminSite, actions
from django.core.exceptions import BadRequest
from django.db.models import ProtectedError, RestrictedError
from django.db.models.deletion import Collector
from django.http import HttpRequest, HttpResponse
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from pydantic import TypeAdapter, ValidationError

from conversation_kit.db.expressions import among
from conversation_kit.db.transactions import kit_connection, write_transaction
from conversation_kit.erasure import delete_in_batches
from conversation_kit.models import Thread
from conversation_kit.text.cleaning import database_safe

from . import figures
from .listing import Threads
from .replying import ThreadReplies

#: Their ids fit in a request of Django's default size.
MAX_THREADS = 10_000
IDS = TypeAdapter(list[str])


class ThreadRemoval(ThreadReplies):
    """Deletes exactly the threads that were confirmed, without reading their conversations."""

    delete_selected_confirmation_template = "admin/conversation_kit/thread/delete_selected.html"

    @admin.action(description=_("Delete selected threads"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: Threads) -> HttpResponse | None:
        if confirmed := request.POST.get("confirmed"):
            # Not the list's queryset, whose filters may match other threads by now.
            queryset = self.get_queryset(request).filter(among(_ids_in(confirmed)))
        ids = list(queryset.values_list("pk", flat=True)[: MAX_THREADS + 1])
        chosen = Thread.objects.filter(among(ids)).only("pk")
        if len(ids) > MAX_THREADS:
            message = gettext("Delete at most %s threads at once, or run prune_threads.")
            self.message_user(request, message % figures.number(MAX_THREADS), messages.ERROR)
        elif not ids:
            message = gettext("Nothing was deleted. The selected threads have left the list.")
            self.message_user(request, message, messages.WARNING)
        elif page := actions.delete_selected(self, request, chosen):
            # In one field, since Django refuses a form with more than a thousand.
            page.context_data = {**(page.context_data or {}), "confirmed": json.dumps(ids)}
            return page
        return None

    def get_deleted_objects(self, objs: Any, request: HttpRequest) -> Any:
        return preview(objs, request, self.admin_site)

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        if request.method != "POST":
            return super().delete_view(request, object_id, extra_context)
        with write_transaction():  # Django's own reads first, and on SQLite could then not wait.
            return super().delete_view(request, object_id, extra_context)

    def response_delete(self, request: HttpRequest, obj_display: str, obj_id: Any) -> HttpResponse:
        super().response_delete(request, obj_display, obj_id)
        return self._redirect(request, "changelist")  # Django's needs the change permission.

    def delete_queryset(self, request: HttpRequest, queryset: Threads) -> None:
        sum(delete_in_batches(queryset))


def _ids_in(field: str) -> list[str]:
    try:
        return [database_safe(thread_id) for thread_id in IDS.validate_json(field)]
    except ValidationError as error:
        raise BadRequest("The confirmation does not hold a list of ids.") from error


def preview(
    threads: Sequence[Thread], request: HttpRequest, site: AdminSite
) -> tuple[list[Any], dict[str, int], set[str], list[str]]:
    """Return what ``ModelAdmin.get_deleted_objects`` does, which would load every text."""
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
