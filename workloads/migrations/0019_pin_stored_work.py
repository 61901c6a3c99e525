"""Names were unique in the whole site until now, so each stored name says which row the work was given."""

from typing import Any

from django.db import migrations

BATCH = 500


def pin_stored_work(apps: Any, schema_editor: Any) -> None:
    sources = apps.get_model("workloads", "DataSource").objects.filter(home_of=None)
    credentials = apps.get_model("workloads", "Credential").objects.filter(owner=None)
    source_ids = {name.lower(): pk for name, pk in sources.values_list("name", "pk")}
    credential_ids = {name.lower(): pk for name, pk in credentials.values_list("name", "pk")}
    personal = apps.get_model("workloads", "Credential").objects.exclude(owner=None).select_related("scope")
    personal_paths = {(row.owner_id, row.name.lower()): row.scope.path for row in personal}

    workloads = apps.get_model("workloads", "Workload").objects
    naming = workloads.exclude(data=[], checkpoints="", credentials=[]).select_related("project").order_by("pk")
    naming = naming.only(
        "data", "checkpoints", "credentials", "chosen_credentials", "pins", "requester", "project__path"
    )
    last = 0
    while batch := list(naming.filter(pk__gt=last)[:BATCH]):
        for workload in batch:
            for mount in workload.data:
                if mount["source"].lower() in source_ids:
                    mount["id"] = source_ids[mount["source"].lower()]
            if workload.checkpoints.lower() in source_ids:
                workload.pins["checkpoints"] = source_ids[workload.checkpoints.lower()]
            for reference in workload.chosen_credentials or workload.credentials:
                name = reference.rpartition(".")[2].lower()
                own_path = personal_paths.get((workload.requester_id, name))
                has_own = own_path is not None and workload.project.path.startswith(own_path)
                is_shared = reference.startswith("shared.") or ("." not in reference and not has_own)
                if is_shared and name in credential_ids:
                    workload.pins.setdefault("credentials", {})[reference] = credential_ids[name]
        workloads.bulk_update(batch, ["data", "pins"])
        last = batch[-1].pk


class Migration(migrations.Migration):
    dependencies = [("workloads", "0018_names_within_their_scope")]

    operations = [migrations.RunPython(pin_stored_work, migrations.RunPython.noop)]
