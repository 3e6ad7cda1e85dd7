"""The model proposes, a person submits, and the site's form does the rest."""

import json
import uuid
from datetime import date, timedelta
from decimal import Decimal
from itertools import product

import pytest
from django import forms
from django.contrib.auth.models import Permission
from django.core.exceptions import ImproperlyConfigured
from django.utils import timezone, translation
from pydantic_ai import Agent, ToolReturn
from pydantic_ai.models.function import FunctionModel

from conversation_kit import chat
from conversation_kit.exceptions import Refused
from conversation_kit.history import transcript
from conversation_kit.models import Approval
from conversation_kit.testing import Script, call
from conversation_kit.tools import FormTool
from conversation_kit.tools.filling import Filling, changes_in
from tests.helpdesk.models import Organization, Ticket
from tests.support import agents
from tests.support import forms as site


def tool_for(attributes=(), **fields):
    form_class = type("Form", (forms.Form,), fields)
    return type("Ask", (FormTool,), {"form_class": form_class, **dict(attributes)})


@pytest.fixture
def offered(user, use_agent):
    """Return the definition of a tool as the model gets it, or ``None``."""

    def offered(tool):
        seen = []

        async def respond(messages, info):
            seen.extend(info.function_tools)
            yield "Hello."

        agent = Agent(FunctionModel(stream_function=respond), tools=[tool.as_tool()])
        use_agent(type("Own", (site.Filling,), {"agent": agent}))
        chat.ask(uuid.uuid4(), "Hello", user=user)
        return next(iter(seen), None)

    return offered


@pytest.fixture
def told(user):
    """Return what the model is told of a call that does not pause."""

    def told(tool, /, **arguments):
        with Script(call(tool, **arguments), "I see.") as script:
            assert chat.ask(uuid.uuid4(), "Please", user=user).outcome == "success"
        return script.results[tool]

    return told


def refusal(interrupt, by, **arguments):
    with pytest.raises(Refused) as caught:
        chat.approve("t", interrupt.id, by=by, arguments=arguments or None)
    assert Approval.objects.get(key=interrupt.id).decision == "open"
    return caught.value


def test_the_model_is_offered_this_users_rows_and_choices(offered, acme, ticket):
    Ticket.objects.create(organization=Organization.objects.create(name="rival"), summary="Theirs")

    tool = offered(site.EditTicket)

    schema = tool.parameters_json_schema
    assert (tool.name, schema["required"]) == ("edit_ticket", ["pk"])
    assert tool.description.startswith("Change a ticket.")
    enums = {name: about.get("enum") for name, about in schema["properties"].items()}
    assert enums == {"pk": [str(ticket.pk)], "organization": [acme.pk], "summary": None}
    assert "Printer" in json.dumps(schema) and "acme" in json.dumps(schema)
    assert "rival" not in json.dumps(schema) and "Theirs" not in json.dumps(schema)


def test_a_long_list_of_choices_is_not_spelled_out_but_still_checked(offered, told, propose):
    tool = tool_for(seat=forms.ChoiceField(choices=[(n, f"Seat {n}") for n in range(500)]))

    assert len(json.dumps(offered(tool).parameters_json_schema)) < 300
    assert "Select a valid choice" in told("ask", seat=500)
    assert propose("ask", seat=499).metadata["arguments"] == {"seat": 499}


def test_choices_that_depend_on_the_row_are_given_once_it_is_named(offered, told, user, acme):
    class Form(forms.ModelForm):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.fields["organization"].queryset = Organization.objects.filter(
                pk=self.instance.organization.pk
            )

    other = Organization.objects.create(name="other")
    first, _ = (Ticket.objects.create(organization=o, summary=o.name) for o in [acme, other])
    attributes = {"form_class": forms.modelform_factory(Ticket, Form, ["organization"])}
    tool = type("Move", (FormTool,), attributes | {"get_queryset": lambda _: Ticket.objects.all()})

    assert "enum" not in offered(tool).parameters_json_schema["properties"]["organization"]
    assert f'{{"{acme.pk}":"acme"}}' in told("move", pk=str(first.pk), organization=other.pk)


def test_without_the_permission_it_is_not_offered_and_cannot_be_submitted(
    offered, user, propose, acme
):
    class Guarded(site.OpenTicket):
        permission_required = "helpdesk.add_ticket"

    assert offered(Guarded) is None
    user.user_permissions.add(Permission.objects.get(codename="add_ticket"))
    del user._perm_cache, user._user_perm_cache
    assert offered(Guarded)
    interrupt = propose("guarded", organization=acme.pk, summary="New")
    user.user_permissions.clear()

    assert refusal(interrupt, user).code == "forbidden"


