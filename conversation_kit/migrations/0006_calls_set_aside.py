from django.db import migrations, models

from ._locks import lock_tables


class Migration(migrations.Migration):
    dependencies = [("conversation_kit", "0005_stray_files_and_cascades")]

    operations = [
        lock_tables(),
        migrations.AddField("approval", "set_aside", models.TextField(db_default="", default="")),
    ]
