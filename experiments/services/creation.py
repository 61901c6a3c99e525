"""Creating an experiment, or a fork of one."""

import json
import secrets
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from django.utils import timezone

from core.crypto import encrypt
from core.db import locks
from experiments import signals
from experiments.controller.trials import add_trial, workload_for
from experiments.models import Experiment
from experiments.search import search_for
from experiments.search.base import Proposal
from experiments.services.enqueueing import enqueue_experiments
from experiments.services.templates import template_for
from experiments.specs.experiments import ExperimentSpec, ForkSpec
from quotas.rules.policies import Policy
from tenants.auth.contents import require_contents
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.models.renaming import Renamable
from tenants.services import audit
from tenants.services.dependents import lock_for_new_dependents
from turnwell.documents import SERVER_LIMITS, read_document
from turnwell.errors import Invalid, errors_under, quoted
from turnwell.experiments.config import ExperimentConfig, changed, secrets_key
from turnwell.schema import MAX_TEXT
from workloads.approvals.rules import ask_approval
from workloads.lifecycle.warnings import warnings_for
from workloads.models import Checkpoint, Run, Workload
from workloads.services.submission import once
from workloads.services.workload_builder import WorkloadBuilder
from workloads.specs.states import State
from workloads.storage.runs import checkpoints_to_restore, lock_checkpoints

MASK = "********"
# Turnwell ignores these, and they can hold keys.
_NEVER_SAVED = {
    "": ("data_layer", "integrations", "security", "tensorboard_storage"),
    "environment": ("registry_auth", "pod_spec"),
    "checkpoint_storage": ("access_key", "secret_key", "connection_string", "credential"),
}


@dataclass(frozen=True)
class Draft:
    """An experiment that has passed every check. Nothing of it is saved."""

    experiment: Experiment
    proposal: Proposal
    workload: Workload  # its first trial's
    start: list[Checkpoint]


def draft(principal: Principal, entry: ExperimentSpec) -> Draft:
    assert principal.account
    config = ExperimentConfig.parse(document := as_document(entry.config))
    if config.obstacles:
        raise Invalid(config.obstacles)
    if not (name := entry.project or config.file.project):
        raise Invalid.at("project", "Name the project that it is for.")
    intake, warnings = WorkloadBuilder(principal), list(config.warnings)
    project = intake.project(name).project
    if config.file.project and config.file.project.lower() != project.name.lower():
        warnings.append(f"project is ignored: this experiment is for {project.name}, as was asked.")
    kept, hidden = _without_secrets(document)
    seed = config.file.reproducibility.experiment_seed
    experiment = Experiment(
        name=config.name,
        project=project,
        requester=principal.account,
        settings=json.dumps(kept),
        secrets_sealed=encrypt(json.dumps(hidden)) if hidden else "",
        template=template_for(intake, project.name, config, entry.code, warnings),
        seed=secrets.randbelow(2**31) if seed is None else seed,
        searcher=config.file.searcher.name,
        metric=config.method.metric,
        smaller_is_better=config.method.smaller_is_better,
        size=config.method.trials,
    )
    proposal = search_for(config, experiment.seed, experiment.search).propose(list)
    assert proposal
    workload = workload_for(intake, experiment, proposal)
    ask_approval(workload, Policy.for_scope(project).scopes)
    experiment.code, experiment.warnings = workload.code, warnings + warnings_for(workload)
    return Draft(experiment, proposal, workload, _start(project, config))


def create(
    principal: Principal, entry: ExperimentSpec, forked_from: Experiment | None = None, idempotency_key: str = ""
) -> Experiment:
    [first] = once(principal, idempotency_key, entry.model_dump(), lambda: [_create(principal, entry, forked_from)])
    return Experiment.objects.get(trials__workload=first)


