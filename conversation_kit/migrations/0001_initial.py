import uuid

import django.core.validators
import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import conversation_kit.models


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Tombstone",
            fields=[
                ("digest", models.CharField(max_length=64, primary_key=True, serialize=False)),
                (
                    "deleted_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now),
                ),
                ("unerased_id", models.CharField(blank=True, max_length=128)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Run",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.UUIDField(default=uuid.uuid4, editable=False)),
                (
                    "client_id",
                    conversation_kit.models.ExactCharField(max_length=128, verbose_name="run id"),
                ),
                ("payer", models.CharField(blank=True, max_length=64)),
                ("agent", models.CharField(max_length=100, verbose_name="agent")),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("running", "running"),
                            ("finished", "finished"),
                            ("paused", "paused"),
                            ("stopped", "stopped"),
                            ("failed", "failed"),
                            ("interrupted", "interrupted"),
                        ],
                        default="running",
                        max_length=16,
                        verbose_name="status",
                    ),
                ),
                ("live", models.BooleanField(null=True)),
                ("holder", models.UUIDField(null=True)),
                ("heartbeat_at", models.DateTimeField(null=True)),
                ("stop_requested", models.BooleanField(default=False)),
                ("replaces", models.CharField(blank=True, max_length=128)),
                ("model", models.CharField(blank=True, max_length=200, verbose_name="model")),
                (
                    "input_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="input tokens"),
                ),
                (
                    "output_tokens",
                    models.PositiveBigIntegerField(default=0, verbose_name="output tokens"),
                ),
                (
                    "cost",
                    models.DecimalField(
                        decimal_places=8, max_digits=18, null=True, verbose_name="cost"
                    ),
                ),
                (
                    "started_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="started"),
                ),
                ("finished_at", models.DateTimeField(null=True, verbose_name="finished")),
                (
                    "error_code",
                    models.CharField(blank=True, max_length=32, verbose_name="error code"),
                ),
                ("error", models.TextField(blank=True, verbose_name="error")),
                ("prompt", models.TextField(blank=True)),
                ("checkpoint", models.TextField(blank=True)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="conversation_runs",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
            ],
            options={
                "verbose_name": "run",
                "verbose_name_plural": "runs",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Usage",
            fields=[],
            options={
                "verbose_name": "usage",
                "verbose_name_plural": "usage",
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("conversation_kit.run",),
        ),
        migrations.CreateModel(
            name="Thread",
            fields=[
                (
                    "id",
                    conversation_kit.models.ExactCharField(
                        max_length=128,
                        primary_key=True,
                        serialize=False,
                        validators=[
                            django.core.validators.RegexValidator("\\A[A-Za-z0-9_-]{1,128}\\Z")
                        ],
                        verbose_name="id",
                    ),
                ),
                (
                    "guest",
                    models.CharField(
                        blank=True, editable=False, max_length=64, verbose_name="guest"
                    ),
                ),
                (
                    "agent",
                    models.CharField(default="default", max_length=100, verbose_name="agent"),
                ),
                ("title", models.CharField(blank=True, max_length=200, verbose_name="title")),
                (
                    "message_count",
                    models.PositiveIntegerField(editable=False, null=True, verbose_name="messages"),
                ),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, editable=False, verbose_name="created"
                    ),
                ),
                (
                    "updated_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now,
                        editable=False,
                        verbose_name="last activity",
                    ),
                ),
                (
                    "conversation",
                    models.TextField(blank=True, null=True, verbose_name="conversation"),
                ),
                (
                    "owner",
                    models.ForeignKey(
                        blank=True,
                        db_index=False,
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="conversation_threads",
                        to=settings.AUTH_USER_MODEL,
                        verbose_name="owner",
                    ),
                ),
            ],
            options={
                "verbose_name": "thread",
                "verbose_name_plural": "threads",
                "permissions": [
                    ("read_thread", "Can read the words of a thread"),
                    ("stop_thread", "Can stop a thread's run"),
                    ("approve_thread", "Can answer a thread's approvals"),
                ],
                "default_permissions": ("view", "delete"),
            },
        ),
        migrations.AddField(
            model_name="run",
            name="thread",
            field=models.ForeignKey(
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="runs",
                to="conversation_kit.thread",
            ),
        ),
        migrations.CreateModel(
            name="Feedback",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("message_id", conversation_kit.models.ExactCharField(max_length=128)),
                (
                    "rating",
                    models.CharField(
                        choices=[("up", "thumbs up"), ("down", "thumbs down")],
                        max_length=8,
                        verbose_name="rating",
                    ),
                ),
                ("comment", models.TextField(blank=True, verbose_name="comment")),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "thread",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="feedback",
                        to="conversation_kit.thread",
                    ),
                ),
            ],
            options={
                "verbose_name": "feedback",
                "verbose_name_plural": "feedback",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Attachment",
            fields=[
                (
                    "id",
                    models.UUIDField(
                        default=uuid.uuid4, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("guest", models.CharField(blank=True, db_index=True, max_length=64)),
                ("payer", models.CharField(blank=True, max_length=64)),
                ("name", models.CharField(max_length=255, verbose_name="name")),
                ("media_type", models.CharField(max_length=100, verbose_name="type")),
                ("size", models.PositiveBigIntegerField(verbose_name="size")),
                (
                    "file",
                    models.FileField(
                        storage=conversation_kit.models.attachment_storage,
                        upload_to=conversation_kit.models.attachment_path,
                    ),
                ),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                (
                    "owner",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="attachments",
                        to="conversation_kit.thread",
                    ),
                ),
            ],
            options={
                "verbose_name": "attachment",
                "verbose_name_plural": "attachments",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="ArchivedTurn",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "reason",
                    models.CharField(
                        choices=[
                            ("replaced", "replaced by an edit or a retry"),
                            ("unreadable", "kept apart from a conversation that cannot be read"),
                        ],
                        default="replaced",
                        max_length=16,
                    ),
                ),
                ("position", models.PositiveIntegerField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("messages", models.TextField()),
                (
                    "thread",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="archived_turns",
                        to="conversation_kit.thread",
                    ),
                ),
            ],
            options={
                "verbose_name": "archived turn",
                "verbose_name_plural": "archived turns",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Approval",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.UUIDField(default=uuid.uuid4, editable=False)),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("approval", "needs approval"),
                            ("client", "runs in the client"),
                            ("external", "runs elsewhere"),
                        ],
                        default="approval",
                        max_length=16,
                    ),
                ),
                ("tool_call_id", models.TextField()),
                ("tool_name", models.TextField(verbose_name="tool")),
                ("arguments", models.TextField(verbose_name="arguments")),
                ("metadata", models.TextField(default="{}")),
                ("owner_may_approve", models.BooleanField(default=True)),
                ("pending", models.BooleanField(db_index=True, default=True)),
                (
                    "decision",
                    models.CharField(
                        choices=[
                            ("open", "open"),
                            ("approved", "approved"),
                            ("denied", "denied"),
                            ("answered", "answered"),
                        ],
                        default="open",
                        max_length=16,
                        verbose_name="decision",
                    ),
                ),
                ("edited_arguments", models.TextField(blank=True, verbose_name="edited arguments")),
                ("reply", models.TextField(blank=True, verbose_name="reply")),
                ("decided_at", models.DateTimeField(null=True, verbose_name="decided")),
                (
                    "decided_by",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.SET_NULL,
                        related_name="+",
                        to=settings.AUTH_USER_MODEL,
                    ),
                ),
                (
                    "run",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="conversation_kit.run",
                    ),
                ),
                (
                    "thread",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="approvals",
                        to="conversation_kit.thread",
                    ),
                ),
            ],
            options={
                "verbose_name": "approval",
                "verbose_name_plural": "approvals",
                "default_permissions": (),
            },
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                fields=["owner", "-updated_at", "-id"], name="ck_thread_owner_recent"
            ),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(
                fields=["guest", "-updated_at", "-id"], name="ck_thread_guest_recent"
            ),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(fields=["-updated_at", "-id"], name="ck_thread_recent"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["thread", "-id"], name="ck_run_thread_recent"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["payer", "started_at"], name="ck_run_payer_started"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["live", "payer"], name="ck_run_live_payer"),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["started_at"], name="ck_run_started"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(fields=("thread", "live"), name="ck_run_one_live"),
        ),
        migrations.AddConstraint(
            model_name="run",
            constraint=models.UniqueConstraint(fields=("thread", "client_id"), name="ck_run_once"),
        ),
        migrations.AddConstraint(
            model_name="feedback",
            constraint=models.UniqueConstraint(
                fields=("thread", "message_id"), name="ck_feedback_once"
            ),
        ),
        migrations.AddIndex(
            model_name="attachment",
            index=models.Index(fields=["payer", "created_at"], name="ck_attachment_payer"),
        ),
    ]
