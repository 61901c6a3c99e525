"""Keeps the versions that a workload's `pip` requirements first resolved to, and judges a failed installation."""

from collections.abc import Sequence

from django.db import transaction

from turnwell.errors import Invalid
from workloads import logs
from workloads.backends.protocol import WorkerStatus
from workloads.execution.task_pins import array_packages, lock_pins
from workloads.lifecycle.transitions import lock_workload
from workloads.logs.masking import Masker
from workloads.models import Attempt
from workloads.specs.states import Outcome

MAX_PINS_LENGTH = 48 * 1024  # they travel to each later pod in a variable


@transaction.atomic
def pin_packages(attempt: Attempt, pins: list[str]) -> list[str]:
    """Returns the pins that count, which are those of the first worker to report, in any task of an array."""
    workload = lock_workload(attempt.workload)
    if not workload.pip:
        raise Invalid.at("", "This workload has no `pip`.")
    if workload.pip_resolved is None:
        if sum(map(len, pins)) > MAX_PINS_LENGTH:
            raise Invalid.at("", f"Their list is longer than {MAX_PINS_LENGTH // 1024} KiB.")
        masker = logs.masker_for(attempt.pk, attempt.key)
        if workload.is_task:
            lock_pins(workload)
            workload.pip_resolved = array_packages(workload)
        if workload.pip_resolved is None:
            workload.pip_resolved = [_with_masked_address(pin, masker) for pin in pins]
        workload.save(update_fields=["pip_resolved"])
    return workload.pip_resolved


def apply_install_failure(attempt: Attempt, workers: Sequence[WorkerStatus]) -> None:
    """A wrong requirement would fail in every attempt. Where it was installed before, a restart may well succeed."""
    report = None if attempt.culprit is None else workers[attempt.culprit].report
    if not (report and report.install_failure) or attempt.outcome != Outcome.FAILED:
        return
    cause = logs.masker_for(attempt.pk, attempt.key).mask_text(report.install_failure).rstrip(".")
    attempt.reason = f"Its `pip` requirements could not be installed: {cause}."
    if attempt.workload.pip_resolved is None:
        attempt.outcome = Outcome.START_FAILED


def _with_masked_address(pin: str, masker: Masker) -> str:
    """The installer has dropped logins and queries, but a token can also be a part of a path."""
    name, separator, address = pin.partition(" @ ")
    return f"{name}{separator}{masker.mask_text(address)}"
