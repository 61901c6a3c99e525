"""What `turnwell migrate` checks first. The checks use SQL, because the models describe the migrated tables."""

from django.db import connection

from portal.backups import tables
from tenants.services.access import TRUSTED_PROXY_ADVICE, has_unnamed_proxy
from turnwell.errors import Refusal
from turnwell.quantities import format_count

_CHECKPOINTS_MIGRATION = "workloads", "0003_checkpoints_and_trials"
# Pods that started before this migration send their checkpoints to routes that this release lacks.
_AGENT_MIGRATION = "workloads", "0014_saves_and_outputs"
_MAX_COMMANDS_SHOWN = 50


def require_no_older_pods() -> None:
    applied = tables.applied_migrations()
    if _AGENT_MIGRATION in applied or _CHECKPOINTS_MIGRATION not in applied:
        return
    running = tables.query(
        "SELECT w.key, w.trial ->> 'experiment' FROM workloads_attempt a "
        "JOIN workloads_workload w ON w.id = a.workload_id "
        "WHERE a.ended_at IS NULL AND w.kind = 'training' ORDER BY w.id"
    )
    if not running:
        return
    commands = list(dict.fromkeys(_pause_command(key, experiment) for key, experiment in running))
    lines = commands[:_MAX_COMMANDS_SHOWN]
    if len(commands) > _MAX_COMMANDS_SHOWN:
        lines.append(f"(and {len(commands) - _MAX_COMMANDS_SHOWN} more)")
    raise Refusal(
        f"Nothing was migrated. {format_count(len(running), 'training workload')} started under the last release, and "
        "could store no checkpoint under this one. With the last release's portal still running, pause them, wait "
        "until they read `paused`, and migrate again. Resume them after the upgrade.\n\n"
        + "\n".join(f"    {line}" for line in lines)
    )


def _pause_command(workload_key: str, experiment_key: str | None) -> str:
    return f"turnwell experiment pause {experiment_key}" if experiment_key else f"turnwell pause {workload_key}"


def require_enforceable_allow_list() -> None:
    """Behind an untrusted proxy every caller has the proxy's address, so an allow-list would refuse them all."""
    if not has_unnamed_proxy() or "tenants_installation" not in connection.introspection.table_names():
        return
    if tables.query("SELECT 1 FROM tenants_installation WHERE allow <> '[]'"):
        raise Refusal(
            "Nothing was migrated. The portal has an allow-list, but no proxy is trusted to say who is calling, so "
            f"everybody would be locked out. {TRUSTED_PROXY_ADVICE} Or run `turnwell clear-allow-list`."
        )
