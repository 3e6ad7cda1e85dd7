"""Subjects in the admin: naming them, filtering by them, and listing threads on their pages."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from django.contrib import admin
from django.contrib.admin.utils import quote
from django.contrib.contenttypes.admin import GenericTabularInline
from django.contrib.contenttypes.models import ContentType
from django.db.models import Model
from django.http import HttpRequest
from django.urls import reverse
from django.utils.html import format_html
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from conversation_kit.access import policy
from conversation_kit.access.subjects import in_use
from conversation_kit.models import Thread
from conversation_kit.models.subjects import being_about
from conversation_kit.text.cleaning import database_safe

from .base import STYLES
from .listing import Threads

INLINE_THREADS = 20


@dataclass(frozen=True, slots=True)
class ShownSubject:
    """A thread's subject, as much of it as this member of staff may see."""

    label: str
    #: The value of ``SubjectFilter`` that lists its threads.
    key: str
    #: Its own page in the admin.
    url: str = ""

    @property
    def html(self) -> str:
        if self.url:
            return format_html('<a href="{}"><bdi>{}</bdi></a>', self.url, self.label)
        return format_html("<bdi>{}</bdi>", self.label)


def shown(
    request: HttpRequest, site: admin.AdminSite, threads: Iterable[Thread]
) -> dict[str, ShownSubject]:
    """Return the subjects by thread id, with one query for each of their models."""
    by_type = defaultdict(list)
    for thread in threads:
        if thread.subject_type_id:
            by_type[ContentType.objects.get_for_id(thread.subject_type_id)].append(thread)
    subjects = {}
    for kind, some in by_type.items():
        model, keys = kind.model_class(), [thread.subject_id for thread in some]
        found = (
            {str(row.pk): row for row in model._base_manager.filter(pk__in=keys)} if model else {}
        )
        for thread in some:
            key = thread.subject_id
            subjects[thread.pk] = _shown(request, site, kind, key, found.get(key))
    return subjects


def _shown(
    request: HttpRequest, site: admin.AdminSite, kind: ContentType, key: str, subject: Model | None
) -> ShownSubject:
    plain, value = f"{capfirst(kind.name)} {key}", f"{_label(kind)}:{key}"
    if subject is None:
        return ShownSubject(gettext("%(subject)s (deleted)") % {"subject": plain}, value)
    model = type(subject)
    if site.is_registered(model) and site.get_model_admin(model).has_view_permission(
        request, subject
    ):
        page = f"admin:{kind.app_label}_{kind.model}_change"
        return ShownSubject(
            str(subject), value, reverse(page, args=[quote(key)], current_app=site.name)
        )
    # An object's name may hold a customer's words, as a ticket's does.
    return ShownSubject(str(subject) if policy.staff_may(request.user, "read") else plain, value)


def _label(kind: ContentType) -> str:
    return f"{kind.app_label}.{kind.model}"


class SubjectFilter(admin.SimpleListFilter):
    """By a model, as in ``shop.order``, or by one object, as in ``shop.order:7``."""

    title = _("subject")
    parameter_name = "subject"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        if not (self.value() or in_use()):
            return []
        threads = model_admin.get_queryset(request).order_by().exclude(subject_type=None)
        kinds = ContentType.objects.filter(pk__in=threads.values("subject_type"))
        choices = sorted((_label(kind), str(capfirst(kind.name))) for kind in kinds)
        if ":" in (self.value() or ""):
            chosen = shown(request, model_admin.admin_site, self.queryset(request, threads)[:1])
            choices += [(subject.key, subject.label) for subject in chosen.values()]
        return choices

    def has_output(self) -> bool:
        return bool(self.value() or self.lookup_choices)  # Django skips a filter without any.

    def queryset(self, request: HttpRequest, queryset: Threads) -> Threads:
        if not (value := database_safe(self.value() or "")):
            return queryset
        label, _, key = value.partition(":")
        app_label, _, model = label.partition(".")
        threads = queryset.filter(subject_type__app_label=app_label, subject_type__model=model)
        return threads.filter(subject_id=key) if key else threads


class ThreadInline(GenericTabularInline):
    """Lists the newest threads about an object, on its page in the admin."""

    model = Thread
    ct_field, ct_fk_field = "subject_type", "subject_id"
    fields = ["title"]
    template = "admin/conversation_kit/thread/inline.html"

    class Media:
        css = {"all": STYLES}

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return obj is not None and policy.staff_may(request.user, "view")

    def has_add_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    has_change_permission = has_delete_permission = has_add_permission

    def get_queryset(self, request: HttpRequest) -> Threads:
        return Thread.objects.none()  # The rows are no forms, so saving the object ignores them.

    def get_formset(self, request: HttpRequest, obj: Any = None, **kwargs: Any) -> Any:
        threads = policy.in_staff_scope(request.user, Thread.objects.filter(being_about(obj)))
        newest = (
            threads.select_related("owner").defer("conversation").order_by("-updated_at", "-id")
        )
        listed = {
            "threads": newest[:INLINE_THREADS],
            "may_read": policy.staff_may(request.user, "read"),
            "subject_key": f"{obj._meta.concrete_model._meta.label_lower}:{obj.pk}",
        }
        return type("ThreadList", (super().get_formset(request, obj, **kwargs),), listed)
