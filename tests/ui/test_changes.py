"""Rows that a tool says it has changed."""

from django.contrib.auth.models import Group

from conversation_kit import chat
from conversation_kit.ui import Changed
from tests.support.agents import call, script
from tests.support.showing import activities_in
from tests.support.staffing import THREADS, signed_in, staff_with


def test_a_change_is_stored_with_its_result_even_if_the_row_is_gone(user, tool_showing):
    group = Group.objects.create(pk=7, name="Sales")
    tool_showing([Changed(group)])
    group.delete()

    chat.ask("t", script(call("show")), user=user)

    messages = signed_in(user).get("/chat/threads/t/messages/").json()["messages"]
    [(_, kind, content)] = activities_in(messages)
    assert (kind, content["model"], content["pk"]) == ("change", "auth.group", "7")
    assert "auth.group 7" in staff_with("read_thread").get(f"{THREADS}t/change/").text
