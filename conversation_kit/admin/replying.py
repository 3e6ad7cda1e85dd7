"""Staff in a thread: taking it over, replying, and handing it back."""

from collections.abc import Callable
from functools import partial

from django import forms
from django.contrib.admin.utils import quote
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, path
from django.views.decorators.http import require_POST

from conversation_kit import chat
from conversation_kit.access.subjects import SubjectLost, owner_lost_subject
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.models import Thread

from .detail import ThreadPages


class ReplyForm(forms.Form):
    text = forms.CharField()
    #: Made with the page, so that a second click posts nothing.
    post_id = forms.UUIDField()


class ThreadReplies(ThreadPages):
    """The views that need ``reply_thread``."""

    def get_urls(self) -> list[URLPattern]:
        views = {
            "take_over": self.take_over_view,
            "hand_back": self.hand_back_view,
            "reply": self.reply_view,
        }
        own = [
            path(f"<path:object_id>/{name}/", **self._route(require_POST(view), name))
            for name, view in views.items()
        ]
        return [*own, *super().get_urls()]

    def take_over_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        thread = self._thread(request, object_id, self.has_reply_permission)
        return self._attempt(request, thread, partial(self._take_over, request, thread))

    def hand_back_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        thread = self._thread(request, object_id, self.has_reply_permission)

        def hand_back() -> None:
            if thread.handover:
                chat.hand_back(thread.pk)
                self.log_change(request, thread, "Handed the thread back.")

        return self._attempt(request, thread, hand_back)

    def reply_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """Replying takes the thread over, so that the assistant and a person never both answer."""
        thread = self._thread(request, object_id, self.has_reply_permission)

        def reply() -> None:
            if not (form := ReplyForm(request.POST)).is_valid():
                raise Refused("invalid", " ".join(map(str, next(iter(form.errors.values())))))
            text, post_id = form.cleaned_data["text"], form.cleaned_data["post_id"]
            self._take_over(request, thread)
            chat.post(thread.pk, text.replace("\r\n", "\n"), by=request.user, post_id=post_id)
            self.log_change(request, thread, "Replied.")

        return self._attempt(request, thread, reply)

    def _take_over(self, request: HttpRequest, thread: Thread) -> None:
        chat.take_over(thread.pk, by=request.user)
        if thread.taken_by_id != request.user.pk:
            self.log_change(request, thread, "Took the thread over.")

    def _attempt(
        self, request: HttpRequest, thread: Thread, act: Callable[[], None]
    ) -> HttpResponse:
        """Go back to the reply box. A refused reply is still in it."""
        try:
            act()
        except SubjectLost:
            return self._refused(request, thread, owner_lost_subject())
        except ThreadNotFound:
            return self._gone(request)
        except Refused as refusal:
            return self._refused(request, thread, refusal)
        response = self._redirect(request, "change", quote(thread.pk))
        response["Location"] += "#reply"
        return response

    def _refused(self, request: HttpRequest, thread: Thread, refusal: Refused) -> HttpResponse:
        context = {"reply_error": refusal.message, "draft": request.POST.get("text", "")}
        return self._page(request, self.get_object(request, thread.pk) or thread, context)
