"""Makes pods that their namespace will admit.

A namespace's rules are remembered, so that most launches make no call for them. Each Job records the rules that it was
made for. If its pods are refused and the rules have changed since, the attempt is tried again rather than failed.
"""

import time
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from quotas.scheduler.extras import DISK
from workloads.backends.kubernetes import manifests
from workloads.backends.kubernetes.api import Json, KubernetesApi
from workloads.backends.kubernetes.container_sizes import PodGroup, Size, fit_pods, running_containers, size_of
from workloads.backends.kubernetes.meshes import with_mesh_settings
from workloads.backends.kubernetes.names import (
    ATTEMPT_LABEL,
    RULES_ANNOTATION,
    SHARED_GPU_LABEL,
    WORKLOAD_LABEL,
    collection_path,
)
from workloads.backends.kubernetes.namespace_rules import CPU, MEMORY, NamespaceRules, read_rules
from workloads.backends.kubernetes.namespaces import Namespaces
from workloads.backends.kubernetes.refusals import refusal_from
from workloads.backends.kubernetes.reservation_manifests import reservation_job, room_of
from workloads.backends.plans import AttemptPlan
from workloads.backends.protocol import BackendError, Denied, FailureReason, Phase, Rejected, WorkerStatus

CACHE_SECONDS = 300
_RETRY_SECONDS = 30  # after a dry run that gave no answer
_UNREAD_RULES_ADVICE = "The portal may not read the namespace's rules. Apply deploy/rbac.yaml, or upgrade the chart"


class AttemptJobs(NamedTuple):
    plan: AttemptPlan  # says who chooses the pods' ids, if the namespace had to decide that
    workers: Json
    launcher: Json | None
    reservation: Json | None


class _Additions(NamedTuple):
    """The sums of the sidecars that webhooks inject into a pod, by resource."""

    sizes: Mapping[str, Size]
    expires_at: float


@dataclass(frozen=True)
class _Remembered:
    rules: NamespaceRules
    read_at: float
    additions: dict[str, _Additions] = field(default_factory=dict)  # by `_injection_key`


