"""Forks an experiment: a new search with the same file and code, and some changes."""

from copy import deepcopy
from typing import Any

from experiments.models import Experiment
from experiments.services.creation import create_experiment
from experiments.services.experiment_files import SECRETS_MASK, find_section, parse_document
from experiments.specs.experiments import ExperimentSpec, ForkSpec
from tenants.auth.contents import require_contents
from tenants.auth.principal import Principal
from tenants.models.renaming import Renamable
from turnwell.errors import Invalid
from turnwell.experiments.config import apply_changes, secrets_key


def fork_experiment(principal: Principal, original: Experiment, spec: ForkSpec) -> Experiment:
    return create_experiment(principal, spec_for_fork(principal, original, spec, is_whole=False), original)


def spec_for_fork(principal: Principal, original: Experiment, spec: ForkSpec, *, is_whole: bool) -> ExperimentSpec:
    """With `is_whole`, `spec` has the fork's entire file and its code. Otherwise it holds only the changes."""
    require_contents(principal, original.project)  # or a fork in another project would copy its variables there
    changes = parse_document(spec.config)
    document = deepcopy(changes) if is_whole else apply_changes(document_with_current_names(original), changes)
    data = find_section(document, "data")
    key = secrets_key(data)
    if data.get(key) == SECRETS_MASK:
        if principal.account != original.requester:
            raise Invalid.at("data.secrets", f"These are {original.requester.name}'s. Give your own, or null.")
        data[key] = original.secrets()
    code = spec.code or (original.code.key if original.code and not is_whole else None)
    return ExperimentSpec(config=document, project=spec.project or original.project.name, code=code)


def document_with_current_names(experiment: Experiment) -> dict[str, Any]:
    """The experiment's file with the current names of its project and pool, since others may have taken the old."""
    document = experiment.document
    _follow_rename(document, "project", experiment.project)
    _follow_rename(find_section(document, "resources"), "resource_pool", experiment.first_workload().pool)
    return document


def _follow_rename(section: dict[str, Any], field: str, row: Renamable) -> None:
    former_names = {name.lower() for name in row.former_names}
    for key, value in section.items():
        if key.strip().lower() == field and str(value).strip().lower() in former_names:
            section[key] = row.name
