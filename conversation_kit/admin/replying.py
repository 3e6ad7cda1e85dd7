"""Staff in a thread: taking it over, replying, and handing it back."""

import uuid
from collections.abc import Callable
from functools import partial

from django import forms
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern

from conversation_kit import chat
from conversation_kit.access.subjects import SubjectLost, owner_lost_subject
from conversation_kit.exceptions import Refused, ThreadNotFound
from conversation_kit.models import Thread

from .detail import ThreadPages


class ReplyForm(forms.Form):
    text = forms.CharField()
    #: Made with the page.
    post_id = forms.UUIDField()

    def clean_text(self) -> str:
        return str(self.cleaned_data["text"]).replace("\r\n", "\n")

    @property
    def key(self) -> uuid.UUID:
        """The same for a second click, and another if the words were changed in between."""
        return uuid.uuid5(self.cleaned_data["post_id"], self.cleaned_data["text"])


class ThreadReplies(ThreadPages):
    """The views that need ``reply_thread``."""

    def get_urls(self) -> list[URLPattern]:
        return [
            self._action("take_over/", self.take_over_view, "take_over"),
            self._action("hand_back/", self.hand_back_view, "hand_back"),
            self._action("reply/", self.reply_view, "reply"),
            *super().get_urls(),
        ]

    def take_over_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        thread = self._thread(request, object_id, self.has_reply_permission)
        return self._attempt(request, thread, partial(self._take_over, request, thread))

    def hand_back_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        thread = self._thread(request, object_id, self.has_reply_permission)

        def hand_back() -> None:
            if chat.hand_back(thread.pk):
                self.log_change(request, thread, "Handed the thread back.")

        return self._attempt(request, thread, hand_back)

    def reply_view(self, request: HttpRequest, object_id: str) -> HttpResponse:
        """Replying takes the thread over, so that the assistant and a person never both answer."""
        thread = self._thread(request, object_id, self.has_reply_permission)

        def reply() -> None:
            if not (form := ReplyForm(request.POST)).is_valid():
                raise Refused("invalid", " ".join(map(str, next(iter(form.errors.values())))))
            self._take_over(request, thread)
            if chat.post(thread.pk, form.cleaned_data["text"], by=request.user, post_id=form.key):
                self.log_change(request, thread, "Replied.")

        return self._attempt(request, thread, reply)

    def _take_over(self, request: HttpRequest, thread: Thread) -> None:
        # Only the colleague whom the confirmation named, not whoever has the thread by now.
        is_confirmed = request.POST.get("instead_of") == str(thread.taken_by_id)
        colleague = thread.taken_by if is_confirmed else None
        if chat.take_over(thread.pk, by=request.user, instead_of=colleague):
            self.log_change(request, thread, "Took the thread over.")

    def _attempt(
        self, request: HttpRequest, thread: Thread, act: Callable[[], None]
    ) -> HttpResponse:
        """Go back to the reply box. A refused reply is still in it."""
        try:
            act()
        except SubjectLost:
            return self._refused(request, thread, owner_lost_subject())
        except ThreadNotFound as error:
            raise Http404 from error
        except Refused as refusal:
            return self._refused(request, thread, refusal)
        page = self._page_url(request, thread.pk, sent=request.POST.get("post_id", ""))
        return HttpResponseRedirect(f"{page}#reply")

    def _refused(self, request: HttpRequest, thread: Thread, refusal: Refused) -> HttpResponse:
        context = {"reply_error": refusal.message, "draft": request.POST.get("text", "")}
        return self._page(request, self.get_object(request, thread.pk) or thread, context)
