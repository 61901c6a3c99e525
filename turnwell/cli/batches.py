"""Applies one command to several workloads. A refusal for one of them holds up no other."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import click

from turnwell.cli.output import print_json, print_line, print_note, print_result
from turnwell.errors import Conflict, Forbidden, Invalid, NotFound
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell.records import Workload

workloads_argument = click.argument("workload_ids", metavar="ID...", nargs=-1, required=True)


def format_status(workload: Workload) -> str:
    return f"{workload.id} {workload.state}: {workload.reason}"


def act_on_each(workload_ids: Sequence[str], action: Callable[[str], Workload], as_json: bool) -> None:
    """Prints each workload as the action leaves it. The JSON is an object for one id, and a list for several."""
    if len(workload_ids) == 1:
        workload = action(workload_ids[0])
        print_result(workload, format_status(workload), as_json)
    elif as_json:
        workloads: list[Workload] = []
        try:
            for_each_id(workload_ids, lambda key: workloads.append(action(key)))
        finally:
            print_json(workloads)
    else:
        for_each_id(workload_ids, lambda key: print_line(format_status(action(key))))


def for_each_id(workload_ids: Sequence[str], action: Callable[[str], None]) -> None:
    """Exits with 1 if any was refused. An error that would recur for every id, such as a bad token, stops at once."""
    distinct_ids = list(dict.fromkeys(key.lower() for key in workload_ids))
    refused_count = 0
    for key in distinct_ids:
        try:
            action(key)
        except (Conflict, Forbidden, Invalid, NotFound) as refusal:
            if len(distinct_ids) == 1:
                raise
            print_note(f"{key}: {refusal.detail}")
            refused_count += 1
    if refused_count:
        raise click.ClickException(f"Refused for {refused_count} of {format_count(len(distinct_ids), 'workload')}.")
