"""Keeps this app's rows right when a department, a project or a pool is renamed or deleted."""

from collections.abc import Mapping
from typing import Any

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from quotas.models import Pool
from quotas.services.deleting import HasHistory
from quotas.services.nodes import declared_node_name
from tenants.models import Scope
from workloads.accounting.ledger import has_usage
from workloads.models import CodeArchive, PoolChoice, Template, Viewer, Workload
from workloads.services.personal_catalog import pass_personal_items_to_parent
from workloads.services.template_references import rename_owner


def follow_rename(row: Scope | Pool, old_name: str, **_: object) -> None:
    for template in Template.objects.all():
        renamed = with_new_name(template.workload, row, old_name)
        if renamed != template.workload:
            Template.objects.filter(pk=template.pk).update(workload=renamed)
    if isinstance(row, Scope):
        rename_owner(row, old_name)
    elif settings.LOCAL_BACKEND:
        _rename_local_nodes(row, old_name)


def with_new_name(request: Mapping[str, Any], row: Scope | Pool, old_name: str) -> dict[str, Any]:
    """A stored workload file, with the row's new name wherever it had the old one."""

    def renamed(name: object) -> object:
        return row.name if isinstance(name, str) and name.lower() == old_name.lower() else name

    changed = dict(request)
    value = changed.get(row.noun)  # a workload file has the fields `pool` and `project`
    if value:
        changed[row.noun] = [renamed(name) for name in value] if isinstance(value, list) else renamed(value)
    return changed


def release_for_deletion(row: Scope | Pool, **_: object) -> None:
    if isinstance(row, Pool):
        _drop_from_choices(row)
        return
    if has_usage(row):
        raise HasHistory
    pass_personal_items_to_parent(row)
    # Deleting these takes a call to the store or the cluster, so they pass to the parent until the sweep does it.
    CodeArchive.objects.filter(project=row).update(project=row.parent)
    Viewer.objects.filter(project=row).update(project=row.parent, expires_at=timezone.now())


def _drop_from_choices(pool: Pool) -> None:
    """Being a later choice of workloads that never ran there does not keep a pool from being deleted."""
    if pool.attempts.exists() or Workload.objects.filter(pool=pool).exists():
        return
    PoolChoice.objects.filter(pool=pool).delete()


def _rename_local_nodes(pool: Pool, old_name: str) -> None:
    """The local backend's nodes are named after their pool, and work that is on one stays there."""
    prefix = declared_node_name(old_name, "")
    names = {node.name: declared_node_name(pool.name, node.name.removeprefix(prefix)) for node in pool.nodes.all()}
    holders: list[QuerySet[Any]] = [pool.attempts.filter(ended_at=None), pool.queue.all(), pool.windows.not_over()]
    for rows in holders:
        for pk, nodes in rows.exclude(nodes=[]).values_list("pk", "nodes"):
            rows.filter(pk=pk).update(nodes=[names.get(name, name) for name in nodes])
