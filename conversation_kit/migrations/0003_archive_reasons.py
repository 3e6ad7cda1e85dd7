from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("conversation_kit", "0002_search"),
    ]

    operations = [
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
    ]
