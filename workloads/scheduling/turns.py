"""Stores when each person's work last started in a project, which the scheduler needs for teammates to take turns."""

from collections.abc import Iterable

from core.db.sql import execute_for_each, fetch_rows
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest
from workloads.models.queue import LastStart

_TABLE = LastStart._meta.db_table


def load_last_starts(pool_id: int, state: PoolState, *, since: float = 0) -> None:
    rows = fetch_rows(f"SELECT project_id, person_id, at FROM {_TABLE} WHERE pool_id = %s AND at >= %s", pool_id, since)
    state.last_started.update({(project_id, person_id): at for project_id, person_id, at in rows})


def save_last_starts(pool_id: int, started: Iterable[SchedulingRequest], now: float) -> None:
    """The caller holds the pool's lock. This is SQL, since every admission runs it."""
    turns = {(request.project, request.person) for request in started}
    execute_for_each(
        f"INSERT INTO {_TABLE} (pool_id, project_id, person_id, at) VALUES (%s, %s, %s, %s) "
        "ON CONFLICT (pool_id, project_id, person_id) DO UPDATE SET at = excluded.at",
        [(pool_id, project_id, person_id, now) for project_id, person_id in turns],
    )
