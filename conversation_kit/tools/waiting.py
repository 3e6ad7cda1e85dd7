"""The form of a call that waits: showing it, and checking what a person submits. No run is live."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from django.core.exceptions import PermissionDenied, ValidationError
from django.forms import BaseForm
from django.template.loader import render_to_string
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString
from django.utils.translation import gettext
from pydantic_ai import RunContext, RunUsage

from conversation_kit.access import subjects
from conversation_kit.assistants import call_hook_blocking, get_assistant
from conversation_kit.exceptions import FormRefused, Refused
from conversation_kit.history import MARKS
from conversation_kit.identity import Identity
from conversation_kit.models import Approval, Thread
from conversation_kit.requests import RunRequest
from conversation_kit.text.cleaning import fix_surrogates

from . import fields
from .errors import in_words
from .filling import PK, Filling, Values
from .forms import NoSuchRow, open_form, registry

#: The hidden input that holds the row's values as they were shown. No field can have this name.
SHOWN = "ck-shown"


@dataclass(frozen=True, kw_only=True, slots=True)
class Submitted:
    """Either the arguments to approve with, or the form again with what stands in the way."""

    arguments: dict[str, Any] | None = None
    html: str = ""
    #: Why there is neither.
    problem: str = ""


class WaitingForm:
    """Serves one request. Each method blocks."""

    def __init__(self, filling: Filling, approval: Approval) -> None:
        self.filling, self.approval = filling, approval
        self.proposed = filling.without_pk(json.loads(approval.arguments))
        self.metadata = json.loads(approval.metadata)

    def check(self, edited: Values) -> dict[str, Any]:
        """Return the arguments that will run. Raises ``FormRefused``."""
        filling = self.filling
        own_pk = filling.with_pk({}).get(PK)
        if own_pk is not None and str(edited.get(PK, own_pk)) != str(own_pk):
            raise _invalid({PK: [gettext("This field cannot be set.")]})
        if changed := filling.changed_since(self.metadata[MARKS]["row"]):
            self._note_as_shown()
            errors = {name: [self._current(name)] for name in filling.row if name in changed}
            raise FormRefused("stale", _stale(), errors)
        form = filling.bind({**self._still_settable(), **filling.without_pk(edited)})
        if form.errors:
            raise _invalid({name: list(map(str, errors)) for name, errors in form.errors.items()})
        return self._arguments(form)

    def describe(self) -> dict[str, Any]:
        return self.filling.describe(self.proposed)

    def render(self) -> SafeString:
        return self._html(self._filled(self._still_settable()), self.proposed, self.filling.row)

    def submit(self, data: Any) -> Submitted:
        """Read a browser's data, in the active language and time zone."""
        filling, shown = self.filling, self.metadata[MARKS]["row"]
        with suppress(ValueError, TypeError, RecursionError):
            shown = dict(json.loads(data.get(SHOWN)))
        form = filling.form(data)
        is_valid, values = form.is_valid(), filling.values_of(form)
        if not is_valid:
            notice = gettext("Please correct the errors below.")
            return Submitted(html=self._html(form, values, shown, notice))
        if filling.changed_since(shown):
            own = {n: value for n, value in values.items() if n not in shown or value != shown[n]}
            return Submitted(html=self._html(self._filled(own), own, filling.row, _stale()))
        if filling.row != self.metadata[MARKS]["row"]:
            self._note_as_shown()
        return Submitted(arguments=self._arguments(form))

    def _arguments(self, form: BaseForm) -> dict[str, Any]:
        """Leave out what the row holds already, so that a later change to it is not undone."""
        values, row = self.filling.values_of(form), self.filling.row
        same = {name for name in row if values.get(name) == row[name]} - self.proposed.keys()
        return self.filling.with_pk({n: value for n, value in values.items() if n not in same})

    def _still_settable(self) -> dict[str, Any]:
        return {name: value for name, value in self.proposed.items() if name in self.filling.fields}

    def _note_as_shown(self) -> None:
        self.metadata["form"], self.metadata[MARKS]["row"] = self.describe(), self.filling.row
        still_open = Approval.objects.filter(pk=self.approval.pk, decision=Approval.Decision.OPEN)
        still_open.update(metadata=json.dumps(self.metadata))

    def _filled(self, values: Values) -> BaseForm:
        form = self.filling.form()
        form.initial = dict(self.filling.blank.initial)  # As before anything was validated.
        for name, value in values.items():
            with suppress(ValidationError):
                field = form.fields[name]
                data = fields.as_data(field, value)
                form.initial[name] = field.bound_data(data, None)
        return form

    def _current(self, name: str) -> str:
        text = fields.as_text(self.filling.fields[name], self.filling.initial[name])
        return gettext("Currently: %(value)s") % {"value": text or gettext("none")}

    def _html(self, form: BaseForm, values: Values, shown: Values, notice: str = "") -> SafeString:
        filling, notes = self.filling, {}
        form.auto_id = f"ck-{self.approval.pk}-%s"  # The admin may show several on one page.
        for name, old in filling.initial.items() if filling.view.object else ():
            if name in form.fields and (values.get(name, old) != old or form.has_error(name)):
                notes[name] = format_html(
                    '<span class="ck-old" data-field="{}">{}</span>', name, self._current(name)
                )
                # As help, which every form template puts beside its field.
                form[name].help_text = format_html(
                    "{} {}", SafeString(form[name].help_text), notes[name]
                )
        html = form.render()
        has_time = any(map(fields.has_time_zone, filling.fields.values()))
        context = {
            "object": filling.title,
            "notice": notice,
            "html": html,
            "left_out": [
                (form[name].label, note) for name, note in notes.items() if note not in html
            ],
            "time_zone": has_time and timezone.get_current_timezone_name(),
            "shown": json.dumps(shown),
        }
        return SafeString(fix_surrogates(render_to_string("conversation_kit/form.html", context)))


