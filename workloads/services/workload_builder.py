"""Turns what was asked for into a workload that could run, or says why it never could."""

import os
import re

from django.db.models import QuerySet
from django.db.models.functions import Lower

from core.db.statements import prepared
from quotas.models import Pool, Quota
from quotas.rules.policies import Policy
from quotas.scheduler.limits import unschedulable_reason
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from quotas.selectors.pool_state import pool_outline
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Conflict, FieldErrors, Invalid, NotFound, closest_name
from turnwell.overlays import apply_overlay, lowercase_keys
from turnwell.quantities import format_duration
from turnwell.schema import Name, Spec
from workloads.approvals.rules import ask_approval
from workloads.models import Template, Workload
from workloads.models.spec_columns import plain_values
from workloads.models.workloads import WorkloadKind
from workloads.selectors.environments import PORTAL
from workloads.services.container_resolver import ContainerSpecResolver
from workloads.services.mount_resolver import MountResolver
from workloads.services.resuming import workload_to_resume
from workloads.services.sharing import share_with
from workloads.specs.workloads import TRAINING_ONLY_FIELDS, ItemReference, WorkloadSpec

_WORKED_OUT = "name", "pool", "preemptible"  # these follow from other fields, where a request leaves them open


class _Naming(Spec):
    template: ItemReference


class _Placing(Spec):
    project: Name


class WorkloadBuilder:
    """Remembers what it has looked up, so that a thousand requests cost few queries."""

    def __init__(self, principal: Principal) -> None:
        self.principal = principal
        self._projects: dict[str, ProjectWorkloadBuilder] = {}

    def project(self, name: str) -> "ProjectWorkloadBuilder":
        if name.lower() not in self._projects:
            project = next(iter(_projects_called(name.lower())), None)
            if not project or not self.principal.can(Permission.VIEW, project):
                project = Scope.objects.visible_to(self.principal).projects().resolve(name, "project", "project")
            self.principal.require(Permission.SUBMIT, project)
            if project.archived:
                raise Invalid.at("project", f"Project {project.name} is archived, and takes no work.")
            self._projects[name.lower()] = ProjectWorkloadBuilder(self.principal, project)
        return self._projects[name.lower()]

    def workload(self, document: object) -> Workload:
        template, asked = None, lowercase_keys(document)
        if isinstance(asked, dict) and asked.get("template") is not None:
            name = _Naming.parse({"template": asked["template"]}).template
            template = self._template(name, asked.get("project"))
            own = {"project": template.scope.name_if("project")}
            document = apply_overlay(own | template.workload, asked)
        entry = WorkloadSpec.parse(document)
        intake = self.project(entry.project)
        if template and template.scope_id not in intake.project.lineage:
            raise Invalid.at("template", f"{template.name} is for {template.scope.label}.")
        return intake.workload(entry)

    def _template(self, name: str, project_name: object) -> Template:
        """The nearest to the request's project. Without a project, the only one of that name that the caller sees."""
        visible = Template.objects.visible_to(self.principal).select_related("scope")
        if project_name is not None:
            project = self.project(_Placing.parse({"project": project_name}).project).project
            usable = visible.usable_in(project)
            if usable.called(name).exists() or visible.called(name).count() != 1:
                return usable.resolve_nearest(name, "template")
        try:
            return visible.resolve(name, "template")
        except Conflict as ambiguity:
            raise Invalid.at("template", f"{ambiguity.detail} Or give a `project`, for its nearest.") from None


