"""What the portal's dashboard, home page and usage page show."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from math import isclose
from textwrap import wrap
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.output import (
    Columns,
    field_columns,
    json_option,
    local_time,
    print_json,
    print_note,
    print_rows,
    print_table,
    printable,
)
from turnwell.cli.portal import get_client
from turnwell.quantities import format_duration

if TYPE_CHECKING:
    from turnwell.records import Figures, MappedNode, PoolSuggestion, Report, ReportRow

_WORKLOADS_IN_TABLE = 200


@click.command()
@click.option(
    "--by",
    multiple=True,
    metavar="A,B",
    help="What each row sums: department, project, person, pool, workload or label:KEY, or several. Default: project.",
)
@click.option("--month", help="The month to report, such as 2027-03, in place of --since and --until.")
@click.option("--since", help="The date or time at which the period starts. Default: 30 days before its end.")
@click.option("--until", help="The first date or time that is left out. Default: tomorrow.")
@click.option("--time-zone", help="The time zone of the dates, such as Europe/Paris. Default: UTC.")
@click.option("--department", help="Count only the work of this department, and of all that is inside it.")
@click.option("--department-row", metavar="NAME", help="Count only what this row sums in the report --by department.")
@click.option("--project", help="Count only the work of this project.")
@click.option("--pool", help="Count only the work in this pool.")
@click.option("--person", help="Count only the work of this account.")
@click.option(
    "--label",
    multiple=True,
    metavar="KEY=VALUE",
    help="Count only the work with this label. KEY alone takes any value, and KEY= the work without it. Repeatable.",
)
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for spreadsheets.")
@json_option
def usage(by: tuple[str, ...], as_csv: bool, as_json: bool, **filters: Any) -> None:
    """Report GPU-hours, cost, waits and preemptions."""
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    portal = get_client()
    query = filters | {"by": ",".join(by) or None}
    if as_csv:
        click.echo(portal.usage.report_csv(**query).encode(), nl=False)
        return
    is_long = not as_json and "workload" in ",".join(by).lower().replace(" ", "").split(",")
    report = portal.usage.report(**query, limit=_WORKLOADS_IN_TABLE if is_long else None)
    if as_json:
        print_json(report)
    elif report.rows:
        _print_report(report)
    else:
        print_note("Nothing ran in this period.")


def _print_report(report: Report) -> None:
    dimensions = report.by.split(",")
    headings = [
        *map(str.upper, dimensions),
        "GPU-HOURS",
        "BUSY",
        report.currency,
        "ATTEMPTS",
        "MEAN WAIT",
        "PREEMPTIONS",
    ]
    rows = [_report_row([_name_in(row, dimension) for dimension in dimensions], row) for row in report.rows]
    print_table(headings, [*rows, _report_row(["Total"] + [""] * (len(dimensions) - 1), report.total)])
    if report.get("next"):
        print_note(f"These are the {_WORKLOADS_IN_TABLE} largest workloads. The total is of all, and --csv lists all.")
    if report.total.unpriced_hours:
        print_note(f"{report.total.unpriced_hours:,.1f} hours had no price, and are no part of the cost.")
    for currency, cost in report.total.other_costs.items():
        print_note(f"Another {cost:,.2f} was charged in {currency}. --csv has it by row.")
    for correction in report.corrections:
        print_note(f"Corrected {local_time(correction['created_at'])}: {correction['detail']}")


def _name_in(row: ReportRow, dimension: str) -> str | None:
    name: str | None = row.get(dimension, row.name)
    return f"{name} ({row['workload_name']})" if dimension == "workload" and row["workload_name"] else name


def _report_row(names: Sequence[str | None], figures: Figures) -> list[object]:
    is_unpriced = figures.unpriced_hours and isclose(figures.unpriced_hours, figures.gpu_hours + figures.cpu_hours)
    return [
        *names,
        f"{figures.gpu_hours:,.1f}",
        None if figures.busy is None else f"{figures.busy:.0%}",
        "unpriced" if is_unpriced else f"{figures.cost:,.2f}",
        figures.attempts,
        None if figures.mean_wait is None else format_duration(figures.mean_wait, parts=2),
        figures.preemptions,
    ]


@click.command()
@click.option("--department", help="List only what concerns this department.")
@json_option
def attention(department: str | None, as_json: bool) -> None:
    """List what needs your attention, as the dashboard does."""
    items = get_client().site.attention(department=department)
    print_rows(items, field_columns("kind", "detail"), as_json, if_empty="Nothing needs you now.")


@click.command()
@click.option("--project", help="Show only this project. Default: up to 6 of yours, the most recently used first.")
@json_option
def available(project: str | None, as_json: bool) -> None:
    """Show what you could start now.

    This also shows how much of their guarantees, limits and budgets your projects have left.
    """
    columns: Columns = {
        **field_columns("project", "pool"),
        "STARTS NOW": "starts_now",
        "GUARANTEE LEFT": "guarantee_left",
        "LIMIT LEFT": "limit_left",
        "GPU-HOURS LEFT": lambda offer: None if offer.budget_left is None else f"{offer.budget_left:,.0f}",
    }
    offers = get_client().usage.available(project)
    print_rows(offers, columns, as_json, if_empty="You have no project with a quota yet.")


@click.command("map")
@click.argument("pool")
@json_option
def pool_map(pool: str, as_json: bool) -> None:
    """Show who holds the GPUs of a pool's nodes."""
    nodes = list(get_client().pools.map(pool))
    domain: Columns = {"DOMAIN": lambda node: "/".join(filter(None, node.domains.values()))}
    columns: Columns = {
        "NODE": "name",
        **(domain if any(node.get("domains") for node in nodes) else {}),
        "CONDITION": "condition",
        "GPUS": _format_node_parts,
    }
    print_rows(nodes, columns, as_json, if_empty="The pool has no nodes.")


