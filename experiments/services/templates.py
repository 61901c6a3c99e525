"""Translates an experiment's file into its template: the workload file that all its trials share."""

import math
from collections.abc import Iterator
from random import Random
from typing import Any

from experiments.models import Experiment
from turnwell.errors import FieldErrors, Invalid, errors_under, quoted
from turnwell.experiments.config import ExperimentConfig
from turnwell.experiments.sections import for_device
from turnwell.labels import parse_key, parse_value
from turnwell.overlays import apply_overlay, lowercase_keys
from workloads.models import DataSource, Environment, Workload
from workloads.selectors.workload_files import document_of
from workloads.services.workload_builder import ProjectWorkloadBuilder, WorkloadBuilder
from workloads.specs.arrays import ARRAY_FIELDS
from workloads.specs.workloads import PartialWorkload
from workloads.storage.pins import pinned_fields, resolve_pins

DEFAULT_ENVIRONMENT = "default"

# The fields of a workload that an experiment's file has its own names for.
EXPERIMENT_FIELD_NAMES = {
    "project": "project",
    "name": "name",
    "command": "entrypoint",
    "script": "entrypoint",
    "args": "entrypoint",
    "pool": "resources.resource_pool",
    "workers": "resources.slots_per_trial",
    "resources.gpus": "resources.slots_per_trial",
    "image": "environment.image",
    "max_restarts": "max_restarts",
    "code": "code",
}
NOT_FOR_TRIALS = (
    *("kind", "framework", "launcher", "tool", "port", "idle_timeout", "share"),
    *("resume_from", "after", "inputs"),
)


def build_template(
    builder: WorkloadBuilder, project: str, config: ExperimentConfig, code: str | None, warnings: list[str]
) -> dict[str, Any]:
    """Copies the environment and the preset into the template, and appends to `warnings`."""
    project_builder = builder.for_project(project)
    document = _requested_workload(project_builder, config, warnings) | {
        "project": project_builder.project.name,
        "code": code,
    }
    document["command"] = config.entrypoint.argv(config.space.draw(Random(0)))
    failure = None
    for workers in _worker_counts(project_builder, config):
        is_spread = workers > 1 or config.entrypoint.starts_ranks or document.get("processes")
        shape = {"workers": workers, "framework": "torch" if is_spread else None}
        try:
            resources = {"gpus": _gpus_per_worker(config, document, workers)}
            workload = builder.build(apply_overlay(document, shape | {"resources": resources}))
        except Invalid as invalid:
            failure = failure or invalid
        else:
            warnings.extend(workload.notices)
            return _template_of(workload)
    assert failure
    raise Invalid({_experiment_field_path(path, config): messages for path, messages in failure.errors.items()})


def _gpus_per_worker(config: ExperimentConfig, document: dict[str, Any], workers: int) -> float | None:
    """None leaves it to `gpu_memory`, for a file that names that and no slots."""
    resources = config.file.resources
    if "slots_per_trial" not in resources.model_fields_set and document.get("resources", {}).get("gpu_memory"):
        return None
    return config.slots // workers if workers > 1 else resources.slots_per_trial


def _template_of(workload: Workload) -> dict[str, Any]:
    shared = {key: value for key, value in document_of(workload).items() if key not in ("name", "command")}
    # Qualify a bare name, so that a personal credential that is created later cannot take its place.
    for index, written in enumerate(shared.get("credentials", [])):
        if "." not in written:
            shared["credentials"][index] = workload.credential_references[index]
    return shared


def pinned_template(experiment: Experiment) -> dict[str, Any]:
    """The template with the data sources and credentials of the first trial, even if others have their names now."""
    has_references = experiment.template.keys() & {"data", "checkpoints", "credentials"}
    if not (has_references and experiment.pk):
        return dict(experiment.template)
    first = Workload.objects.filter(as_trial__experiment=experiment).order_by("pk").first()
    return dict(experiment.template) | (pinned_fields(first) if first else {})


def trial_request(experiment: Experiment) -> dict[str, Any]:
    """The workload file that the next trial starts from. It leaves the pool open if the experiment's file does."""
    request = resolve_pins(pinned_template(experiment), experiment.project, experiment.requester)
    if not experiment.config.file.resources.resource_pool:
        del request["pool"]
    return request


def restrict_to_approved_pools(
    project_builder: ProjectWorkloadBuilder, experiment: Experiment, workload: Workload
) -> None:
    """A trial requests no approval. The experiment's approval covers the pools of the template, and no others."""
    needing_approval = {name for scope in project_builder.policy.scopes for name in scope.approval_pools}
    unapproved = needing_approval - set(experiment.template["pool"])
    pools = {pool.pk: pool for pool in project_builder.pools.values()}
    allowed = [pool_id for pool_id in workload.pool_ids if pools[pool_id].name not in unapproved]
    if not allowed:
        advice = "Fork the experiment to ask for that."
        raise Invalid.at("pool", f"Only pool {workload.pool.name} could run it, and that needs approval. {advice}")
    workload.pool = pools[allowed[0]]
    workload.pool_ids = allowed


