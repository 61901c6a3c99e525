"""Makes a trial: an ordinary workload, checked like any other, under its experiment's approval."""

import json
from collections.abc import Sequence

from experiments.controller import checkpoint_retention
from experiments.controller.trial_reports import INVALID_METRIC
from experiments.models import Experiment, Label, Trial
from experiments.search.base import Proposal
from experiments.services.runs import set_labels
from experiments.services.templates import restrict_to_approved_pools, trial_request
from turnwell.experiments.entrypoints import format_value
from turnwell.experiments.space import flatten_values
from workloads.models import Checkpoint, Workload, WorkloadGroup
from workloads.services.submission import save_new_workloads
from workloads.services.workload_builder import WorkloadBuilder
from workloads.storage.runs import checkpoints_to_restore, get_or_create_run


def build_trial_workload(builder: WorkloadBuilder, experiment: Experiment, proposal: Proposal) -> Workload:
    """Returns an unsaved workload that requests no approval."""
    config = experiment.config
    trial_fields = {
        "name": f"{experiment.name} #{proposal.number}",
        "command": config.entrypoint.argv(proposal.hyperparameters),
    }
    workload = builder.build(trial_request(experiment) | trial_fields)
    restrict_to_approved_pools(builder.for_project(workload.project.name), experiment, workload)
    workload.approval_scope = None
    workload.approval_reason = ""
    workload.approval_expires_at = None
    method = config.method
    watched = [method.metric, method.time_metric, INVALID_METRIC]
    workload.group = WorkloadGroup(
        key=experiment.key, size=method.trials, parallelism=method.at_once, watched_metrics=watched
    )
    return workload


def add_trial(
    builder: WorkloadBuilder,
    experiment: Experiment,
    proposal: Proposal,
    workload: Workload,
    start: Sequence[Checkpoint],
) -> Trial:
    save_new_workloads(builder.principal, [workload])
    parent = experiment.trials.get(number=proposal.parent) if proposal.parent else None
    trial = Trial.objects.create(
        experiment=experiment,
        number=proposal.number,
        workload=workload,
        parent=parent,
        step=parent.step if parent else None,
        values=json.dumps(proposal.hyperparameters),
    )
    run = get_or_create_run(workload)
    params = {
        name[:250]: format_value(value)[:6000] for name, value in flatten_values(proposal.hyperparameters).items()
    }
    set_labels(run, Label.Kind.PARAM, params)
    run.inherited.set(_checkpoints_to_inherit(parent) if parent else start)
    return trial


def _checkpoints_to_inherit(parent: Trial) -> list[Checkpoint]:
    """The parent's checkpoints, without those that it wrote after the round had ended, unless that leaves none."""
    run = get_or_create_run(parent.workload)
    checkpoint_retention.match_with_reports(run, parent.experiment.metric)
    checkpoints = checkpoints_to_restore(run)
    in_time = [saved for saved in checkpoints if saved.step is None or parent.step is None or saved.step <= parent.step]
    return in_time or checkpoints
