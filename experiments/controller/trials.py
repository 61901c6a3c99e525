"""Makes a trial: an ordinary workload, checked like any other, under its experiment's approval."""

import json
from collections.abc import Sequence

from experiments.controller.trial_reports import INVALID
from experiments.models import Experiment, Label, Trial
from experiments.registry import checkpoint_retention
from experiments.search.base import Proposal
from experiments.services.runs import set_labels
from experiments.services.templates import keep_to_approved_pools, trial_request
from turnwell.experiments.entrypoints import as_word
from turnwell.experiments.space import flattened
from workloads.models import Checkpoint, Workload, WorkloadGroup
from workloads.services.submission import save_new_workloads
from workloads.services.workload_builder import WorkloadBuilder
from workloads.storage.runs import checkpoints_to_restore, get_or_create_run


def workload_for(intake: WorkloadBuilder, experiment: Experiment, proposal: Proposal) -> Workload:
    """Unsaved, and with no approval asked for."""
    config = experiment.config
    own = {"name": f"{experiment.name} #{proposal.number}", "command": config.entrypoint.argv(proposal.hyperparameters)}
    workload = intake.workload(trial_request(experiment) | own)
    keep_to_approved_pools(intake.project(workload.project.name), experiment, workload)
    workload.approval_scope, workload.approval_reason, workload.approval_expires_at = None, "", None
    method = config.method
    watched = [method.metric, method.time_metric, INVALID]
    workload.group = WorkloadGroup(
        key=experiment.key, size=method.trials, parallelism=method.at_once, watched_metrics=watched
    )
    return workload


def add_trial(
    intake: WorkloadBuilder, experiment: Experiment, proposal: Proposal, workload: Workload, start: Sequence[Checkpoint]
) -> Trial:
    save_new_workloads(intake.principal, [workload])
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
    params = {name[:250]: as_word(value)[:6000] for name, value in flattened(proposal.hyperparameters).items()}
    set_labels(run, Label.Kind.PARAM, params)
    run.inherited.set(_bequest(parent) if parent else start)
    return trial


def _bequest(parent: Trial) -> list[Checkpoint]:
    """Its folder, without what it wrote after the round had ended, as long as that leaves something."""
    run = get_or_create_run(parent.workload)
    checkpoint_retention.match_with_reports(run, parent.experiment.metric)
    folder = checkpoints_to_restore(run)
    in_time = [each for each in folder if each.step is None or parent.step is None or each.step <= parent.step]
    return in_time or folder
