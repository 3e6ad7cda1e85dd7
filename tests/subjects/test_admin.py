"""Subjects in the admin, and what staff of one organization reach of another's."""

import uuid

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from conversation_kit import usage
from conversation_kit.models import Feedback, Thread
from tests.helpdesk.models import Ticket
from tests.support.staffing import THREADS, add_run, save_thread, signed_in, staff_with, turn

KIT = "/admin/conversation_kit/"


@pytest.fixture(autouse=True)
def threads(acme, zenith):
    for side in [acme, zenith]:
        name = side.row.name
        thread = save_thread(name, turn("Hello"), side.customer, subject=side.ticket, title="Toner")
        figures = {"owner": side.customer, "model": f"{name}-model", "input_tokens": 100}
        add_run(thread, status="failed", error_code=f"{name}-code", account=name, **figures)
        add_run(None, account=name, **figures)
        usage.record(model=f"{name}-search", input_tokens=5, thread_id=name)
        Feedback.objects.create(thread=thread, message_id="m", rating="down", comment=name)


@pytest.mark.parametrize(
    "page", ["thread/", "thread/?q=hello", "failedrun/", "ratedanswer/", "usage/"]
)
def test_a_list_and_its_filters_stay_in_scope(acme, zenith, page):
    text = signed_in(acme.staff).get(KIT + page).text

    assert "acme" in text.replace(acme.staff.email, "")
    assert "zenith" not in text and zenith.customer.email not in text


def test_asking_for_anothers_rows_by_name_finds_nothing(acme, zenith):
    client = signed_in(acme.staff)

    assert client.get(KIT + "usage/").context["total"].tokens == 205
    for query in [{"account": "zenith"}, {"owner": zenith.customer.pk}, {"q": "zenith"}]:
        response = client.get(KIT + "usage/", query)
        assert response.context["total"].tokens == 0 and zenith.customer.email not in response.text
    assert "zenith" not in client.get(KIT + "usage/by-account.csv").text
    assert (
        "zenith" not in client.get(THREADS, {"subject": f"helpdesk.ticket:{zenith.ticket.pk}"}).text
    )


def test_deleting_stays_in_scope_also_by_way_of_the_owner(acme, zenith):
    client = signed_in(acme.staff)
    action = {"action": "delete_selected", "_selected_action": "zenith", "post": "yes"}

    client.post(THREADS, action)
    client.post(THREADS, action | {"confirmed": '["zenith", "acme"]'})
    client.post(f"{THREADS}zenith/delete/", {"post": "yes"})
    client.post(f"/admin/accounts/account/{zenith.customer.pk}/delete/", {"post": "yes"})

    assert [thread.pk for thread in Thread.objects.all()] == ["zenith"]


def test_the_list_shows_links_and_filters_by_subject(acme, zenith, staff):
    client, link = signed_in(staff), f"/admin/helpdesk/ticket/{acme.ticket.pk}/change/"

    def listed(**query):
        with CaptureQueriesContext(connection) as queries:
            response = client.get(THREADS, query)
        return {thread.pk for thread in response.context["cl"].result_list}, len(queries)

    for page in [THREADS, f"{THREADS}acme/change/"]:
        assert f'<a href="{link}"><bdi>The printer at acme' in client.get(page).text
    assert listed(subject=f"helpdesk.ticket:{acme.ticket.pk}")[0] == {"acme"}
    assert listed(subject="helpdesk.organization")[0] == listed(subject="\N{SNOWMAN}")[0] == set()
    ids, queries = listed(subject="helpdesk.ticket")
    for number in range(5):
        Thread.objects.create(pk=number, subject=Ticket.objects.create(organization=acme.row))
    assert listed(subject="helpdesk.ticket") == (ids | set("01234"), queries)


def test_a_subjects_name_counts_as_words_and_may_be_gone(acme, zenith, settings):
    del settings.CONVERSATION_KIT_STAFF_SCOPE
    Thread.objects.create(pk="orphan", subject=zenith.row)
    key = zenith.row.pk
    zenith.row.delete()

    text = staff_with("view_thread").get(THREADS).text

    assert f"Ticket {acme.ticket.pk}" in text and "printer" not in text
    assert f"Organization {key} (deleted)" in text


def test_an_objects_page_lists_its_threads_and_still_saves(acme):
    client, page = signed_in(acme.staff), f"/admin/helpdesk/ticket/{acme.ticket.pk}/change/"

    response = client.get(page)

    assert f'{THREADS}acme/change/"><bdi>Toner' in response.text and "zenith" not in response.text
    [inline] = response.context["inline_admin_formsets"]
    hidden = {field.html_name: field.value() for field in inline.formset.management_form}
    assert client.post(page, {"summary": "Mended", **hidden}).status_code == 302
    assert Thread.objects.get(pk="acme").subject.summary == "Mended"


def test_a_scope_that_returns_nothing_refuses(acme, monkeypatch):
    monkeypatch.setattr("tests.helpdesk.admin.staff_scope", lambda user, threads: None)

    with pytest.raises(TypeError, match="STAFF_SCOPE"):
        signed_in(acme.staff).get(THREADS)


def test_a_reply_is_kept_when_the_owner_has_lost_the_subject(acme):
    acme.row.members.remove(acme.customer)
    form = {"text": "A long reply", "post_id": uuid.uuid4()}

    page = signed_in(acme.staff).post(f"{THREADS}{acme.row.name}/reply/", form).text

    assert "A long reply" in page and "no longer has access" in page


def test_other_spend_is_billed_past_a_prompt_that_was_refused(acme):
    name = acme.row.name
    add_run(Thread.objects.get(pk=name), status="failed", error_code="over_budget", payer="")

    usage.record(model="later", input_tokens=5, thread_id=name)

    assert list(usage.totals("account", model="later")) == [name]
