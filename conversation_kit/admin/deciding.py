"""Staff's answer to a tool call that waits for approval."""

import json
import logging
from dataclasses import replace
from typing import Any

from django import forms
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest
from django.utils.functional import cached_property
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from conversation_kit import chat
from conversation_kit.access import policy
from conversation_kit.concurrency import blocking
from conversation_kit.exceptions import Refused
from conversation_kit.models import Approval
from conversation_kit.rendering import documents
from conversation_kit.tools import previews, waiting
from conversation_kit.transports import wsgi
from conversation_kit.transports.python import calls

logger = logging.getLogger("conversation_kit")

#: For an answer that is being written. Gunicorn ends a worker whose request takes 30.
WAIT_SECONDS = 20.0


class DecisionForm(forms.Form):
    decision = forms.ChoiceField(choices=[("approve", "approve"), ("deny", "deny")])
    reason = forms.CharField(required=False)
    arguments = forms.CharField(required=False)

    def __init__(self, approval: Approval, data: Any = None) -> None:
        self.approval = approval
        self.asked = documents.indented(approval.arguments)
        self.has_form = waiting.has_form(approval)
        # The site's own fields are read apart from these, whose names they may have.
        self.entered = data if self.has_form and waiting.SHOWN in (data or ()) else None
        own = {"decision": "approve"} if self.entered else data
        super().__init__(own, initial={"arguments": self.asked})

    @cached_property
    def preview(self) -> str:
        return previews.render(self.approval)

    @cached_property
    def filled(self) -> waiting.Submitted:
        """The call's own form, with whatever was entered in it."""
        thread, owner = self.approval.thread, policy.owner_of(self.approval.thread_id)
        try:
            assert owner
            with waiting.opened(waiting.request_for(thread, owner), self.approval) as form:
                if self.entered:
                    return form.submit(self.entered)
                return waiting.Submitted(html=form.render())
        except Refused as refusal:
            return waiting.Submitted(problem=refusal.message)
        except Exception:  # The thread's page has to open all the same, if only to deny it.
            logger.exception("Could not show a form on thread %s", thread.pk)
            return waiting.Submitted(problem=gettext("This form cannot be shown."))

    def clean_arguments(self) -> dict[str, Any] | None:
        """Return the arguments only if they were changed."""
        if self.entered and self.approval.decision == Approval.Decision.OPEN:
            if self.filled.arguments is None:
                raise forms.ValidationError(_("Nothing was decided."))
            return self.filled.arguments
        try:
            arguments = json.loads(self.cleaned_data["arguments"] or self.asked)
        except (ValueError, RecursionError) as error:
            message = _("The arguments are not valid JSON: %(cause)s.")
            raise forms.ValidationError(message, params={"cause": error}) from error
        if not isinstance(arguments, dict):
            raise forms.ValidationError(_("The arguments must be a JSON object."))
        return None if arguments == json.loads(self.asked) else arguments

    def submit(self, request: HttpRequest) -> None:
        """Save the decision and let the run go on as the thread's owner."""
        thread_id, key, data = self.approval.thread_id, str(self.approval.key), self.cleaned_data
        approved, reason, arguments = (
            data["decision"] == "approve",
            data["reason"],
            data["arguments"],
        )
        user = request.user
        is_in_worker = wsgi.is_in_worker(request)
        if is_in_worker or isinstance(request, ASGIRequest):
            asked = calls.deciding(
                thread_id, key, user, approved=approved, reason=reason, arguments=arguments
            ).for_owner()
            asked = replace(asked, retry=True, leave_to_server=is_in_worker)
            starting = calls.start_between_answers(asked, WAIT_SECONDS)
            blocking.submit(starting, blocking.callers_loop()).result()
        # The test client has no server to go on for it, so it waits for the run.
        elif approved:
            chat.approve(thread_id, key, by=user, arguments=arguments)
        else:
            chat.deny(thread_id, key, by=user, reason=reason)
