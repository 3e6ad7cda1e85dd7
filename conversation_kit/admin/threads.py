"""The thread list, and who may do what. ``detail`` has one thread's pages."""

from typing import Any

from django.contrib import admin, messages
from django.db import connections, transaction
from django.http import HttpRequest
from django.urls import URLPattern
from django.utils.translation import gettext, ngettext
from django.utils.translation import gettext_lazy as _

from conversation_kit.access import policy
from conversation_kit.access.subjects import in_use as has_subjects
from conversation_kit.conf import conf
from conversation_kit.exceptions import Refused
from conversation_kit.models import Run, Thread
from conversation_kit.models.runs import waiting_attempts
from conversation_kit.search.finding import Search
from conversation_kit.search.terms import terms_of
from conversation_kit.text.cleaning import database_safe

from . import figures, listing, subjects
from .listing import Threads
from .removal import ThreadRemoval


@admin.register(Thread)
class ThreadAdmin(ThreadRemoval):
    """The list of threads, with its filters, search and actions."""

    actions = ["delete_selected", "stop_runs"]
    allowed_lookups = frozenset(
        {"owner", "updated_at__gte", "updated_at__lt", "created_at__gte", "created_at__lt"}
    )
    list_display = ["held_by", "agent", "state", "message_count", "tokens", "cost", "updated_at"]
    list_filter = [listing.StateFilter, listing.AgentFilter, "updated_at", listing.FeedbackFilter]
    list_per_page = 50
    list_select_related = ["owner", "taken_by"]
    ordering = ["-updated_at", "-id"]
    search_fields = ["id"]  # Shows the search box. ``get_search_results`` does the work.

    def get_urls(self) -> list[URLPattern]:
        urls = super().get_urls()
        # Runs and stores use their own connections, which would wait for the request's locks.
        for url in urls:
            for alias in connections:
                transaction.non_atomic_requests(alias)(url.callback)
        return urls

    def get_queryset(self, request: HttpRequest) -> Threads:
        threads = policy.in_staff_scope(request.user, super().get_queryset(request))
        return listing.summarized(threads.defer("conversation"))

    def get_object(
        self, request: HttpRequest, object_id: str, from_field: str | None = None
    ) -> Thread | None:
        return super().get_object(request, database_safe(object_id), from_field)

    def get_list_display(self, request: HttpRequest) -> Any:
        columns = [name for name in self.list_display if name != "agent" or len(conf.AGENTS) > 1]
        name = "name" if self.has_read_permission(request) else "id"
        return [name, "about", *columns] if has_subjects() else [name, *columns]

    def get_list_filter(self, request: HttpRequest) -> Any:
        scope = [listing.ScopeFilter] if self.has_read_permission(request) else []
        return [*self.list_filter, subjects.SubjectFilter, *scope]

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        changelist.search_help_text = (
            gettext("By id, owner, title, feedback, or words in the conversation.")
            if self.has_read_permission(request)
            else gettext("By id or owner.")
        )
        if "about" in changelist.list_display:
            about = subjects.shown(request, self.admin_site, changelist.result_list)
            for thread in changelist.result_list:
                thread.shown_subject = about.get(thread.pk)
        return changelist

    def get_search_results(
        self, request: HttpRequest, queryset: Threads, search_term: str
    ) -> tuple[Threads, bool]:
        try:
            search = Search(queryset, terms_of(search_term))
        except Refused as refused:
            self.message_user(request, refused.message, messages.ERROR)
            return queryset.none(), False
        if not search.terms:
            return queryset, False
        search.in_column("id")
        search.in_owners()
        if self.has_read_permission(request):
            search.in_column("title")
            search.in_comments()
            if not request.GET.get(listing.ScopeFilter.parameter_name):
                search.in_conversations(staff=True)
        if search.failed:
            message = gettext("Threads that the store could not load were not searched: %s.")
            self.message_user(request, message % figures.number(search.failed), "warning")
        return search.found(), False

    @admin.display(description=_("title"), ordering="title")
    def name(self, thread: Thread) -> str:
        return listing.name_of(thread.pk, thread.title)

    @admin.display(description=_("subject"))
    def about(self, thread: Any) -> str | None:
        return thread.shown_subject.html if thread.shown_subject else None

    @admin.action(description=_("Stop the runs of selected threads"), permissions=["stop"])
    def stop_runs(self, request: HttpRequest, queryset: Threads) -> None:
        under_way = listing.threads_of([Run.objects.filter(live=True), waiting_attempts()])
        count = sum(self.stop(request, thread) for thread in queryset.filter(pk__in=under_way))
        message = ngettext("Asked %d run to stop.", "Asked %d runs to stop.", count)
        self.message_user(request, message % count)
