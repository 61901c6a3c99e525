"""Moves the relations that workloads kept in JSON columns into their tables, and drops the columns.

Both happen in one transaction and under one lock, so that nothing is lost which a process of the last release writes
while the portal is upgraded.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from django.db import migrations

BATCH = 500
COLUMNS = "pool_ids", "data", "credentials", "chosen_credentials", "pins", "trial", "shared_with"
FLAGS = {
    "PoolChoice": "has_pool_choices",
    "DataMount": "has_mounts",
    "CredentialBinding": "has_credentials",
    "Sharee": "has_sharees",
}
DELETED_PIN = -1


def batches(rows: Any) -> Iterator[list[Any]]:
    last = 0
    while batch := list(rows.filter(pk__gt=last).order_by("pk")[:BATCH]):
        yield batch
        last = batch[-1].pk


class Filler:
    def __init__(self, apps: Any) -> None:
        self.apps = apps
        self.workloads = apps.get_model("workloads", "Workload").objects
        self.pool_ids = self.ids("quotas", "Pool")
        self.account_ids = self.ids("tenants", "Account")
        self.source_ids = self.ids("workloads", "DataSource")
        self.credential_ids = self.ids("workloads", "Credential")

    def ids(self, app: str, model: str) -> set[int]:
        return set(self.apps.get_model(app, model).objects.values_list("pk", flat=True))

    def fill(self, batch: list[Any]) -> None:
        rows = defaultdict(list)
        updates = defaultdict(list)  # workloads that get the same values are updated together
        groups: dict[str, dict[str, Any]] = {}
        for workload in batch:
            values: dict[str, Any] = {}
            for model, fields in self.relations(workload):
                rows[model].append({"workload_id": workload.pk, **fields})
                values[FLAGS[model]] = True
            if workload.pool_ids != [workload.pool_id]:
                values["has_pool_choices"] = True
            if pin := workload.pins.get("checkpoints"):
                values["checkpoint_source_id"] = pin if pin in self.source_ids else None
                values["is_checkpoint_source_pinned"] = True
            if trial := workload.trial:
                values["group_id"] = trial["experiment"]
                group = {"size": trial["trials"], "parallelism": trial["at_once"], "watched_metrics": trial["watched"]}
                groups.setdefault(trial["experiment"], {"key": trial["experiment"], **group})
            if values:
                updates[tuple(values.items())].append(workload.pk)
        rows["WorkloadGroup"] = list(groups.values())
        for name, wanted in rows.items():
            table = self.apps.get_model("workloads", name)
            # An experiment's trials can span batches, and its first trial speaks for it.
            table.objects.bulk_create([table(**fields) for fields in wanted], ignore_conflicts=name == "WorkloadGroup")
        for items, workload_ids in updates.items():
            self.workloads.filter(pk__in=workload_ids).update(**dict(items))

    def relations(self, workload: Any) -> Iterator[tuple[str, dict[str, Any]]]:
        if workload.pool_ids != [workload.pool_id]:
            for position, pool_id in enumerate(workload.pool_ids):
                if pool_id in self.pool_ids:
                    yield "PoolChoice", {"position": position, "pool_id": pool_id}
        for position, mount in enumerate(workload.data):
            pin = mount.get("id")
            source = {"source_id": pin if pin in self.source_ids else None, "is_pinned": pin is not None}
            place = {"name": mount["source"], "path": mount["path"], "read_only": mount["read_only"]}
            yield "DataMount", {"position": position, **source, **place}
        for position, reference in enumerate(workload.chosen_credentials or workload.credentials):
            pin = workload.pins.get("credentials", {}).get(reference)
            credential = {"credential_id": pin if pin in self.credential_ids else None, "is_pinned": pin is not None}
            yield "CredentialBinding", {"position": position, "reference": reference, **credential}
        for account_id in dict.fromkeys(workload.shared_with):
            if account_id in self.account_ids:
                yield "Sharee", {"account_id": account_id}


def fill_tables(apps: Any, schema_editor: Any) -> None:
    if schema_editor.connection.vendor == "postgresql":
        schema_editor.execute("LOCK TABLE workloads_workload IN ACCESS EXCLUSIVE MODE")
    filler = Filler(apps)
    for batch in batches(filler.workloads.values_list("pk", "pool_id", *COLUMNS, named=True)):
        filler.fill(batch)
    schema_editor.connection.check_constraints()  # a table cannot be altered while checks of its rows are pending


def fill_columns(apps: Any, schema_editor: Any) -> None:
    workloads = apps.get_model("workloads", "Workload").objects
    related = workloads.select_related("group").prefetch_related("pool_choices", "data_mounts", "bindings", "sharees")
    for batch in batches(related):
        for workload in batch:
            fill_columns_of(workload)
        workloads.bulk_update(batch, COLUMNS)
    workloads.update(group=None, **dict.fromkeys(FLAGS.values(), False))
    for model in *FLAGS, "WorkloadGroup":
        apps.get_model("workloads", model).objects.all().delete()
    schema_editor.connection.check_constraints()


def fill_columns_of(workload: Any) -> None:
    choices = [choice.pool_id for choice in workload.pool_choices.all()]
    workload.pool_ids = choices if workload.has_pool_choices else [workload.pool_id]
    workload.shared_with = [sharee.account_id for sharee in workload.sharees.all()]
    workload.data = []
    for mount in workload.data_mounts.all():
        pin = {"id": mount.source_id or DELETED_PIN} if mount.is_pinned else {}
        workload.data.append({"source": mount.name, "path": mount.path, "read_only": mount.read_only, **pin})
    workload.pins = {}
    if workload.is_checkpoint_source_pinned:
        workload.pins["checkpoints"] = workload.checkpoint_source_id or DELETED_PIN
    references = []
    for binding in workload.bindings.all():
        references.append(binding.reference)
        if binding.is_pinned:
            workload.pins.setdefault("credentials", {})[binding.reference] = binding.credential_id or DELETED_PIN
    workload.credentials = [reference.rpartition(".")[2] for reference in references]
    workload.chosen_credentials = [reference for reference in references if "." in reference]
    if group := workload.group:
        sizes = {"trials": group.size, "at_once": group.parallelism}
        workload.trial = {"experiment": group.key, "watched": group.watched_metrics, **sizes}


class Migration(migrations.Migration):
    dependencies = [("workloads", "0025_relations")]

    operations = [
        migrations.RunPython(fill_tables, fill_columns),
        *(migrations.RemoveField("workload", column) for column in COLUMNS),
    ]
