"""`turnwell quota`: each pool's tree."""

import sys
from collections.abc import Sequence
from typing import Any

import click

from turnwell.cli.output import json_option, print_json, print_table, say
from turnwell.cli.portal import client
from turnwell.cli.quota_temporary import temporary_quota
from turnwell.errors import NotFound, unknown_name_message
from turnwell.quantities import format_count

_COLUMNS = "limit", "share", "used", "borrowed", "over", "queued", "lent"


@click.command()
@click.option("--pool", help="Only this one.")
@json_option
def quota(pool: str | None, as_json: bool) -> None:
    """Show the tree of quotas, and their use."""
    portal = client()
    every = list(portal.usage.now())
    pools = [each for each in every if each.pool.lower() == (pool or each.pool).lower()]
    if pool and not pools:
        raise NotFound(unknown_name_message("pool", pool, (each.pool for each in every)))
    if as_json:
        print_json(pools)
        return
    if not pools:
        say("There is no pool that you can use yet.", aside=True)
    for each in pools:
        in_use = f"{each.used} of {format_count(each.capacity, each.unit)} in use"
        in_use += f", {each.busy:.1f} really busy of {each.measured} measured" if each.measured else ""
        say(f"{each.pool}: {in_use}. {each.trouble}".strip())
        branches = each["branches"]
        twigs = zip(tree_lines([row["depth"] for row in branches]), branches, strict=True)
        rows = ([twig + row["name"], _guarantee(row), *(row[key] for key in _COLUMNS)] for twig, row in twigs)
        print_table(["", "GUARANTEED", *(column.upper() for column in _COLUMNS)], rows)
        _say_remarks(branches)
        click.echo()
    for budget in portal.usage.budgets():
        say(budget.detail)


def tree_lines(depths: Sequence[int]) -> list[str]:
    """What goes before each row of a tree that is listed parents first."""
    is_unicode = (sys.stdout.encoding or "").lower().startswith("utf")
    fork, last, trunk = ("├─ ", "└─ ", "│  ") if is_unicode else ("|- ", "`- ", "|  ")
    lines, continuing = [], set[int]()  # the depths that have a later row under the same parent
    for depth in reversed(depths):
        above = "".join(trunk if level in continuing else "   " for level in range(depth))
        lines.append(above + (fork if depth in continuing else last))
        continuing = {level for level in continuing if level < depth} | {depth}
    return lines[::-1]


def _guarantee(row: Any) -> str:
    """With temporary quota, which the limit beside it includes too."""
    total = row["guaranteed"] + row["temporary"]
    return f"{total} ({row['temporary']} for a time)" if row["temporary"] else str(total)


def _say_remarks(branches: list[Any]) -> None:
    def remark(lead: str, field: str, rows: list[Any]) -> None:
        if rows:
            say(f"{lead}: " + ", ".join(f"{row['name']} {row[field]}" for row in rows) + ".")

    shrunk = [row for row in branches if row["in_effect"] < row["guaranteed"] + row["on_loan"] + row["temporary"]]
    remark("With loans, guarantees are", "in_effect", [row for row in branches if row["on_loan"]])
    remark("The pool is too small for all its guarantees. For now they are", "in_effect", shrunk)
    remark("Used by unmanaged pods", "unmanaged", [row for row in branches if row["unmanaged"]])
    remark("Borrowed of late, on average", "borrowed_of_late", [row for row in branches if row["borrowed_of_late"]])


COMMANDS = [quota, temporary_quota]
