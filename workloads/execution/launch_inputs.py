"""What an attempt is given at launch: its mounts, its home folder and its secrets. Access is checked again here."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from core.crypto import Undecryptable
from core.db.statements import prepared
from quotas.rules.pod_security import pod_security_levels
from tenants.services.ownership import RunAsResolver
from tenants.specs.accounts import RunAsSpec
from turnwell.quantities import format_file_size
from turnwell.references import split_credential_reference
from workloads.backends.plans import (
    READ_WRITE_MANY,
    READ_WRITE_ONCE,
    AttemptPlan,
    LaunchInputs,
    MountPlan,
    Repository,
    StoragePlan,
    VolumePlan,
    data_variable,
)
from workloads.backends.protocol import Denied, Rejected
from workloads.execution.data_sources import reconcile_data_source
from workloads.execution.homes import borrow_home
from workloads.execution.no_proxy import with_direct_calls
from workloads.execution.web_tools import tool_token
from workloads.lifecycle.attempt_tokens import attempt_token
from workloads.lifecycle.launch_overrides import launch_overrides_for
from workloads.models import Attempt, Credential, DataSource, TimelineEntry, Workload
from workloads.models.workloads import NO_HOME
from workloads.scheduling.node_constraints import reaches
from workloads.selectors.registries import DOCKER_HUB, canonical_server, registry_of
from workloads.storage.pins import mounted_source, pinned_credential
from workloads.storage.restores import has_files_to_restore
from workloads.storage.runs import get_or_create_run
from workloads.storage.volume_plans import fields_from_status, volume_manager_for, volume_plan


class LaunchBatchCache:
    """What some attempts of one cluster draw on, read for all of them at once."""

    def __init__(self, attempts: Collection[Attempt]) -> None:
        projects = {attempt.workload.project for attempt in attempts}
        requesters = {attempt.workload.requester for attempt in attempts}
        self.levels = pod_security_levels({each.pk for each in projects}, next(iter(attempts)).cluster_id)
        self.owners = None if settings.LOCAL_BACKEND else RunAsResolver(requesters, projects)
        scopes = {key for project in projects for key in project.lineage}
        self._credentials = _credentials_in(scopes, {each.pk for each in requesters})

    def credentials_for(self, workload: Workload) -> list[Credential]:
        """Those that `usable_by` gives."""
        scopes, owners = workload.project.lineage, (None, workload.requester_id)
        return [each for each in self._credentials if each.scope_id in scopes and each.owner_id in owners]


@prepared
def _credentials_in(scopes: Collection[int], owners: Collection[int]) -> Any:
    return Credential.objects.filter(Q(owner=None) | Q(owner__in=owners), scope__in=scopes).in_order_of_use()


def launch_inputs_for(plan: AttemptPlan, attempt: Attempt, stock: LaunchBatchCache | None = None) -> AttemptPlan:
    try:
        plan = _with_storage(replace(plan, supplies=_gather(attempt, stock or LaunchBatchCache([attempt]))), attempt)
        if not plan.is_workspace:
            plan = _with_tracking(plan, attempt)
        return with_direct_calls(plan, settings.CALLBACK_URL or settings.PUBLIC_URL)
    except Undecryptable:
        raise Denied("one of its credentials cannot be decrypted, and must be set again") from None


def _with_storage(plan: AttemptPlan, attempt: Attempt) -> AttemptPlan:
    workload = attempt.workload
    storage = StoragePlan(
        url=settings.CALLBACK_URL,
        token=attempt_token(attempt.key),
        attempt=attempt.number,
        outputs=None if workload.outputs is None else tuple(workload.outputs),
        max_file_size=settings.MAX_UPLOAD_SIZE,
        max_output_size=settings.MAX_OUTPUT_SIZE,
    )
    # Most launches are first attempts that start with nothing, and need no query here.
    starts_afresh = not (workload.trial or workload.resume_from_id or (workload.is_workspace and workload.retry_of_id))
    if attempt.number > 1 or workload.checkpoints or not starts_afresh:
        run = get_or_create_run(workload)
        storage = replace(storage, restores=bool(storage.url) and has_files_to_restore(run))
        if run.source and _can_share(run.source, attempt):
            storage = replace(storage, volume=_settled(run.source), run_folder=run.folder)
    return replace(plan, supplies=replace(plan.supplies, storage=storage))


def _can_share(source: DataSource, attempt: Attempt) -> bool:
    """Whether the checkpoints' folder can lie on the volume itself. If not, the portal copies them there."""
    is_shareable = source.is_claim and source.access == READ_WRITE_MANY and source.state == DataSource.State.READY
    if not is_shareable or source.cluster_id != attempt.cluster_id or not source.is_writable:
        return False
    labels = dict(attempt.cluster.nodes.filter(name__in=attempt.nodes).values_list("name", "labels"))
    return all(reaches(source, node, labels.get(node, {})) for node in attempt.nodes)


