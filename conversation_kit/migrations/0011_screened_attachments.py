from django.db import migrations, models

from ._locks import lock_tables


class Migration(migrations.Migration):
    dependencies = [("conversation_kit", "0010_words_fields")]

    operations = [
        lock_tables(),
        migrations.AddField(
            model_name="attachment",
            name="is_screened",
            field=models.BooleanField(db_default=False, default=False),
        ),
    ]