def test_editing_keeps_what_is_left_out_and_says_what_changed(propose, submit, ticket, acme):
    interrupt = propose("edit_ticket", pk=str(ticket.pk), summary="Printer jam", organization=None)

    organization, summary = interrupt.metadata["form"]["fields"]
    assert (summary["old"], summary["value"]) == ("Printer", "Printer jam")
    assert organization["choices"] == [{"value": acme.pk, "label": "acme"}]
    assert Ticket.objects.get().summary == "Printer"
    result = submit(interrupt, summary="Paper jam")

    assert result == "Saved ticket Paper jam. Summary: Paper jam (was Printer)."
    assert Ticket.objects.values_list("summary", "organization").get() == ("Paper jam", acme.pk)
    _, ran, done, _ = transcript.entries(chat.get_messages("t"))
    assert json.loads(ran.text) == {"pk": str(ticket.pk), "summary": "Paper jam"}
    card, change = done.activities
    assert card.data["changes"] == [{"label": "Summary", "old": "Printer", "new": "Paper jam"}]
    assert (change.model, change.pk) == ("helpdesk.ticket", str(ticket.pk))


def test_creating_leaves_the_rest_to_the_person(propose, submit, user, acme):
    interrupt = propose("open_ticket", summary="No toner")

    refused = refusal(interrupt, user)
    assert (refused.code, refused.errors) == (
        "invalid",
        {"organization": ["This field is required."]},
    )
    assert refusal(interrupt, user, organization=acme.pk, summary="NO").errors == {
        "summary": ["Do not shout."]
    }
    result = submit(interrupt, organization=acme.pk)

    assert Ticket.objects.get().summary == "No toner" and str(Ticket.objects.get().pk) in result


def test_many_to_many(propose, submit, user, stranger, acme):
    members = [str(user.pk), str(stranger.pk)]

    result = submit(propose("edit_organization", pk=acme.pk, members=members))

    assert set(acme.members.all()) == {user, stranger} and stranger.email in result


def test_what_is_wrong_goes_back_to_the_model_however_often(told, user, ticket):
    rival = Organization.objects.create(name="rival")
    theirs = Ticket.objects.create(organization=rival, summary="Theirs")
    own = str(ticket.pk)

    for pk in [str(theirs.pk), "nonsense", None, [own], {"a": 1}, "\0"]:
        assert "pk: That names nothing" in told("edit_ticket", pk=pk, summary="Mine")
    assert "Select a valid choice" in told("edit_ticket", pk=own, organization=rival.pk)
    assert "Enter a valid value" in told("edit_ticket", pk=own, summary={"a": 1})
    assert "id: This field cannot be set" in told("edit_ticket", pk=own, id=str(theirs.pk))
    with Script(*[call("edit_ticket", pk=own, summary="NO")] * 4, "Sorry.") as script:
        assert chat.ask("t", "Please", user=user).output == "Sorry."
    assert "Do not shout" in script.results["edit_ticket"]
    assert not Approval.objects.exists()


def test_only_errors_that_the_proposal_causes_go_back(use_tool, told, propose):
    def clean(form):
        if (form.cleaned_data.get("low") or 0) > (form.cleaned_data.get("high") or 99):
            raise forms.ValidationError("Low is above high.")
        if not form.cleaned_data["signed"]:
            raise forms.ValidationError("Sign it.")

    numbers = {name: forms.IntegerField() for name in ["low", "high"]}
    use_tool(tool_for(**numbers, signed=forms.BooleanField(required=False), clean=clean))

    assert "Low is above high." in told("ask", low=5, high=2)
    assert propose("ask", low=1, high=2)


def test_hidden_disabled_and_unlisted_fields_cannot_be_set(offered, told, propose, submit, user):
    tool = tool_for(
        note=forms.CharField(),
        price=forms.IntegerField(widget=forms.HiddenInput, initial=10),
        plan=forms.CharField(disabled=True, initial="free"),
    )

    assert list(offered(tool).parameters_json_schema["properties"]) == ["note"]
    interrupt = propose("ask", note="Hi")
    for name in ["price", "plan", "other", "pk"]:
        assert "cannot be set" in told("ask", **{name: 1})
        assert list(refusal(interrupt, user, **{name: 1}).errors) == [name]
    assert submit(interrupt) == {"note": "Hi", "price": 10, "plan": "free"}


def test_tools_from_one_factory_keep_their_own_forms(use_agent, propose, submit):
    def asking_for(name, choices):
        class Ask(FormTool):
            form_class = type("Form", (forms.Form,), {name: forms.ChoiceField()})

            def get_initial(self):
                return {name: choices[0]}

            def get_form(self, form_class=None):
                form = super().get_form(form_class)
                form.fields[name].choices = [(choice, choice) for choice in choices]
                return form

        Ask.__name__ = name
        return Ask.as_tool()

    use_agent(Agent(tools=[asking_for("size", "SL"), asking_for("colour", "rb")]))

    assert submit(propose("size")) == {"size": "S"}
    assert submit(propose("colour"), colour="b") == {"colour": "b"}