def _requested_workload(
    project_builder: ProjectWorkloadBuilder, config: ExperimentConfig, warnings: list[str]
) -> dict[str, Any]:
    file = config.file
    extra = _turnwell_section(config)
    image = for_device(file.environment.image, config.slots)
    variables = for_device(file.environment.environment_variables, config.slots)
    if image and extra.get("environment"):
        warnings.append("environment.image is ignored: turnwell.environment names what to run in.")
    document: dict[str, Any] = {
        "image": image,
        "env": dict(assignment.split("=", 1) for assignment in variables or []),
        "max_restarts": file.max_restarts,
        "resources": {},
        "labels": _labels_of_tags(file.labels, warnings),
    }
    if file.resources.resource_pool:
        try:
            document["pool"] = project_builder.pool(file.resources.resource_pool).name
        except Invalid as invalid:
            raise Invalid.at("resources.resource_pool", invalid.errors["pool"][0]) from None
    has_default = Environment.objects.usable_in(project_builder.project).called(DEFAULT_ENVIRONMENT).exists()
    if has_default and not image:
        document["environment"] = DEFAULT_ENVIRONMENT
    if file.checkpoint_storage.type == "s3" and "checkpoints" not in extra:
        buckets = DataSource.objects.usable_in(project_builder.project).filter(
            kind=DataSource.Kind.BUCKET, read_only=False
        )
        source = buckets.filter(bucket=file.checkpoint_storage.bucket).first()
        if source:
            document["checkpoints"] = source.exact_name
        else:
            warnings.append(
                "checkpoint_storage.bucket is ignored: it is not one of the project's data sources, so checkpoints go "
                "to the portal's storage."
            )
    return apply_overlay(document, extra)


def _labels_of_tags(tags: list[str], warnings: list[str]) -> dict[str, str]:
    """Determined allows any text in a tag, so one that cannot be a label refuses nothing."""
    labels = {}
    for tag in filter(None, tags):
        key, equals, value = tag.partition("=")
        try:
            labels[parse_key(key)] = parse_value(value) if equals else "true"
        except ValueError as error:
            warnings.append(f"labels: the trials do not get {quoted(tag)}. {error}")
    return labels


def _turnwell_section(config: ExperimentConfig) -> dict[str, Any]:
    with errors_under("turnwell"):
        given = PartialWorkload.parse(config.file.turnwell)
    problems = FieldErrors()
    for field in sorted(given.model_fields_set):
        if field in (*NOT_FOR_TRIALS, *ARRAY_FIELDS) or field in EXPERIMENT_FIELD_NAMES:
            advice = (
                f"Set {EXPERIMENT_FIELD_NAMES[field]} instead."
                if field in EXPERIMENT_FIELD_NAMES
                else "A trial has no such field."
            )
            problems.add(f"turnwell.{field}", advice)
    if given.resources.gpus is not None:
        problems.add("turnwell.resources.gpus", "Set resources.slots_per_trial instead.")
    problems.raise_if_any()
    extra = {key: value for key, value in lowercase_keys(config.file.turnwell).items() if value is not None}
    return extra | ({"resources": given.resources.model_dump(exclude_none=True)} if "resources" in extra else {})


def _worker_counts(project_builder: ProjectWorkloadBuilder, config: ExperimentConfig) -> Iterator[int]:
    """For every size of node, the largest first: the fewest equal workers that hold a trial's GPUs."""
    slots = config.slots
    resources = config.file.resources
    pools = (
        [project_builder.pool(resources.resource_pool)] if resources.resource_pool else project_builder.pools.values()
    )
    sizes = sorted({project_builder.state(pool).shapes.largest.gpus for pool in pools} - {0}, reverse=True)
    counts = dict.fromkeys(max(1, math.ceil(slots / size)) for size in sizes) or {1: None}
    even = [count for count in counts if slots % count == 0 and (count == 1 or not resources.is_single_node)]
    if not even:
        size = sizes[0]
        spread = f", or for whole nodes, such as {slots // size * size} or {(slots // size + 1) * size}"
        cause = "is_single_node keeps them on one" if resources.is_single_node else "they cannot be shared out evenly"
        advice = f"Ask for {size} or fewer{'' if resources.is_single_node else spread}."
        raise Invalid.at("resources.slots_per_trial", f"A node has {size} GPUs, not {slots}, and {cause}. {advice}")
    yield from even


def _experiment_field_path(path: str, config: ExperimentConfig) -> str:
    """Where in the experiment's file to report an error about the workload's field `path`."""
    if path.partition(".")[0] == "env" and "env" not in lowercase_keys(config.file.turnwell):
        return "environment.environment_variables"
    return (
        EXPERIMENT_FIELD_NAMES.get(path)
        or EXPERIMENT_FIELD_NAMES.get(path.partition(".")[0])
        or (path and f"turnwell.{path}")
    )