def has_form(approval: Approval) -> bool:
    return "form" in json.loads(approval.metadata).get(MARKS, {})


def check(request: RunRequest, approval: Approval, edited: Values) -> dict[str, Any]:
    with opened(request, approval) as form:
        return form.check(edited)


@contextmanager
def opened(request: RunRequest, approval: Approval) -> Iterator[WaitingForm]:
    """Open a call's form for the thread's owner, as its run would. Raises ``Refused``."""
    assistant = get_assistant(request.agent)
    gone = Refused("stale", gettext("This can no longer be changed."))
    if (tool := registry.get(json.loads(approval.metadata)[MARKS]["form"])) is None:
        raise gone
    with assistant.around_run(request):
        model: Any = assistant.agent.model
        ctx = RunContext(
            deps=call_hook_blocking(assistant.get_deps, request),
            model=model,
            usage=RunUsage(),
            conversation_id=request.thread_id,
            tool_name=approval.tool_name,
            tool_call_id=approval.tool_call_id,
        )
        try:
            filling = open_form(tool(ctx, request.user), json.loads(approval.arguments).get(PK))
            yield WaitingForm(filling, approval)
        except PermissionDenied:
            raise Refused("forbidden", gettext("This is no longer allowed.")) from None
        except NoSuchRow:
            raise gone from None


def request_for(thread: Thread, owner: Identity) -> RunRequest:
    """Return what the site's hooks are given while a form is only looked at."""
    request = RunRequest(thread_id=thread.pk, identity=owner, agent=thread.agent)
    request = replace(request, subject=subjects.subject_for(request, thread))
    account = call_hook_blocking(get_assistant(thread.agent).get_billing_account, request)
    return replace(request, account=account)


def _invalid(errors: Mapping[str, list[str]]) -> FormRefused:
    return FormRefused("invalid", in_words(errors), errors)


def _stale() -> str:
    return gettext("Someone changed this in the meantime. Check it, and submit it again.")
