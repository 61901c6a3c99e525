"""What the portal's storage page shows."""

from collections.abc import Sequence

import click

from turnwell.cli.options import scope_options
from turnwell.cli.output import json_option, print_json, print_line, print_table
from turnwell.cli.portal import get_client
from turnwell.quantities import format_file_size


@click.command()
@scope_options("Show only this {}. Default: all that you can see.")
@json_option
def storage(project: str | None, department: str | None, as_json: bool) -> None:
    """Show what takes the room, and how full the storage limits are."""
    report = get_client().usage.storage(project=project, department=department)
    if as_json:
        print_json(report)
        return
    place = f"your projects in {report.within}" if report.is_partial else report.within
    print_line(f"Stored in {place}: {format_file_size(report.used)}.")
    for limit in report.limits:
        print_line(limit.detail)
    _print_sizes(["KIND"], [(kind, used) for kind, used in report.by_kind.items()])
    children = [
        (f"{child.kind} {child.name}", child.limit and format_file_size(child.limit), child.used)
        for child in report.children
    ]
    _print_sizes(["INSIDE", "LIMIT"], [*children, ("its own volumes", None, report.own_volumes)])
    people = [(person.name, person.used) for person in report.people]
    others = [("everybody else", report.other_people), ("shared volumes", report.shared_volumes)]
    _print_sizes(["PERSON"], people + others)
    things = [(f"{thing.kind} {thing.id}", thing.name, thing.person, thing.size) for thing in report.largest]
    _print_sizes(["LARGEST", "NAME", "PERSON"], things)


def _print_sizes(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    """A row's last cell is a number of bytes. Rows without any are left out, and so is a table without rows."""
    shown = [[*cells, format_file_size(size)] for *cells, size in rows if isinstance(size, int) and size]
    if shown:
        print_line("")
        print_table([*headings, "USED"], shown)
