"""A site's Django tasks."""

from django.db import connection
from django_tasks_db.models import DBTaskResult

from tests.support.run_examples import provide_django_tasks

from . import recipe

provide_django_tasks()
exec(recipe("django.tasks"))


def enqueue():
    with connection.schema_editor() as editor:
        editor.create_model(DBTaskResult)
    for name, thread_id in [("summarize", "a"), ("follow_up", "a"), ("summarize", "b")]:
        globals()[name].enqueue(thread_id)


def report():
    for result in DBTaskResult.objects.order_by("enqueued_at"):
        print("Returned:", repr(result.return_value), *result.traceback.splitlines())
    with connection.schema_editor() as editor:
        editor.delete_model(DBTaskResult)
