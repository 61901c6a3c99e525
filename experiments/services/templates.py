"""From an experiment's file to the workload file that its trials share."""

from collections.abc import Iterator
from random import Random
from typing import Any

from experiments.models import Experiment
from turnwell.errors import FieldErrors, Invalid, errors_under
from turnwell.experiments.config import ExperimentConfig
from turnwell.experiments.sections import for_device
from turnwell.overlays import apply_overlay, lowercase_keys
from workloads.models import DataSource, Environment, Workload
from workloads.selectors.workload_files import document_of
from workloads.services.workload_builder import ProjectWorkloadBuilder, WorkloadBuilder
from workloads.specs.workloads import PartialWorkload
from workloads.storage.pins import pinned_fields, resolve_pins

DEFAULT_ENVIRONMENT = "default"

# The fields of a workload that an experiment's file has its own names for.
OWN_NAMES = {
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
NOT_FOR_TRIALS = "kind", "framework", "launcher", "tool", "port", "idle_timeout", "share", "resume_from"


def template_for(
    intake: WorkloadBuilder, project: str, config: ExperimentConfig, code: str | None, warnings: list[str]
) -> dict[str, Any]:
    """With its environment and preset copied in."""
    own = intake.project(project)
    document = _asked(own, config, warnings) | {"project": own.project.name, "code": code}
    document["command"] = config.entrypoint.argv(config.space.draw(Random(0)))
    failure = None
    for workers in _worker_counts(own, config):
        is_spread = workers > 1 or config.entrypoint.launcher == "torch_distributed" or document.get("processes")
        shape = {"workers": workers, "framework": "torch" if is_spread else None}
        try:
            workload = intake.workload(
                apply_overlay(document, shape | {"resources": {"gpus": config.slots // workers}})
            )
        except Invalid as invalid:
            failure = failure or invalid
        else:
            return _shared_by_trials(workload)
    assert failure
    raise Invalid({_in_its_words(path, config): messages for path, messages in failure.errors.items()})


def _shared_by_trials(workload: Workload) -> dict[str, Any]:
    shared = {key: value for key, value in document_of(workload).items() if key not in ("name", "command")}
    # A bare name says whether it is personal, so that a personal credential that is made later takes nothing over.
    for index, written in enumerate(shared.get("credentials", [])):
        if "." not in written:
            shared["credentials"][index] = workload.credential_references[index]
    return shared


def pinned_template(experiment: Experiment) -> dict[str, Any]:
    """With the data sources and credentials that its first trial got, whatever has been given their names since."""
    names_any = experiment.template.keys() & {"data", "checkpoints", "credentials"}
    if not (names_any and experiment.pk):
        return dict(experiment.template)
    first = Workload.objects.filter(as_trial__experiment=experiment).order_by("pk").first()
    return dict(experiment.template) | (pinned_fields(first) if first else {})


def trial_request(experiment: Experiment) -> dict[str, Any]:
    """The workload file that its next trial starts from. It leaves the pool open if the experiment's file does."""
    request = resolve_pins(pinned_template(experiment), experiment.project, experiment.requester)
    if not experiment.config.file.resources.resource_pool:
        del request["pool"]
    return request


def keep_to_approved_pools(own: ProjectWorkloadBuilder, experiment: Experiment, workload: Workload) -> None:
    """A trial asks for no approval of its own. Its experiment's covers the pools of the template, and no others."""
    guarded = {name for scope in own.policy.scopes for name in scope.approval_pools}
    unapproved = guarded - set(experiment.template["pool"])
    pools = {pool.pk: pool for pool in own.pools.values()}
    allowed = [pool_id for pool_id in workload.pool_ids if pools[pool_id].name not in unapproved]
    if not allowed:
        advice = "Fork the experiment to ask for that."
        raise Invalid.at("pool", f"Only pool {workload.pool.name} could run it, and that needs approval. {advice}")
    workload.pool = pools[allowed[0]]
    workload.pool_ids = allowed


def _asked(own: ProjectWorkloadBuilder, config: ExperimentConfig, warnings: list[str]) -> dict[str, Any]:
    file, extra = config.file, _extra(config)
    image = for_device(file.environment.image, config.slots)
    variables = for_device(file.environment.environment_variables, config.slots)
    if image and extra.get("environment"):
        warnings.append("environment.image is ignored: turnwell.environment names what to run in.")
    document: dict[str, Any] = {
        "image": image,
        "env": dict(each.split("=", 1) for each in variables or []),
        "max_restarts": file.max_restarts,
        "resources": {},
    }
    if file.resources.resource_pool:
        try:
            document["pool"] = own.pool(file.resources.resource_pool).name
        except Invalid as invalid:
            raise Invalid.at("resources.resource_pool", invalid.errors["pool"][0]) from None
    has_default = Environment.objects.usable_in(own.project).called(DEFAULT_ENVIRONMENT).exists()
    if has_default and not image:
        document["environment"] = DEFAULT_ENVIRONMENT
    if file.checkpoint_storage.type == "s3" and "checkpoints" not in extra:
        buckets = DataSource.objects.usable_in(own.project).filter(kind=DataSource.Kind.BUCKET, read_only=False)
        if source := buckets.filter(bucket=file.checkpoint_storage.bucket).first():
            document["checkpoints"] = source.exact_name
        else:
            warnings.append(
                "checkpoint_storage.bucket is ignored: it is not one of the project's data sources, so checkpoints go "
                "to the portal's storage."
            )
    return apply_overlay(document, extra)


def _extra(config: ExperimentConfig) -> dict[str, Any]:
    with errors_under("turnwell"):
        given = PartialWorkload.parse(config.file.turnwell)
    problems = FieldErrors()
    for field in sorted(given.model_fields_set):
        if field in NOT_FOR_TRIALS or field in OWN_NAMES:
            advice = f"Set {OWN_NAMES[field]} instead." if field in OWN_NAMES else "A trial has no such field."
            problems.add(f"turnwell.{field}", advice)
    if given.resources.gpus is not None:
        problems.add("turnwell.resources.gpus", "Set resources.slots_per_trial instead.")
    problems.raise_if_any()
    extra = {key: value for key, value in lowercase_keys(config.file.turnwell).items() if value is not None}
    return extra | ({"resources": given.resources.model_dump(exclude_none=True)} if "resources" in extra else {})


def _worker_counts(own: ProjectWorkloadBuilder, config: ExperimentConfig) -> Iterator[int]:
    """The fewest workers of equal size that hold its slots, for each size of node, the largest first."""
    slots, resources = config.slots, config.file.resources
    pools = [own.pool(resources.resource_pool)] if resources.resource_pool else own.pools.values()
    sizes = sorted({own.state(pool).shapes.largest.gpus for pool in pools} - {0}, reverse=True)
    counts = dict.fromkeys(max(1, -(-slots // size)) for size in sizes) or {1: None}
    even = [count for count in counts if slots % count == 0 and (count == 1 or not resources.is_single_node)]
    if not even:
        size = sizes[0]
        spread = f", or for whole nodes, such as {slots // size * size} or {(slots // size + 1) * size}"
        cause = "is_single_node keeps them on one" if resources.is_single_node else "they cannot be shared out evenly"
        advice = f"Ask for {size} or fewer{'' if resources.is_single_node else spread}."
        raise Invalid.at("resources.slots_per_trial", f"A node has {size} GPUs, not {slots}, and {cause}. {advice}")
    yield from even


def _in_its_words(path: str, config: ExperimentConfig) -> str:
    if path.partition(".")[0] == "env" and "env" not in lowercase_keys(config.file.turnwell):
        return "environment.environment_variables"
    return OWN_NAMES.get(path) or OWN_NAMES.get(path.partition(".")[0]) or (path and f"turnwell.{path}")