class ProjectWorkloadBuilder:
    def __init__(self, principal: Principal, project: Scope) -> None:
        self.principal, self.project = principal, project
        self.pools = {quota.pool.name.lower(): quota.pool for quota in _quotas_of(project.pk)}
        self.policy = Policy.for_scope(project)
        self._states: dict[int, PoolState] = {}
        self.programs, self.provisions = ContainerSpecResolver(project), MountResolver(principal, project)

    def workload(self, entry: WorkloadSpec) -> Workload:
        assert self.principal.account
        workload = Workload(
            project=self.project,
            requester=self.principal.account,
            priority=self.policy.priority(entry.priority),
            preemptible=WorkloadKind(entry.kind) is WorkloadKind.TRAINING
            if entry.preemptible is None
            else entry.preemptible,
            time_limit=self.policy.time_limit(entry.time_limit),
            **plain_values(entry),
            filled_in={PORTAL: [field for field in _WORKED_OUT if getattr(entry, field) in (None, "")]},
        )
        problems = FieldErrors()
        for field, marker in TRAINING_ONLY_FIELDS.items():
            if workload.is_workspace and getattr(entry, field):
                problems.add(field, f"That is for training. {marker.advice}")
        with problems.under():
            self.programs.fill_in(workload, entry)
        cluster_id = None
        with problems.under():
            cluster_id = self.provisions.fill_in(workload, entry)
        with problems.under():
            share_with(workload, entry.share)
        if entry.resume_from:
            with problems.under():
                workload.resume_from = workload_to_resume(self.principal, self.project, entry.resume_from)
        with problems.under():
            self.programs.fill_in_resources(workload, entry)
            self._choose_pools(workload, entry, cluster_id)
        if workload.launcher and workload.launcher["image"] != workload.image:
            with problems.under("launcher"):
                self.policy.check_program(own := FieldErrors(), workload.launcher["image"], 0)
                own.raise_if_any()
        self.policy.check(problems, workload.time_limit, workload.priority)
        self.policy.check_program(problems, workload.image, workload.counted_gpus)
        problems.raise_if_any()
        workload.name = entry.name or _name_for(workload)
        ask_approval(
            workload, self.policy.scopes, [pool.name for pool in self.pools.values() if pool.pk in workload.pool_ids]
        )
        return workload

    def _choose_pools(self, workload: Workload, entry: WorkloadSpec, cluster_id: int | None) -> None:
        if entry.pool:
            pools = list(dict.fromkeys(self.pool(name) for name in entry.pool))
        elif not self.pools:
            raise Invalid.at("pool", f"Project {self.project.name} has no quota in any pool. Ask an administrator.")
        else:
            # Work without GPUs goes to a pool without them, if the project has one.
            pools = sorted(self.pools.values(), key=lambda pool: not workload.gpus and self.state(pool).shapes.has_gpus)
        request = SchedulingRequest(0, self.project.pk, workload.wanted, preemptible=workload.preemptible)
        problems, possible = FieldErrors(), []
        for pool in pools:
            if impossible := unschedulable_reason(self.state(pool), request):
                problems.add(impossible.field, impossible.reason)
            elif cluster_id not in (None, pool.cluster_id):
                problems.add("data", f"Its volumes are in another cluster than pool {pool.name}.")
            elif pool.idle_timeout and (workload.idle_timeout or 0) > pool.idle_timeout:
                longest = format_duration(pool.idle_timeout)
                problems.add("idle_timeout", f"Pool {pool.name} allows at most {longest}. Ask for that or less.")
            elif (workload.grace_period or 0) > pool.longest_grace_period:
                longest = format_duration(pool.longest_grace_period)
                problems.add("grace_period", f"Pool {pool.name} allows at most {longest}. Ask for that or less.")
            else:
                possible.append(pool)
        if not possible:
            problems.raise_if_any()
        if not entry.pool:  # one that needs approval is used only by name, as long as another will do
            guarded = {name for scope in self.policy.scopes for name in scope.approval_pools}
            possible = [pool for pool in possible if pool.name not in guarded] or possible
        shapes = [self.state(pool).shapes for pool in possible]
        workload.counted_gpus = max(each.size(workload.wanted).charge if each.has_gpus else 0 for each in shapes)
        workload.pool, workload.pool_ids = possible[0], [pool.pk for pool in possible]

    def pool(self, name: str) -> Pool:
        if pool := self.pools.get(name.lower()):
            return pool
        usable = ", ".join(pool.name for pool in self.pools.values()) or "none yet"
        try:
            pool = Pool.objects.visible_to(self.principal).fetch(name)
        except NotFound as missing:
            is_near = closest_name(name, Pool.objects.visible_to(self.principal).values_list("name", flat=True))
            choices = f" The pools of {self.project.name}: {usable}." if is_near else ""
            raise Invalid.at("pool", missing.detail + choices) from None
        raise Invalid.at("pool", f"Project {self.project.name} has no quota in {pool.name}. Its pools: {usable}.")

    def state(self, pool: Pool) -> PoolState:
        if pool.pk not in self._states:
            self._states[pool.pk] = pool_outline(pool, self.project.lineage)
        return self._states[pool.pk]


@prepared
def _projects_called(folded: str) -> QuerySet[Scope]:
    return Scope.objects.projects().alias(folded=Lower("name")).filter(folded=folded)


@prepared
def _quotas_of(project: int) -> QuerySet[Quota]:
    return Quota.objects.filter(scope=project).select_related("pool").order_by("pool")


def _name_for(workload: Workload) -> str:
    program = workload.launcher or {"command": workload.command, "script": workload.script}
    command = program["command"] or _main_line(program["script"]).split()
    words = [os.path.basename(word) for word in command[:2] if not word.startswith("-")]
    return " ".join(" ".join(words).split())[:60] or workload.environment or workload.image[-60:] or "script"


def _main_line(script: str) -> str:
    """A script prepares first and tidies up last, so this is its last line that names a program's file, if any does."""
    lines = [line for line in script.replace("\\\n", " ").splitlines() if re.match(r"\s*[\w./]", line)]
    running = [line for line in lines if re.search(r"\.(py|sh)\b", line)]
    main = running[-1] if running else next(iter(lines), "")
    return "".join(filter(str.isprintable, " ".join(main.split())))
