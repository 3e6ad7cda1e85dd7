"""Each run's own usage becomes a row of the ledger, in place of figures that others corrected."""

from typing import Any

from django.db import migrations, models
from django.db.models import F, Q

from ._locks import lock_tables

TOKENS = ["input_tokens", "cache_read_tokens", "output_tokens"]
COPIED = ["key", "thread_id", "owner_id", "payer", "account", "agent", "model", "started_at"]


def enter_runs(apps: Any, schema_editor: Any) -> None:
    run, spend = (apps.get_model("conversation_kit", name) for name in ["Run", "Spend"])
    columns = ", ".join(map(schema_editor.quote_name, [*COPIED, *TOKENS, "cost"]))
    statement = (
        f"INSERT INTO {spend._meta.db_table} (runs, {columns})"  # noqa: S608
        f" SELECT 1, {columns} FROM {run._meta.db_table}"
        " WHERE kind = 'answer' AND status <> 'running' ORDER BY id"
    )
    with schema_editor.connection.cursor() as cursor:
        cursor.execute(statement)
    # A negative row took a sub-agent's usage off the run that began at the same moment.
    rows = spend.objects.using(schema_editor.connection.alias)
    for row in rows.filter(Q(input_tokens__lt=0) | Q(output_tokens__lt=0) | Q(cost__lt=0)):
        same = ["started_at", "thread_id", "payer", "account", "model"]
        if own := rows.filter(runs=1, **{name: getattr(row, name) for name in same}).first():
            less = {name: F(name) + (getattr(row, name) or 0) for name in [*TOKENS, "cost"]}
            rows.filter(pk=own.pk).update(**less)
            row.delete()


def take_runs_out(apps: Any, schema_editor: Any) -> None:
    """Leave of a run's row what it has less than the run itself, which is its sub-agents' part."""
    alias = schema_editor.connection.alias
    runs, rows = (
        apps.get_model("conversation_kit", name).objects.using(alias) for name in ["Run", "Spend"]
    )
    theirs = runs.filter(started_at=models.OuterRef("started_at"), key=models.OuterRef("key"))
    own = rows.filter(models.Exists(theirs), runs=1)
    figures = [*TOKENS, "cost"]
    own.update(**{name: F(name) - models.Subquery(theirs.values(name)[:1]) for name in figures})
    own.filter(input_tokens=0, output_tokens=0).delete()
    if schema_editor.connection.vendor == "postgresql":  # Or it would not alter the table next.
        schema_editor.connection.check_constraints()


class Migration(migrations.Migration):
    dependencies = [("conversation_kit", "0007_deadlines")]

    operations = [
        lock_tables(),
        migrations.AddField(
            "spend", "runs", models.PositiveSmallIntegerField(default=0, db_default=0)
        ),
        migrations.AddField(
            "spend", "estimated", models.BooleanField(default=False, db_default=False)
        ),
        migrations.DeleteModel("Usage"),
        migrations.CreateModel(
            "Usage",
            fields=[],
            options={
                "verbose_name": "usage",
                "verbose_name_plural": "usage",
                "proxy": True,
                "default_permissions": ("view",),
                "indexes": [],
                "constraints": [],
            },
            bases=("conversation_kit.spend",),
        ),
        migrations.RunPython(enter_runs, take_runs_out),
    ]
