"""One thread in the admin: its page, its downloads, stopping and approving."""

import uuid
from collections.abc import Callable
from typing import Any

from django.contrib import admin, messages
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.admin.utils import quote, unquote
from django.core.exceptions import PermissionDenied
from django.db.models import F
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, re_path, reverse
from django.utils.html import format_html_join
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _
from django.views.decorators.cache import never_cache
from django.views.decorators.csrf import csrf_protect
from django.views.decorators.http import require_safe

from conversation_kit import runs
from conversation_kit.access import auditing, policy
from conversation_kit.billing import ledger
from conversation_kit.conversations.backends import get_backend
from conversation_kit.db.encryption import MissingKey
from conversation_kit.exceptions import AlreadyDecided, ChatError, RunFailed, ThreadNotFound
from conversation_kit.history import ParsedHistory, transcript
from conversation_kit.models import Approval, Thread
from conversation_kit.models.runs import answers, open_approvals
from conversation_kit.rendering import documents
from conversation_kit.retention import cleanup
from conversation_kit.runs.lifecycle import dead_runs
from conversation_kit.transfer import exporting

from . import figures, listing, reading, subjects
from .base import ReadOnlyAdmin, is_polling
from .deciding import DecisionForm
from .landing import SENT_VAR, Sought

#: What the admin's template, and any theme's, expects to know of a form that has no fields.
READ_ONLY_FORM = {
    "add": False,
    "change": True,
    "is_popup": False,
    "save_as": False,
    "has_add_permission": False,
    "has_change_permission": False,
    "has_view_permission": True,
    "has_editable_inline_admin_formsets": False,
    "inline_admin_formsets": (),
}


