"""Each worker asks on a thread, submits to it, and asks on another."""

import re

import pytest
from django.conf import settings

from conversation_kit.models import PendingWork, Run, Thread
from tests.support.servers import Server
from tests.support.stored import eventually, stored_messages, words_of

SUMMARY, FOLLOW_UP = "Sum this chat up.", "Has my parcel come?"


async def celery_prefork(log, monkeypatch):
    (broker := log.parent / "broker").mkdir()
    monkeypatch.setenv("TEST_BROKER", str(broker))
    site, module = Server(log), "tests.task_queues.celery_site"
    assert site.spawn(["-m", module]).wait(60) == 0, log.read_text()
    worker = site.spawn(f"-m celery -A {module} worker -P prefork -c 1 -l info".split())
    try:
        await eventually(lambda: len(re.findall("] (succeeded|raised)", log.read_text())) == 3, 90)
    finally:
        worker.terminate()
    assert worker.wait(60) == 0
    return re.findall(r"succeeded in \S+ (.*)", log.read_text())


async def django_tasks(log, monkeypatch):
    site = Server(
        log,
        INSTALLED_APPS=[*settings.INSTALLED_APPS, "django_tasks_db"],
        TASKS={"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}},
    )
    code = "from tests.task_queues import tasks_site; tasks_site.{}()"
    for command in [
        ["shell", "-c", code.format("enqueue")],
        ["db_worker", "--batch", "--no-reload", "--no-startup-delay"],
        ["shell", "-c", code.format("report")],
    ]:
        assert site.spawn(["-m", "django", *command]).wait(60) == 0, log.read_text()
    return re.findall(r"^Returned: (.*)", log.read_text(), re.MULTILINE)


@pytest.mark.parametrize("work", [celery_prefork, django_tasks])
async def test_a_worker_asks_and_leaves_what_it_submits_to_a_server(
    work, user, hub, serve, tmp_path, monkeypatch
):
    await Thread.objects.acreate(pk="a", owner=user)

    returned = await work(log := tmp_path / "worker.log", monkeypatch)

    summary = repr(f"You said: {SUMMARY}")
    assert returned == [summary, "None", summary], log.read_text()
    assert "Traceback" not in log.read_text()
    assert await PendingWork.objects.acount() == 1

    serve()

    await eventually(lambda: Run.objects.filter(status="finished", owner=user).count() == 2, 30)
    assert words_of(await stored_messages("a"))[2:] == [FOLLOW_UP, f"You said: {FOLLOW_UP}"]
