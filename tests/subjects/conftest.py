from types import SimpleNamespace

import pytest
from django.contrib.auth.models import Permission

from tests.accounts.models import Account
from tests.helpdesk.models import Organization, tickets_of
from tests.support.agents import Scripted


class AboutTickets(Scripted):
    def get_subjects(self, user):
        return tickets_of(user)


def organization(name, customer):
    """Make an organization with a ticket, a customer, and staff who have every permission."""
    row = Organization.objects.create(name=name)
    staff = Account.objects.create(email=f"staff@{name}.test", is_staff=True)
    staff.user_permissions.set(Permission.objects.all())
    row.members.set([customer, staff])
    ticket = row.ticket_set.create(summary=f"The printer at {name}")
    return SimpleNamespace(row=row, customer=customer, staff=staff, ticket=ticket)


@pytest.fixture
def acme(user, settings, use_agent):
    settings.CONVERSATION_KIT_STAFF_SCOPE = "tests.helpdesk.admin.staff_scope"
    use_agent(AboutTickets)
    return organization("acme", user)


@pytest.fixture
def zenith(stranger):
    return organization("zenith", stranger)
