"""What an experiment's owner, or an administrator of its project, does to it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from django.db import transaction
from django.db.models import F
from django.utils import timezone

from experiments import signals
from experiments.controller.reconciler import ExperimentReconciler, lock_experiment
from experiments.models import Experiment
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.selectors.ends import describe_scope_end
from tenants.services import audit
from tenants.services.bulk_actions import RowCheck
from tenants.services.dependents import require_no_dependents
from tenants.specs.accounts import Decision
from turnwell.errors import Conflict, NotFound
from workloads.lifecycle.stopping import acts_for, describe_action
from workloads.models import Workload
from workloads.services import approvals
from workloads.services.control import discard, may_control, require_control
from workloads.specs.states import FINAL, State

STATES_BY_ACTION = {
    "pause": {State.QUEUED, State.RUNNING},
    "resume": {State.PAUSED},
    "cancel": {State.AWAITING_APPROVAL, State.QUEUED, State.RUNNING, State.PAUSED, State.STOPPING},
    "revoke": {State.QUEUED, State.RUNNING, State.PAUSED},
    "delete": FINAL,
}
_PAST_PARTICIPLES = {
    "pause": "paused",
    "resume": "resumed",
    "cancel": "cancelled",
    "revoke": "revoked",
    "delete": "deleted",
}


def pause_experiment(principal: Principal, experiment: Experiment, comment: str = "") -> None:
    """The trials stop as if preempted, and later resume from their checkpoints."""
    with _controlling(principal, experiment, "pause", comment) as locked:
        locked.state = State.PAUSED
        locked.reason = describe_action("Paused", principal, comment)
        _announce_stop(principal, locked)


def resume_experiment(principal: Principal, experiment: Experiment) -> None:
    with _controlling(principal, experiment, "resume") as locked:
        locked.state = State.QUEUED


def cancel_experiment(principal: Principal, experiment: Experiment, comment: str = "") -> None:
    with _controlling(principal, experiment, "cancel", comment) as locked:
        if not locked.ending:
            locked.ending = State.CANCELLED
            locked.reason = describe_action("Cancelled", principal, comment)
            _announce_stop(principal, locked)


def delete_experiment(principal: Principal, experiment: Experiment) -> None:
    """Also deletes the trials' logs, metrics and checkpoints, except for registered model versions."""
    with _controlling(principal, experiment, "delete") as locked:
        _require_no_dependents(principal, locked)
        for workload in Workload.objects.filter(as_trial__experiment=locked):
            discard(workload)
        locked.deleted_at = timezone.now()
        locked.code = None
        locked.secrets_sealed = ""
        locked.template = {}
        locked.first_error = ""  # it quotes a log
        locked.save()


def approve_experiment(principal: Principal, experiment: Experiment, decision: Decision) -> None:
    with _deciding(experiment) as first:
        approvals.approve(principal, first, decision)


def reject_experiment(principal: Principal, experiment: Experiment, decision: Decision) -> None:
    with _deciding(experiment) as first:
        approvals.reject(principal, first, decision)


@transaction.atomic
def revoke_experiment(principal: Principal, experiment: Experiment, decision: Decision) -> None:
    """Takes the approval back. The trials are stopped, and the experiment ends as rejected."""
    with _controlling(principal, experiment, "revoke", decision.comment) as locked:
        if not locked.first_workload().approval_scope:
            raise Conflict(f"Experiment {locked.key} needed no approval. Cancel it instead.")
        locked.ending = State.REJECTED
        locked.reason = describe_action("Approval revoked", principal, decision.comment)
    signals.approval_revoked.send(Experiment, experiment=locked, actor=principal.name)


def actions_for(principal: Principal, experiment: Experiment, first: Workload) -> list[str]:
    """The actions to offer on the experiment's page. `first` is the workload of its first trial."""
    if experiment.state == State.STOPPING:
        return []
    is_permitted = dict.fromkeys(STATES_BY_ACTION, may_control(principal, first))
    is_permitted["revoke"] = bool(first.approval_scope and principal.can(Permission.APPROVE, first.approving_scope))
    return [
        action for action, states in STATES_BY_ACTION.items() if experiment.state in states and is_permitted[action]
    ]


def make_check(action: str, principal: Principal, experiments: Sequence[Experiment]) -> RowCheck:
    """For a dry run of an action on many experiments."""
    trials = Workload.objects.filter(as_trial__experiment__in=experiments, as_trial__number=1)
    rows = trials.select_related("project", "requester").annotate(experiment_id=F("as_trial__experiment"))
    firsts = {first.experiment_id: first for first in rows}

    def check(experiment: Experiment) -> None:
        _check_action(principal, experiment, firsts[experiment.pk], action)
        if action == "delete":
            with transaction.atomic():
                _require_no_dependents(principal, experiment)

    return check


def _check_action(principal: Principal, experiment: Experiment, first: Workload, action: str) -> None:
    if action == "revoke":
        principal.require(Permission.APPROVE, first.approving_scope)
    else:
        require_control(principal, first)
    if experiment.state not in STATES_BY_ACTION[action]:
        raise Conflict(
            f"Experiment {experiment.key} cannot be {_PAST_PARTICIPLES[action]}: its state is {experiment.state}."
        )
    if action == "resume" and experiment.project.is_past_its_end:
        raise Conflict(describe_scope_end(experiment.project))


def _require_no_dependents(principal: Principal, experiment: Experiment) -> None:
    require_no_dependents(principal, experiment, refusal=f"Experiment {experiment.key} cannot be deleted")


def _announce_stop(principal: Principal, experiment: Experiment) -> None:
    if not acts_for(principal, experiment.requester):
        actor = principal.name if principal.account else ""
        signals.stopped_by_other.send(Experiment, experiment=experiment, message=experiment.reason, actor=actor)


@contextmanager
def _controlling(principal: Principal, experiment: Experiment, action: str, comment: str = "") -> Iterator[Experiment]:
    """Checks the action, and yields the locked experiment to change. Then reconciles it, and writes the audit log."""
    with transaction.atomic():
        locked = lock_experiment(experiment.pk)  # first, since a hand-over may have changed its owner
        if locked.deleted_at:
            raise NotFound(f"Experiment {locked.key} has been deleted.")
        _check_action(principal, locked, locked.first_workload(), action)
        old_state = locked.state
        yield locked
        ExperimentReconciler(locked).reconcile()
        new = {"state": locked.state, "comment": comment} if comment else {"state": locked.state}
        audit.record(principal, f"experiment.{action}", locked.key, locked.project, {"state": old_state}, new)


@contextmanager
def _deciding(experiment: Experiment) -> Iterator[Workload]:
    """Yields the workload that carries the request for approval. Then reconciles the experiment."""
    with transaction.atomic():
        locked = lock_experiment(experiment.pk)
        if locked.state != State.AWAITING_APPROVAL:
            raise Conflict(f"Experiment {locked.key} waits for no decision: its state is {locked.state}.")
        yield locked.first_workload()
        ExperimentReconciler(locked).reconcile()
