from django.db import migrations

import conversation_kit.models.words

from ._locks import lock_tables


class Migration(migrations.Migration):
    dependencies = [
        ("conversation_kit", "0009_run_committed"),
    ]

    operations = [
        lock_tables(),
        migrations.AlterField(
            model_name="approval",
            name="arguments",
            field=conversation_kit.models.words.WordsField(verbose_name="arguments"),
        ),
        migrations.AlterField(
            model_name="approval",
            name="arguments_schema",
            field=conversation_kit.models.words.WordsField(blank=True, db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="approval",
            name="edited_arguments",
            field=conversation_kit.models.words.WordsField(
                blank=True, verbose_name="edited arguments"
            ),
        ),
        migrations.AlterField(
            model_name="approval",
            name="metadata",
            field=conversation_kit.models.words.WordsField(default="{}"),
        ),
        migrations.AlterField(
            model_name="approval",
            name="reply",
            field=conversation_kit.models.words.WordsField(blank=True, verbose_name="reply"),
        ),
        migrations.AlterField(
            model_name="approval",
            name="set_aside",
            field=conversation_kit.models.words.WordsField(db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="archivedturn",
            name="messages",
            field=conversation_kit.models.words.WordsField(),
        ),
        migrations.AlterField(
            model_name="attachment",
            name="name",
            field=conversation_kit.models.words.WordsField(max_length=255, verbose_name="name"),
        ),
        migrations.AlterField(
            model_name="attachment",
            name="notes",
            field=conversation_kit.models.words.WordsField(blank=True, null=True),
        ),
        migrations.AlterField(
            model_name="attachment",
            name="problem",
            field=conversation_kit.models.words.WordsField(blank=True, max_length=255),
        ),
        migrations.AlterField(
            model_name="feedback",
            name="comment",
            field=conversation_kit.models.words.WordsField(blank=True, verbose_name="comment"),
        ),
        migrations.AlterField(
            model_name="passage",
            name="text",
            field=conversation_kit.models.words.WordsField(),
        ),
        migrations.AlterField(
            model_name="pendingwork",
            name="checkpoint",
            field=conversation_kit.models.words.WordsField(db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="pendingwork",
            name="input",
            field=conversation_kit.models.words.WordsField(),
        ),
        migrations.AlterField(
            model_name="pendingwork",
            name="messages",
            field=conversation_kit.models.words.WordsField(db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="run",
            name="checkpoint",
            field=conversation_kit.models.words.WordsField(blank=True),
        ),
        migrations.AlterField(
            model_name="run",
            name="committed",
            field=conversation_kit.models.words.WordsField(blank=True, db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="run",
            name="error",
            field=conversation_kit.models.words.WordsField(blank=True, verbose_name="error"),
        ),
        migrations.AlterField(
            model_name="run",
            name="input",
            field=conversation_kit.models.words.WordsField(blank=True, db_default="", default=""),
        ),
        migrations.AlterField(
            model_name="run",
            name="prompt",
            field=conversation_kit.models.words.WordsField(blank=True),
        ),
        migrations.AlterField(
            model_name="thread",
            name="conversation",
            field=conversation_kit.models.words.WordsField(
                blank=True, null=True, verbose_name="conversation"
            ),
        ),
        migrations.AlterField(
            model_name="thread",
            name="handover_reason",
            field=conversation_kit.models.words.WordsField(
                db_default="", default="", editable=False, max_length=500, verbose_name="reason"
            ),
        ),
        migrations.AlterField(
            model_name="thread",
            name="taken_by_name",
            field=conversation_kit.models.words.WordsField(
                db_default="", default="", editable=False, max_length=100
            ),
        ),
        migrations.AlterField(
            model_name="thread",
            name="title",
            field=conversation_kit.models.words.WordsField(
                blank=True, max_length=200, verbose_name="title"
            ),
        ),
    ]
