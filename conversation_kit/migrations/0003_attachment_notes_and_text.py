from django.db import migrations, models

import conversation_kit.models.attachments

from ._locks import lock_tables


class Migration(migrations.Migration):
    dependencies = [
        ("conversation_kit", "0002_subjects_people_and_retries"),
    ]

    operations = [
        lock_tables(),
        migrations.AddField(
            model_name="attachment",
            name="notes",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="attachment",
            name="piece_sizes",
            field=models.JSONField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="attachment",
            name="text",
            field=models.FileField(
                blank=True,
                db_default="",
                default="",
                storage=conversation_kit.models.attachments.attachment_storage,
                upload_to=conversation_kit.models.attachments.attachment_path,
            ),
        ),
        migrations.AddField(
            model_name="attachment",
            name="text_length",
            field=models.PositiveBigIntegerField(db_default=0, default=0),
        ),
    ]
