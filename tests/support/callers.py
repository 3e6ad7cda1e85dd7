"""For tests that call the kit from sync code."""

import pytest
from asgiref.sync import sync_to_async
from django.db import connections

from conversation_kit import runs
from conversation_kit.concurrency import blocking


@pytest.fixture(autouse=True)
def settled_sync_calls(transactional_db):
    """Sync callers' loop outlives a test, but nothing on it may outlive the test's database."""
    yield

    async def settle():
        await runs.get_hub().close()
        await sync_to_async(connections.close_all)()

    blocking.submit(settle(), blocking.lasting_loop()).result()
