import django.utils.timezone
from django.conf import settings
from django.db import migrations, models

import conversation_kit.models.cascades

from ._locks import lock_tables


class Migration(migrations.Migration):
    dependencies = [
        ("conversation_kit", "0004_pending_work"),
        migrations.swappable_dependency(settings.AUTH_USER_MODEL),
    ]

    operations = [
        lock_tables(),
        migrations.CreateModel(
            name="StrayFile",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("due_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="UploadAttempt",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("payer", models.CharField(db_index=True, max_length=64)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.AlterField(
            model_name="approval",
            name="thread",
            field=models.ForeignKey(
                on_delete=conversation_kit.models.cascades.cascade,
                related_name="approvals",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AlterField(
            model_name="archivedturn",
            name="thread",
            field=models.ForeignKey(
                on_delete=conversation_kit.models.cascades.cascade,
                related_name="archived_turns",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AlterField(
            model_name="attachment",
            name="owner",
            field=models.ForeignKey(
                null=True,
                on_delete=conversation_kit.models.cascades.cascade,
                related_name="+",
                to=settings.AUTH_USER_MODEL,
            ),
        ),
        migrations.AlterField(
            model_name="attachment",
            name="thread",
            field=models.ForeignKey(
                null=True,
                on_delete=conversation_kit.models.cascades.cascade,
                related_name="attachments",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AlterField(
            model_name="feedback",
            name="thread",
            field=models.ForeignKey(
                on_delete=conversation_kit.models.cascades.cascade,
                related_name="feedback",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AlterField(
            model_name="passage",
            name="thread",
            field=models.ForeignKey(
                on_delete=conversation_kit.models.cascades.cascade_and_group,
                related_name="passages",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AlterField(
            model_name="pendingwork",
            name="thread",
            field=models.ForeignKey(
                db_index=False,
                on_delete=conversation_kit.models.cascades.cascade,
                related_name="pending_work",
                to="conversation_kit.thread",
            ),
        ),
        migrations.AlterField(
            model_name="thread",
            name="owner",
            field=models.ForeignKey(
                blank=True,
                db_index=False,
                null=True,
                on_delete=conversation_kit.models.cascades.cascade,
                related_name="conversation_threads",
                to=settings.AUTH_USER_MODEL,
                verbose_name="owner",
            ),
        ),
    ]
