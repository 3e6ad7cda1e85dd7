from typing import Any

import django.db.models.deletion
import django.db.models.functions.datetime
from django.conf import settings
from django.db import migrations, models

import conversation_kit.models.base

from ._locks import lock_tables

ATTEMPT, POST, PROMPT = 1, 2, 3


def move_posts_and_attempts(apps: Any, schema_editor: Any) -> None:
    database = schema_editor.connection.alias
    pending, posts, runs = (
        apps.get_model("conversation_kit", name)._base_manager.using(database)
        for name in ["PendingWork", "WaitingPost", "Run"]
    )
    for post in posts.order_by("pk"):
        pending.create(
            kind=POST,
            thread_id=post.thread_id,
            client_id=post.client_id,
            author_id=post.author_id,
            created_at=post.created_at,
            messages=post.message,
        )
    for run in runs.filter(live=True, holder=None, attempt__gt=1):
        if not runs.filter(pk=run.pk, holder=None).delete()[0]:
            continue  # An older process has just taken it up.
        pending.create(
            kind=ATTEMPT,
            thread_id=run.thread_id,
            client_id=run.client_id,
            previous=runs.filter(thread=run.thread_id, pk__lt=run.pk).latest("pk"),
            created_at=run.started_at,
            due_at=run.heartbeat_at,
            stop_requested=run.stop_requested,
            input=run.input,
            messages=run.prompt,
            checkpoint=run.checkpoint,
        )
    # PostgreSQL alters no table that has checks outstanding.
    schema_editor.connection.check_constraints([pending.model._meta.db_table])


def refuse_to_drop_work(apps: Any, schema_editor: Any) -> None:
    pending = apps.get_model("conversation_kit", "PendingWork")._base_manager
    if pending.using(schema_editor.connection.alias).exclude(kind=PROMPT).exists():
        raise RuntimeError("Posts or retries are waiting. Let a server finish them first.")


class Migration(migrations.Migration):
    dependencies = [
        ("conversation_kit", "0003_attachment_notes_and_text"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        lock_tables(users=True),
        migrations.RenameModel("WaitingPrompt", "PendingWork"),
        # So that on MySQL, whose migrations are no transactions, no post arrives after the copy.
        migrations.AlterModelTable("waitingpost", "conversation_kit_oldpost"),
        migrations.AlterModelOptions("pendingwork", {"default_permissions": ()}),
        migrations.RemoveField("pendingwork", "taken_until"),
        migrations.AlterField(
            "pendingwork",
            "thread",
            models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="pending_work",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AddField(
            "pendingwork",
            "kind",
            models.PositiveSmallIntegerField(
                choices=[(1, "later attempt"), (2, "post"), (3, "prompt")], db_default=3, default=3
            ),
        ),
        migrations.AddField(
            "pendingwork",
            "due_at",
            models.DateTimeField(db_default=django.db.models.functions.datetime.Now()),
        ),
        migrations.AddField("pendingwork", "messages", models.TextField(db_default="", default="")),
        migrations.AddField(
            "pendingwork", "checkpoint", models.TextField(db_default="", default="")
        ),
        migrations.AddField(
            "pendingwork", "stop_requested", models.BooleanField(db_default=False, default=False)
        ),
        migrations.AddField(
            "pendingwork",
            "author",
            models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            "pendingwork",
            "previous",
            models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="conversation_kit.run",
            ),
        ),
        migrations.RunPython(move_posts_and_attempts, refuse_to_drop_work),
        migrations.DeleteModel("WaitingPost"),
        migrations.AddField(
            "attachment",
            "waits_with",
            conversation_kit.models.base.ExactCharField(db_default="", default="", max_length=128),
        ),
    ]
