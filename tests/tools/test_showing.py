"""A waiting call's form and preview, as the page's route and the admin give them."""

import html
import json
import re

import pytest
from django import forms
from django.utils import timezone, translation

from conversation_kit import chat
from conversation_kit.models import Approval
from conversation_kit.testing import Script
from tests.helpdesk.models import Organization, Ticket
from tests.support import forms as site
from tests.support.staffing import THREADS


@pytest.fixture
def route(client, user):
    client.force_login(user)

    def route(interrupt, **data):
        url = f"/chat/threads/t/approvals/{interrupt.id}/"
        if not data:
            return client.get(url)
        return client.post(url, {"data": list(data.items())}, "application/json")

    return route


def shown_in(text):
    return {"ck-shown": html.unescape(re.search(r'name="ck-shown" value="(.*?)"', text)[1])}


def test_the_form_is_filled_in_with_each_old_value_beside_its_new_one(route, propose, ticket):
    Ticket.objects.update(summary="<b>Old</b>")
    interrupt = propose("edit_ticket", pk=str(ticket.pk), summary='"><i>New')

    text = route(interrupt).json()["html"]

    assert 'value="&quot;&gt;&lt;i&gt;New"' in text and "<b>" not in text
    assert re.findall(r"Currently: (.*?)<", text) == ["&lt;b&gt;Old&lt;/b&gt;"]


def test_a_forms_own_template_is_used_and_loses_no_old_value(route, propose, use_tool, ticket):
    form_class = type("Own", (site.TicketForm,), {"template_name": "cards/ticket_form.html"})
    use_tool(type("Edit", (site.EditTicket,), {"form_class": form_class}))

    text = route(propose("edit", pk=str(ticket.pk), summary="New")).json()["html"]

    assert "What is wrong?" in text and "Currently: Printer" in text


def test_a_browsers_data_is_read_in_its_own_language_and_time_zone(route, propose, submit, acme):
    interrupt = propose("ask_for_visit", when="2026-03-06T09:00", price=1.5, day="2026-03-07")

    with translation.override("de"), timezone.override("Europe/Berlin"):
        text = route(interrupt).json()["html"]
        data = dict(re.findall(r'name="(\w+)" value="(.*?)"', text))
        wrong = route(interrupt, **data | {"price": "viel"}).json()
        right = route(interrupt, **data | {"price": "2,25", "urgent": "on"}).json()

    assert data == {"when_0": "06.03.2026", "when_1": "10:00:00", "price": "1,5", "day": "07/03/26"}
    assert "Europe/Berlin" in text
    assert wrong["arguments"] is None and 'value="viel"' in wrong["html"]
    assert "Bitte eine Zahl eingeben." in wrong["html"]
    assert submit(interrupt, **right["arguments"]) == {
        "when": "2026-03-06T09:00:00Z",
        "price": "2.25",
        "day": "2026-03-07",
        "urgent": True,
    }


def test_a_stale_form_comes_back_with_todays_values_and_what_was_typed(
    route, propose, submit, user, acme
):
    interrupt = propose("edit_organization", pk=acme.pk)
    data = {"name": "typed", "members": str(user.pk), "monthly_tokens": "5000000"}
    first = shown_in(route(interrupt).json()["html"])
    Organization.objects.update(monthly_tokens=7)

    for _ in range(2):  # As from a second tab, which has not seen the change either.
        stale = route(interrupt, **data, **first).json()
        assert stale["arguments"] is None and "Someone changed this" in stale["html"]
    assert 'value="typed"' in stale["html"] and 'value="7"' in stale["html"]
    again = route(interrupt, **data | {"monthly_tokens": "7"}, **shown_in(stale["html"])).json()
    submit(interrupt, **again["arguments"])

    assert Organization.objects.values_list("name", "monthly_tokens").get() == ("typed", 7)


def test_the_route_is_the_owners_and_ends_with_the_decision(
    route, client, propose, user, stranger, acme
):
    interrupt = propose("edit_organization", pk=acme.pk, monthly_tokens=10_000_000)

    assert route(interrupt).status_code == 200
    assert route(interrupt, name="x").json()["code"] == "forbidden"
    client.force_login(stranger)
    assert route(interrupt).status_code == 404
    client.force_login(user)
    with Script("Fine."):
        chat.deny("t", interrupt.id, by=user)
    assert route(interrupt).status_code == 404


def test_staff_correct_and_submit_it_in_the_admin(client, staff, propose, use_tool, ticket, acme):
    form_class = type("Own", (site.TicketForm,), {"decision": forms.CharField(required=False)})
    use_tool(type("Edit", (site.EditTicket,), {"form_class": form_class}))
    interrupt = propose("edit", pk=str(ticket.pk), summary="New")
    client.force_login(staff)
    data = shown_in(client.get(f"{THREADS}t/change/").text)
    data |= {"organization": acme.pk, "decision": "deny"}
    url = f"{THREADS}t/approvals/{interrupt.id}/"

    refused = client.post(url, data | {"summary": "LOUD"}).text
    assert "Do not shout." in refused and 'value="LOUD"' in refused
    with Script("Done."):
        twice = [client.post(url, data | {"summary": "Quiet"}, follow=True) for _ in range(2)]

    assert all("The call was approved." in page.text for page in twice)
    assert Ticket.objects.get().summary == "Quiet" and Approval.objects.get().decided_by == staff


def test_the_admin_says_why_a_form_is_gone_and_can_still_deny(client, staff, propose, ticket):
    propose("edit_ticket", pk=str(ticket.pk), summary="New")
    ticket.delete()
    client.force_login(staff)

    page = client.get(f"{THREADS}t/change/").text

    assert "This can no longer be changed." in page and 'value="deny"' in page


def test_a_preview_is_shown_to_the_owner_and_to_staff_without_its_data(
    route, client, staff, propose, acme
):
    interrupt = propose("refund", label="<A-1>")
    card = "Refund for <b>&lt;A-1&gt;</b>"

    assert card in route(interrupt).json()["preview"]
    assert "secret" not in json.dumps(interrupt.metadata) + route(interrupt).text
    client.force_login(staff)
    assert card in client.get(f"{THREADS}t/change/").text


@pytest.mark.parametrize("hook", [lambda *_: 1 / 0, lambda *_: "<b>Not a card</b>"])
def test_a_preview_that_fails_leaves_the_arguments(use_agent, propose, hook, caplog):
    use_agent(type("Broken", (site.Filling,), {"get_preview": hook}))

    assert "hasPreview" not in propose("refund", label="a").metadata
    assert "Could not preview" in caplog.text


def test_the_sites_scope_holds_wherever_the_form_is_built(route, propose, submit, use_agent, acme):
    def around_run(self, request):
        return timezone.override("Asia/Tokyo")

    use_agent(type("Scoped", (site.Filling,), {"around_run": around_run}))
    interrupt = propose("ask_for_visit", when="2026-03-06T09:00", price=1, day="2026-03-07")

    assert 'value="09:00:00"' in route(interrupt).json()["html"]
    assert submit(interrupt, when="2026-03-06T10:00")["when"] == "2026-03-06T10:00:00+09:00"
