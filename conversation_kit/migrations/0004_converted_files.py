from django.db import migrations, models

import conversation_kit.models.attachments


class Migration(migrations.Migration):
    dependencies = [
        ("conversation_kit", "0003_archive_reasons"),
    ]

    operations = [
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
    ]
