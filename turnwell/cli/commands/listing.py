"""`turnwell list`: the list of workloads."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.commands.workloads import total_gpus
from turnwell.cli.options import date_options, limit_option, list_up_to, search_option
from turnwell.cli.output import (
    Columns,
    field_columns,
    format_metric,
    json_option,
    print_line,
    print_note,
    print_rows,
    time_column,
)
from turnwell.cli.portal import get_client
from turnwell.errors import NotFound
from turnwell.label_selectors import join_selectors
from turnwell.quantities import format_duration
from turnwell.wording import format_total

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Workload


@click.command("list")
@click.option("--project", help="List only the workloads of this project.")
@click.option("--department", help="List only the workloads of this department, and of all that is inside it.")
@click.option("--pool", help="List only the workloads in this pool.")
@click.option("--kind", help="List only one kind of workload: training or workspace.")
@click.option(
    "--state", help="List only the workloads in this state, such as running, awaiting_approval or unfinished."
)
@click.option("--array", metavar="ID", help="List the tasks of this array, which is otherwise one row.")
@click.option(
    "--label",
    "labels",
    multiple=True,
    metavar="KEY[=VALUE]",
    help="List only those with this label. KEY= lists those without it. Repeatable.",
)
@click.option("--mine", is_flag=True, help="List only the workloads that you submitted.")
@click.option("--retried/--not-retried", default=None, help="List only those that were submitted again, or the others.")
@date_options
@search_option
@click.option("--metric", metavar="NAME", help="Show the last value of this metric.")
@click.option(
    "--sort",
    "ordering",
    metavar="FIELD",
    help="Sort by name, state, gpus, created_at, queued_at or metric. -name is the reverse order.",
)
@limit_option
@click.option("--ids", "only_ids", is_flag=True, help="Print only the ids, for a command such as cancel or compare.")
@json_option
def list_workloads(
    mine: bool, metric: str | None, ordering: str | None, limit: int, only_ids: bool, as_json: bool, **filters: Any
) -> None:
    """List workloads, the newest first."""
    if only_ids and as_json:
        raise click.UsageError("Give --ids or --json, not both.")
    portal = get_client()
    filters["requester"] = portal.me().name if mine else None
    labels = filters.pop("labels")
    filters["label"] = join_selectors(labels) if labels else None
    if metric and ordering and ordering.removeprefix("-") == metric:
        ordering = ordering.removesuffix(metric) + "metric"
    if filters["array"] and not ordering:
        ordering = "created_at"  # which is the order of the indexes
    workloads = list(list_up_to(portal.workloads, limit, metric=metric, ordering=ordering, **filters))
    if only_ids:
        for workload in workloads:
            print_line(workload.id)
    else:
        print_rows(workloads, _columns(workloads, filters), as_json)
    if as_json:
        return
    if not workloads:
        print_note(explain_empty_list(portal, filters, "workloads", "`turnwell run -- COMMAND` asks for one."))
    elif len(workloads) == limit:
        total = portal.workloads.count(**filters)
        if total.count > limit or not total.exact:
            of_total = format_total(total.count, is_exact=total.exact)
            print_note(f"These are {limit:,} of {of_total}. --limit 0 lists all.")


def explain_empty_list(portal: Client, filters: dict[str, Any], plural: str, first_step: str) -> str:
    for kind, collection in ("project", portal.projects), ("department", portal.departments):
        try:
            if filters.get(kind):
                collection.get(filters[kind])
        except NotFound:
            return f"There is no {kind} {filters[kind]!r}, or you may not see it."
    is_filtered = any(value is not None for value in filters.values())
    return f"No {plural} match." if is_filtered else f"No {plural}. {first_step}"


def _columns(workloads: list[Workload], filters: dict[str, Any]) -> Columns:
    columns: dict[str, Any] = {
        **field_columns("id", "name", "project", "pool"),
        "GPUS": total_gpus,
        "STATE": "state",
        "PLACE": lambda workload: workload.queue.place if workload.queue else None,
    }
    if filters["array"]:
        columns = {"TASK": lambda task: f"{task.array}_{task.array_index}"} | columns
    if workloads and all(workload.queued_at for workload in workloads):
        columns["WAITED"] = _format_wait
    if filters["dated_by"]:
        columns["ENDED"] = time_column("ended_at")
    elif filters["since"] or filters["until"]:
        columns["SUBMITTED"] = time_column("created_at")
    if workloads and workloads[0].metric:
        columns[f"LAST {workloads[0].metric.name}"] = lambda workload: format_metric(workload.metric.value)
    return columns | {"REASON": _format_reason}


def _format_wait(workload: Workload) -> str:
    now = datetime.now(UTC)
    return format_duration(max(0, (now - (workload.queued_at or now)).total_seconds()), parts=2)


def _format_reason(workload: Workload) -> str:
    return f"Retried as {workload.retried_as}. {workload.reason}" if workload.retried_as else workload.reason
