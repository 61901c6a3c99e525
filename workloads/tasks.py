"""The Celery tasks of workloads. Every task is safe to run twice, late or never."""

from celery import shared_task

from core.tasks.enqueueing import (
    ERASE_UPLOAD,
    FILE_LOGS,
    LAUNCH,
    RECONCILE_ARRAY,
    RECONCILE_ATTEMPT,
    RECONCILE_DATA_SOURCE,
    RECORD_QUEUE_STATUS,
    RELEASE_SHARED_GPUS,
    SCHEDULE,
    enqueue_again_shortly,
)
from quotas.services.enqueueing import set_cycle_requested
from workloads import logs
from workloads.execution import data_sources, reconciler, shared_gpus
from workloads.execution.launch import launch_attempts
from workloads.lifecycle import arrays
from workloads.scheduling import cycle, queue_status, throttle
from workloads.services import uploads


@shared_task(name=SCHEDULE)
def schedule(pool_id: int) -> None:
    with throttle.throttled(pool_id) as may_run:
        # The flag is cleared before the cycle reads anything, so a change that the cycle misses requests another.
        if may_run and set_cycle_requested(pool_id, False):
            cycle.run_scheduling_cycle(pool_id)


@shared_task(name=RECORD_QUEUE_STATUS)
def record_queue_status(pool_id: int) -> None:
    queue_status.refresh_queue_status(pool_id)


@shared_task(name=LAUNCH)
def launch(*attempt_ids: int) -> None:
    launch_attempts(attempt_ids)


@shared_task(name=RECONCILE_ATTEMPT)
def reconcile_attempt(attempt_id: int) -> None:
    if not reconciler.reconcile_attempt(attempt_id):
        enqueue_again_shortly(RECONCILE_ATTEMPT, attempt_id)


@shared_task(name=RECONCILE_ARRAY)
def reconcile_array(array_id: int) -> None:
    arrays.reconcile_array(array_id)


@shared_task(name=RECONCILE_DATA_SOURCE)
def reconcile_data_source(source_id: int) -> None:
    if not data_sources.reconcile_data_source(source_id, wait=False):
        enqueue_again_shortly(RECONCILE_DATA_SOURCE, source_id)


@shared_task(name=RELEASE_SHARED_GPUS)
def release_shared_gpus(cluster_id: int) -> None:
    shared_gpus.release_leftovers(cluster_id)


@shared_task(name=ERASE_UPLOAD)
def erase_upload(upload_id: int) -> None:
    uploads.erase_upload(upload_id)


@shared_task(name=FILE_LOGS)
def file_logs(_: int) -> None:
    logs.file_tails()
