import json
import shutil

import pytest
from django.apps import apps
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tests.upgrade import RELEASED
from tests.upgrade.record import SETTINGS

LAST_RELEASED = ("conversation_kit", "0001_initial")
ROWS = json.loads((RELEASED / "database.json").read_text("utf-8"))


def insert(registry, labels):
    models = [registry.get_model(label) for label in labels]
    for label, model in zip(labels, models, strict=True):
        model.objects.bulk_create(model(**row) for row in ROWS[label])
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)


@pytest.fixture
def released_site(settings, transactional_db):
    """The settings, users and sessions of the site that the release served."""
    for name, value in SETTINGS.items():
        setattr(settings, name, value)
    settings.CONVERSATION_KIT_AGENTS = {
        **SETTINGS["CONVERSATION_KIT_AGENTS"],
        "warehouse": "tests.upgrade.warehouse.agent",
    }
    insert(apps, [label for label in ROWS if not label.startswith("conversation_kit.")])
    return apps.get_model("accounts.Account").objects.get()


@pytest.fixture
def user(released_site):
    return released_site


@pytest.fixture
def migrated(released_site, settings):
    """Put the release's rows into the release's tables, and migrate."""
    shutil.copytree(RELEASED / "media", settings.MEDIA_ROOT)
    try:
        state = MigrationExecutor(connection).migrate([LAST_RELEASED])
        insert(state.apps, [label for label in ROWS if label.startswith("conversation_kit.")])
    finally:
        call_command("migrate", verbosity=0)


@pytest.fixture
def imported(released_site):
    call_command("import_threads", RELEASED / "export.jsonl", verbosity=0)


@pytest.fixture(params=["migrated", "imported"])
def upgraded(request):
    """Run a test on the release's database, and again on its export."""
    request.getfixturevalue(request.param)
