"""Validates and creates an experiment, with its first trial. The reconciler creates the other trials."""

import json
import secrets
from dataclasses import dataclass

from django.db import transaction
from django.utils import timezone

from core.crypto import encrypt
from core.db import locks
from experiments import signals
from experiments.controller.trials import add_trial, build_trial_workload
from experiments.models import Experiment
from experiments.search import create_searcher
from experiments.search.base import Proposal
from experiments.services.enqueueing import enqueue_experiments
from experiments.services.experiment_files import parse_document, split_secrets
from experiments.services.templates import build_template
from experiments.specs.experiments import ExperimentSpec
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services import audit
from tenants.services.dependents import lock_for_new_dependents
from turnwell.errors import Invalid, quoted
from turnwell.experiments.config import ExperimentConfig
from workloads.approvals.rules import apply_approval_rules
from workloads.lifecycle.warnings import warnings_for
from workloads.models import Checkpoint, Run, Workload
from workloads.services.storage_checks import StorageCheck
from workloads.services.workload_builder import WorkloadBuilder
from workloads.specs.states import State
from workloads.storage.runs import checkpoints_to_restore, lock_checkpoints


@dataclass(frozen=True)
class ExperimentDraft:
    """An experiment that has passed every check. Nothing of it is saved."""

    experiment: Experiment
    proposal: Proposal
    workload: Workload  # of the first trial
    start: list[Checkpoint]


def draft_experiment(principal: Principal, spec: ExperimentSpec) -> ExperimentDraft:
    assert principal.account
    document = parse_document(spec.config)
    config = ExperimentConfig.parse(document)
    if config.obstacles:
        raise Invalid(config.obstacles)
    project_name = spec.project or config.file.project
    if not project_name:
        raise Invalid.at("project", "Name the project that it is for.")
    builder = WorkloadBuilder(principal)
    warnings = list(config.warnings)
    project = builder.for_project(project_name).project
    if config.file.project and config.file.project.lower() != project.name.lower():
        warnings.append(f"project is ignored: this experiment is for {project.name}, as was asked.")
    public_document, secret_values = split_secrets(document)
    seed = config.file.reproducibility.experiment_seed
    experiment = Experiment(
        name=config.name,
        project=project,
        requester=principal.account,
        settings=json.dumps(public_document),
        secrets_sealed=encrypt(json.dumps(secret_values)) if secret_values else "",
        template=build_template(builder, project.name, config, spec.code, warnings),
        seed=secrets.randbelow(2**31) if seed is None else seed,
        searcher=config.file.searcher.name,
        metric=config.method.metric,
        smaller_is_better=config.method.smaller_is_better,
        size=config.method.trials,
    )
    proposal = create_searcher(config, experiment.seed, experiment.search).propose(history=list)
    assert proposal
    workload = build_trial_workload(builder, experiment, proposal)
    StorageCheck(builder).require_room(workload)
    apply_approval_rules(workload, Policy.for_scope(project).scopes)
    experiment.code = workload.code
    experiment.warnings = warnings + warnings_for(workload)
    return ExperimentDraft(experiment, proposal, workload, _starting_checkpoints(project, config))


@transaction.atomic
def create_experiment(principal: Principal, spec: ExperimentSpec, forked_from: Experiment | None = None) -> Experiment:
    locks.lock(locks.SITE, shared=True)
    lock_for_new_dependents()
    draft = draft_experiment(principal, spec)
    experiment = draft.experiment
    workload = draft.workload
    experiment.state = State.AWAITING_APPROVAL if workload.approval_scope else State.QUEUED
    experiment.forked_from = forked_from
    experiment.check_at = timezone.now()
    experiment.save()
    for run in {checkpoint.run for checkpoint in draft.start}:
        lock_checkpoints(run)
    experiment.start.set(draft.start)
    add_trial(WorkloadBuilder(principal), experiment, draft.proposal, workload, draft.start)
    experiment.reason = workload.reason
    experiment.save(update_fields=["reason"])
    summary = {
        "name": experiment.name,
        "searcher": experiment.searcher,
        "trials": experiment.size,
        "at_once": experiment.config.method.at_once,
        "gpus": workload.total_gpus,
    }
    audit.record(principal, "experiment.create", experiment.key, experiment.project, new=summary)
    signals.state_changed.send(Experiment, experiment=experiment, previous_state="")
    enqueue_experiments([experiment.key])
    return experiment


def _starting_checkpoints(project: Scope, config: ExperimentConfig) -> list[Checkpoint]:
    """The checkpoints of a warm start, which must belong to the same project."""
    searcher = config.file.searcher
    if searcher.source_checkpoint_uuid:
        field = "source_checkpoint_uuid"
        key = searcher.source_checkpoint_uuid
        checkpoints = list(Checkpoint.objects.kept().filter(run__workload__project=project, key=key.lower()))
    elif searcher.source_trial_id:
        field = "source_trial_id"
        key = searcher.source_trial_id
        run = Run.objects.filter(key=key.lower(), workload__project=project).first()
        checkpoints = checkpoints_to_restore(run) if run else []
    else:
        return []
    if not checkpoints:
        advice = "Give an id from this portal: Determined's own mean nothing here."
        raise Invalid.at(f"searcher.{field}", f"{quoted(key)} leads to no checkpoint of {project.name}. {advice}")
    return checkpoints
