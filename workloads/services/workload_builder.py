"""Turns a workload file into an unsaved workload that could run, or says why it never could."""

import os
import re
from dataclasses import replace
from math import ceil

from core.db.sql import fetch_instances, fetch_rows
from quotas.models import Pool
from quotas.rules.labels import LabelRules
from quotas.rules.policies import Policy
from quotas.scheduler.limits import Unschedulable, unschedulable_reason
from quotas.scheduler.sizing import NodeShapes
from quotas.scheduler.state import PoolState
from quotas.scheduler.topology import level_name
from quotas.scheduler.work import SchedulingRequest
from quotas.selectors.pool_state import pool_outline
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.selectors.ends import describe_scope_end, time_limit_warning
from turnwell.errors import Conflict, FieldErrors, Invalid, NotFound, closest_name
from turnwell.overlays import apply_overlay, lowercase_keys
from turnwell.quantities import WHOLE_GPU, format_duration
from turnwell.schema import Name, Spec
from workloads.approvals.rules import apply_approval_rules
from workloads.models import Template, Workload
from workloads.models.spec_columns import plain_values
from workloads.models.workloads import WorkloadKind
from workloads.selectors.catalog import Choice, choose_item, choose_template_without_project
from workloads.selectors.environments import PORTAL
from workloads.services.array_builder import fill_in_array
from workloads.services.container_resolver import ContainerSpecResolver
from workloads.services.gpu_offers import GpuOffer
from workloads.services.label_resolver import fill_in_labels
from workloads.services.mount_resolver import MountResolver
from workloads.services.requirements import RequirementsChecker
from workloads.services.resuming import workload_to_resume
from workloads.services.sharing import assign_sharees
from workloads.services.step_resolver import resolve_step
from workloads.specs.workloads import TRAINING_ONLY_FIELDS, ItemReference, WorkloadSpec

_DERIVED_FIELDS = "name", "pool", "preemptible"  # these follow from other fields, where a request leaves them open
_MAX_DERIVED_NAME = 60

# Every submission runs these.
_PROJECT_PATH_SQL = "SELECT path FROM tenants_scope WHERE kind = 'project' AND lower(name) = %s"
_HAS_QUOTA_SQL = "id IN (SELECT pool_id FROM quotas_quota WHERE scope_id = %s) ORDER BY id"


class _TemplateField(Spec):
    template: ItemReference


class _ProjectField(Spec):
    project: Name


class WorkloadBuilder:
    """Builds workloads for one principal. It caches what it looks up, so that a thousand requests cost few queries."""

    def __init__(self, principal: Principal, *, waives_labels: bool = False) -> None:
        """`waives_labels` is for requests that the portal writes, where nobody could be asked for a required label."""
        self.principal = principal
        self.waives_labels = waives_labels
        self._by_project_name: dict[str, ProjectWorkloadBuilder] = {}

    def for_project(self, name: str) -> "ProjectWorkloadBuilder":
        """Refuses a project that the principal may not submit to."""
        if name.lower() not in self._by_project_name:
            self._by_project_name[name.lower()] = self._new_project_builder(name)
        return self._by_project_name[name.lower()]

    def build(self, document: object) -> Workload:
        template = None
        warnings: tuple[str, ...] = ()
        fields = lowercase_keys(document)
        if isinstance(fields, dict) and fields.get("template") is not None:
            name = _TemplateField.parse({"template": fields["template"]}).template
            template, warnings = self._find_template(name, fields.get("project"))
            document = apply_overlay({"project": template.scope.name_if("project")} | template.workload, fields)
        spec = WorkloadSpec.parse(document)
        builder = self.for_project(spec.project)
        if template and template.scope_id not in builder.project.lineage:
            raise Invalid.at("template", f"{template.name} is for {template.scope.label}.")
        workload = builder.build(spec, waives_labels=self.waives_labels)
        workload.notices += warnings
        return workload

    def _new_project_builder(self, name: str) -> "ProjectWorkloadBuilder":
        """The policy's scopes include the project itself, so only the project's path is looked up first."""
        path = next((path for (path,) in fetch_rows(_PROJECT_PATH_SQL, name.lower())), "")
        policy = Policy.for_path(path)
        project = next((scope for scope in policy.scopes if scope.kind == Scope.Kind.PROJECT), None)
        if not project or not self.principal.can(Permission.VIEW, project):
            # The slower lookup also knows former names, and suggests near ones in its error.
            project = Scope.objects.visible_to(self.principal).projects().resolve(name, "project", "project")
            policy = Policy.for_scope(project)
        self.principal.require(Permission.SUBMIT, project)
        if project.archived:
            raise Invalid.at("project", f"Project {project.name} is archived, and takes no work.")
        if project.is_past_its_end:
            raise Invalid.at("project", describe_scope_end(project))
        return ProjectWorkloadBuilder(self.principal, project, policy)

    def _find_template(self, name: str, project_name: object) -> Choice[Template]:
        """The nearest to the request's project. Without a project, the only one of that name that the caller sees."""
        if project_name is not None:
            project = self.for_project(_ProjectField.parse({"project": project_name}).project).project
            return choose_item(Template, self.principal, project, name, "template")
        try:
            return choose_template_without_project(self.principal, name)
        except Conflict as ambiguity:
            raise Invalid.at("template", f"{ambiguity.detail} Or give a `project`, for its nearest.") from None


