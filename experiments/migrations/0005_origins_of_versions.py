import math
import struct
from typing import Any

from django.db import migrations, models


def fill_origins(apps: Any, schema_editor: Any) -> None:
    """The variables of a workload that has been deleted already are gone."""
    versions = apps.get_model("experiments", "Version").objects
    for version in versions.select_related("run__workload", "checkpoint"):
        workload = version.run.workload
        version.env = workload.env
        version.launcher_env = workload.launcher["env"] if workload.launcher else {}
        if version.checkpoint and version.checkpoint.step is not None:
            version.step = version.checkpoint.step
            version.metrics = metrics_at(apps, version.run_id, version.step) | version.metrics
        version.save(update_fields=["env", "launcher_env", "step", "metrics"])


def metrics_at(apps: Any, run_id: int, step: int) -> dict[str, float]:
    chunks = apps.get_model("experiments", "Chunk").objects.order_by("series", "position")
    chunks = chunks.filter(series__run=run_id, first_step__lte=step, last_step__gte=step)
    return {
        name: value
        for name, data in chunks.values_list("series__key", "points")
        for at, _, value in struct.iter_unpack("<qqd", data)
        if at == step and math.isfinite(value)
    }


class Migration(migrations.Migration):
    dependencies = [
        ("experiments", "0004_failure_counts"),
    ]

    operations = [
        migrations.AddField(
            model_name="version",
            name="env",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="version",
            name="launcher_env",
            field=models.JSONField(default=dict),
        ),
        migrations.AddField(
            model_name="version",
            name="step",
            field=models.BigIntegerField(default=None, null=True),
        ),
        migrations.RunPython(fill_origins, migrations.RunPython.noop),
    ]
