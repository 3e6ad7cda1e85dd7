"""Every failed run and every rating, each with a link to its place in the thread."""

from typing import Any

from django.contrib import admin
from django.db.models import F, Q, QuerySet, Value
from django.http import HttpRequest
from django.utils.html import format_html
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from conversation_kit.access import auditing, policy
from conversation_kit.conversations import archive
from conversation_kit.conversations.backends import StoreFailed
from conversation_kit.models import FailedRun, RatedAnswer, Run, lease_lapsed
from conversation_kit.models.runs import FAILURES
from conversation_kit.search.words import words_of
from conversation_kit.text.cleaning import as_title

from . import listing
from .base import ListOnlyAdmin

EXCERPT_CHARS = 200


class ReviewAdmin(ListOnlyAdmin):
    """A list of what happened in threads, open to whoever may see the threads."""

    #: The columns that only staff who may read threads get.
    word_columns: list[str] = []

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return policy.staff_may(request.user, "view")

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        title = F("thread__title") if policy.staff_may(request.user, "read") else Value("")
        rows: QuerySet[Any] = super().get_queryset(request).annotate(thread_title=title)
        return rows.filter(policy.of_threads_in_scope(request.user))

    def get_list_display(self, request: HttpRequest) -> Any:
        words = self.word_columns if policy.staff_may(request.user, "read") else []
        return [*self.list_display, *words]

    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> Any:
        title = str(self.opts.verbose_name_plural).capitalize()
        return super().changelist_view(request, {"title": title, **(extra_context or {})})

    def get_changelist_instance(self, request: HttpRequest) -> Any:
        changelist = super().get_changelist_instance(request)
        if policy.staff_may(request.user, "read"):
            for thread_id in {row.thread_id for row in changelist.result_list} - {None}:
                auditing.note_staff_read(thread_id, request.user, "admin")
        return changelist

    def link(self, row: Any, **place: object) -> str:
        url = self.thread_url(row.thread_id, **place)
        return listing.name_of(row.thread_id, row.thread_title, url)


@admin.register(FailedRun)
class FailedRunAdmin(ReviewAdmin):
    """Runs that failed or were cut off, whatever happened in their threads afterwards."""

    allowed_lookups = frozenset({"started_at__gte", "started_at__lt", "error_code", "agent"})
    list_display = ["in_thread", "started_at", "owner", "agent", "model", "cause"]
    word_columns = ["details"]
    list_filter = ["started_at", "error_code", "agent"]
    list_select_related = ["owner"]
    ordering = ["-started_at", "-id"]

    def get_queryset(self, request: HttpRequest) -> QuerySet[Any]:
        ended = Q(status__in=FAILURES)
        runs = super().get_queryset(request).defer("input", "prompt", "checkpoint")
        return runs.filter(ended | (Q(live=True) & lease_lapsed()))

    @admin.display(description=_("thread"))
    def in_thread(self, run: Run) -> str:
        return self.link(run, run=run.key) if run.thread_id else gettext("Deleted")

    @admin.display(description=_("error code"), ordering="error_code")
    def cause(self, run: Run) -> str:
        return run.error_code or Run.Status.INTERRUPTED

    @admin.display(description=_("error"))
    def details(self, run: Run) -> str | None:
        return _excerpt(run.error)


@admin.register(RatedAnswer)
class RatedAnswerAdmin(ReviewAdmin):
    """Ratings with their answers, also those that were regenerated or edited away."""

    allowed_lookups = frozenset({"rating__exact", "created_at__gte", "created_at__lt"})
    list_display = ["in_thread", "rated_at", "verdict"]
    word_columns = ["remark", "answer"]
    list_filter = ["rating", "created_at"]
    list_per_page = 25  # Each answer is read from its conversation.
    list_max_show_all = 0
    ordering = ["-created_at", "-id"]

    @admin.display(description=_("thread"))
    def in_thread(self, rating: RatedAnswer) -> str:
        return self.link(rating, message=rating.message_id)

    @admin.display(description=_("rated"), ordering="created_at")
    def rated_at(self, rating: RatedAnswer) -> Any:
        return rating.created_at

    @admin.display(description=_("rating"), ordering="rating")
    def verdict(self, rating: RatedAnswer) -> str:
        return listing.tag(rating.rating, rating.get_rating_display().capitalize())

    @admin.display(description=_("comment"))
    def remark(self, rating: RatedAnswer) -> str | None:
        return _excerpt(rating.comment)

    @admin.display(description=_("answer"))
    def answer(self, rating: RatedAnswer) -> str | None:
        try:
            found = archive.find(rating.thread_id, rating.message_id)
        except StoreFailed as error:
            return str(error)
        return _excerpt(words_of(found[0])) if found else None


def _excerpt(text: str) -> str | None:
    short = as_title(text, EXCERPT_CHARS)
    return format_html('<bdi class="ck-excerpt">{}</bdi>', short) if short else None
