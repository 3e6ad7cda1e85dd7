from django.db import migrations, models

from ._locks import lock_tables


class Migration(migrations.Migration):
    dependencies = [("conversation_kit", "0008_one_ledger")]

    operations = [
        lock_tables(),
        migrations.AddField(
            model_name="run",
            name="committed",
            field=models.TextField(blank=True, db_default="", default=""),
        ),
    ]
