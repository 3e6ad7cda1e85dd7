"""Form tools over the helpdesk's models, for the scripted model to call."""

from django import forms
from pydantic_ai import Agent

from conversation_kit.assistants import Assistant
from conversation_kit.tools import FormTool
from conversation_kit.ui import Card
from tests.accounts.models import Account
from tests.helpdesk.models import Organization, Ticket, tickets_of

from . import agents


class TicketForm(forms.ModelForm):
    class Meta:
        model = Ticket
        fields = ("organization", "summary")

    def __init__(self, *args, user, **kwargs):
        super().__init__(*args, **kwargs)
        self.fields["organization"].queryset = user.organization_set.order_by("name")

    def clean_summary(self):
        if self.cleaned_data["summary"].isupper():
            raise forms.ValidationError("Do not shout.")
        return self.cleaned_data["summary"]


class OpenTicket(FormTool):
    """Open a ticket."""

    form_class = TicketForm

    def get_form_kwargs(self):
        return super().get_form_kwargs() | {"user": self.ctx.deps}


class EditTicket(OpenTicket):
    """Change a ticket."""

    def get_queryset(self):
        return tickets_of(self.user).exclude(summary="Closed").distinct()


class OrganizationForm(forms.ModelForm):
    class Meta:
        model = Organization
        fields = ("name", "members", "monthly_tokens")
        widgets = {"members": forms.CheckboxSelectMultiple}

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.fields["members"].queryset = Account.objects.order_by("email")


class EditOrganization(FormTool):
    form_class = OrganizationForm

    def get_queryset(self):
        return self.user.organization_set.all()


class VisitForm(forms.Form):
    when = forms.SplitDateTimeField()
    price = forms.DecimalField(localize=True, decimal_places=2)
    day = forms.DateField(input_formats=["%d/%m/%y"], widget=forms.DateInput(format="%d/%m/%y"))
    urgent = forms.BooleanField(required=False)


class AskForVisit(FormTool):
    form_class = VisitForm


tools = [OpenTicket, EditTicket, EditOrganization, AskForVisit]
agent = Agent(agents.model, tools=[tool.as_tool() for tool in tools])
agent.tool_plain(requires_approval=True)(agents.refund)


class Filling(Assistant):
    agent = agent

    def get_deps(self, request):
        return request.user

    def can_approve(self, user, call):
        is_large = (call.arguments.get("monthly_tokens") or 0) > 9_000_000
        return user.is_staff or (user == call.owner and not is_large)

    def get_preview(self, call):
        if call.name == "refund":
            return Card("cards/refund.html", {"label": call.arguments["label"], "cost": "secret"})
        return None
