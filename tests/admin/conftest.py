import pytest

from tests.support.staffing import THREADS, signed_in


@pytest.fixture
def boss(staff):
    """A superuser's browser."""
    return signed_in(staff)


@pytest.fixture
def listed(boss):
    """Return the ids that the list shows for a query."""

    def listed(client=boss, **query):
        response = client.get(THREADS, query)
        assert response.status_code == 200
        return {thread.pk for thread in response.context["cl"].result_list}

    return listed
