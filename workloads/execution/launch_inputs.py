"""Resolves what an attempt is given at launch: its mounts, its home folder, its secrets, and where it stores files.

Access is checked again here, since a data source or a credential may have been withdrawn while the workload waited.
"""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property

from django.conf import settings
from django.db.models import Q
from django.utils import timezone
from django.utils.crypto import salted_hmac

from core.crypto import Undecryptable
from quotas.models import Node
from quotas.platforms.labels import GKE_METADATA_SERVER
from quotas.rules.pod_security import pod_security_levels
from quotas.specs.image_names import DOCKER_HUB, canonical_server, registry_of
from quotas.specs.service_accounts import KubernetesServiceAccountSpec
from tenants.services.ownership import RunAsResolver
from tenants.specs.accounts import RunAsSpec
from turnwell.quantities import WHOLE_GPU
from workloads.backends.gpu_limits import may_be_entrypoints_arguments, with_soft_limits
from workloads.backends.plans import (
    RAY,
    READ_WRITE_MANY,
    AttemptPlan,
    LaunchInputs,
    MountPlan,
    Repository,
    StoragePlan,
    VolumePlan,
    data_variable,
)
from workloads.backends.protocol import Denied, Rejected
from workloads.execution import bucket_variables
from workloads.execution.callback_trust import authorities_for_pods
from workloads.execution.data_sources import reconcile_data_source
from workloads.execution.homes import get_or_create_home
from workloads.execution.no_proxy import with_direct_calls
from workloads.execution.task_pins import inherit_pins
from workloads.execution.web_tools import tool_token
from workloads.lifecycle.attempt_tokens import attempt_token
from workloads.lifecycle.launch_overrides import launch_overrides_for
from workloads.models import Attempt, Credential, DataSource, Workload
from workloads.models.catalog import sets_up_in_entrypoint
from workloads.scheduling.node_constraints import is_reachable_from
from workloads.selectors.gpu_memory import gpu_memory_of
from workloads.selectors.inputs import why_inputs_are_withheld
from workloads.specs.states import Outcome
from workloads.storage.pins import bound_credential, mounted_source
from workloads.storage.restores import has_files_to_restore
from workloads.storage.runs import get_or_create_run
from workloads.storage.volume_plans import volume_plan

_MLFLOW_RETRIES = 9  # With these, MLflow's client outlasts a portal that is down for 8 minutes.


class LaunchBatchCache:
    """The rows that some attempts of one cluster need for their launch, read once for them all."""

    def __init__(self, attempts: Collection[Attempt]) -> None:
        self._projects = {attempt.workload.project for attempt in attempts}
        self._requesters = {attempt.workload.requester for attempt in attempts}
        cluster_id = next(iter(attempts)).cluster_id
        self._nodes = Node.objects.filter(
            cluster=cluster_id, name__in={name for attempt in attempts for name in attempt.nodes}
        )
        self.pod_security_levels = pod_security_levels({project.pk for project in self._projects}, cluster_id)
        self._run_as = None if settings.LOCAL_BACKEND else RunAsResolver(self._requesters, self._projects)

    def run_as(self, workload: Workload) -> RunAsSpec:
        return self._run_as.run_as(workload.requester, workload.project) if self._run_as else RunAsSpec()

    def credentials_for(self, workload: Workload) -> list[Credential]:
        """The same credentials as `Credential.objects.usable_by` gives, in order of use."""
        scope_ids = workload.project.lineage
        return [
            credential
            for credential in self._credentials
            if credential.scope_id in scope_ids and credential.owner_id in (None, workload.requester_id)
        ]

    def has_gke_metadata_server(self, plan: AttemptPlan) -> bool:
        """Whether all of the attempt's nodes have it. For a node yet to be added, only the pool's selector can say."""
        return plan.selector.get(GKE_METADATA_SERVER) == "true" or self._gke_metadata_nodes.issuperset(plan.nodes)

    @cached_property
    def _gke_metadata_nodes(self) -> set[str]:
        labels_by_node = self._nodes.values_list("name", "labels")
        return {name for name, labels in labels_by_node if labels.get(GKE_METADATA_SERVER) == "true"}

    @cached_property
    def _credentials(self) -> list[Credential]:
        scope_ids = {scope_id for project in self._projects for scope_id in project.lineage}
        is_usable = Q(owner=None) | Q(owner__in=self._requesters)
        return list(Credential.objects.filter(is_usable, scope__in=scope_ids).in_order_of_use())


