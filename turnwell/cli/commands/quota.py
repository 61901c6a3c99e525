"""`turnwell quota`: each pool's tree of quotas, with their use."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from turnwell.cli.output import json_option, print_json, print_line, print_note, print_table
from turnwell.cli.portal import get_client
from turnwell.errors import NotFound, unknown_name_message
from turnwell.quantities import format_count, format_duration

if TYPE_CHECKING:
    from turnwell.records import BranchUsage, PoolUsage

_PLAIN_FIELDS = "limit", "share", "used", "borrowed", "over", "queued", "lent"


@click.command()
@click.option("--pool", help="Show only this pool.")
@json_option
def quota(pool: str | None, as_json: bool) -> None:
    """Show the quotas, and how much of them is in use.

    For each pool, this prints the tree of quotas and shares, with what is used and queued, and how long work
    that fitted the guarantee has had to wait in the last 7 days. The budgets follow.
    """
    portal = get_client()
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
    print_line(f"{usage.pool}: {in_use}. {usage.trouble}".strip())
    branches = usage.branches
    rows = []
    for prefix, branch in zip(tree_prefixes([branch.depth for branch in branches]), branches, strict=True):
        plain_values = [branch[field] for field in _PLAIN_FIELDS]
        rows.append([prefix + branch.name, _format_guarantee(branch), *plain_values, _format_waits(branch)])
    print_table(["", "GUARANTEED", *map(str.upper, _PLAIN_FIELDS), "GUARANTEED WAIT"], rows)

    shrunk = [row for row in branches if row.in_effect < row.guaranteed + row.on_loan + row.temporary]
    _print_remark("With loans, guarantees are", "in_effect", [row for row in branches if row.on_loan])
    _print_remark("The pool is too small for all its guarantees. For now they are", "in_effect", shrunk)
    _print_remark("Used by unmanaged pods", "unmanaged", [row for row in branches if row.unmanaged])
    _print_remark("Borrowed of late, on average", "borrowed_of_late", [row for row in branches if row.borrowed_of_late])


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