class Admission:
    def __init__(self, api: KubernetesApi, installation: str, namespaces: Namespaces) -> None:
        self.api = api
        self.installation = installation
        self.namespaces = namespaces
        self._remembered: dict[str, _Remembered] = {}  # by namespace

    def jobs_for(self, plan: AttemptPlan) -> AttemptJobs:
        """Raises `Rejected` if the namespace could never admit the attempt's pods."""
        asked_at = time.monotonic()
        remembered = self._recall(plan.namespace, since=asked_at if plan.inputs.rereads_rules else None)
        try:
            return self._sized_jobs(plan, remembered)
        except Rejected:
            # An administrator may just have loosened the rule.
            return self._sized_jobs(plan, self._recall(plan.namespace, since=asked_at))

    def pod_template(self, plan: AttemptPlan) -> Json:
        """For a dry run. It is made for the namespace's rules as they are now."""
        return self._build_jobs(plan, read_rules(self.api, plan.namespace), added={}).workers["spec"]["template"]

    def refusal_of(self, plan: AttemptPlan) -> str:
        """Why the namespace refuses the plan's pod for good, by a dry run. Empty if it may admit it."""
        rules = read_rules(self.api, plan.namespace)
        try:
            job = self._build_jobs(plan, rules, added={}).workers
        except Rejected as error:
            return str(error)
        try:
            self._dry_run(job)
        except (Denied, Rejected) as error:
            refusal = refusal_from(str(error), namespace=plan.namespace, subject="a workload's pod")
            # A pod that could not be sized may be refused for that alone.
            return str(refusal) if isinstance(refusal, Rejected) and rules.is_complete else ""
        return ""

    def review_refusal(self, job: Json, refused: WorkerStatus) -> WorkerStatus:
        """`refused` says that the Job's pods are refused for good. That stands only if the rules are still the same."""
        rules = self._recall(job["metadata"]["namespace"], since=time.monotonic()).rules
        if not rules.is_complete:
            return replace(refused, message=f"{refused.message}. {_UNREAD_RULES_ADVICE}")
        return WorkerStatus(Phase.PENDING, FailureReason.OUTDATED) if is_outdated(job, rules) else refused

    def _recall(self, namespace: str, *, since: float | None) -> _Remembered:
        """Reads the rules, unless they were read after `since` or, without that, lately."""
        oldest = time.monotonic() - CACHE_SECONDS if since is None else since
        with self.namespaces.taking_turns(namespace):
            remembered = self._remembered.get(namespace)
            if not remembered or remembered.read_at < oldest:
                read_at = time.monotonic()
                remembered = _Remembered(read_rules(self.api, namespace), read_at)
                self._remembered[namespace] = remembered
            return remembered

    def _sized_jobs(self, plan: AttemptPlan, remembered: _Remembered) -> AttemptJobs:
        jobs = self._build_jobs(plan, remembered.rules, added={})
        key = _injection_key(jobs.workers["spec"]["template"])
        with self.namespaces.taking_turns(plan.namespace):
            additions = remembered.additions.get(key)
            if not additions or additions.expires_at < time.monotonic():
                additions = self._find_additions(jobs.workers)
                remembered.additions[key] = additions
        return self._build_jobs(plan, remembered.rules, additions.sizes) if additions.sizes else jobs

    def _build_jobs(self, plan: AttemptPlan, rules: NamespaceRules, added: Mapping[str, Size]) -> AttemptJobs:
        if plan.platform_sets_ids is None:
            plan = replace(plan, platform_sets_ids=rules.assigns_ids)
        workers = manifests.worker_job(self.installation, plan)
        launcher = manifests.launcher_job(self.installation, plan) if plan.launcher else None
        for job in filter(None, [workers, launcher]):
            template = job["spec"]["template"]
            template["metadata"] = with_mesh_settings(template["metadata"])
            record_rules(job, rules)
        reservation = None
        if plan.has_reservation_pod:
            reservation = reservation_job(self.installation, plan, rules)
            record_rules(reservation, rules)
            added = dict(added)
            for resource, request in room_of(reservation, plan.pod_settings.overhead).items():
                size = added.get(resource, Size())
                added[resource] = Size(size.request + request, size.limit)
        if rules.limit_ranges or rules.quotas or added:
            groups = [_pod_group(plan, workers, count=plan.workers, prefix="resources")]
            if launcher:
                groups.append(_pod_group(plan, launcher, count=1, prefix="launcher.resources"))
            fit_pods(groups, rules, added)
        return AttemptJobs(plan, workers, launcher, reservation)

    def _find_additions(self, job: Json) -> _Additions:
        """A refusal is left to the Job, whose controller asks under another account."""
        try:
            admitted = self._dry_run(job)["spec"]
        except BackendError:
            return _Additions({}, expires_at=time.monotonic() + _RETRY_SECONDS)
        own_names = {container["name"] for container in running_containers(job["spec"]["template"]["spec"])}
        injected = [container for container in running_containers(admitted) if container["name"] not in own_names]
        additions = {}
        for resource in CPU, MEMORY, DISK:
            sizes = [size_of(container, resource) for container in injected]
            total = Size(sum(size.request for size in sizes), sum(size.limit for size in sizes))
            if any(total):
                additions[resource] = total
        return _Additions(additions, expires_at=time.monotonic() + CACHE_SECONDS)

    def _dry_run(self, job: Json) -> Json:
        template = job["spec"]["template"]
        metadata = template["metadata"] | {"generateName": f"{job['metadata']['name']}-"}
        pod = {"metadata": metadata, "spec": template["spec"]}
        return self.api.call("POST", collection_path("pods", job["metadata"]["namespace"]), pod, dryRun="All")


def record_rules(job: Json, rules: NamespaceRules) -> None:
    digest = rules.digest
    if digest:
        job["metadata"]["annotations"] = job["metadata"].get("annotations", {}) | {RULES_ANNOTATION: digest}


def is_outdated(job: Json, rules: NamespaceRules) -> bool:
    return rules.digest != job["metadata"].get("annotations", {}).get(RULES_ANNOTATION, "")


def _pod_group(plan: AttemptPlan, job: Json, *, count: int, prefix: str) -> PodGroup:
    names = {CPU: "cpu", MEMORY: "memory", DISK: "disk", plan.gpu_resource: "gpus"}
    fields = {resource: f"{prefix}.{name}" for resource, name in names.items()}
    defaulted = [resource for resource, name in fields.items() if name in plan.inputs.defaulted_fields]
    return PodGroup(job["spec"]["template"]["spec"], count, fields, defaulted)


def _injection_key(template: Json) -> str:
    """Pods that agree in this are taken to get the same additions."""
    metadata = template["metadata"]
    own_labels = WORKLOAD_LABEL, ATTEMPT_LABEL, SHARED_GPU_LABEL
    labels = {key: value for key, value in metadata["labels"].items() if key not in own_labels}
    return repr((labels, metadata["annotations"]))