class ThreadPages(ReadOnlyAdmin):
    """The views of one thread, each behind its permission."""

    def has_view_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return policy.staff_may(request.user, "view") and _reaches(request, obj)

    def has_read_permission(self, request: HttpRequest) -> bool:
        return policy.staff_may(request.user, "read")

    def has_stop_permission(self, request: HttpRequest) -> bool:
        return policy.staff_may(request.user, "stop")

    def has_approve_permission(self, request: HttpRequest) -> bool:
        return policy.staff_may(request.user, "approve")

    def has_reply_permission(self, request: HttpRequest) -> bool:
        return policy.staff_may(request.user, "reply")

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        # Also asked for each thread that would go with a user or a subject.
        return policy.staff_may(request.user, "delete") and _reaches(request, obj)

    @admin.display(description=_("owner"), ordering="owner")
    def held_by(self, thread: Thread) -> Any:
        return listing.owner_of(thread)

    @admin.display(description=_("state"))
    def state(self, thread: Any) -> str:
        state = thread.current_state
        doing = state and listing.tag(state, listing.State(state).label)
        tags = filter(None, [listing.handover_tag(thread), doing])
        return format_html_join(" ", "{}", ([tag] for tag in tags))

    @admin.display(description=_("tokens"), ordering="token_total")
    def tokens(self, thread: Any) -> str | None:
        return None if thread.token_total is None else figures.number(thread.token_total)

    @admin.display(description=_("cost"), ordering="cost_total")
    def cost(self, thread: Any) -> str | None:
        if thread.token_total is None:
            return None
        return figures.dollars(thread.cost_total, thread.unpriced)

    def get_urls(self) -> list[URLPattern]:
        download = r"^(?P<object_id>.+)/download\.(?P<extension>json|md|txt)$"
        return [
            re_path(
                download,
                self.admin_site.admin_view(require_safe(self.download_view)),
                name=self._name("download"),
            ),
            self._action("stop/", self.stop_view, "stop"),
            self._action("approvals/<uuid:key>/", self.decide_view, "decide"),
            *super().get_urls(),
        ]

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if request.method == "POST" or not self.has_view_permission(request):
            raise PermissionDenied
        thread = self.get_object(request, unquote(object_id))
        if thread and dead_runs().filter(thread=thread).exists():
            cleanup.settle_dead_run(thread.pk)
            thread = self.get_object(request, thread.pk)
        if thread is None:
            return HttpResponse(status=410) if is_polling(request) else self._gone(request)
        if is_polling(request):
            if request.headers["X-Page-Version"] == reading.version_of(thread):
                return HttpResponse(status=204)
            extra_context = {"messages": [], **(extra_context or {})}
        return self._page(request, thread, extra_context)

    def download_view(self, request: HttpRequest, object_id: str, extension: str) -> HttpResponse:
        thread = self._thread(request, object_id, self.has_read_permission)
        auditing.note_staff_read(thread.pk, request.user, "download")
        content: str | bytes
        if extension == "json":
            try:
                lines = exporting.lines(Thread.objects.filter(pk=thread.pk))
                content = b"".join(line for _, line in lines)
            except MissingKey as error:
                return self._back(request, thread, str(error), messages.ERROR)
        elif extension == "txt":
            content = get_backend().read_text(thread.pk) or ""
        elif (record := ParsedHistory.parse(get_backend().read_text(thread.pk))).problem:
            message = gettext("The conversation cannot be read: %(cause)s.")
            return self._back(request, thread, message % {"cause": record.problem}, messages.ERROR)
        else:
            content = documents.as_markdown(thread, transcript.entries(record.messages, staff=True))
        return documents.as_download(content, thread.pk, extension)

    def stop_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        thread = self._thread(request, object_id, self.has_stop_permission)
        if self.stop(request, thread):
            return self._back(request, thread, gettext("The run was asked to stop."))
        return self._back(request, thread, gettext("The run had already ended."), messages.INFO)

    def stop(self, request: HttpRequest, thread: Thread) -> bool:
        if stopping := runs.request_stop(thread.pk):
            self.log_change(request, thread, "Stopped a run.")
        return stopping

    def decide_view(self, request: HttpRequest, object_id: str, key: uuid.UUID) -> HttpResponse:
        thread = self._thread(request, object_id, self.has_approve_permission)
        form = DecisionForm(get_object_or_404(thread.approvals, key=key), request.POST)
        if not form.is_valid():
            return self._page(request, thread, refused_form=form)
        approved = form.cleaned_data["decision"] == "approve"
        done = gettext("The call was approved.") if approved else gettext("The call was denied.")
        try:
            form.submit(request)
        except ThreadNotFound as error:
            raise Http404 from error
        except AlreadyDecided as repeat:  # As by a double click.
            if (repeat.decision == "approved") != approved:
                return self._back(request, thread, repeat.message, messages.WARNING)
            return self._back(request, thread, done)
        except RunFailed as error:  # The decision itself stands.
            self.message_user(request, error.message, messages.WARNING)
        except ChatError as error:
            message = gettext("Nothing was decided. %(cause)s") % {"cause": error.message}
            return self._back(request, thread, message, messages.ERROR)
        self.log_change(request, thread, f"{'Approved' if approved else 'Denied'} call {key}.")
        return self._back(request, thread, done)

    def _name(self, view: str) -> str:
        return f"{self.opts.app_label}_{self.opts.model_name}_{view}"

    def _action(self, route: str, view: Callable[..., HttpResponse], name: str) -> URLPattern:
        """Route a form of the thread's page. If it comes to nothing, say why and keep its words."""

        @self.admin_site.admin_view
        def signed_in(request: HttpRequest, object_id: str, **arguments: Any) -> HttpResponse:
            if request.method != "POST":  # The login page sends staff here afterwards.
                self.message_user(request, gettext("Nothing was sent. Try again."), "warning")
                return HttpResponseRedirect(self._page_url(request, unquote(object_id)))
            try:
                return view(request, object_id, **arguments)
            except Http404:
                cause = gettext("That thread does not exist. Perhaps it was deleted?")
                return self._unsent(request, cause, 404)
            except PermissionDenied:
                return self._unsent(request, gettext("You do not have permission to do this."), 403)

        @never_cache
        @csrf_protect
        def anyone(request: HttpRequest, object_id: str, **arguments: Any) -> HttpResponse:
            if _typed(request) and not self.admin_site.has_permission(request):
                page = self._page_url(request, unquote(object_id))
                login = reverse("admin:login", query={"next": page}, current_app=site_name)
                return self._unsent(request, gettext("You have been signed out."), 403, login)
            return signed_in(request, object_id, **arguments)

        site_name = self.admin_site.name
        return path(f"<path:object_id>/{route}", anyone, name=self._name(name))

    def _unsent(
        self, request: HttpRequest, cause: str, status: int, login_url: str = ""
    ) -> HttpResponse:
        context = {
            **self.admin_site.each_context(request),
            "title": gettext("Nothing was sent"),
            "is_nav_sidebar_enabled": not login_url,
            "media": self.media,
            "cause": cause,
            "typed": _typed(request),
            "login_url": login_url,
        }
        request.current_app = self.admin_site.name
        template = "admin/conversation_kit/thread/unsent.html"
        return TemplateResponse(request, template, context, status=status)

    def _page(
        self,
        request: HttpRequest,
        thread: Thread,
        extra_context: Any = None,
        refused_form: DecisionForm | None = None,
    ) -> HttpResponse:
        version = reading.version_of(thread)  # First, so that what changes meanwhile is not missed.
        rows = (
            answers().filter(thread=thread).defer("input", "prompt", "checkpoint").order_by("-pk")
        )
        shown_runs = [reading.ShownRun(run) for run in rows]
        is_under_way = any(run.live or run.retried for run in list(rows)[:1])
        keys = [str(run.key) for run in rows]
        sought_run = next((n for n, key in enumerate(keys) if key == request.GET.get("run")), 0)
        has_more_than_runs = thread.spends.filter(runs=0).exists()
        spends = ledger.by(thread.spends.all(), F("model")) if has_more_than_runs else {}
        context = {
            **self.admin_site.each_context(request),
            "title": gettext("View thread"),
            "opts": self.opts,
            "original": thread,
            **READ_ONLY_FORM,
            "media": self.media,
            "preserved_filters": self.get_preserved_filters(request),
            "page_url": self._page_url(request, thread.pk) if request.method == "POST" else "",
            "may_read": self.has_read_permission(request),
            "may_stop": self.has_stop_permission(request) and is_under_way,
            "may_approve": self.has_approve_permission(request),
            "may_reply": self.has_reply_permission(request),
            "handover": listing.handover_tag(thread),
            "post_id": uuid.uuid4(),
            "version": version,
            "has_delete_permission": self.has_delete_permission(request, thread),
            "summary": {
                name: getattr(self, name)(thread) for name in ["held_by", "state", "tokens", "cost"]
            },
            "subject": subjects.shown(request, self.admin_site, [thread]).get(thread.pk),
            "spends": [figures.Line(model, total) for model, total in spends.items()],
            "runs": reading.paged(
                request, "runs", shown_runs, reading.RUNS_PER_PAGE, showing=sought_run
            ),
        }
        if context["may_read"]:
            auditing.note_staff_read(thread.pk, request.user, "admin")
            try:
                context |= reading.Reader(thread, shown_runs, Sought.by(request)).context(request)
                context |= self._approvals(thread, refused_form) | {"subtitle": thread.title}
            except MissingKey as error:
                self.message_user(request, str(error), messages.ERROR)
                context |= {"may_read": False, "may_reply": False}
        request.current_app = self.admin_site.name
        template = self.change_form_template or "admin/conversation_kit/thread/detail.html"
        return TemplateResponse(request, template, context | (extra_context or {}))

    def _approvals(self, thread: Thread, refused_form: DecisionForm | None) -> dict[str, Any]:
        waiting = open_approvals().filter(thread=thread).order_by("pk")
        forms = {approval.pk: DecisionForm(approval) for approval in waiting}
        if refused_form:
            forms[refused_form.approval.pk] = refused_form
        decided = thread.approvals.filter(kind=Approval.Kind.APPROVAL).exclude(decided_at=None)
        return {
            "forms": forms.values(),
            "decided": list(decided.select_related("decided_by").order_by("-pk")),
        }

    def _thread(
        self, request: HttpRequest, object_id: str, permitted: Callable[[HttpRequest], bool]
    ) -> Thread:
        if not permitted(request):
            raise PermissionDenied
        thread: Thread | None = self.get_object(request, unquote(object_id))
        if thread is None:
            raise Http404
        return thread

    def _back(
        self, request: HttpRequest, thread: Thread, message: str, level: int = messages.SUCCESS
    ) -> HttpResponse:
        self.message_user(request, message, level)
        return HttpResponseRedirect(self._page_url(request, thread.pk))

    def _gone(self, request: HttpRequest) -> HttpResponse:
        message = gettext("That thread does not exist. Perhaps it was deleted?")
        self.message_user(request, message, messages.WARNING)
        return self._redirect(request, "changelist")

    def _redirect(self, request: HttpRequest, view: str) -> HttpResponse:
        return HttpResponseRedirect(self._url(request, view))

    def _page_url(self, request: HttpRequest, thread_id: str, sent: object = "") -> str:
        """The thread's page after an action: at its end, whatever search led to it."""
        return self._url(request, "change", quote(thread_id), **{SENT_VAR: sent})

    def _url(self, request: HttpRequest, view: str, *args: str, **query: object) -> str:
        name, site = f"admin:{self._name(view)}", self.admin_site.name
        url = reverse(name, args=args, query=query, current_app=site)
        filters = self.get_preserved_filters(request)
        return add_preserved_filters({"preserved_filters": filters, "opts": self.opts}, url)


def _typed(request: HttpRequest) -> str:
    """The words in the form that was sent: a reply, or the reason for a denial."""
    return request.POST.get("text") or request.POST.get("reason", "")


def _reaches(request: HttpRequest, thread: Thread | None) -> bool:
    return thread is None or policy.reaches(request.user, thread.pk)