def _format_node_parts(node: MappedNode) -> str:
    """The parts of a shared GPU stand together in brackets."""
    texts = []
    for shared_gpu, parts in groupby(node.parts, lambda part: part.get("shared_gpu")):
        text = ", ".join(map(_format_node_part, parts))
        texts.append(text if shared_gpu is None else f"[{text}]")
    return ", ".join(texts)


def _format_node_part(part: dict[str, Any]) -> str:
    if part["use"] == "spare":
        return f"{part['amount']} spare"
    holder = part["project"] or ("other projects" if part["use"] == "work" else part["use"])
    workload = f" ({part['workload']})" if part["workload"] else ""
    slices = f" in {part['slices']}" if part.get("slices") else ""
    return f"{part['amount']} {holder}{workload}{slices}"


@click.command("suggest-pools")
@json_option
def suggest_pools(as_json: bool) -> None:
    """Suggest pools for the nodes that are in none.

    The output is a site file, which `turnwell apply` takes. Its comments give the reason for each unusual setting.
    """
    client = get_client()
    suggestions = list(client.pools.suggestions())
    if as_json:
        print_json(suggestions)
        return
    click.echo("pools:" if suggestions else "pools: []")
    for suggestion in suggestions:
        click.echo(_format_suggestion(suggestion), nl=False)
    if not suggestions:
        print_note("No node is left that has a label to group it by.")
    for cluster in client.clusters.list():
        for notice in cluster.get("notices", []):
            kind = "Warning" if notice["is_warning"] else "Note"
            print_note(f"{kind} on cluster {cluster.name}: {notice['detail']} {notice['fix']}")


def _format_suggestion(suggestion: PoolSuggestion) -> str:
    from turnwell.documents import write_document

    reasons = suggestion.get("reasons", {})
    lines = [line for setting, reason in reasons.items() for line in wrap(printable(f"{setting}: {reason}"), 116)]
    return "".join(f"# {line}\n" for line in lines) + write_document([suggestion.pool])


@click.command()
@click.option("--hide/--unhide", default=None, help="Hide the checklist on the dashboard, or show it there again.")
@json_option
def checklist(hide: bool | None, as_json: bool) -> None:
    """Show how far the portal has been set up."""
    site = get_client().site
    if hide is not None:
        site.hide_checklist(hide)
    print_rows(site.checklist(), {"STEP": "title", "DONE": lambda step: "yes" if step.done else "no"}, as_json)