def _create(principal: Principal, entry: ExperimentSpec, forked_from: Experiment | None) -> Workload:
    """Returns its first trial's."""
    locks.lock(locks.SITE, shared=True)
    lock_for_new_dependents()
    made = draft(principal, entry)
    experiment, workload = made.experiment, made.workload
    experiment.state = State.AWAITING_APPROVAL if workload.approval_scope else State.QUEUED
    experiment.forked_from, experiment.check_at = forked_from, timezone.now()
    experiment.save()
    for run in {checkpoint.run for checkpoint in made.start}:
        lock_checkpoints(run)
    experiment.start.set(made.start)
    add_trial(WorkloadBuilder(principal), experiment, made.proposal, workload, made.start)
    experiment.reason = workload.reason
    experiment.save(update_fields=["reason"])
    size = {"trials": experiment.size, "at_once": experiment.config.method.at_once, "gpus": workload.total_gpus}
    facts = {"name": experiment.name, "searcher": experiment.searcher, **size}
    audit.record(principal, "experiment.create", experiment.key, experiment.project, new=facts)
    signals.state_changed.send(Experiment, experiment=experiment, previous_state="")
    enqueue_experiments([experiment.key])
    return workload


def fork(principal: Principal, original: Experiment, entry: ForkSpec) -> Experiment:
    """A new search with the same settings and code, but for what `entry` changes."""
    return create(principal, forked(principal, original, entry, is_whole=False), original)


def forked(principal: Principal, original: Experiment, entry: ForkSpec, *, is_whole: bool) -> ExperimentSpec:
    require_contents(principal, original.project)  # or a fork in another project would copy its variables there
    changes = as_document(entry.config)
    document = deepcopy(changes) if is_whole else changed(with_present_names(original), changes)
    data = _section(document, "data")
    if data.get(name := secrets_key(data)) == MASK:
        if principal.account != original.requester:
            raise Invalid.at("data.secrets", f"These are {original.requester.name}'s. Give your own, or null.")
        data[name] = original.secrets()
    code = entry.code or (original.code.key if original.code else None)
    return ExperimentSpec(config=document, project=entry.project or original.project.name, code=code)


def with_present_names(experiment: Experiment) -> dict[str, Any]:
    """Its file, naming its project and its pool as they are called now, even if others have taken the old names."""
    document = experiment.document
    _follow_rename(document, "project", experiment.project)
    _follow_rename(_section(document, "resources"), "resource_pool", experiment.first_workload().pool)
    return document


def _follow_rename(section: dict[str, Any], field: str, row: Renamable) -> None:
    former_names = {name.lower() for name in row.former_names}
    for key, value in section.items():
        if key.strip().lower() == field and str(value).strip().lower() in former_names:
            section[key] = row.name


def as_document(config: object) -> dict[str, Any]:
    with errors_under("config"):
        if isinstance(config, str):
            config = read_document(config.encode(errors="replace"), typed=True, limits=SERVER_LIMITS)
        if not isinstance(config, dict):
            raise Invalid.at("", "An experiment's file is a mapping, with lines like `entrypoint: python train.py`.")
        if len(json.dumps(config, default=str)) > 2 * MAX_TEXT:  # refused later anyway, after being copied and merged
            raise Invalid.at("", f"An experiment's settings can take {MAX_TEXT // 1024} KiB. Put data with its code.")
    return config


def _section(document: Mapping[str, Any], name: str) -> dict[str, Any]:
    found = next((value for key, value in document.items() if key.strip().lower() == name), None)
    return found if isinstance(found, dict) else {}


def _without_secrets(document: dict[str, Any]) -> tuple[dict[str, Any], Any]:
    kept = deepcopy(document)
    for name, keys in _NEVER_SAVED.items():
        section = _section(kept, name) if name else kept
        for key in [key for key in section if key.strip().lower() in keys]:
            del section[key]
    data = _section(kept, "data")
    if hidden := data.get(name := secrets_key(data)):
        data[name] = MASK
    return kept, hidden


def _start(project: Scope, config: ExperimentConfig) -> list[Checkpoint]:
    asked = config.file.searcher
    own = Checkpoint.objects.kept().filter(run__workload__project=project)
    if key := asked.source_checkpoint_uuid:
        field, found = "source_checkpoint_uuid", list(own.filter(key=key.lower()))
    elif key := asked.source_trial_id:
        run = Run.objects.filter(key=key.lower(), workload__project=project).first()
        field, found = "source_trial_id", checkpoints_to_restore(run) if run else []
    else:
        return []
    if not found:
        advice = "Give an id from this portal: Determined's own mean nothing here."
        raise Invalid.at(f"searcher.{field}", f"{quoted(key)} leads to no checkpoint of {project.name}. {advice}")
    return found
