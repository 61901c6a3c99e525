"""What an experiment's owner, or an administrator of its project, does to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.utils import timezone

from experiments.models import Experiment
from experiments.running.conducting import Conductor, lock_experiment
from tenants.entries import Decision
from tenants.principal import Principal
from tenants.services import audit
from turnwell.errors import Conflict
from workloads.models import Workload
from workloads.services import approvals
from workloads.services.control import discard, require_control
from workloads.states import FINAL, State

ALLOWED_IN = {
    "pause": {State.QUEUED, State.RUNNING},
    "resume": {State.PAUSED},
    "cancel": {State.AWAITING_APPROVAL, State.QUEUED, State.RUNNING, State.PAUSED, State.STOPPING},
    "delete": FINAL,
}
_DONE = {"pause": "paused", "resume": "resumed", "cancel": "cancelled", "delete": "deleted"}


def pause(principal: Principal, experiment: Experiment) -> None:
    """Its trials stop as if preempted, and go on from their checkpoints later."""
    with _acting(principal, experiment, "pause") as held:
        held.state, held.reason = State.PAUSED, f"Paused by {principal.name}."


def resume(principal: Principal, experiment: Experiment) -> None:
    with _acting(principal, experiment, "resume") as held:
        held.state = State.QUEUED


def cancel(principal: Principal, experiment: Experiment) -> None:
    with _acting(principal, experiment, "cancel") as held:
        if not held.ending:
            held.ending, held.reason = State.CANCELLED, f"Cancelled by {principal.name}."


def delete(principal: Principal, experiment: Experiment) -> None:
    """With its trials' logs, metrics and checkpoints, but for what is registered."""
    with _acting(principal, experiment, "delete") as held:
        for workload in Workload.objects.filter(as_trial__experiment=held):
            discard(workload)
        held.deleted_at, held.code, held.secrets_sealed, held.template = timezone.now(), None, "", {}
        held.save()


def approve(principal: Principal, experiment: Experiment, decision: Decision) -> None:
    with _deciding(experiment) as first:
        approvals.approve(principal, first, decision)


def reject(principal: Principal, experiment: Experiment, decision: Decision) -> None:
    with _deciding(experiment) as first:
        approvals.reject(principal, first, decision)


@contextmanager
def _acting(principal: Principal, experiment: Experiment, action: str) -> Iterator[Experiment]:
    require_control(principal, experiment.first_workload())
    with transaction.atomic():
        held = lock_experiment(experiment.pk)
        if (old := held.state) not in ALLOWED_IN[action]:
            raise Conflict(f"Experiment {held.key} cannot be {_DONE[action]}: its state is {held.state}.")
        yield held
        Conductor(held).step()
        audit.record(principal, f"experiment.{action}", held.key, held.project, {"state": old}, {"state": held.state})


@contextmanager
def _deciding(experiment: Experiment) -> Iterator[Workload]:
    with transaction.atomic():
        held = lock_experiment(experiment.pk)
        if held.state != State.AWAITING_APPROVAL:
            raise Conflict(f"Experiment {held.key} waits for no decision: its state is {held.state}.")
        yield held.first_workload()
        Conductor(held).step()
