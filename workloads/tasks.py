"""Celery's way in. Every task is safe to run twice, late or never."""

from celery import shared_task

from quotas.models import Pool
from quotas.waking import DRIVE, SCHEDULE, SETTLE
from workloads.running import driver, passes, settling


@shared_task(name=SCHEDULE)
def schedule(pool_id: int) -> None:
    # The flag is cleared before the pass reads anything, so whatever it misses asks for another.
    if Pool.objects.filter(pk=pool_id, pass_wanted=True).update(pass_wanted=False):
        passes.run_pass(pool_id)


@shared_task(name=DRIVE)
def drive(attempt_id: int) -> None:
    driver.drive(attempt_id)


@shared_task(name=SETTLE)
def settle(source_id: int) -> None:
    settling.settle(source_id)
