"""`turnwell search`: finds anything by its name or its id."""

import click

from turnwell.cli.output import Columns, json_option, print_rows
from turnwell.cli.portal import get_client


@click.command()
@click.argument("words", nargs=-1, required=True, metavar="TEXT...")
@click.option("--kind", help="Only one kind: workload, experiment, model, project, department, pool, person or page.")
@click.option("--per-kind", type=int, help="The most results of each kind, up to 50. Default: 10.")
@json_option
def search(words: tuple[str, ...], kind: str | None, per_kind: int | None, as_json: bool) -> None:
    """Find workloads, projects, people, pages and more, by name or id."""
    columns: Columns = {
        "KIND": "kind",
        "ID": "id",
        "NAME": lambda result: None if result.name == result.id else result.name,
        "STATE": lambda result: result.state or None,
        "DETAIL": lambda result: result.detail or None,
    }
    results = get_client().search(" ".join(words), kind=kind, per_kind=per_kind)
    print_rows(results, columns, as_json, if_empty="Nothing that you may see matches.")