async def test_a_form_for_staff_runs_with_their_values_after_the_chat_has_gone_on(
    connect, staff, acme
):
    socket = await connect()
    large = agents.call("edit_organization", pk=acme.pk, monthly_tokens=10_000_000)
    [interrupt] = (await socket.ask(agents.script(large)))[-1]["outcome"]["interrupts"]
    assert (await socket.ask("Hello?", ifBusy="queue"))[-1]["type"] == "RUN_FINISHED"

    await chat.aapprove("t", interrupt["id"], by=staff, arguments={"name": "big"})

    await acme.arefresh_from_db()
    assert (acme.name, acme.monthly_tokens) == ("big", 10_000_000)


def test_the_pk_cannot_change(propose, user, ticket, acme):
    other = Ticket.objects.create(organization=acme, summary="Other")
    interrupt = propose("edit_ticket", pk=str(ticket.pk), summary="New")

    assert list(refusal(interrupt, user, pk=str(other.pk)).errors) == ["pk"]


def test_can_approve_is_asked_about_the_values_as_the_form_reads_them(
    propose, user, staff, acme, submit
):
    interrupt = propose("edit_organization", pk=str(acme.pk), monthly_tokens="100")

    assert interrupt.metadata["arguments"] == {"pk": acme.pk, "monthly_tokens": 100}
    assert refusal(interrupt, user, monthly_tokens=" 10000000 ").code == "forbidden"
    submit(interrupt, by=staff, monthly_tokens=" 10000000 ")
    assert Organization.objects.get().monthly_tokens == 10_000_000


def test_a_changed_row_is_stale_once_and_a_row_that_left_the_queryset_for_good(
    propose, submit, user, acme, ticket
):
    interrupt = propose("edit_organization", pk=acme.pk, name="acme-ltd")
    Organization.objects.update(monthly_tokens=7)

    refused = refusal(interrupt, user)
    assert (refused.code, refused.errors) == ("stale", {"monthly_tokens": ["Currently: 7"]})
    assert json.loads(Approval.objects.get().metadata)["form"]["fields"][2]["value"] == 7
    submit(interrupt)
    assert Organization.objects.values_list("name", "monthly_tokens").get() == ("acme-ltd", 7)

    interrupt = propose("edit_ticket", pk=str(ticket.pk), summary="New")
    Ticket.objects.update(summary="Closed")
    assert [refusal(interrupt, user).code for _ in range(2)] == ["stale", "stale"]


@pytest.mark.parametrize(("meanwhile", "why"), [("Closed", "names nothing"), ("Else", "changed")])
def test_all_is_checked_again_when_it_runs(user, ticket, meanwhile, why):
    calls = [call("edit_ticket", pk=str(ticket.pk), summary="New"), call("refund", label="a")]
    with Script(calls, "Sorry.") as script:
        form, refund = chat.ask("t", "Both", user=user).interrupts
        chat.approve("t", form.id, by=user)
        Ticket.objects.update(summary=meanwhile)
        chat.deny("t", refund.id, by=user)

    assert why in script.results["edit_ticket"] and Ticket.objects.get().summary == meanwhile


def test_without_confirmation_a_valid_call_runs_at_once_and_only_once(use_tool, told, user, acme):
    class Open(site.OpenTicket):
        confirm = False

    use_tool(Open)

    assert "organization: This field is required" in told("open", summary="New")
    assert "Created ticket New" in told("open", summary="New", organization=acme.pk)
    assert Ticket.objects.count() == 1


def test_form_valid_gives_the_result_and_its_failure_undoes_its_writes(use_tool, told, ticket):
    class Close(FormTool):
        form_class = type("Why", (forms.Form,), {"why": forms.CharField()})
        confirm = False

        def get_queryset(self):
            return Ticket.objects.all()

        def form_valid(self, form):
            self.object.delete()
            if form.cleaned_data["why"] == "none":
                raise forms.ValidationError("Give a reason.")
            return ToolReturn("Gone.", metadata={"own": 1})

    use_tool(Close)

    assert told("close", pk=str(ticket.pk), why="none") == "Give a reason."
    assert Ticket.objects.exists()
    assert told("close", pk=str(ticket.pk), why="Solved") == "Gone."
    assert not Ticket.objects.exists()


