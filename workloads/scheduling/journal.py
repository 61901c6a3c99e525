"""Reads a pool's journal of `PoolChange` rows. The caller must hold the pool's lock.

Every worker keeps a snapshot of its own, so a change is not deleted once it is read. It gets a version, and a snapshot
remembers the last version that it has seen. The queries are SQL, since every cycle runs them.
"""

from typing import NamedTuple

from core.db.sql import fetch_rows
from quotas.models import PoolChange

_VERSIONS_KEPT = 500  # A snapshot that is further behind than this is built again.
_PRUNE_EVERY = 100  # versions
_TABLE = PoolChange._meta.db_table
_LATEST_VERSION_SQL = f"SELECT COALESCE(MAX(version), 0) FROM {_TABLE} WHERE pool_id = %s"


class PoolChanges(NamedTuple):
    workload_ids: set[int]
    node_names: set[str]

    @property
    def is_empty(self) -> bool:
        return not self.workload_ids and not self.node_names


def advance_version(pool_id: int) -> None:
    """Gives the next version to the changes that have been committed since the last cycle."""
    versions = fetch_rows(
        f"UPDATE {_TABLE} SET version = ({_LATEST_VERSION_SQL}) + 1 WHERE pool_id = %s AND version IS NULL "
        "RETURNING version",
        pool_id,
        pool_id,
    )
    if versions:
        [latest] = versions[0]
        if latest % _PRUNE_EVERY == 0:
            PoolChange.objects.filter(pool_id=pool_id, version__lte=latest - _VERSIONS_KEPT).delete()


def latest_version(pool_id: int) -> int:
    [[version]] = fetch_rows(_LATEST_VERSION_SQL, pool_id)
    return version


def changes_between(pool_id: int, *, after: int, latest: int) -> PoolChanges | None:
    """What has changed since that version, or None if anything may have."""
    changes = PoolChanges(workload_ids=set(), node_names=set())
    if after == latest:
        return changes
    if not latest - _VERSIONS_KEPT <= after < latest:
        return None
    sql = f"SELECT workload_id, node_name FROM {_TABLE} WHERE pool_id = %s AND version > %s"
    for workload_id, node_name in fetch_rows(sql, pool_id, after):
        if workload_id:
            changes.workload_ids.add(workload_id)
        elif node_name:
            changes.node_names.add(node_name)
        else:
            return None
    return changes
