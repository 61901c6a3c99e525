"""Reads a pool's journal of `PoolChange` rows. The caller must hold the pool's lock.

Every worker keeps a snapshot of its own, so a change is not deleted once it is read. It gets a version, and a snapshot
remembers the last version that it has seen. The queries are SQL, since every cycle runs them.
"""

from core.db.sql import fetch_rows
from quotas.models import PoolChange

_VERSIONS_KEPT = 500  # A snapshot that is further behind than this is built again.
_PRUNE_EVERY = 100  # versions
_TABLE = PoolChange._meta.db_table
_LATEST_VERSION_SQL = f"SELECT COALESCE(MAX(version), 0) FROM {_TABLE} WHERE pool_id = %s"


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


def changed_workloads(pool_id: int, *, after: int, latest: int) -> set[int] | None:
    """The workloads that have changed since that version, or None if anything may have changed."""
    if after == latest:
        return set()
    if not latest - _VERSIONS_KEPT <= after < latest:
        return None
    rows = fetch_rows(f"SELECT workload_id FROM {_TABLE} WHERE pool_id = %s AND version > %s", pool_id, after)
    workload_ids = {workload_id for [workload_id] in rows}
    return None if None in workload_ids else workload_ids