COLOURS = [("Warm", [("r", "Red")]), ("b", "Blue")]
FIELDS = [
    (forms.CharField(), " a\r\nb ", "a\nb"),
    (forms.EmailField(), "a@example.com", "a@example.com"),
    (forms.SlugField(), "a-b", "a-b"),
    (forms.GenericIPAddressField(), "::0:1", "::1"),
    (forms.UUIDField(), "0" * 32, str(uuid.UUID(int=0))),
    (forms.IntegerField(localize=True), 1234, 1234),
    (forms.FloatField(localize=True), 1.234, 1.234),
    (forms.DecimalField(localize=True), "1.234", "1.234"),
    (forms.DecimalField(localize=True), "1.234,5", "1234.5"),
    (forms.DecimalField(localize=True), "12345678901234567.891", "12345678901234567.891"),
    (forms.BooleanField(required=False, initial=True), False, False),
    (forms.NullBooleanField(), False, False),
    (forms.DateField(input_formats=["%d/%m/%y"]), "2026-03-06", "2026-03-06"),
    (forms.DateField(widget=forms.SelectDateWidget), "6.3.2026", "2026-03-06"),
    (forms.TimeField(), "09:30", "09:30:00"),
    (forms.DateTimeField(), "2026-03-06T10:00", "2026-03-06T10:00:00+01:00"),
    (forms.SplitDateTimeField(), "2026-03-06T10:00Z", "2026-03-06T11:00:00+01:00"),
    (forms.DurationField(), "1 02:00:00", "P1DT2H"),
    (forms.JSONField(), '{"a": [1]}', {"a": [1]}),
    (forms.ChoiceField(choices=COLOURS, widget=forms.RadioSelect), "r", "r"),
    (forms.TypedChoiceField(choices=[(0, "None"), (1, "One")], coerce=int), 0, 0),
    (forms.MultipleChoiceField(choices=COLOURS), ["b", "r"], ["b", "r"]),
    (forms.ComboField([forms.CharField(max_length=3), forms.SlugField()]), "a-b", "a-b"),
]


def test_djangos_fields_mean_the_same_to_an_approver_elsewhere(use_tool, propose, submit, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    by_name = {f"field_{n}": row for n, row in enumerate(FIELDS)}
    use_tool(tool_for(**{name: field for name, (field, _, _) in by_name.items()}))

    with translation.override("de"), timezone.override("Europe/Berlin"):
        interrupt = propose("ask", **{name: given for name, (_, given, _) in by_name.items()})
    result = submit(interrupt)

    expected = {name: cleaned for name, (_, _, cleaned) in by_name.items()}
    in_utc = {"field_15": "2026-03-06T09:00:00Z", "field_16": "2026-03-06T10:00:00Z"}
    assert result == expected | in_utc
    assert interrupt.metadata["arguments"]["field_15"] == expected["field_15"]


def test_any_value_is_an_error_or_else_means_the_same_when_it_is_read_again():
    odd = [None, "", "no", "\0", "sNaN", "1e999999", "0001-01-01T00:00+14:00", "9999-12-31T23:59"]
    odd += [True, 10**400, float("inf"), 0.1, [], [[]], [None, 1, 2], ["x", "y"], {"a": 1}]
    odd += [date(2026, 1, 1), timedelta(1), Decimal(1)]
    valid = 0
    for (field, _, _), value in product(FIELDS, odd):
        filling = Filling(tool_for(a=field)(None, None))
        values = filling.values_of(form := filling.bind({"a": value}))
        if form.is_valid():
            again = filling.bind(json.loads(json.dumps(values, allow_nan=False)))
            assert again.cleaned_data == form.cleaned_data
            changes_in(form, is_edit=False)
            valid += 1
    assert 0 < valid < len(FIELDS) * len(odd) / 2


@pytest.mark.parametrize(
    ("name", "field", "why"),
    [
        ("photo", forms.FileField(), "takes a file"),
        ("secret", forms.CharField(widget=forms.PasswordInput), "takes a password"),
        ("pk", forms.CharField(), "has the name"),
    ],
)
def test_a_field_that_it_cannot_serve_is_an_error_at_start_up(name, field, why):
    with pytest.raises(ImproperlyConfigured, match=f"Ask cannot serve .* '{name}' {why}"):
        tool_for(**{name: field}).as_tool()


async def test_a_client_gets_errors_by_field_and_none_of_the_kits_notes(connect, ticket):
    socket = await connect()
    frames = await socket.ask(agents.script(agents.call("edit_ticket", pk=str(ticket.pk))))
    [interrupt] = frames[-1]["outcome"]["interrupts"]

    [refused] = await socket.answer(interrupt, approved=True, editedArgs={"summary": ""})

    assert refused["errors"] == {"summary": ["This field is required."]}
    assert "tests.support" not in json.dumps(frames)
