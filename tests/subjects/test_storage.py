"""The link from a thread to its subject, in the database and in exports."""

import json

import pytest
from django.contrib.sessions.models import Session
from django.core.management import CommandError
from django.utils import timezone

from conversation_kit import usage
from conversation_kit.erasure import erase
from conversation_kit.models import Spend, Thread, Tombstone
from tests.helpdesk.models import Organization, Ticket
from tests.support.staffing import add_run, command, save_thread, signed_in, turn


def test_any_kind_of_key_is_matched_exactly(acme, zenith):
    lower, other = (Session.objects.create(pk=k, expire_date=timezone.now()) for k in ["a/é", "7"])
    twin = Session.objects.create(pk=str(acme.row.pk) + "x", expire_date=timezone.now())
    subjects = [acme.row, zenith.row, acme.ticket, zenith.ticket, lower, other, twin]
    for number, subject in enumerate(subjects):
        Thread.objects.create(pk=number, subject=subject)

    for number, subject in enumerate(subjects):
        as_query = type(subject).objects.filter(pk=subject.pk)
        for asked in [subject, as_query, as_query[:1]]:
            assert [(t.pk, t.subject) for t in Thread.objects.about(asked)] == [
                (str(number), subject)
            ]
    assert not Thread.objects.about(Organization.objects.none())


def test_deleting_a_subject_deletes_its_threads_only_with_the_relation(acme, zenith):
    for name, subject in {"ticket": acme.ticket, "row": acme.row, "other": zenith.ticket}.items():
        save_thread(name, turn("Hi"), acme.customer, subject=subject)
    assert [thread.pk for thread in acme.ticket.threads.all()] == ["ticket"]

    acme.row.delete()

    assert set(Thread.objects.values_list("pk", flat=True)) == {"row", "other"}
    assert Tombstone.covers("ticket")


def test_a_list_makes_a_fixed_number_of_queries(acme, django_assert_num_queries):
    client = signed_in(acme.customer)
    for number in range(25):
        ticket = Ticket.objects.create(organization=acme.row)
        Thread.objects.create(pk=number, owner=acme.customer, subject=ticket)

    with django_assert_num_queries(4):  # The session, the user, the list and its subjects.
        assert len(client.get("/chat/threads/").json()["threads"]) == 25


def test_an_export_holds_the_subject_and_who_paid(acme, tmp_path):
    thread = save_thread("t", turn("Hi"), acme.customer, subject=acme.ticket)
    add_run(thread, owner=acme.customer, account="acme", input_tokens=10, model_choice="deep")
    usage.record(model="search", input_tokens=5, thread_id="t")
    command("export_threads", "--output", file := tmp_path / "threads.jsonl")
    erase(acme.customer)
    assert usage.total(account="acme").tokens == 15

    command("import_threads", file)

    assert Thread.objects.get().subject == acme.ticket
    assert (thread.runs.get().model_choice, Spend.objects.get(runs=0).thread) == ("deep", thread)
    assert usage.total(account="acme", user=acme.customer).tokens == 15
    record = json.loads(file.read_text())
    for subject, cause in [({"model": "no.thing"}, "no such model"), ({"key": "7"}, "is no key")]:
        file.write_text(json.dumps(record | {"id": "u", "subject": record["subject"] | subject}))
        with pytest.raises(CommandError, match=cause):
            command("import_threads", file)
