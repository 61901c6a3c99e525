"""Frees the quota of what has ended, and pauses its work. A pause keeps all checkpoints, and can be undone."""

from django.db import transaction

from core.tasks.isolation import run_for_rows
from experiments.models import Experiment
from experiments.services.control import STATES_BY_ACTION, cancel_experiment, pause_experiment
from quotas.services.branches import reorganising
from tenants.auth.principal import Principal
from tenants.models import Scope
from workloads.lifecycle.stopping import pause_for_ended_project
from workloads.lifecycle.transitions import can_transition, lock_workload
from workloads.models import Workload
from workloads.services.control import cancel
from workloads.specs.states import ACTIVE, State, Trigger


def end_projects() -> None:
    """A periodic task. New work is refused by the clock, so that does not wait for this."""
    ended = Scope.objects.past_their_end()
    if not ended.exists():
        return
    experiments = Experiment.objects.filter(
        project__in=ended, ended_at=None, state__in=[State.AWAITING_APPROVAL, *STATES_BY_ACTION["pause"]]
    )
    run_for_rows(_stop_experiment, experiments.select_related("project"))
    workloads = Workload.objects.filter(project__in=ended, state__in=[State.AWAITING_APPROVAL, State.QUEUED, *ACTIVE])
    # An experiment stops its trials, and an array its tasks.
    run_for_rows(_stop_workload, workloads.without_tasks().filter(as_trial=None, ending="").order_by("pk"))
    if ended.filter(has_ended=False).exists():
        with reorganising(Principal.system()):
            pass  # every reorganisation ends with `update_ends`


def _stop_experiment(experiment: Experiment) -> None:
    stop = cancel_experiment if experiment.state == State.AWAITING_APPROVAL else pause_experiment
    stop(Principal.system(), experiment, experiment.project.end_notice)


@transaction.atomic
def _stop_workload(workload: Workload) -> None:
    """A request that awaits approval cannot be paused, and has stored nothing."""
    workload = lock_workload(workload)
    project = Scope.objects.get(pk=workload.project_id)
    if not project.is_past_its_end or workload.ending:
        return
    if workload.state == State.AWAITING_APPROVAL:
        cancel(Principal.system(), workload, project.end_notice)
    elif can_transition(workload, Trigger.PAUSE):
        pause_for_ended_project(workload)