class ProjectWorkloadBuilder:
    """Checks specs against one project's policy, catalog and pools."""

    def __init__(self, principal: Principal, project: Scope, policy: Policy) -> None:
        self.principal = principal
        self.project = project
        self.pools = {pool.name.lower(): pool for pool in fetch_instances(Pool, _HAS_QUOTA_SQL, project.pk)}
        self.policy = policy
        self._label_rules = LabelRules(policy.scopes)
        self._states: dict[int, PoolState] = {}
        self._containers = ContainerSpecResolver(principal, project)
        self._mounts = MountResolver(principal, project)
        self._requirements = RequirementsChecker()

    def build(self, spec: WorkloadSpec, *, waives_labels: bool = False) -> Workload:
        """Goes on after an error wherever it can, so that one response names all that is wrong."""
        workload = self._new_workload(spec)
        errors = FieldErrors()
        for field, marker in TRAINING_ONLY_FIELDS.items():
            if workload.is_workspace and getattr(spec, field):
                errors.add(field, f"That is for training. {marker.advice}")
        with errors.under():
            self._containers.fill_in(workload, spec)
        volumes_cluster_id = None
        with errors.under():
            volumes_cluster_id = self._mounts.fill_in(workload, spec)
        with errors.under():
            self._requirements.check(workload)
        with errors.under():
            assign_sharees(workload, spec.share)
        if spec.resume_from:
            with errors.under():
                workload.resume_from = workload_to_resume(self.principal, self.project, spec.resume_from)
        with errors.under():
            resolve_step(self.principal, workload, spec)
        with errors.under():
            self._containers.fill_in_resources(workload, spec)
            self._choose_pools(workload, spec, volumes_cluster_id)
        self._check_policy(workload, errors)
        fill_in_labels(workload, spec.labels, self._label_rules, errors, is_lenient=waives_labels)
        errors.raise_if_any()
        end_warning = time_limit_warning(self.project, workload.time_limit)
        if end_warning:
            workload.notices += (end_warning,)
        workload.name = spec.name or _default_name(workload)
        fill_in_array(workload, spec)
        pool_names = [pool.name for pool in self.pools.values() if pool.pk in workload.pool_ids]
        apply_approval_rules(workload, self.policy.scopes, pool_names)
        return workload

    def pool(self, name: str) -> Pool:
        """Refuses a pool in which the project has no quota."""
        if name.lower() in self.pools:
            return self.pools[name.lower()]
        usable = ", ".join(pool.name for pool in self.pools.values()) or "none yet"
        visible = Pool.objects.visible_to(self.principal)
        try:
            pool = visible.fetch(name)
        except NotFound as missing:
            is_near = closest_name(name, visible.values_list("name", flat=True))
            choices = f" The pools of {self.project.name}: {usable}." if is_near else ""
            raise Invalid.at("pool", missing.detail + choices) from None
        raise Invalid.at("pool", f"Project {self.project.name} has no quota in {pool.name}. Its pools: {usable}.")

    def state(self, pool: Pool) -> PoolState:
        """The pool's node sizes and this project's quotas, without any work."""
        if pool.pk not in self._states:
            self._states[pool.pk] = pool_outline(pool, self.project.lineage)
        return self._states[pool.pk]

    def _new_workload(self, spec: WorkloadSpec) -> Workload:
        assert self.principal.account
        return Workload(
            project=self.project,
            requester=self.principal.account,
            priority=self.policy.priority(spec.priority),
            preemptible=WorkloadKind(spec.kind) is WorkloadKind.TRAINING
            if spec.preemptible is None
            else spec.preemptible,
            time_limit=self.policy.time_limit(spec.time_limit),
            filled_in={PORTAL: [field for field in _DERIVED_FIELDS if getattr(spec, field) in (None, "")]},
            **plain_values(spec),
        )

    def _check_policy(self, workload: Workload, errors: FieldErrors) -> None:
        if workload.launcher and workload.launcher["image"] != workload.image:
            with errors.under("launcher"):
                launcher_errors = FieldErrors()
                self.policy.check_program(launcher_errors, workload.launcher["image"], gpus=0)
                launcher_errors.raise_if_any()
        self.policy.check(errors, workload.time_limit, workload.priority)
        self.policy.check_program(errors, workload.image, workload.counted_usage)

    def _choose_pools(self, workload: Workload, spec: WorkloadSpec, volumes_cluster_id: int | None) -> None:
        candidates = self._candidate_pools(workload, spec)
        if workload.within:
            workload.within = _level_meant_by(workload.within, candidates)
        pools, refusals = self._check_pools(workload, candidates, volumes_cluster_id)
        if not pools:
            self._refuse(workload, refusals, volumes_cluster_id)
        if not spec.pool:  # a pool that needs approval must be asked for by name, as long as another will do
            guarded = {name for scope in self.policy.scopes for name in scope.approval_pools}
            pools = [pool for pool in pools if pool.name not in guarded] or pools
            pools = self._without_slices_for_whole_gpus(workload, pools)
            if workload.gpu_memory:
                pools.sort(key=lambda pool: GpuOffer(pool, self.state(pool).shapes, workload.wanted).rank)
        _count_gpus(workload, [self.state(pool).shapes for pool in pools])
        workload.notices += tuple(filter(None, (self._slice_notice(workload, pool) for pool in pools)))
        workload.pool = pools[0]
        workload.pool_ids = [pool.pk for pool in pools]

    def _without_slices_for_whole_gpus(self, workload: Workload, pools: list[Pool]) -> list[Pool]:
        """A pool that has only slices is left out if another is known to have the whole GPUs that were asked for."""
        whole = [pool for pool in pools if not self.state(pool).shapes.slice_for_whole_gpu(workload.wanted)]
        return whole if any(self.state(pool).shapes.sizes for pool in whole) else pools

    def _slice_notice(self, workload: Workload, pool: Pool) -> str:
        """Where it gets less than a whole GPU that it asks for, or a whole GPU for a part."""
        shapes = self.state(pool).shapes
        gpu_slice = shapes.slice_for_whole_gpu(workload.wanted)
        if gpu_slice:
            return f"Pool {pool.name} has no whole GPUs, so `gpus: 1` gets a {gpu_slice} there."
        if shapes.slices and workload.wanted.gpu_part < WHOLE_GPU and not shapes.slice_for(workload.wanted):
            return f"No slice in pool {pool.name} is that large, so it gets a whole GPU there, and is charged for it."
        return ""

    def _candidate_pools(self, workload: Workload, spec: WorkloadSpec) -> list[Pool]:
        if spec.pool:
            return list(dict.fromkeys(self.pool(name) for name in spec.pool))
        if not self.pools:
            raise Invalid.at("pool", f"Project {self.project.name} has no quota in any pool. Ask an administrator.")
        # Work without GPUs prefers a pool without them, if the project has one.
        return sorted(self.pools.values(), key=lambda pool: not workload.gpus and self.state(pool).shapes.has_gpus)

    def _check_pools(
        self, workload: Workload, candidates: list[Pool], volumes_cluster_id: int | None
    ) -> tuple[list[Pool], dict[Pool, Unschedulable]]:
        """The candidates in which the workload could ever run, and why it could not in each of the others."""
        request = SchedulingRequest(0, self.project.pk, workload.wanted, preemptible=workload.preemptible)
        refusals = {}
        for pool in candidates:
            unschedulable = unschedulable_reason(self.state(pool), request)
            if unschedulable:
                refusals[pool] = unschedulable
            elif volumes_cluster_id not in (None, pool.cluster_id):
                refusals[pool] = Unschedulable("data", f"Its volumes are in another cluster than pool {pool.name}.")
            elif pool.idle_timeout and (workload.idle_timeout or 0) > pool.idle_timeout:
                refusals[pool] = Unschedulable("idle_timeout", _too_long_for(pool, pool.idle_timeout))
            elif (workload.grace_period or 0) > pool.longest_grace_period:
                refusals[pool] = Unschedulable("grace_period", _too_long_for(pool, pool.longest_grace_period))
        return [pool for pool in candidates if pool not in refusals], refusals

    def _refuse(self, workload: Workload, refusals: dict[Pool, Unschedulable], volumes_cluster_id: int | None) -> None:
        """Gives each pool's reason. Where only some pools have what it asks for, it also names those."""
        reasons = list(refusals.values())
        if workload.gpu_memory or workload.gpu_part < WHOLE_GPU or workload.within:
            reasons = self._telling_reasons(workload, refusals)
            others = [pool for pool in self.pools.values() if pool not in refusals]
            suitable, _ = self._check_pools(workload, others, volumes_cluster_id)
            if suitable:
                names = " or ".join(pool.name for pool in suitable)
                reasons[-1] = replace(reasons[-1], reason=f"{reasons[-1].reason} It could run as it is in {names}.")
        errors = FieldErrors()
        for unschedulable in reasons:
            errors.add(unschedulable.field, unschedulable.reason)
        errors.raise_if_any()

    def _telling_reasons(self, workload: Workload, refusals: dict[Pool, Unschedulable]) -> list[Unschedulable]:
        """Those of the pools that come nearest. Of those with too little GPU memory, the one with most says enough."""
        shapes = {pool: self.state(pool).shapes for pool in refusals}
        pools = list(refusals)
        if workload.gpus:
            pools = [pool for pool in pools if shapes[pool].has_gpus] or pools
        if workload.gpu_part < WHOLE_GPU:
            pools = [pool for pool in pools if pool.gpu_sharing or shapes[pool].slices] or pools
        if workload.within:
            pools = [pool for pool in pools if pool.topology] or pools
            pools = [pool for pool in pools if workload.within in pool.topology] or pools
        short = [pool for pool in pools if refusals[pool].field == "resources.gpu_memory" and not shapes[pool].slices]
        largest = max(short, key=lambda pool: shapes[pool].gpu_memories[-1:], default=None)
        return [refusals[pool] for pool in pools if pool is largest or pool not in short]


