"""What has to be so before a database is migrated."""

from turnwell.errors import Refusal
from turnwell.quantities import format_count

# Pods from before this migration send their checkpoints to routes that the portal no longer has.
_AGENT_MIGRATION = "workloads", "0014_saves_and_outputs"
_MAX_NAMED = 50


def require_no_older_pods() -> None:
    """In SQL, since the models describe the tables as they will be."""
    from portal.backups import tables

    applied = tables.applied()
    if _AGENT_MIGRATION in applied or ("workloads", "0003_checkpoints_and_trials") not in applied:
        return
    rows = tables.query(
        "SELECT w.key, w.trial ->> 'experiment' FROM workloads_attempt a "
        "JOIN workloads_workload w ON w.id = a.workload_id "
        "WHERE a.ended_at IS NULL AND w.kind = 'training' ORDER BY w.id"
    )
    if not rows:
        return
    commands = [f"turnwell experiment pause {search}" if search else f"turnwell pause {key}" for key, search in rows]
    commands = list(dict.fromkeys(commands))
    more = [f"(and {len(commands) - _MAX_NAMED} more)"] if len(commands) > _MAX_NAMED else []
    raise Refusal(
        f"Nothing was migrated. {format_count(len(rows), 'training workload')} started under the last release, and could "
        "store no checkpoint under this one. With the last release's portal still running, pause them, wait until "
        "they read `paused`, and migrate again. Resume them after the upgrade.\n\n"
        + "\n".join(f"    {command}" for command in [*commands[:_MAX_NAMED], *more])
    )
