"""Finds the workloads that some ids of workloads, arrays and experiments stand for."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from django.db.models import QuerySet

from experiments.models import Experiment, Series
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from workloads.models import Workload
from workloads.models.workloads import WorkloadKind, WorkloadQuerySet
from workloads.selectors.metrics import MAX_COMPARED


class Selection(NamedTuple):
    workloads: list[Workload]
    is_cut_short: bool


def readable_in(project: Scope) -> WorkloadQuerySet:
    """Whoever can get into a workspace may submit to its project, and so may download the files of all these."""
    return Workload.objects.filter(project=project, kind=WorkloadKind.TRAINING, deleted_at=None)


def select_workloads(project: Scope, ids: Sequence[str]) -> Selection:
    """An experiment stands for its best trials, and an array for its first tasks. Each gets a share of the limit."""
    readable = readable_in(project)
    workloads = list(readable.filter(key__in=ids).order_by("pk"))
    groups = [readable.tasks_of(array.key).order_by("array_index") for array in workloads if array.is_array]
    workloads = [workload for workload in workloads if not workload.is_array]
    experiments = list(Experiment.objects.filter(project=project, key__in=ids, deleted_at=None).defer("search"))
    share = max(1, (MAX_COMPARED - len(workloads)) // max(1, len(groups) + len(experiments)))
    members = [list(tasks[: share + 1]) for tasks in groups]
    for experiment in experiments:
        trials = experiment.trials.select_related("workload").order_by(experiment.best_first(), "number")
        members.append([trial.workload for trial in trials[: share + 1]])
    for of_group in members:
        workloads += of_group[:share]
    return Selection(list(dict.fromkeys(workloads)), is_cut_short=any(len(group) > share for group in members))


def offers_tensorboard(
    principal: Principal, project: Scope, workloads: Sequence[Workload] | QuerySet[Any, Any]
) -> bool:
    """Whether a page shows the button. Stored files are slow to search, so it goes by the scalars that they gave."""
    if not project.is_open or not principal.can(Permission.SUBMIT, project):
        return False
    return Series.objects.filter(run__workload__in=workloads, event_step__isnull=False).exists()
