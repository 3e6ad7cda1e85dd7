"""Staff's answer to a tool call that waits for approval."""

import json
from dataclasses import replace
from typing import Any

from asgiref.sync import async_to_sync
from django import forms
from django.core.handlers.asgi import ASGIRequest
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from conversation_kit import chat
from conversation_kit.models import Approval
from conversation_kit.rendering import documents
from conversation_kit.transports.python import calls


class DecisionForm(forms.Form):
    decision = forms.ChoiceField(choices=[("approve", "approve"), ("deny", "deny")])
    reason = forms.CharField(required=False)
    arguments = forms.CharField(required=False)

    def __init__(self, approval: Approval, data: Any = None) -> None:
        self.approval = approval
        self.asked = documents.indented(approval.arguments)
        super().__init__(data, initial={"arguments": self.asked})

    def clean_arguments(self) -> dict[str, Any] | None:
        """Return the arguments only if they were changed."""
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
        if isinstance(request, ASGIRequest):
            call = calls.deciding(
                thread_id, key, user, approved=approved, reason=reason, arguments=arguments
            )
            async_to_sync(calls.Call(replace(call.request, retry=True)).start)()
        # Under WSGI no event loop outlives the call, so it has to wait for the run.
        elif approved:
            chat.approve(thread_id, key, by=user, arguments=arguments)
        else:
            chat.deny(thread_id, key, by=user, reason=reason)
