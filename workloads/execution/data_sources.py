"""Brings a data source's storage in line with its row. Safe to run twice, late, or after a crash."""

from datetime import timedelta

from django.utils import timezone

from core.db.locks import exclusive
from quotas.models import Pool
from quotas.services.enqueueing import enqueue_scheduling
from turnwell.errors import Refusal
from workloads.backends.protocol import BackendError, Rejected
from workloads.models import DataSource
from workloads.storage.files.buckets import Bucket
from workloads.storage.volume_plans import fields_from_status, volume_manager_for, volume_plan

State = DataSource.State

SOON = timedelta(seconds=2)
WHILE_UNSETTLED = timedelta(minutes=1)
SLOW_POLL = timedelta(minutes=10)


def reconcile_data_source(source_id: int, *, wait: bool = True) -> bool:
    """Without `wait`, returns False if somebody else is settling it."""
    with exclusive(f"data-source:{source_id}", wait=wait) as held:
        if held:
            _settle(source_id)
        return held


def _settle(source_id: int) -> None:
    if not (source := DataSource.objects.filter(pk=source_id).first()):
        return
    try:
        if source.state == State.REMOVING:
            volume_manager_for(source).remove(volume_plan(source), erase=source.erase)
            source.delete()
            return
        learnt = _settled(source)
    except (Rejected, Refusal) as error:
        state = source.state if source.state == State.REMOVING else State.FAILED
        learnt = {"state": state, "note": str(error).rstrip(".")}
    except BackendError as error:
        learnt = {"state": source.state, "note": f"its cluster could not be asked: {error}"}
    now = timezone.now()
    check_at = now + SLOW_POLL if source.is_claim else None
    if learnt["note"]:
        check_at = now + min(WHILE_UNSETTLED, max(SOON, (now - source.changed_at) / 4))
    # If somebody has changed it meanwhile, it is due again already.
    DataSource.objects.filter(pk=source.pk, changed_at=source.changed_at).update(check_at=check_at, **learnt)
    if any(getattr(source, field) != value for field, value in learnt.items()):
        enqueue_scheduling(Pool.objects.filter(cluster=source.cluster_id or 0).values_list("pk", flat=True))


def _settled(source: DataSource) -> dict[str, object]:
    if source.is_claim:
        status = volume_manager_for(source).settle(volume_plan(source))
        return fields_from_status(status) | ({"size": status.size} if source.claim else {})
    if (
        source.kind == DataSource.Kind.BUCKET
        and source.state != State.READY
        and not (bucket := Bucket(source)).exists()
    ):
        bucket.make()
    return {"state": State.READY, "note": ""}
