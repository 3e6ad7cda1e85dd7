import json
import shutil

import pytest
from django.apps import apps
from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.executor import MigrationExecutor

from tests.upgrade import RELEASED
from tests.upgrade.record import SETTINGS

MIGRATIONS = {"0001": "0001_initial", "0002": "0002_subjects_people_and_retries"}


@pytest.fixture(params=MIGRATIONS)
def release(request):
    """The folder of what a release left, which is named after its last migration."""
    return RELEASED / request.param


@pytest.fixture
def shown(release):
    return json.loads((release / "shown.json").read_text("utf-8"))


def insert(release, registry, *, kits):
    rows = json.loads((release / "database.json").read_text("utf-8"))
    labels = [label for label in rows if label.startswith("conversation_kit.") == kits]
    models = [registry.get_model(label) for label in labels]
    with transaction.atomic(), connection.constraint_checks_disabled():
        for label, model in zip(labels, models, strict=True):
            model.objects.bulk_create(model(**row) for row in rows[label])
    with connection.cursor() as cursor:
        for statement in connection.ops.sequence_reset_sql(no_style(), models):
            cursor.execute(statement)


@pytest.fixture
def released_site(release, settings, transactional_db):
    """The settings, users and sessions of the site that the release served."""
    for name, value in SETTINGS.items():
        setattr(settings, name, value)
    settings.CONVERSATION_KIT_AGENTS = {
        **SETTINGS["CONVERSATION_KIT_AGENTS"],
        "warehouse": "tests.upgrade.warehouse.agent",
    }
    insert(release, apps, kits=False)
    return apps.get_model("accounts.Account").objects.get(is_staff=False)


@pytest.fixture
def user(released_site):
    return released_site


@pytest.fixture
def migrated(release, released_site, settings):
    """Put the release's rows into the release's tables, and migrate."""
    shutil.copytree(release / "media", settings.MEDIA_ROOT)
    try:
        target = "conversation_kit", MIGRATIONS[release.name]
        insert(release, MigrationExecutor(connection).migrate([target]).apps, kits=True)
    finally:
        call_command("migrate", verbosity=0)


@pytest.fixture
def imported(release, released_site):
    call_command("import_threads", release / "export.jsonl", verbosity=0)


@pytest.fixture(params=["migrated", "imported"])
def upgraded(request, release):
    """Run a test on the release's database, and again on its export."""
    request.getfixturevalue(request.param)
