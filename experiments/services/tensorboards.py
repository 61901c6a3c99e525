"""Starts TensorBoard over some workloads' event files, as an ordinary workspace of whoever asks."""

from collections.abc import Sequence
from typing import Any

from django.conf import settings
from django.db import transaction

from core.db import locks
from experiments.models import Experiment
from experiments.tensorboard.event_files import has_event_files
from experiments.tensorboard.selection import select_workloads
from quotas.models import Pool
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Conflict, Invalid, NotFound, quoted
from turnwell.quantities import format_duration
from workloads.backends.agent.tensorboard_sync import SERVER_VARIABLE
from workloads.models import Environment, Workload
from workloads.models.workloads import TENSORBOARD_VARIABLE, WorkloadKind
from workloads.selectors.labels import own_labels
from workloads.services import control, submission
from workloads.specs.states import State

IDLE_SECONDS = 30 * 60
ENVIRONMENT_NAME = "tensorboard"
_RESOURCES = {"gpus": 0, "cpu": "500m", "memory": "2Gi"}
_MAX_NAME_LENGTH = 150


@transaction.atomic
def open_tensorboard(principal: Principal, ids: Sequence[str]) -> Workload:
    """The principal's unfinished TensorBoard for the same ids, or else a new one."""
    subjects = [_fetch_subject(principal, key) for key in dict.fromkeys(ids)]
    project = subjects[0].project
    for subject in subjects:
        if subject.project_id != project.pk:
            projects = f"{project.name} and {subject.project.name}"
            raise Invalid.at("ids", f"A TensorBoard shows the work of one project, and these are in {projects}.")
    principal.require(Permission.SUBMIT, project)
    assert principal.account
    keys = sorted({subject.key for subject in subjects})
    locks.lock(locks.SITE, shared=True)
    locks.lock(f"tensorboard:{principal.account.pk}")  # so that two clicks make one workspace
    existing = _find_unfinished(principal, project, keys)
    if existing and existing.state == State.PAUSED:
        return control.resume(principal, existing)
    if existing:
        return control.keep_running(principal, existing)

    workloads = select_workloads(project, keys).workloads
    if not workloads:
        raise Conflict("It has no trial or task yet. Try again once one has started.")
    if all(subject.is_final for subject in subjects) and not has_event_files(workloads):
        raise Conflict("No TensorBoard event files were stored. The manual says where they are looked for.")
    more = f" and {len(keys) - 1} more" if len(keys) > 1 else ""
    document = _program_fields(principal, project, workloads)
    document["env"][TENSORBOARD_VARIABLE] = ",".join(keys)
    document |= {
        "project": project.name,
        "name": f"TensorBoard of {subjects[0].name[:_MAX_NAME_LENGTH]}{more}",
        "kind": WorkloadKind.WORKSPACE.value,
        "command": ["python3", f"${SERVER_VARIABLE}"],
        "pip": ["tensorboard"],
        "resources": _RESOURCES,
        "preemptible": True,  # so that it can start in a project whose guarantee is in use
        "idle_timeout": format_duration(_idle_seconds(project)),
        "grace_period": "1s",
        "labels": own_labels(workloads[0]),
    }
    return submission.submit(principal, document, waives_labels=True)


def _fetch_subject(principal: Principal, key: str) -> Workload | Experiment:
    workload = Workload.objects.visible_to(principal).select_related("project").named(key).first()
    if workload and workload.is_workspace:
        raise Invalid.at("ids", f"{workload.key} is a workspace, whose files are private. Run TensorBoard inside it.")
    subject = workload or Experiment.objects.visible_to(principal).select_related("project").filter(key=key).first()
    if not subject:
        raise NotFound(f"There is no workload, array or experiment {quoted(key)}, or you may not see it.")
    return subject


def _find_unfinished(principal: Principal, project: Scope, keys: Sequence[str]) -> Workload | None:
    own = Workload.objects.unfinished().filter(
        requester=principal.account, project=project, kind=WorkloadKind.WORKSPACE
    )
    for workspace in own.order_by("-pk"):
        if workspace.tensorboard_ids == keys and not workspace.is_ending_for_good:
            return workspace
    return None


def _program_fields(principal: Principal, project: Scope, sources: Sequence[Workload]) -> dict[str, Any]:
    """The image that wrote the files has TensorBoard as a rule, and the project's policy has allowed it.

    The workspace has the viewer's rights, so it runs no image and takes no variable that only a teammate has chosen.
    """
    assert principal.account
    environments = Environment.objects.usable_by(principal.account, project)
    if environments.called(ENVIRONMENT_NAME).exists():
        return {"environment": ENVIRONMENT_NAME, "env": {}}
    own = next((source for source in sources if source.requester_id == principal.account.pk), None)
    if own:
        env = {name: value for name, value in own.env.items() if name == "PATH" or name.startswith(("PIP_", "UV_"))}
        return {"image": own.image or None, "keep_entrypoint": own.keep_entrypoint, "env": env}
    source = sources[0]
    if not source.image or environments.filter(image=source.image).exists():
        return {"image": source.image or None, "keep_entrypoint": source.keep_entrypoint, "env": {}}
    return {"image": settings.HELPER_IMAGE, "env": {}}


def _idle_seconds(project: Scope) -> int:
    pool_timeouts = Pool.objects.filter(quotas__scope=project).values_list("idle_timeout", flat=True)
    return min([IDLE_SECONDS, *filter(None, pool_timeouts)])
