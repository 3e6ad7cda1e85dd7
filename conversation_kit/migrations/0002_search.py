from typing import Any

import django.db.models.deletion
from django.db import migrations, models


def keep_passages_uncompressed(apps: Any, schema_editor: Any) -> None:
    """A search reads every passage, and decompressing them would take most of its time."""
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute(
            "ALTER TABLE conversation_kit_passage SET (toast_tuple_target = 8160)"
        )


class Migration(migrations.Migration):
    dependencies = [
        ("conversation_kit", "0001_initial"),
    ]

    operations = [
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
        migrations.AddField(
            model_name="thread",
            name="indexed_bytes",
            field=models.PositiveIntegerField(editable=False, null=True),
        ),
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
                ("text", models.TextField()),
                (
                    "thread",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="passages",
                        to="conversation_kit.thread",
                    ),
                ),
            ],
            options={
                "verbose_name": "search passage",
                "verbose_name_plural": "search passages",
                "default_permissions": (),
            },
        ),
        migrations.RunPython(
            keep_passages_uncompressed, migrations.RunPython.noop, hints={"model_name": "passage"}
        ),
    ]