def _level_meant_by(name: str, pools: list[Pool]) -> str:
    """Pages and reasons say `rack` for `example.com/rack`, so that will do where it can mean only one level."""
    levels = {level for pool in pools for level in pool.topology}
    matches = [level for level in levels if name.lower() in (level.lower(), level_name(level).lower())]
    return matches[0] if len(matches) == 1 else name


def _count_gpus(workload: Workload, all_shapes: list[NodeShapes]) -> None:
    """Sets the most that any of its pools would count. `all_shapes` are theirs, in order."""
    wanted = workload.wanted
    sizes = [(shapes, shapes.size(wanted)) for shapes in all_shapes if shapes.has_gpus]
    workload.counted_gpus = max((ceil(size.charge / shapes.scale) for shapes, size in sizes), default=0)
    usage = max((shapes.usage_of(size) for shapes, size in sizes), default=0)
    workload.usage_gpus = None if usage == workload.counted_gpus else usage
    if workload.is_sized_by_memory:
        workload.gpu_part = all_shapes[0].part_for(wanted)


def _too_long_for(pool: Pool, limit_seconds: int) -> str:
    return f"Pool {pool.name} allows at most {format_duration(limit_seconds)}. Ask for that or less."


def _default_name(workload: Workload) -> str:
    """The program and its first argument, such as "python train.py"."""
    program = workload.launcher or {"command": workload.command, "script": workload.script}
    command = program["command"] or _main_line(program["script"]).split()
    words = [os.path.basename(word) for word in command[:2] if not word.startswith("-")]
    one_line = " ".join(" ".join(words).split())
    return one_line[:_MAX_DERIVED_NAME] or workload.environment or workload.image[-_MAX_DERIVED_NAME:] or "script"


def _main_line(script: str) -> str:
    """The last line that names a .py or .sh file, since a script prepares first. Without one, the first command."""
    commands = [line for line in script.replace("\\\n", " ").splitlines() if re.match(r"\s*[\w./]", line)]
    with_files = [line for line in commands if re.search(r"\.(py|sh)\b", line)]
    main = with_files[-1] if with_files else next(iter(commands), "")
    return "".join(filter(str.isprintable, " ".join(main.split())))