@dataclass
class _Secrets:
    env: dict[str, str] = field(default_factory=dict)
    masked: list[tuple[str, str]] = field(default_factory=list)  # names and values to mask in the log
    config_files: dict[str, str] = field(default_factory=dict)

    def add(self, variables: dict[str, str]) -> None:
        self.env |= variables
        self.masked += variables.items()


def launch_inputs_for(plan: AttemptPlan, attempt: Attempt, batch: LaunchBatchCache | None = None) -> AttemptPlan:
    """Returns the plan with its `inputs` filled in. Raises `Rejected` or `Denied` if the attempt may not have them."""
    batch = batch or LaunchBatchCache([attempt])
    try:
        inputs = _resolve_inputs(attempt, batch)
        plan = replace(plan, inputs=inputs)
        if inputs.service_account and batch.has_gke_metadata_server(plan):
            # There GKE answers for the metadata service, with the pod's own identity and never the node's.
            plan = replace(plan, opens_metadata=True)
        if plan.pod_settings.driver_folder and _has_lacked_shell(attempt):
            plan = replace(plan, pod_settings=replace(plan.pod_settings, driver_folder=""))
        if plan.gpu_part < WHOLE_GPU:
            plan = with_soft_limits(plan, gpu_memory_of(attempt), can_wrap=_can_wrap(plan, attempt))
        if not plan.is_workspace:
            plan = _with_tracking(plan, attempt)
        return with_direct_calls(plan, _portal_url())
    except Undecryptable:
        raise Denied("one of its credentials cannot be decrypted, and must be set again") from None


def _portal_url() -> str:
    return settings.CALLBACK_URL or settings.PUBLIC_URL


def _resolve_inputs(attempt: Attempt, batch: LaunchBatchCache) -> LaunchInputs:
    workload = attempt.workload
    if workload.has_inputs:
        _require_inputs(workload)
    if workload.is_task:
        inherit_pins(workload)
    credentials = batch.credentials_for(workload)
    secrets = _Secrets()
    mounts = _resolve_mounts(workload, secrets)
    _add_credentials(workload, credentials, secrets)
    if workload.tool_port:
        secrets.add({"JUPYTER_TOKEN": tool_token(attempt)})
    if workload.framework == RAY:  # Ray runs code for whoever reaches its ports, and a NetworkPolicy may go unenforced
        secrets.env["RAY_AUTH_MODE"] = "token"
        secrets.add({"RAY_AUTH_TOKEN": salted_hmac("turnwell.ray", attempt.key, algorithm="sha256").hexdigest()})
    repositories = [mount.source for mount in mounts if isinstance(mount.source, Repository)]
    for repository in repositories:
        if "password" in repository.login:
            secrets.masked.append(("", repository.login["password"]))
    home = get_or_create_home(attempt) if workload.is_workspace and not workload.tensorboard_ids else None
    run_as = RunAsSpec() if attempt.cluster.ignores_run_as else batch.run_as(workload)
    service_account = workload.project.kubernetes_service_account
    return LaunchInputs(
        mounts=tuple(mounts),
        home=_prepare_volume(home) if home else None,
        home_owner_changed=bool(home) and _last_ran_as_another_user(workload, run_as),
        defaulted_fields=_defaulted_fields(workload),
        rereads_rules=_may_have_had_outdated_rules(attempt),
        secret_env=secrets.env,
        masked=tuple(secrets.masked),
        registry_logins=_registry_logins(credentials, _images(attempt, repositories)),
        namespace_security=batch.pod_security_levels[workload.project_id],
        run_as=run_as,
        storage=_storage_plan(attempt),
        pip=workload.pip,
        pip_pins=workload.pip_resolved,
        is_task=workload.is_task,
        config_files=secrets.config_files,
        service_account=KubernetesServiceAccountSpec.parse(service_account) if service_account else None,
    )


