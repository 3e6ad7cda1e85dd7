"""The usage page shows the figures of ``usage``, or says that it shows fewer."""

from decimal import Decimal

from conversation_kit import chat, usage
from conversation_kit.models import Spend, Thread
from tests.support.staffing import signed_in, staff_with

USAGE = "/admin/conversation_kit/usage/"
NARROWED = "only the threads that you may reach"


def scope(user, threads):
    return threads if user.is_superuser else threads.filter(pk="kept")


def test_people_and_scopes(user, staff, settings):
    settings.CONVERSATION_KIT_STAFF_SCOPE = f"{__name__}.scope"
    for thread_id in ["kept", "deleted"]:
        chat.ask(thread_id, "Hello", user=user)
    chat.take_over("kept", by=staff)
    chat.post("kept", "A person here", by=staff)
    chat.ask("kept", "Thank you", user=user)
    Thread.objects.filter(pk="deleted").delete()
    usage.record(model="search", cost=Decimal(1000))

    whole, narrow = (admin.get(USAGE) for admin in [signed_in(staff), staff_with("view_usage")])

    assert whole.context["total"].total == usage.total()
    assert (usage.total().runs, usage.total().cost) == (2, 1000)
    assert (narrow.context["total"].total.runs, narrow.context["total"].cost) == (1, 0)
    assert NARROWED in narrow.text and NARROWED not in whole.text


def test_a_line_with_an_estimate_says_so(staff):
    Spend.objects.create(model="cut", output_tokens=282, estimated=True)
    Spend.objects.create(model="whole", output_tokens=637)

    page = signed_in(staff).get(USAGE).text

    assert ">≈282<" in page and ">637<" in page and ">≈919<" in page
