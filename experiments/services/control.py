"""What an experiment's owner, or an administrator of its project, does to it."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import transaction
from django.utils import timezone

from experiments import signals
from experiments.controller.reconciler import ExperimentReconciler, lock_experiment
from experiments.models import Experiment
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.services import audit
from tenants.services.dependents import require_no_dependents
from tenants.specs.accounts import Decision
from turnwell.errors import Conflict, NotFound
from workloads.models import Workload
from workloads.services import approvals
from workloads.services.control import discard, may_control, require_control
from workloads.specs.states import FINAL, State

ALLOWED_IN = {
    "pause": {State.QUEUED, State.RUNNING},
    "resume": {State.PAUSED},
    "cancel": {State.AWAITING_APPROVAL, State.QUEUED, State.RUNNING, State.PAUSED, State.STOPPING},
    "revoke": {State.QUEUED, State.RUNNING, State.PAUSED},
    "delete": FINAL,
}
_DONE = {"pause": "paused", "resume": "resumed", "cancel": "cancelled", "revoke": "revoked", "delete": "deleted"}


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
        require_no_dependents(principal, held, refusal=f"Experiment {held.key} cannot be deleted")
        for workload in Workload.objects.filter(as_trial__experiment=held):
            discard(workload)
        held.deleted_at, held.code, held.secrets_sealed, held.template = timezone.now(), None, "", {}
        held.first_error = ""  # it quotes a log
        held.save()


def approve(principal: Principal, experiment: Experiment, decision: Decision) -> None:
    with _deciding(experiment) as first:
        approvals.approve(principal, first, decision)


def reject(principal: Principal, experiment: Experiment, decision: Decision) -> None:
    with _deciding(experiment) as first:
        approvals.reject(principal, first, decision)


@transaction.atomic
def revoke(principal: Principal, experiment: Experiment, decision: Decision) -> None:
    """Takes the approval back. Its trials are stopped, and it ends as rejected."""
    with _acting(principal, experiment, "revoke") as held:
        if not held.first_workload().approval_scope:
            raise Conflict(f"Experiment {held.key} needed no approval. Cancel it instead.")
        held.ending, held.reason = State.REJECTED, approvals._describe_decision("Approval revoked", principal, decision)
    signals.approval_revoked.send(Experiment, experiment=held, actor=principal.name)


def actions_for(principal: Principal, experiment: Experiment, first: Workload) -> list[str]:
    rights = dict.fromkeys(ALLOWED_IN, may_control(principal, first))
    rights["revoke"] = bool(first.approval_scope and principal.can(Permission.APPROVE, first.approving_scope))
    is_open = experiment.state != State.STOPPING
    return [
        action for action, states in ALLOWED_IN.items() if experiment.state in states and rights[action] and is_open
    ]


@contextmanager
def _acting(principal: Principal, experiment: Experiment, action: str) -> Iterator[Experiment]:
    with transaction.atomic():
        held = lock_experiment(experiment.pk)  # first, since a hand-over may have changed its owner
        if held.deleted_at:
            raise NotFound(f"Experiment {held.key} has been deleted.")
        first = held.first_workload()
        if action == "revoke":
            principal.require(Permission.APPROVE, first.approving_scope)
        else:
            require_control(principal, first)
        if (old := held.state) not in ALLOWED_IN[action]:
            raise Conflict(f"Experiment {held.key} cannot be {_DONE[action]}: its state is {held.state}.")
        yield held
        ExperimentReconciler(held).step()
        audit.record(principal, f"experiment.{action}", held.key, held.project, {"state": old}, {"state": held.state})


@contextmanager
def _deciding(experiment: Experiment) -> Iterator[Workload]:
    with transaction.atomic():
        held = lock_experiment(experiment.pk)
        if held.state != State.AWAITING_APPROVAL:
            raise Conflict(f"Experiment {held.key} waits for no decision: its state is {held.state}.")
        yield held.first_workload()
        ExperimentReconciler(held).step()