def _require_inputs(workload: Workload) -> None:
    if not settings.CALLBACK_URL:
        raise Rejected("its inputs cannot be fetched until an administrator sets TURNWELL_CALLBACK_URL")
    cause = why_inputs_are_withheld(workload)
    if cause:
        raise Rejected(cause)


def _defaulted_fields(workload: Workload) -> frozenset[str]:
    asked = {"resources.cpu": workload.cpu, "resources.memory": workload.memory, "resources.disk": workload.disk}
    if workload.launcher:
        asked |= {f"launcher.resources.{name}": workload.launcher.get(name) for name in ("cpu", "memory", "disk")}
    return frozenset(name for name, amount in asked.items() if amount is None)


def _can_wrap(plan: AttemptPlan, attempt: Attempt) -> bool:
    """Whether a shell can go before the command."""
    runs_any_command = sets_up_in_entrypoint(plan.image) or not may_be_entrypoints_arguments(plan)
    return runs_any_command and not _has_lacked_shell(attempt)


def _has_lacked_shell(attempt: Attempt) -> bool:
    return attempt.number > 1 and attempt.workload.attempts.filter(outcome=Outcome.NO_SHELL).exists()


def _may_have_had_outdated_rules(attempt: Attempt) -> bool:
    """Another process may have launched the last attempt. A newly injected sidecar shows as a lack of room."""
    if attempt.number == 1:
        return False
    outcomes = Outcome.RULES_CHANGED, Outcome.MISPLACED
    return attempt.workload.attempts.filter(number=attempt.number - 1, outcome__in=outcomes).exists()


def _resolve_mounts(workload: Workload, secrets: _Secrets) -> list[MountPlan]:
    """A bucket is not mounted. Its address and its keys are added to `secrets` instead."""
    mounts = []
    for mount in workload.mounts:
        source = mounted_source(workload.project, mount)
        if not source:
            raise Rejected(f"data source {mount.name} is no longer available in its project")
        if source.kind == DataSource.Kind.BUCKET:
            _add_bucket(source, secrets, has_identity=bool(workload.project.kubernetes_service_account))
            continue
        read_only = source.read_only or mount.read_only
        mounted = replace(_prepare_volume(source), read_only=read_only) if source.is_claim else None
        mounts.append(MountPlan(source.name, mount.path, mounted or _repository(workload, source), read_only))
    return mounts


def _repository(workload: Workload, source: DataSource) -> Repository:
    return Repository(
        url=source.repository,
        revision=source.revision,
        commit=workload.commits.get(source.name, ""),
        image=settings.GIT_IMAGE,
        login=source.credential.reveal() if source.credential else {},
    )


def _prepare_volume(source: DataSource) -> VolumePlan:
    if not source.is_bound:  # This attempt's pod may be what binds the claim, so the claim is checked often again.
        DataSource.objects.filter(pk=source.pk).update(changed_at=timezone.now())
    if not source.is_bound or settings.LOCAL_BACKEND:
        reconcile_data_source(source.pk)
    return volume_plan(source)


def _add_bucket(source: DataSource, secrets: _Secrets, *, has_identity: bool) -> None:
    variable = data_variable(source.name)
    if not secrets.env:  # The first bucket also gets the variables that AWS's tools read.
        secrets.env |= bucket_variables.aws_variables(source, has_identity=has_identity)
        secrets.config_files |= bucket_variables.aws_config_files(source)
    secrets.env |= bucket_variables.own_variables(variable, source)
    if source.credential:
        secrets.masked += bucket_variables.key_variables(variable, source.credential).items()


def _add_credentials(workload: Workload, usable: list[Credential], secrets: _Secrets) -> None:
    for binding in workload.credential_bindings:
        credential = bound_credential(binding, usable)
        if not credential:
            raise Rejected(f"credential {binding.name} is no longer available to its requester")
        if credential.kind == Credential.Kind.ENV:
            secrets.add(credential.reveal())
        elif credential.kind == Credential.Kind.S3:
            secrets.add(bucket_variables.key_variables("AWS", credential))
        else:
            raise Rejected(f"credential {binding.name} has become a login, which workloads are not shown")


