"""`turnwell quota`: each pool's tree of quotas, with their use, and who waits."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING

import click

from turnwell.cli.output import (
    Columns,
    field_columns,
    json_option,
    print_json,
    print_line,
    print_note,
    print_rows,
    print_table,
)
from turnwell.cli.portal import get_client
from turnwell.errors import NotFound, unknown_name_message
from turnwell.quantities import format_count, format_duration

if TYPE_CHECKING:
    from turnwell.records import BranchUsage, PoolUsage

_PLAIN_FIELDS = "limit", "share", "used", "borrowed", "over", "queued", "lent", "held"
_BUDGET_COLUMNS: Columns = {
    "IN": lambda budget: budget.project or budget.department,
    "PERSON": "person",
    "GPU-HOURS": "gpu_hours",
    "SPENT": lambda budget: f"{budget.spent:,.1f}",
    "LEFT": lambda budget: f"{budget.left:,.1f}",
    "STATE": "state",
}


@click.command()
@click.option("--pool", help="Show only this pool.")
@click.option("--people", is_flag=True, help="Show instead what each person has spent of their own budget.")
@json_option
def quota(pool: str | None, people: bool, as_json: bool) -> None:
    """Show the quotas, how much of them is in use, and who waits.

    For each pool, this prints the tree of quotas and shares, with what is used, queued and left to give, and how long
    work that fitted the guarantee has had to wait in the last 7 days. Then it names the 10 workloads that have waited
    longest, and says why. The budgets follow, with what is left of your own.
    """
    portal = get_client()
    if people:
        if pool:
            raise click.UsageError("A budget is for all pools. Give --people or --pool, not both.")
        if_empty = "Nobody has spent any of a budget for each person, where you are an administrator."
        print_rows(list(portal.usage.budgets(each_person=True)), _BUDGET_COLUMNS, as_json, if_empty=if_empty)
        return
    pools = list(portal.usage.now())
    if pool:
        known_names = [usage.pool for usage in pools]
        pools = [usage for usage in pools if usage.pool.lower() == pool.lower()]
        if not pools:
            raise NotFound(unknown_name_message("pool", pool, known_names))
    if as_json:
        print_json(pools)
        return
    if not pools:
        print_note("There is no pool that you can use yet.")
    for usage in pools:
        _print_pool(usage)
        click.echo()
    for budget in portal.usage.budgets():
        print_line(budget.detail)


def _print_pool(usage: PoolUsage) -> None:
    in_use = f"{usage.used} of {format_count(usage.capacity, usage.unit)} in use"
    if usage.measured:
        in_use += f", {usage.busy:.1f} really busy of {usage.measured} measured"
    if usage.left_to_give is not None:
        in_use += f", {usage.left_to_give} left to give"
    print_line(f"{usage.pool}: {in_use}. {usage.trouble}".strip())
    branches = usage.branches
    rows = []
    for prefix, branch in zip(tree_prefixes([branch.depth for branch in branches]), branches, strict=True):
        plain_values = [branch[field] for field in _PLAIN_FIELDS]
        last_values = [branch.left_to_give, _format_waits(branch), branch.title]
        rows.append([prefix + branch.name, _format_guarantee(branch), *plain_values, *last_values])
    print_table(["", "GUARANTEED", *map(str.upper, _PLAIN_FIELDS), "TO GIVE", "GUARANTEED WAIT", "TITLE"], rows)

    shrunk = [row for row in branches if row.in_effect < row.guaranteed + row.on_loan + row.temporary]
    _print_remark("With loans, guarantees are", "in_effect", [row for row in branches if row.on_loan])
    _print_remark("The pool is too small for all its guarantees. For now they are", "in_effect", shrunk)
    _print_remark("Used by unmanaged pods", "unmanaged", [row for row in branches if row.unmanaged])
    _print_remark("Left on shared GPUs", "spare", [row for row in branches if row.get("spare")])
    _print_remark("Borrowed of late, on average", "borrowed_of_late", [row for row in branches if row.borrowed_of_late])
    if usage.waiting:
        _print_waiters(usage)


def _print_waiters(usage: PoolUsage) -> None:
    now = datetime.now(UTC)
    columns: Columns = {
        **field_columns("id", "name", "project", "requester", "gpus"),
        "WAITED": lambda waiter: format_duration((now - waiter.queued_at).total_seconds(), parts=2),
        "WHY": "reason",
    }
    click.echo()
    print_line(f"Waiting for {usage.pool}, longest first:")
    print_rows(usage.longest_waiting, columns)
    if usage.waiting > len(usage.longest_waiting):
        print_line(f"All {usage.waiting:,}: turnwell list --state queued --pool {usage.pool} --sort queued_at")


def tree_prefixes(depths: Sequence[int]) -> list[str]:
    """The lines that are drawn before each row of a tree, in which every parent is listed before its children."""
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    fork, corner, trunk = ("├─ ", "└─ ", "│  ") if is_unicode else ("|- ", "`- ", "|  ")
    prefixes = []
    open_depths: set[int] = set()  # The depths at which a later row has the same parent.
    for depth in reversed(depths):
        indent = "".join(trunk if level in open_depths else "   " for level in range(depth))
        prefixes.append(indent + (fork if depth in open_depths else corner))
        open_depths = {level for level in open_depths if level < depth} | {depth}
    return prefixes[::-1]


def _format_guarantee(branch: BranchUsage) -> str:
    """Includes temporary quota, as the limit in the next column does."""
    total = branch.guaranteed + branch.temporary
    return f"{total} ({branch.temporary} for a time)" if branch.temporary else str(total)


def _format_waits(branch: BranchUsage) -> str | None:
    waits = {
        "mean": branch.mean_guaranteed_wait,
        "longest": branch.longest_guaranteed_wait,
        "now": branch.current_guaranteed_wait,
    }
    known = [f"{label} {format_duration(seconds, parts=2)}" for label, seconds in waits.items() if seconds is not None]
    return ", ".join(known) or None


def _print_remark(label: str, field: str, branches: list[BranchUsage]) -> None:
    if branches:
        values = ", ".join(f"{branch.name} {branch[field]}" for branch in branches)
        print_line(f"{label}: {values}.")
