import uuid
from typing import Any

import django.db.models.deletion
import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import conversation_kit.models.attachments
import conversation_kit.models.base


def keep_passages_uncompressed(apps: Any, schema_editor: Any) -> None:
    """A search reads every passage, and decompressing them would take most of its time."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE conversation_kit_passage SET (toast_tuple_target = 8160)"
        )


class Migration(migrations.Migration):
    dependencies = [
        ("contenttypes", "0002_remove_content_type_name"),
        ("conversation_kit", "0001_initial"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        migrations.CreateModel(
            name="Passage",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("staff_only", models.BooleanField()),
                ("archived", models.BooleanField(default=False)),
                ("text", models.TextField()),
            ],
            options={
                "verbose_name": "search passage",
                "verbose_name_plural": "search passages",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Spend",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("key", models.UUIDField(default=uuid.uuid4, editable=False)),
                ("payer", models.CharField(blank=True, max_length=64)),
                (
                    "account",
                    conversation_kit.models.base.ExactCharField(
                        blank=True, max_length=128, verbose_name="account"
                    ),
                ),
                ("agent", models.CharField(blank=True, max_length=100, verbose_name="agent")),
                ("model", models.CharField(blank=True, max_length=200, verbose_name="model")),
                ("input_tokens", models.BigIntegerField(default=0, verbose_name="input tokens")),
                (
                    "cache_read_tokens",
                    models.BigIntegerField(default=0, verbose_name="cached tokens"),
                ),
                ("output_tokens", models.BigIntegerField(default=0, verbose_name="output tokens")),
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
            ],
            options={
                "verbose_name": "spend",
                "verbose_name_plural": "spends",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WaitingPost",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "client_id",
                    conversation_kit.models.base.ExactCharField(
                        max_length=128, verbose_name="run id"
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                ("message", models.TextField()),
            ],
            options={
                "verbose_name": "waiting post",
                "verbose_name_plural": "waiting posts",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="WaitingPrompt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "client_id",
                    conversation_kit.models.base.ExactCharField(
                        max_length=128, verbose_name="run id"
                    ),
                ),
                ("payer", models.CharField(blank=True, db_index=True, max_length=64)),
                ("passed_middleware", models.BooleanField(default=False)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="created"),
                ),
                ("taken_until", models.DateTimeField(null=True)),
                ("input", models.TextField()),
            ],
            options={
                "verbose_name": "waiting prompt",
                "verbose_name_plural": "waiting prompts",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="FailedRun",
            fields=[],
            options={
                "verbose_name": "failed run",
                "verbose_name_plural": "failed runs",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("conversation_kit.run",),
        ),
        migrations.CreateModel(
            name="InboxThread",
            fields=[],
            options={
                "verbose_name": "thread",
                "verbose_name_plural": "inbox",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("conversation_kit.thread",),
        ),
        migrations.CreateModel(
            name="RatedAnswer",
            fields=[],
            options={
                "verbose_name": "rating",
                "verbose_name_plural": "ratings",
                "proxy": True,
                "default_permissions": (),
                "indexes": [],
                "constraints": [],
            },
            bases=("conversation_kit.feedback",),
        ),
        migrations.AlterModelOptions(
            name="thread",
            options={
                "default_permissions": ("view", "delete"),
                "permissions": [
                    ("read_thread", "Can read the words of a thread"),
                    ("stop_thread", "Can stop a thread's run"),
                    ("approve_thread", "Can answer a thread's approvals"),
                    ("reply_thread", "Can take a thread over and reply in it"),
                ],
                "verbose_name": "thread",
                "verbose_name_plural": "threads",
            },
        ),
        migrations.AddField(
            model_name="approval",
            name="arguments_schema",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="attachment",
            name="converted",
            field=models.FileField(
                blank=True,
                storage=conversation_kit.models.attachments.attachment_storage,
                upload_to=conversation_kit.models.attachments.attachment_path,
            ),
        ),
        migrations.AddField(
            model_name="attachment",
            name="converted_size",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="attachment",
            name="converted_type",
            field=models.CharField(blank=True, max_length=100),
        ),
        migrations.AddField(
            model_name="attachment",
            name="encoding",
            field=models.CharField(blank=True, max_length=20),
        ),
        migrations.AddField(
            model_name="attachment",
            name="is_download",
            field=models.BooleanField(default=False),
        ),
        migrations.AddField(
            model_name="attachment",
            name="length",
            field=models.PositiveBigIntegerField(default=0),
        ),
        migrations.AddField(
            model_name="attachment",
            name="preview",
            field=models.FileField(
                blank=True,
                storage=conversation_kit.models.attachments.attachment_storage,
                upload_to=conversation_kit.models.attachments.attachment_path,
            ),
        ),
        migrations.AddField(
            model_name="attachment",
            name="problem",
            field=models.CharField(blank=True, max_length=255),
        ),
        migrations.AddField(
            model_name="run",
            name="account",
            field=conversation_kit.models.base.ExactCharField(
                db_default="", default="", max_length=128, verbose_name="account"
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="attempt",
            field=models.PositiveSmallIntegerField(db_default=1, default=1, verbose_name="attempt"),
        ),
        migrations.AddField(
            model_name="run",
            name="author",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="cache_read_tokens",
            field=models.PositiveBigIntegerField(
                db_default=0, default=0, verbose_name="cached tokens"
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="input",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
        migrations.AddField(
            model_name="run",
            name="kind",
            field=models.CharField(
                choices=[
                    ("answer", "answer"),
                    ("post", "post"),
                    ("message", "message to a person"),
                ],
                db_default="answer",
                default="answer",
                max_length=8,
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="model_choice",
            field=models.CharField(db_default="", default="", max_length=200),
        ),
        migrations.AddField(
            model_name="run",
            name="request_id",
            field=conversation_kit.models.base.ExactCharField(
                blank=True, db_default="", default="", max_length=128
            ),
        ),
        migrations.AddField(
            model_name="run",
            name="retried",
            field=models.BooleanField(db_default=False, default=False, verbose_name="retried"),
        ),
        migrations.AddField(
            model_name="thread",
            name="handed_over_at",
            field=models.DateTimeField(editable=False, null=True, verbose_name="handed over"),
        ),
        migrations.AddField(
            model_name="thread",
            name="handover",
            field=models.CharField(
                choices=[("waiting", "waiting for a person"), ("taken", "with a person")],
                db_default="",
                default="",
                editable=False,
                max_length=8,
                verbose_name="handover",
            ),
        ),
        migrations.AddField(
            model_name="thread",
            name="handover_reason",
            field=models.CharField(
                db_default="", default="", editable=False, max_length=500, verbose_name="reason"
            ),
        ),
        migrations.AddField(
            model_name="thread",
            name="indexed_bytes",
            field=models.PositiveIntegerField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="thread",
            name="subject_id",
            field=conversation_kit.models.base.ExactCharField(
                editable=False, max_length=255, null=True
            ),
        ),
        migrations.AddField(
            model_name="thread",
            name="subject_type",
            field=models.ForeignKey(
                db_index=False,
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="+",
                to="contenttypes.contenttype",
            ),
        ),
        migrations.AddField(
            model_name="thread",
            name="taken_by",
            field=models.ForeignKey(
                editable=False,
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
                verbose_name="taken by",
            ),
        ),
        migrations.AddField(
            model_name="thread",
            name="taken_by_name",
            field=models.CharField(db_default="", default="", editable=False, max_length=100),
        ),
        migrations.AddField(
            model_name="thread",
            name="title_by",
            field=models.CharField(
                choices=[("model", "model"), ("owner", "owner")],
                db_default="",
                default="",
                editable=False,
                max_length=8,
            ),
        ),
        migrations.AddField(
            model_name="thread",
            name="unread",
            field=models.BooleanField(db_default=False, default=False, editable=False),
        ),
        migrations.AlterField(
            model_name="archivedturn",
            name="reason",
            field=models.CharField(
                choices=[
                    ("replaced", "replaced by an edit or a retry"),
                    ("unreadable", "kept apart from a conversation that cannot be read"),
                    ("abandoned", "written by an attempt that did not finish"),
                    ("refused", "refused before it could be answered"),
                ],
                default="replaced",
                max_length=16,
            ),
        ),
        migrations.AddIndex(
            model_name="run",
            index=models.Index(fields=["account", "started_at"], name="ck_run_account_started"),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(fields=["handed_over_at"], name="ck_thread_handed_over"),
        ),
        migrations.AddIndex(
            model_name="thread",
            index=models.Index(fields=["subject_type", "subject_id"], name="ck_thread_subject"),
        ),
        migrations.AddField(
            model_name="passage",
            name="thread",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="passages",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AddField(
            model_name="spend",
            name="owner",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="spend",
            name="thread",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="spends",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AddField(
            model_name="waitingpost",
            name="author",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.SET_NULL,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AddField(
            model_name="waitingpost",
            name="thread",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="waiting_posts",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AddField(
            model_name="waitingprompt",
            name="thread",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="waiting_prompts",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AddIndex(
            model_name="spend",
            index=models.Index(fields=["payer", "started_at"], name="ck_spend_payer_started"),
        ),
        migrations.AddIndex(
            model_name="spend",
            index=models.Index(fields=["account", "started_at"], name="ck_spend_account_started"),
        ),
        migrations.AddIndex(
            model_name="spend",
            index=models.Index(fields=["started_at"], name="ck_spend_started"),
        ),
        migrations.AddConstraint(
            model_name="waitingpost",
            constraint=models.UniqueConstraint(fields=("thread", "client_id"), name="ck_post_once"),
        ),
        migrations.AddConstraint(
            model_name="waitingprompt",
            constraint=models.UniqueConstraint(
                fields=("thread", "client_id"), name="ck_waiting_once"
            ),
        ),
        migrations.RunPython(
            keep_passages_uncompressed, migrations.RunPython.noop, hints={"model_name": "passage"}
        ),
    ]