def _images(attempt: Attempt, repositories: list[Repository]) -> list[str]:
    """Every image that the attempt's pods pull."""
    workload = attempt.workload
    images = [workload.image]
    if workload.launcher:
        images.append(workload.launcher["image"])
    images += [repository.image for repository in repositories]
    images.append(settings.HELPER_IMAGE)
    images += [sidecar["image"] for sidecar in attempt.pool.fabric.get("sidecars", [])]
    return images


def _registry_logins(credentials: list[Credential], images: list[str]) -> dict[str, dict[str, str]]:
    """A pod gets logins only for the registries that its images are on."""
    registries = [credential for credential in credentials if credential.kind == Credential.Kind.REGISTRY]
    logins = {}
    for server in map(registry_of, images):
        login = next((registry for registry in registries if canonical_server(registry.server) == server), None)
        if login:
            logins["https://index.docker.io/v1/" if server == DOCKER_HUB else server] = login.reveal()
    return logins


def _last_ran_as_another_user(workspace: Workload, run_as: RunAsSpec) -> bool:
    earlier = Attempt.objects.filter(workload__in=[workspace.pk, workspace.retry_of_id or 0]).exclude(started_at=None)
    last = earlier.order_by("pk").last()
    return last is not None and last.run_as.get("uid") != run_as.uid


def _storage_plan(attempt: Attempt) -> StoragePlan:
    workload = attempt.workload
    storage = StoragePlan(
        url=settings.CALLBACK_URL,
        authorities=authorities_for_pods(),
        token=attempt_token(attempt.key),
        attempt=attempt.number,
        has_inputs=workload.has_inputs,
        outputs=None if workload.outputs is None else tuple(workload.outputs),
        shows_event_files=bool(workload.tensorboard_ids),
        max_file_size=settings.MAX_UPLOAD_SIZE,
        max_output_size=settings.MAX_OUTPUT_SIZE,
    )
    may_inherit_files = workload.is_trial or workload.resume_from_id or (workload.is_workspace and workload.retry_of_id)
    if attempt.number == 1 and not workload.checkpoints and not may_inherit_files:
        return storage  # Most launches start with no files, and so need no query here.
    run = get_or_create_run(workload)
    storage = replace(storage, restores=bool(storage.url) and has_files_to_restore(run))
    if run.source and _can_mount_checkpoints(run.source, attempt):
        storage = replace(storage, volume=_prepare_volume(run.source), run_folder=run.folder)
    return storage


def _can_mount_checkpoints(source: DataSource, attempt: Attempt) -> bool:
    """Whether the checkpoint folder can lie on the volume itself. If not, the portal copies checkpoints there."""
    is_shareable = source.is_claim and source.access == READ_WRITE_MANY and source.state == DataSource.State.READY
    if not is_shareable or source.cluster_id != attempt.cluster_id or not source.is_writable:
        return False
    labels = dict(attempt.cluster.nodes.filter(name__in=attempt.nodes).values_list("name", "labels"))
    return all(is_reachable_from(source, node, labels.get(node, {})) for node in attempt.nodes)


def _with_tracking(plan: AttemptPlan, attempt: Attempt) -> AttemptPlan:
    """Adds MLflow's variables, unless the workload names an MLflow server of its own, and the launch overrides."""
    inputs = plan.inputs
    overrides = launch_overrides_for(attempt)
    env = {}
    secret_env = {}
    launcher_env = plan.launcher.env if plan.launcher else {}
    if "MLFLOW_TRACKING_URI" not in {*plan.env, *inputs.secret_env, *launcher_env}:
        env["MLFLOW_TRACKING_URI"] = _portal_url()
        env["MLFLOW_RUN_ID"] = attempt.workload.key
        env["MLFLOW_HTTP_REQUEST_MAX_RETRIES"] = str(_MLFLOW_RETRIES)
        secret_env["MLFLOW_TRACKING_TOKEN"] = inputs.storage.token
    inputs = replace(
        inputs,
        env=env | overrides.env,
        secret_env={**secret_env, **overrides.secret_env, **inputs.secret_env},
        masked=inputs.masked + overrides.masked,
        storage=replace(inputs.storage, earlier_steps=overrides.earlier_steps),
    )
    return replace(plan, inputs=inputs, wrapper=overrides.wrapper, command=overrides.command or plan.command)
