"""Marks the checkpoints that are held back because resuming from them failed."""

from typing import Any

from django.db import migrations, models


def mark_suspects(apps: Any, schema_editor: Any) -> None:
    checkpoints = apps.get_model("workloads", "Checkpoint").objects
    checkpoints.filter(held_back="the attempt that resumed from it failed at once").update(is_suspect=True)


class Migration(migrations.Migration):
    dependencies = [("workloads", "0028_rename_fields")]

    operations = [
        migrations.AddField("checkpoint", "is_suspect", models.BooleanField(default=False, db_default=False)),
        migrations.RunPython(mark_suspects, migrations.RunPython.noop),
    ]
