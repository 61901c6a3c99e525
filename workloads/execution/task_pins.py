"""Gives a task the Git commits and the package versions that another task of its array has pinned.

An array can take days. Without this, a push or a release in that time would have its tasks run different code.
"""

from django.db.models import QuerySet

from core.db import locks
from workloads.lifecycle.transitions import add_timeline_note
from workloads.models import DataSource, Workload
from workloads.storage.pins import mounted_source


def inherit_pins(task: Workload) -> None:
    """At a launch. The first tasks find nothing, and agree with each other once they have started."""
    sources = (mounted_source(task.project, mount) for mount in task.mounts)
    has_repository = any(source and source.kind == DataSource.Kind.GIT for source in sources)
    pins: dict[str, object] = {}
    if has_repository and not task.commits:
        pins["commits"] = array_commits(task) or None
    if task.pip and task.pip_resolved is None:
        pins["pip_resolved"] = array_packages(task)
    found = {field: value for field, value in pins.items() if value is not None}
    if not found:
        return
    for field, value in found.items():
        setattr(task, field, value)
    task.save(update_fields=list(found))
    add_timeline_note(task, "It gets the commits and the package versions that its array's first tasks had.")


def lock_pins(task: Workload) -> None:
    """Tasks that start together pin one after another. Take this after the task's own lock."""
    locks.lock(f"pins of {task.array_key}")


def array_commits(task: Workload) -> dict[str, str]:
    """By data source. One task may have checked out only some of its repositories so far."""
    distinct = _tasks(task).exclude(commits={}).order_by().values_list("commits", flat=True).distinct()
    return {name: commit for commits in distinct for name, commit in commits.items()}


def array_packages(task: Workload) -> list[str] | None:
    resolved = _tasks(task).filter(pip_resolved__isnull=False)
    return resolved.order_by("array_index").values_list("pip_resolved", flat=True).first()


def _tasks(task: Workload) -> QuerySet[Workload]:
    assert task.array_key
    return Workload.objects.tasks_of(task.array_key)
