"""Attempts that ran in the past."""

from datetime import datetime

from django.utils import timezone

from quotas.models import Pool
from tenants.models import Account, Scope
from workloads.models import Attempt, Workload
from workloads.scheduling.cycle import run_scheduling_cycle


def ran(start, end, gpus=1, project="llm", pool="h100", person="owner", **fields):
    start, end = (datetime.fromisoformat(each) if isinstance(each, str) else each for each in (start, end))
    pool = Pool.objects.get(name=pool)
    owners = {"project": Scope.objects.get(name=project), "pool": pool}
    owners["requester"] = Account.objects.get(name=f"{person}@test.example")
    state = "succeeded" if end else "running"
    workload = Workload.objects.create(name="past", gpus=gpus, state=state, ended_at=end, **owners)
    size = {"nodes": [f"{pool.name}-1"], "gpus": gpus, "cpu": 1, "memory": 1, "charge": gpus}
    used = fields.get("usage_gpus") or gpus
    times = {"admitted_at": start, "ended_at": end, "gpu_seconds": used * (end - start).total_seconds() if end else 0}
    fields = {"number": 1, "key": f"{workload.key}-1", "cluster_id": pool.cluster_id, **size, **times, **fields}
    return Attempt.objects.create(workload=workload, **owners, **fields)


def admit(caller, gpus=1, **fields):
    """An attempt that a real pass has admitted, and that no backend runs."""
    key = caller.submit(gpus, **fields)
    for pool in Pool.objects.all():
        run_scheduling_cycle(pool.pk)
    return Attempt.objects.filter(workload__key=key).first()


def finish(attempt):
    now = timezone.now()
    seconds = attempt.used_gpus * (now - attempt.admitted_at).total_seconds()
    Attempt.objects.filter(pk=attempt.pk).update(ended_at=now, gpu_seconds=seconds, outcome="succeeded", check_at=None)
    Workload.objects.filter(pk=attempt.workload_id).update(state="succeeded", ended_at=now)
