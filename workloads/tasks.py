"""Celery's way in. Every task is safe to run twice, late or never."""

from celery import shared_task

from quotas.waking import DRIVE, FILE_LOGS, LAUNCH, SCHEDULE, SETTLE, send_again_shortly, set_pass_wanted
from workloads import logs
from workloads.running import driver, launching, pacing, passes, settling


@shared_task(name=SCHEDULE)
def schedule(pool_id: int) -> None:
    with pacing.in_turn(pool_id) as has_turn:
        # The flag is cleared before the pass reads anything, so whatever it misses asks for another.
        if has_turn and set_pass_wanted(pool_id, False):
            passes.run_pass(pool_id)


@shared_task(name=LAUNCH)
def launch(*attempt_ids: int) -> None:
    launching.launch_all(attempt_ids)


@shared_task(name=DRIVE)
def drive(attempt_id: int) -> None:
    if not driver.drive(attempt_id):
        send_again_shortly(DRIVE, attempt_id)


@shared_task(name=SETTLE)
def settle(source_id: int) -> None:
    if not settling.settle(source_id, wait=False):
        send_again_shortly(SETTLE, source_id)


@shared_task(name=FILE_LOGS)
def file_logs(_: int) -> None:
    logs.file_tails()
