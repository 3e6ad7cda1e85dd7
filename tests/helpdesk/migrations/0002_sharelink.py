import uuid

from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("helpdesk", "0001_initial"), ("conversation_kit", "0001_initial")]

    operations = [
        migrations.CreateModel(
            name="ShareLink",
            fields=[
                ("token", models.UUIDField(default=uuid.uuid4, primary_key=True, serialize=False)),
                ("thread", models.OneToOneField("conversation_kit.thread", models.CASCADE)),
            ],
        ),
    ]
