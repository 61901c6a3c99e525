"""The pools, data sources, credentials and people that a workload refers to, and the group that it belongs to.

Most workloads have one pool and none of the rest. So `Workload` has a flag for each of these tables, such as
`has_mounts`, and a table is read only for the workloads whose flag is set.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, TypeVar

from django.conf import settings
from django.db import models
from django.db.models import prefetch_related_objects

from quotas.models import Pool
from tenants.models import Account
from turnwell.arrays import parse_array
from turnwell.references import bare_name
from workloads.models.credentials import Credential
from workloads.models.steps import Input, Prerequisite, prefetch_step_rows

if TYPE_CHECKING:
    from workloads.models.workloads import Workload

Row = TypeVar("Row", bound=models.Model)

# The pin of a row that has been deleted. No row has this id, so no namesake can take the deleted row's place.
DELETED_PIN = -1

_FLAGS_BY_RELATION = {
    "pool_choices": "has_pool_choices",
    "data_mounts": "has_mounts",
    "bindings": "has_credentials",
    "sharees": "has_sharees",
}
_BATCH_SIZE = 500


def pin_of(row_id: int | None, *, is_pinned: bool) -> int | None:
    """The id that a data source or a credential must have, or None if it is looked up by its name."""
    if not is_pinned:
        return None
    return row_id or DELETED_PIN


def path_in_workload(name: str, mount_path: str) -> str:
    """Where a data source is found. The local backend mounts nothing, and links it into the working folder instead."""
    return f"./{name}" if mount_path and settings.LOCAL_BACKEND else mount_path


class WorkloadGroup(models.Model):
    """Workloads that are asked for and approved as one: the trials of an experiment, or an array and its tasks."""

    # The experiment's or the array's key. As the primary key, it can be read from a workload without a query.
    key = models.CharField(max_length=16, primary_key=True)
    size = models.PositiveIntegerField()  # how many workloads it will have
    parallelism = models.PositiveIntegerField()  # how many of them run at a time
    watched_metrics = models.JSONField(default=list)  # a report of one of these has the experiment reconciled

    # The rest is for arrays.
    indexes = models.TextField(blank=True, default="", db_default="")  # in Slurm's form, without the cap
    only_indexes = models.TextField(blank=True, default="", db_default="")  # those that it runs, if not all
    each = models.JSONField(default=list, db_default=[])  # pairs of a name and its values, since jsonb reorders keys
    max_running = models.PositiveIntegerField(null=True, default=None)  # the cap that was asked for
    counts = models.JSONField(default=dict, db_default={})  # its tasks by state, when it was last reconciled

    @cached_property
    def all_indexes(self) -> tuple[int, ...]:
        """With those that a retry leaves out, so that a task which takes a share of the work gets the same share."""
        return _indexes_in(self.indexes)

    @cached_property
    def task_indexes(self) -> tuple[int, ...]:
        return _indexes_in(self.only_indexes or self.indexes)

    def values_at(self, index: int) -> dict[str, str]:
        """A task's values from `each`. The last list varies fastest, as in nested loops."""
        values = {}
        for name, choices in reversed(self.each):
            index, position = divmod(index, len(choices))
            values[name] = choices[position]
        return dict(reversed(values.items()))


@lru_cache(maxsize=8)
def _indexes_in(text: str) -> tuple[int, ...]:
    """It is cached because each look at a running task reads its array again."""
    return parse_array(text).indexes


class PoolChoice(models.Model):
    """One of the pools in which a workload may run. A workload whose only choice is its own `pool` has no rows."""

    workload = models.ForeignKey("Workload", models.CASCADE, related_name="pool_choices", db_index=False)
    position = models.PositiveSmallIntegerField()  # the lowest is tried first
    pool = models.ForeignKey(Pool, models.PROTECT, related_name="+")

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["workload", "position"], name="pool_choice_is_unique")]


class DataMount(models.Model):
    """A data source that a workload was given. The row outlives the source, so that the workload still shows it."""

    workload = models.ForeignKey("Workload", models.CASCADE, related_name="data_mounts", db_index=False)
    position = models.PositiveSmallIntegerField()
    name = models.CharField(max_length=63)
    source = models.ForeignKey("DataSource", models.SET_NULL, null=True, related_name="+")
    is_pinned = models.BooleanField(default=True)  # false if an earlier release recorded only the name
    path = models.TextField(blank=True)  # empty for a bucket
    read_only = models.BooleanField(default=False)

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["workload", "position"], name="data_mount_is_unique")]

    @property
    def shown_path(self) -> str:
        return path_in_workload(self.name, self.path)

    @property
    def pin(self) -> int | None:
        return pin_of(self.source_id, is_pinned=self.is_pinned)


