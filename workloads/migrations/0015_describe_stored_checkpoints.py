"""Gives the runs and checkpoints of storage format 1 what the agent's saves record. No stored file changes."""

import posixpath
import re
from collections import defaultdict
from typing import Any

from django.db import migrations
from django.db.models import Value
from django.db.models.functions import Concat

_ABSOLUTE = re.compile(r"(?:/run/turnwell-checkpoints|/.*/[0-9]+/checkpoints)/(.+)", re.DOTALL)


def describe(apps: Any, schema_editor: Any) -> None:
    Run = apps.get_model("workloads", "Run")
    projects = Run.objects.values_list("workload__project", "workload__project__name").distinct()
    for project, name in list(projects):
        runs = Run.objects.filter(workload__project=project)
        runs.filter(place="source").update(folder=Concat(Value(f"turnwell/{name}/"), "key"))
        runs.exclude(place="source").update(folder=Concat(Value(f"{name}/"), "key"))
    for run in Run.objects.filter(checkpoints__isnull=False).distinct().iterator():
        _describe_checkpoints(run)


def _describe_checkpoints(run: Any) -> None:
    checkpoints = list(run.checkpoints.filter(is_discarded=False).order_by("pk"))
    most_workers: dict[str, int] = defaultdict(int)
    for checkpoint in checkpoints:
        parts = list(checkpoint.parts.values_list("worker", "files"))
        checkpoint.writers = sorted({worker for worker, _ in parts})
        checkpoint.links_to = _names_linked_to([record for _, files in parts for record in files], checkpoint.name)
        # Format 1 left it to each restore to pass over a checkpoint with fewer parts than an earlier one of its kind.
        family = re.sub("[0-9]+", "0", checkpoint.name)
        if checkpoint.is_present and not checkpoint.is_complete and len(parts) < most_workers[family]:
            checkpoint.is_present = False
            checkpoint.held_back = "not every worker had finished its part of the save"
            checkpoint.generation = 1
        most_workers[family] = max(most_workers[family], len(parts))
    # The newest becomes a generation of its own, so that an attempt that fails on it can fall back.
    present = [checkpoint for checkpoint in checkpoints if checkpoint.is_present]
    if present:
        newest = max(present, key=lambda checkpoint: (checkpoint.attempt, checkpoint.written_at, checkpoint.pk))
        newest.generation = 1
        for checkpoint in checkpoints:
            if checkpoint.name == newest.name and checkpoint is not newest and not checkpoint.held_back:
                checkpoint.replaced_in = 1
    fields = "writers", "links_to", "is_present", "held_back", "generation", "replaced_in"
    run.checkpoints.model.objects.bulk_update(checkpoints, fields, batch_size=200)
    run.generation = 1
    run.save(update_fields=["generation"])


def _names_linked_to(records: list[dict[str, Any]], own: str) -> list[str]:
    names = set()
    for record in (record for record in records if "link" in record):
        inside = _ABSOLUTE.fullmatch(record["link"])
        target = inside[1] if inside else posixpath.join(posixpath.dirname(record["path"]), record["link"])
        names.add(posixpath.normpath(target).partition("/")[0])
    return sorted(names - {"", ".", "..", own})


class Migration(migrations.Migration):
    dependencies = [("workloads", "0014_saves_and_outputs")]

    operations = [migrations.RunPython(describe, migrations.RunPython.noop)]