def _with_tracking(plan: AttemptPlan, attempt: Attempt) -> AttemptPlan:
    supplies, outfit = plan.supplies, launch_overrides_for(attempt)
    own = {*plan.env, *supplies.secret_env, *(plan.launcher.env if plan.launcher else ())}
    env, secret_env = mlflow_variables(attempt, own)
    supplies = replace(
        supplies,
        env=env | outfit.env,
        secret_env={**secret_env, **outfit.secret_env, **supplies.secret_env},
        masked=supplies.masked + outfit.masked,
        storage=replace(supplies.storage, earlier_steps=outfit.earlier_steps),
    )
    return replace(plan, supplies=supplies, wrapper=outfit.wrapper, command=outfit.command or plan.command)


def _gather(attempt: Attempt, stock: LaunchBatchCache) -> LaunchInputs:
    workload = attempt.workload
    credentials = stock.credentials_for(workload)
    mounts, secrets = [], dict[str, str]()
    masked: list[tuple[str, str]] = []
    for mount in workload.data:
        source = mounted_source(workload.project, mount)
        if not source:
            raise Rejected(f"data source {mount['source']} is no longer available in its project")
        if source.kind == DataSource.Kind.BUCKET:
            own = data_variable(source.name)
            # The first bucket also has the names that AWS's tools read.
            secrets |= ({} if secrets else _bucket_variables("AWS", source)) | _bucket_variables(own, source)
            secrets[own] = source.bucket_url
            masked += _s3_variables(own, source.credential).items() if source.credential else ()
        else:
            read_only = source.read_only or mount["read_only"]
            mounts.append(MountPlan(source.name, mount["path"], _mountable(workload, source, read_only), read_only))
    for reference in workload.credential_references:
        name = split_credential_reference(reference)[1]
        found = pinned_credential(workload.pins, reference, credentials)
        if not found:
            raise Rejected(f"credential {name} is no longer available to its requester")
        if found.kind not in (Credential.Kind.ENV, Credential.Kind.S3):
            raise Rejected(f"credential {name} has become a login, which workloads are not shown")
        variables = found.reveal() if found.kind == Credential.Kind.ENV else _s3_variables("AWS", found)
        secrets |= variables
        masked += variables.items()
    if workload.tool_port:
        secrets["JUPYTER_TOKEN"] = tool_token(attempt)
        masked.append(("JUPYTER_TOKEN", secrets["JUPYTER_TOKEN"]))
    logins = [mount.source.login for mount in mounts if isinstance(mount.source, Repository)]
    masked += [("", login["password"]) for login in logins if "password" in login]
    images = [workload.image, *([workload.launcher["image"]] if workload.launcher else [])]
    images += [each.source.image for each in mounts if isinstance(each.source, Repository)]
    images.append(settings.HELPER_IMAGE)
    images += [sidecar["image"] for sidecar in attempt.pool.fabric.get("sidecars", [])]
    home = _home(attempt) if workload.is_workspace else None
    level = stock.levels[workload.project_id]
    run_as = stock.owners.run_as(workload.requester, workload.project) if stock.owners else RunAsSpec()
    supplies = LaunchInputs(
        mounts=tuple(mounts),
        home=home,
        secret_env=secrets,
        masked=tuple(masked),
        registry_logins=_registry_logins(credentials, images),
        namespace_security=level,
        run_as=run_as,
    )
    if not home:
        return supplies
    earlier = Attempt.objects.filter(workload__in=[workload.pk, workload.retry_of_id or 0]).exclude(started_at=None)
    last = earlier.order_by("pk").last()
    return replace(supplies, home_is_anothers=bool(last and last.run_as.get("uid") != run_as.uid))


