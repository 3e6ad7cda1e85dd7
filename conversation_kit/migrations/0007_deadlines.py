from django.db import migrations, models

from ._locks import lock_tables


class Migration(migrations.Migration):
    dependencies = [
        ("conversation_kit", "0006_calls_set_aside"),
    ]

    operations = [
        lock_tables(),
        migrations.AlterField(
            model_name="approval",
            name="decision",
            field=models.CharField(
                choices=[
                    ("open", "open"),
                    ("approved", "approved"),
                    ("denied", "denied"),
                    ("answered", "answered"),
                    ("failed", "failed"),
                ],
                default="open",
                max_length=16,
                verbose_name="decision",
            ),
        ),
        migrations.AlterField(
            model_name="pendingwork",
            name="kind",
            field=models.PositiveSmallIntegerField(
                choices=[(1, "later attempt"), (2, "post"), (3, "prompt"), (4, "deadline")],
                db_default=3,
                default=3,
            ),
        ),
    ]
