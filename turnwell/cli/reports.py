"""What the dashboard, the home page and the usage page show."""

from math import isclose
from typing import Any

import click

from turnwell.cli.output import json_option, local_time, print_json, print_rows, print_table, say
from turnwell.cli.portal import client
from turnwell.quantities import format_duration


@click.command()
@click.option("--by", type=click.Choice(["department", "project", "person", "pool"], case_sensitive=False))
@click.option("--month", help="Such as 2027-03, in place of --since and --until.")
@click.option("--since", help="A date or a time. Default: 30 days before the end.")
@click.option("--until", help="The first date or time that is left out. Default: tomorrow.")
@click.option("--time-zone", help="Such as Europe/Paris. Default: UTC.")
@click.option("--department")
@click.option("--department-row", metavar="NAME", help="Only what that row sums in the same report --by department.")
@click.option("--project")
@click.option("--pool")
@click.option("--person")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, for spreadsheets.")
@json_option
def usage(as_csv: bool, as_json: bool, **query: str | None) -> None:
    """Report GPU-hours, cost, waits and preemptions."""
    if as_csv and as_json:
        raise click.UsageError("Give --csv or --json, not both.")
    portal = client()
    if as_csv:
        click.echo(portal.usage.report_csv(**query).encode(), nl=False)
        return
    report = portal.usage.report(**query)
    if as_json:
        print_json(report)
    elif not report["rows"]:
        say("Nothing ran in this period.", aside=True)
    else:
        headings = [
            report["by"].upper(),
            "GPU-HOURS",
            "BUSY",
            report["currency"],
            "ATTEMPTS",
            "MEAN WAIT",
            "PREEMPTIONS",
        ]
        print_table(headings, map(_figures, [*report["rows"], report["total"] | {"name": "Total"}]))
        _say_remarks(report)


def _say_remarks(report: Any) -> None:
    total = report["total"]
    if total["unpriced_hours"]:
        say(f"{total['unpriced_hours']:,.1f} hours had no price, and are no part of the cost.", aside=True)
    for currency, cost in total["other_costs"].items():
        say(f"Another {cost:,.2f} was charged in {currency}. --csv has it by row.", aside=True)
    for correction in report["corrections"]:
        say(f"Corrected {local_time(correction['created_at'])}: {correction['detail']}", aside=True)


def _figures(row: Any) -> list[object]:
    busy = None if row["busy"] is None else f"{row['busy']:.0%}"
    wait = None if row["mean_wait"] is None else format_duration(row["mean_wait"], parts=2)
    is_unpriced = row["unpriced_hours"] and isclose(row["unpriced_hours"], row["gpu_hours"] + row["cpu_hours"])
    return [
        row["name"],
        f"{row['gpu_hours']:,.1f}",
        busy,
        "unpriced" if is_unpriced else f"{row['cost']:,.2f}",
        row["attempts"],
        wait,
        row["preemptions"],
    ]


@click.command()
@click.option("--department")
@json_option
def attention(department: str | None, as_json: bool) -> None:
    """List what needs your attention."""
    items = client().site.attention(department=department)
    print_rows(items, {"KIND": "kind", "DETAIL": "detail"}, as_json, "Nothing needs you now.")


@click.command()
@click.option("--project", help="Default: up to 6 of yours, those that you have used lately first.")
@json_option
def available(project: str | None, as_json: bool) -> None:
    """Show what you could start now."""
    columns = {
        "PROJECT": "project",
        "POOL": "pool",
        "STARTS NOW": "starts_now",
        "GUARANTEE LEFT": "guarantee_left",
        "LIMIT LEFT": "limit_left",
        "GPU-HOURS LEFT": lambda row: None if row["budget_left"] is None else f"{row['budget_left']:,.0f}",
    }
    offers = client().usage.available(project)
    print_rows(offers, columns, as_json, "You have no project with a quota yet.")


@click.command("map")
@click.argument("pool")
@json_option
def pool_map(pool: str, as_json: bool) -> None:
    """Show who holds the GPUs of a pool's nodes."""
    columns = {"NODE": "name", "CONDITION": "condition", "GPUS": lambda node: ", ".join(map(_part, node["parts"]))}
    print_rows(client().pools.map(pool), columns, as_json, "It has no nodes.")


def _part(part: Any) -> str:
    holder = part["project"] or ("other projects" if part["use"] == "work" else part["use"])
    return f"{part['amount']} {holder}" + (f" ({part['workload']})" if part["workload"] else "")


@click.command("suggest-pools")
@json_option
def suggest_pools(as_json: bool) -> None:
    """Suggest pools for the nodes that are in none. It prints a site file."""
    from turnwell.documents import write_document

    found = list(client().pools.suggestions())
    if as_json:
        print_json(found)
        return
    click.echo(write_document({"pools": [each["pool"] for each in found]}), nl=False)
    if not found:
        say("No node is left that has a label to group it by.", aside=True)


@click.command()
@click.option("--hide/--unhide", default=None, help="On the dashboard.")
@json_option
def checklist(hide: bool | None, as_json: bool) -> None:
    """Show how far the portal has been set up."""
    if hide is not None:
        client().site.hide_checklist(hide)
    columns = {"STEP": "title", "DONE": lambda step: "yes" if step["done"] else "no"}
    print_rows(client().site.checklist(), columns, as_json, "")


COMMANDS = [usage, attention, available, pool_map, suggest_pools, checklist]