def _mountable(workload: Workload, source: DataSource, read_only: bool) -> VolumePlan | Repository:
    if not source.is_claim:
        login = source.credential.reveal() if source.credential else {}
        return Repository(
            source.repository, source.revision, workload.commits.get(source.name, ""), settings.GIT_IMAGE, login
        )
    return replace(_settled(source), read_only=read_only)


def _settled(source: DataSource) -> VolumePlan:
    if not source.is_bound:  # this pod may be what binds it, so it is looked at often again
        DataSource.objects.filter(pk=source.pk).update(changed_at=timezone.now())
    if not source.is_bound or settings.LOCAL_BACKEND:
        reconcile_data_source(source.pk)
    return volume_plan(source)


def _home(attempt: Attempt) -> VolumePlan | None:
    workload, pool = attempt.workload, attempt.pool
    if not (home := DataSource.objects.filter(home_of=workload).first() or borrow_home(attempt)):
        home = DataSource(
            kind=DataSource.Kind.VOLUME, home_of=workload, scope=workload.project, made_in=workload.project
        )
        home.name, home.cluster, home.namespace = f"home-{home.key}", attempt.cluster, attempt.namespace
        home.size, home.access, home.storage_class = pool.home_size, READ_WRITE_ONCE, pool.home_storage_class
        try:
            learnt = fields_from_status(volume_manager_for(home).check(volume_plan(home)))
        except (Denied, Rejected) as error:
            message = (
                f"Its home folder has no volume: {error}. It is stored as outputs are, up to "
                f"{format_file_size(settings.MAX_OUTPUT_SIZE)}, and comes back when it is resumed or run again."
            )
            TimelineEntry.objects.get_or_create(workload=workload, kind=NO_HOME, message=message)
            return None
        home.storage_class, home.check_at = str(learnt.get("storage_class", "")), timezone.now()
        home.save()
        TimelineEntry.objects.filter(workload=workload, kind=NO_HOME).update(kind="note")
    return _settled(home)


def _bucket_variables(prefix: str, source: DataSource) -> dict[str, str]:
    where = {"ENDPOINT_URL": source.endpoint, "DEFAULT_REGION": source.region}
    keys = _s3_variables(prefix, source.credential) if source.credential else {}
    return keys | {f"{prefix}_{name}": value for name, value in where.items() if value}


def _s3_variables(prefix: str, credential: Credential) -> dict[str, str]:
    return {f"{prefix}_{name.upper()}": value for name, value in credential.reveal().items()}


def _registry_logins(credentials: list[Credential], images: list[str]) -> dict[str, dict[str, str]]:
    """Only for the registries that its images are on."""
    logins = {}
    for server in map(registry_of, images):
        registries = (each for each in credentials if each.kind == Credential.Kind.REGISTRY)
        fitting = (each for each in registries if canonical_server(each.server) == server)
        if login := next(fitting, None):
            logins["https://index.docker.io/v1/" if server == DOCKER_HUB else server] = login.reveal()
    return logins


def mlflow_variables(attempt: Attempt, own: set[str]) -> tuple[dict[str, str], dict[str, str]]:
    if "MLFLOW_TRACKING_URI" in own:
        return {}, {}
    plain = {
        "MLFLOW_TRACKING_URI": settings.CALLBACK_URL or settings.PUBLIC_URL,
        "MLFLOW_RUN_ID": attempt.workload.key,
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "9",
    }
    return plain, {"MLFLOW_TRACKING_TOKEN": attempt_token(attempt.key)}
