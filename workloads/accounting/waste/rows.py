"""What a row of a report of waste or demand stands for."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from django.db.models import QuerySet, Sum

from quotas.models import Pool
from tenants.models import Account, Scope
from workloads.accounting.waste.selection import Selection
from workloads.models import Attempt, Workload

MAX_WORKLOADS = 200  # the largest get a row each, and the rest share one
_MAX_IDS_IN_QUERY = 500
COLUMNS = {
    "department": "path",
    "project": "project",
    "person": "requester",
    "pool": "pool",
    "workload": "workload",
    "outcome": "outcome",
}


class Subject(NamedTuple):
    kind: str  # a key of `COLUMNS`, or "others"
    name: str
    # Of a workload that the reader can still open: its name, its project and its requester.
    title: str = ""
    project: str = ""
    person: str = ""


OTHERS = Subject("others", "(all others)")
_DELETED = Subject("others", "(deleted)")


def keys_by_subject(selection: Selection, by: str, keys: Collection[Any]) -> dict[Subject, list[Any]]:
    """Sorts the values of a column of `COLUMNS` into rows. By project, a key can also be a department's id."""
    subjects = _subjects_of(selection, by, keys)
    grouped = defaultdict(list)
    for key in keys:
        grouped[subjects.get(key, _DELETED)].append(key)
    return grouped


def largest_workloads(attempts: QuerySet[Attempt], size: Any) -> dict[int, float]:
    """The sums of an expression by workload id, for at least the `MAX_WORKLOADS` largest.

    Most workloads have one attempt. Only the others are grouped, which on a large site halves the time.
    """
    first = attempts.filter(number=1).annotate(amount=size).values_list("workload", "amount")
    restarted = attempts.filter(workload__in=attempts.filter(number__gt=1).values("workload"))
    summed = restarted.values_list("workload").annotate(amount=Sum(size))
    return dict(first.order_by("-amount", "-gpu_seconds")[:MAX_WORKLOADS]) | dict(
        summed.order_by("-amount")[:MAX_WORKLOADS]
    )


def largest_ids(sizes: Mapping[int, float]) -> list[int]:
    return sorted(sizes, key=sizes.__getitem__, reverse=True)[:MAX_WORKLOADS]


def _subjects_of(selection: Selection, by: str, keys: Collection[Any]) -> dict[Any, Subject]:
    if by == "outcome":
        return {outcome: Subject(by, outcome or "running") for outcome in keys}
    if by == "workload":
        return _workloads(selection, keys)
    if by == "department":
        row_ids = {path: selection.reader.row_of(path, selection.department).department_id for path in keys if path}
        departments = _subjects_of(selection, "project", set(row_ids.values()))
        return {path: departments.get(row_id, _DELETED) for path, row_id in row_ids.items()}
    manager: Any = {"project": Scope.objects, "person": Account.objects, "pool": Pool.objects}[by]
    rows = manager.filter(pk__in=list(keys)) if len(keys) <= _MAX_IDS_IN_QUERY else manager.all()
    if by == "project":
        return {pk: Subject(kind, name) for pk, kind, name in rows.values_list("pk", "kind", "name")}
    return {pk: Subject(by, name) for pk, name in rows.values_list("pk", "name")}


def _workloads(selection: Selection, ids: Collection[int]) -> dict[int, Subject]:
    """One that has been deleted, or whose project has left the reader's branch, shows only its id."""
    workloads = Workload.objects.filter(pk__in=list(ids))
    subjects = {pk: Subject("workload", key) for pk, key in workloads.values_list("pk", "key")}
    visible = workloads.visible_to(selection.principal)
    for pk, *texts in visible.values_list("pk", "key", "name", "project__name", "requester__name"):
        subjects[pk] = Subject("workload", *texts)
    return subjects
