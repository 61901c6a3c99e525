"""Deletes a checkpoint at a user's request. The run's next clean-up erases its files."""

from django.db import transaction

from tenants.auth.principal import Principal
from tenants.services import audit
from tenants.services.dependents import require_no_dependents
from workloads.lifecycle.transitions import lock_workload
from workloads.models import Checkpoint, Run
from workloads.services.control import require_control
from workloads.storage.runs import lock_checkpoints, schedule_cleanup
from workloads.storage.sizes import measure_run


@transaction.atomic
def delete_checkpoint(principal: Principal, checkpoint: Checkpoint) -> None:
    workload = checkpoint.run.workload
    require_control(principal, workload)
    require_no_dependents(principal, checkpoint, refusal=f"Checkpoint {checkpoint.name} cannot be deleted")
    require_control(principal, lock_workload(workload))  # a hand-over may have changed its owner since it was read
    lock_checkpoints(checkpoint.run)
    Checkpoint.objects.filter(pk=checkpoint.pk).update(is_discarded=True)
    audit.record(principal, "checkpoint.delete", checkpoint.key, workload.project, old={"name": checkpoint.name})
    schedule_cleanup(Run.objects.filter(pk=checkpoint.run_id))
    transaction.on_commit(lambda: measure_run(checkpoint.run), robust=True)
