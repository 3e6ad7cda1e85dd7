"""The inbox: threads that wait for a person or for staff's approval, and those that are taken."""

from typing import Any

from django.contrib import admin
from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.functions import Coalesce
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.timesince import timesince
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from conversation_kit.access import policy
from conversation_kit.models import InboxThread, Run, Thread
from conversation_kit.models.runs import CUT_SHORT, staff_approvals

from . import listing
from .base import ListOnlyAdmin, is_polling


class WhoseFilter(admin.SimpleListFilter):
    title = _("who has it")
    parameter_name = "whose"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, Any]]:
        return [("nobody", _("Nobody yet")), ("mine", _("Mine"))]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        people = {"nobody": None, "mine": request.user.pk}
        choice = self.value() or ""
        return queryset.filter(taken_by=people[choice]) if choice in people else queryset


@admin.register(InboxThread)
class InboxAdmin(ListOnlyAdmin):
    """Longest wait first. A thread in which staff spoke last does not wait, and comes after."""

    change_list_template = "admin/conversation_kit/inbox/change_list.html"
    list_display = ["name", "waited", "waits_for", "held_by", "reason"]
    list_filter = [WhoseFilter]
    list_select_related = ["owner", "taken_by"]
    sortable_by = ()

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return policy.staff_may(request.user, "reply")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        approvals = staff_approvals()
        asked = Thread.objects.filter(handed_over_at__isnull=False).values("pk")
        taken = Thread.objects.filter(taken_by__isnull=False).values("pk")
        # A union, since "or" would have the database read every thread.
        ids = asked.union(taken, approvals.values("thread"), all=True)
        threads = InboxThread.objects.filter(pk__in=ids).defer("conversation")
        first = approvals.filter(thread=OuterRef("pk")).order_by("pk")[:1]
        threads = threads.annotate(
            tool=Subquery(first.values("tool_name")),
            paused_at=Subquery(first.values("run__finished_at")),
        ).annotate(
            waiting_since=Coalesce(
                _until_a_reply("paused_at"),
                _until_a_reply("handed_over_at"),
                _first_unanswered(),
            )
        )
        return policy.in_staff_scope(request.user, threads)

    def get_ordering(self, request: HttpRequest) -> list[Any]:
        return [F("waiting_since").asc(nulls_last=True), "-updated_at"]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        context = {"title": gettext("Inbox"), **({"messages": []} if is_polling(request) else {})}
        return super().changelist_view(request, context | (extra_context or {}))

    @admin.display(description=_("thread"))
    def name(self, thread: Thread) -> str:
        url = self.thread_url(thread.pk) + ("#reply" if thread.handover else "")
        return listing.name_of(thread.pk, thread.title, url)

    @admin.display(description=_("owner"))
    def held_by(self, thread: Thread) -> Any:
        return listing.owner_of(thread)

    @admin.display(description=_("state"))
    def waits_for(self, thread: Thread) -> str:
        return listing.handover_tag(thread) or listing.tag("waiting", gettext("Waiting for staff"))

    @admin.display(description=_("reason"))
    def reason(self, thread: Any) -> str | None:
        approval = thread.tool and gettext("Approve %(tool)s") % {"tool": thread.tool}
        reasons = " · ".join(filter(None, [thread.handover_reason, approval]))
        return format_html('<bdi class="ck-excerpt">{}</bdi>', reasons) if reasons else None

    @admin.display(description=_("waiting for"))
    def waited(self, thread: Any) -> str | None:
        return timesince(thread.waiting_since) if thread.waiting_since else None


def _until_a_reply(moment: str) -> Case:
    """A moment at which staff were asked for, unless one has the thread and has written since."""
    replies = Run.objects.filter(
        thread=OuterRef("pk"), author__isnull=False, started_at__gte=OuterRef(moment)
    )
    return Case(When(Q(taken_by=None) | ~Exists(replies), then=moment))


def _first_unanswered() -> Subquery:
    """When the owner first wrote after staff last did, or the assistant last finished."""
    is_cut_short = Q(kind=Run.Kind.ANSWER, status__in=CUT_SHORT)  # As by the taking over.
    is_reply = Q(author__isnull=False) | (Q(kind=Run.Kind.ANSWER) & ~is_cut_short)
    replies = Run.objects.filter(is_reply, thread=OuterRef("thread"), pk__gt=OuterRef("pk"))
    said = Run.objects.filter(Q(kind=Run.Kind.MESSAGE) | is_cut_short, thread=OuterRef("pk"))
    return Subquery(said.filter(~Exists(replies)).order_by("pk").values("started_at")[:1])
