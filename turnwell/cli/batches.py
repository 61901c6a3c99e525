"""Applies one command to several workloads. A refusal for one of them holds up no other."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import click

from turnwell.cli.output import print_json, print_line, print_note, print_result
from turnwell.cli.portal import get_client
from turnwell.quantities import format_count

if TYPE_CHECKING:
    from turnwell.records import ActionResult, Workload

_IDS_PER_REQUEST = 100  # so that the output keeps coming

workloads_argument = click.argument("workload_ids", metavar="ID...", nargs=-1, required=True)


def format_status(workload: Workload) -> str:
    return f"{workload.id} {workload.state}: {workload.reason}"


def change_states(action: str, workload_ids: Sequence[str], as_json: bool, **arguments: str) -> None:
    """Prints each workload as the action leaves it. The JSON is an object for one id, and a list for several."""
    workloads = get_client().workloads
    if len(workload_ids) == 1:
        workload = getattr(workloads, action)(workload_ids[0], **arguments)
        print_result(workload, format_status(workload), as_json)
    elif as_json:
        changed: list[Workload] = []
        try:
            for result in act_on_many(action, workload_ids, **arguments):
                changed.append(workloads.get(result.id))
        finally:
            print_json(changed)
    else:
        for result in act_on_many(action, workload_ids, **arguments):
            print_line(f"{result.id} {result.state}: {result.detail}")


def act_on_many(action: str, workload_ids: Sequence[str], comment: str = "") -> Iterator[ActionResult]:
    """Yields the results of those that were done, and prints the others. At the end, exits with 1 if there were any."""
    workloads = get_client().workloads
    distinct_ids = list(dict.fromkeys(key.lower() for key in workload_ids))
    refused_count = 0
    for start in range(0, len(distinct_ids), _IDS_PER_REQUEST):
        for result in workloads.act(action, distinct_ids[start : start + _IDS_PER_REQUEST], comment=comment).results:
            if result.done:
                yield result
            else:
                print_note(f"{result.id}: {result.detail}")
                refused_count += 1
    if refused_count:
        raise click.ClickException(f"Refused for {refused_count} of {format_count(len(distinct_ids), 'workload')}.")
