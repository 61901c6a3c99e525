"""Departments, projects, pools and clusters, and the site's policy."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from turnwell.cli.commands.pool_tests import test_pool
from turnwell.cli.crud import CrudCommands, settings_group
from turnwell.cli.output import Columns

if TYPE_CHECKING:
    from turnwell.records import Branch, Pool


def _build_group(noun: str, help_text: str, columns: Columns, *, can_rename_and_delete: bool = True) -> click.Group:
    commands = CrudCommands(click.Group(noun, help=help_text), noun, f"{noun}s")
    commands.add_list(columns)
    commands.add_show()
    commands.add_create()
    commands.add_set(may_create=False)  # Otherwise a slip in a name would create a second one.
    if can_rename_and_delete:
        commands.add_rename()
        commands.add_delete_or_archive()
    return commands.group


def _format_guarantees(branch: Branch) -> str | None:
    if branch.archived or _has_ended(branch):  # its quota is kept for a restore, and guarantees nothing meanwhile
        return None
    return ", ".join(f"{pool_name} {quota.guaranteed}" for pool_name, quota in branch.quota.items()) or None


def _format_state(row: Branch | Pool) -> str | None:
    if row.archived:
        return "archived"
    if not row.get("ends"):
        return None
    return f"{'ended' if _has_ended(row) else 'ends'} {row['ends']}"


def _has_ended(row: Branch | Pool) -> bool:
    return bool(row.get("ends")) and row["ends"] <= datetime.now(UTC).date().isoformat()


def _format_selector(row: Pool) -> str | None:
    return ",".join(f"{label}={value}" for label, value in row.selector.items()) or None


department = _build_group(
    "department",
    "Manage departments, with their quotas and rules.",
    {"PARENT": "parent", "GUARANTEED": _format_guarantees, "STATE": _format_state},
)
project = _build_group(
    "project",
    "Manage projects, with their quotas and rules.",
    {"DEPARTMENT": "department", "GUARANTEED": _format_guarantees, "STATE": _format_state},
)
pool = _build_group(
    "pool",
    "Manage pools of nodes.",
    {
        "CLUSTER": "cluster",
        "SELECTOR": _format_selector,
        "GPU SHARING": lambda row: "on" if row.get("gpu_sharing") else None,
        "TOPOLOGY": lambda row: ",".join(row.get("topology") or ()) or None,
        "STATE": _format_state,
    },
)
pool.add_command(test_pool)
cluster = _build_group(
    "cluster",
    "Manage Kubernetes clusters.",
    {"CONTEXT": "context", "PLATFORM": lambda row: row.get("platform") or None, "TROUBLE": "trouble"},
    can_rename_and_delete=False,
)
policy = settings_group(
    "policy", "Set the policy of the whole site.", subject="the policy of the whole site", attribute="policy"
)