class CredentialBinding(models.Model):
    """A credential that a workload was given. The row outlives the credential, as a `DataMount` does its source."""

    workload = models.ForeignKey("Workload", models.CASCADE, related_name="bindings", db_index=False)
    position = models.PositiveSmallIntegerField()
    reference = models.CharField(max_length=80)  # personal.NAME or shared.NAME; earlier releases recorded only NAME
    credential = models.ForeignKey(Credential, models.SET_NULL, null=True, related_name="+")
    # A personal credential is never pinned, because a workload that is handed over must get its new owner's.
    is_pinned = models.BooleanField(default=False)

    class Meta:
        ordering = ["position"]
        constraints = [models.UniqueConstraint(fields=["workload", "position"], name="credential_binding_is_unique")]

    @property
    def name(self) -> str:
        return bare_name(self.reference)

    @property
    def pin(self) -> int | None:
        return pin_of(self.credential_id, is_pinned=self.is_pinned)


class Sharee(models.Model):
    """An account that may get inside a workload, beside its owner."""

    workload = models.ForeignKey("Workload", models.CASCADE, related_name="sharees", db_index=False)
    account = models.ForeignKey(Account, models.CASCADE, related_name="+")

    class Meta:
        ordering = ["pk"]
        constraints = [models.UniqueConstraint(fields=["workload", "account"], name="sharee_is_unique")]


def prefetch_relations(workloads: Collection["Workload"]) -> None:
    """Reads the workloads' relations with one query for each table, and none for a table that none of them uses."""
    for relation, flag in _FLAGS_BY_RELATION.items():
        flagged = [workload for workload in workloads if getattr(workload, flag) and not workload.is_new]
        prefetch_related_objects(flagged, relation)
    prefetch_step_rows(workloads)
    prefetch_labels(workloads)


def prefetch_labels(workloads: Collection["Workload"]) -> None:
    prefetch_related_objects([workload for workload in workloads if workload.label_set_id], "label_set")


def pool_choices_by_workload(workload_ids: Collection[int]) -> dict[int, list[int]]:
    """The ids of each workload's pools, in order. It is for workloads with `has_pool_choices`."""
    pool_ids: dict[int, list[int]] = {workload_id: [] for workload_id in workload_ids}
    if workload_ids:
        choices = PoolChoice.objects.filter(workload__in=workload_ids)
        for workload_id, pool_id in choices.values_list("workload", "pool"):
            pool_ids[workload_id].append(pool_id)
    return pool_ids


@contextmanager
def inserting_relations(workloads: Sequence["Workload"]) -> Iterator[None]:
    """Goes around the insertion of new workloads, and saves the relations that have been assigned to them."""
    for workload in workloads:
        workload.has_pool_choices = workload.pool_ids != [workload.pool_id]
        workload.has_mounts = bool(workload.mounts)
        workload.has_credentials = bool(workload.credential_bindings)
        workload.has_sharees = bool(workload.shared_with)
        workload.has_prerequisites = bool(workload.prerequisites)
        workload.has_inputs = bool(workload.inputs)
    groups = {workload.group for workload in workloads if workload.group}
    WorkloadGroup.objects.bulk_create(groups, ignore_conflicts=True)  # only a group's first workload inserts it
    yield
    _insert_rows(workloads)


def copy_relations(array: "Workload", tasks: Sequence["Workload"]) -> None:
    """Gives locked tasks the relations that their array has now, in place of any that they have had before."""
    if not tasks:
        return
    flags = {flag: getattr(array, flag) for flag in _FLAGS_BY_RELATION.values()}
    for task in tasks:
        for relation, flag in _FLAGS_BY_RELATION.items():
            if getattr(task, flag):
                getattr(task, relation).all().delete()
        task.pool_id = array.pool_id
        task.pool_ids = array.pool_ids
        task.shared_with = array.shared_with
        task.mounts = [_unsaved_copy(mount) for mount in array.mounts]
        task.credential_bindings = [_unsaved_copy(binding) for binding in array.credential_bindings]
        vars(task).update(flags)
    array.tasks.filter(pk__in=[task.pk for task in tasks]).update(pool=array.pool_id, **flags)
    _insert_rows(tasks)


def _unsaved_copy(row: Row) -> Row:
    unsaved = copy(row)
    unsaved.pk = None
    return unsaved


def _insert_rows(workloads: Sequence["Workload"]) -> None:
    rows_by_model = defaultdict[type[models.Model], list[models.Model]](list)
    for workload in workloads:
        for row in _new_rows(workload):
            rows_by_model[type(row)].append(row)
    for model, rows in rows_by_model.items():
        models.QuerySet[models.Model](model).bulk_create(rows, batch_size=_BATCH_SIZE)


def _new_rows(workload: "Workload") -> Iterator[models.Model]:
    if workload.has_pool_choices:
        for position, pool_id in enumerate(workload.pool_ids):
            yield PoolChoice(workload=workload, position=position, pool_id=pool_id)
    assigned: list[Sequence[DataMount | CredentialBinding | Prerequisite | Input]] = [
        workload.mounts,
        workload.credential_bindings,
    ]
    if not workload.is_task:
        assigned += [workload.prerequisites, workload.inputs]
    for rows in assigned:
        for position, row in enumerate(rows):
            row.workload = workload
            row.position = position
            yield row
    for account_id in workload.shared_with:
        yield Sharee(workload=workload, account_id=account_id)
