"""What an attempt is given at launch: its mounts, its home folder and its secrets. Access is checked again here."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from quotas.fabric import levels_for
from tenants.encryption import Undecryptable
from tenants.entries import RunAsEntry
from tenants.services.ownership import Owners
from tenants.statements import prepared
from workloads.backends.plans import ONE_NODE, Mount, Plan, Reporting, Repository, Supplies, VolumePlan, data_variable
from workloads.backends.protocol import Denied, Rejected
from workloads.gateway.tools import tool_token
from workloads.models import Attempt, Credential, DataSource, Event, Workload
from workloads.models.credentials import split_reference
from workloads.models.workloads import NO_HOME
from workloads.running.settling import settle
from workloads.services.homes import borrow_home
from workloads.tracking import outfit_for, variables_for
from workloads.volumes import learnt_from, volume_plan, volumes_of

_DOCKER_HUB = ("docker.io", "index.docker.io", "registry-1.docker.io")


class Stock:
    """What some attempts of one cluster draw on, read for all of them at once."""

    def __init__(self, attempts: Collection[Attempt]) -> None:
        projects = {attempt.workload.project for attempt in attempts}
        requesters = {attempt.workload.requester for attempt in attempts}
        self.levels = levels_for({each.pk for each in projects}, next(iter(attempts)).cluster_id)
        self.owners = None if settings.LOCAL_BACKEND else Owners(requesters, projects)
        scopes = {key for project in projects for key in project.lineage}
        self._credentials = _credentials_in(scopes, {each.pk for each in requesters})

    def credentials_for(self, workload: Workload) -> list[Credential]:
        """Those that `usable_by` gives."""
        scopes, owners = workload.project.lineage, (None, workload.requester_id)
        return [each for each in self._credentials if each.scope_id in scopes and each.owner_id in owners]


@prepared
def _credentials_in(scopes: Collection[int], owners: Collection[int]) -> Any:
    return Credential.objects.filter(Q(owner=None) | Q(owner__in=owners), scope__in=scopes).in_order_of_use()


def supplied(plan: Plan, attempt: Attempt, stock: Stock | None = None) -> Plan:
    try:
        plan = replace(plan, supplies=_gather(attempt, stock or Stock([attempt])))
        return plan if plan.is_workspace else _reporting(plan, attempt)
    except Undecryptable:
        raise Denied("one of its credentials cannot be decrypted, and must be set again") from None


def _reporting(plan: Plan, attempt: Attempt) -> Plan:
    supplies, outfit = plan.supplies, outfit_for(attempt)
    own = {*plan.env, *supplies.secret_env, *(plan.launcher.env if plan.launcher else ())}
    env, secret_env = variables_for(attempt, own)
    supplies = replace(
        supplies,
        env=env | outfit.env,
        secret_env={**secret_env, **outfit.secret_env, **supplies.secret_env},
        reporting=Reporting(bool(settings.CALLBACK_URL), outfit.restores, settings.COURIER_IMAGE),
    )
    return replace(plan, supplies=supplies, command=outfit.command or plan.command)


def _gather(attempt: Attempt, stock: Stock) -> Supplies:
    workload = attempt.workload
    credentials = stock.credentials_for(workload)
    mounts, secrets = [], dict[str, str]()
    for mount in workload.data:
        if not (source := DataSource.objects.usable_in(workload.project).called(mount["source"]).first()):
            raise Rejected(f"data source {mount['source']} is no longer available in its project")
        if source.kind == DataSource.Kind.BUCKET:
            own = data_variable(source.name)
            # The first bucket also has the names that AWS's tools read.
            secrets |= ({} if secrets else _bucket_variables("AWS", source)) | _bucket_variables(own, source)
            secrets[own] = source.bucket_url
        else:
            read_only = source.read_only or mount["read_only"]
            mounts.append(Mount(source.name, mount["path"], _mountable(source, read_only), read_only))
    for reference in workload.credential_references:
        name = split_reference(reference)[1]
        if not (found := next((each for each in credentials if each.answers_to(reference)), None)):
            raise Rejected(f"credential {name} is no longer available to its requester")
        if found.kind not in (Credential.Kind.ENV, Credential.Kind.S3):
            raise Rejected(f"credential {name} has become a login, which workloads are not shown")
        secrets |= found.reveal() if found.kind == Credential.Kind.ENV else _s3_variables("AWS", found)
    if workload.tool_port:
        secrets["JUPYTER_TOKEN"] = tool_token(attempt)
    images = [workload.image, *([workload.launcher["image"]] if workload.launcher else [])]
    images += [each.source.image for each in mounts if isinstance(each.source, Repository)]
    images += filter(None, [settings.COURIER_IMAGE])
    images += [sidecar["image"] for sidecar in attempt.pool.fabric.get("sidecars", [])]
    home = _home(attempt) if workload.is_workspace else None
    level = stock.levels[workload.project_id]
    run_as = stock.owners.run_as(workload.requester, workload.project) if stock.owners else RunAsEntry()
    supplies = Supplies(tuple(mounts), home, secrets, _registry_logins(credentials, images), level, run_as=run_as)
    if not home:
        return supplies
    earlier = Attempt.objects.filter(workload__in=[workload.pk, workload.retry_of_id or 0]).exclude(started_at=None)
    last = earlier.order_by("pk").last()
    return replace(supplies, home_is_anothers=bool(last and last.run_as.get("uid") != run_as.uid))


def _mountable(source: DataSource, read_only: bool) -> VolumePlan | Repository:
    if not source.is_claim:
        login = source.credential.reveal() if source.credential else {}
        return Repository(source.repository, source.revision, settings.GIT_IMAGE, login)
    return replace(_settled(source), read_only=read_only)


def _settled(source: DataSource) -> VolumePlan:
    if not source.is_bound:  # this pod may be what binds it, so it is looked at often again
        DataSource.objects.filter(pk=source.pk).update(changed_at=timezone.now())
    if not source.is_bound or settings.LOCAL_BACKEND:
        settle(source.pk)
    return volume_plan(source)


def _home(attempt: Attempt) -> VolumePlan | None:
    workload, pool = attempt.workload, attempt.pool
    if not (home := DataSource.objects.filter(home_of=workload).first() or borrow_home(attempt)):
        home = DataSource(
            kind=DataSource.Kind.VOLUME, home_of=workload, scope=workload.project, made_in=workload.project
        )
        home.name, home.cluster, home.namespace = f"home-{home.key}", attempt.cluster, attempt.namespace
        home.size, home.access, home.storage_class = pool.home_size, ONE_NODE, pool.home_storage_class
        try:
            learnt = learnt_from(volumes_of(home).check(volume_plan(home)))
        except (Denied, Rejected) as error:
            message = f"Its home folder will not be kept when it stops: {error}. Keep your work in a volume."
            Event.objects.get_or_create(workload=workload, kind=NO_HOME, message=message)
            return None
        home.storage_class, home.check_at = str(learnt.get("storage_class", "")), timezone.now()
        home.save()
        Event.objects.filter(workload=workload, kind=NO_HOME).update(kind="note")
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
    for server in map(_registry_of, images):
        names = _DOCKER_HUB if server in _DOCKER_HUB else (server,)
        fitting = (each for each in credentials if each.kind == Credential.Kind.REGISTRY and each.server in names)
        if login := next(fitting, None):
            logins["https://index.docker.io/v1/" if server in _DOCKER_HUB else server] = login.reveal()
    return logins


def _registry_of(image: str) -> str:
    first, slash, _ = image.partition("/")
    return first.lower() if slash and (first == "localhost" or "." in first or ":" in first) else _DOCKER_HUB[0]
