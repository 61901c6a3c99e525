"""What a workload has written in its working folder."""

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from turnwell.cli.options import id_argument
from turnwell.cli.output import json_option, local_time, print_json, print_rows, say, warn
from turnwell.cli.portal import client
from turnwell.errors import Refusal
from turnwell.quantities import format_count, format_file_size

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Workload

_path_argument = click.argument("path", required=False)


@click.command()
@id_argument
@_path_argument
@json_option
def outputs(workload_id: str, path: str | None, as_json: bool) -> None:
    """List the files that a workload has written."""
    columns: dict[str, Any] = {
        "SIZE": lambda row: format_file_size(row["size"]) + (" (incomplete)" if row["incomplete"] else ""),
        "WRITTEN": lambda row: local_time(row["modified_at"]),
        "PATH": lambda row: row["path"] + (f" -> {row['link']}" if row["link"] else ""),
    }
    print_rows(list(client().workloads.outputs(workload_id, path)), columns, as_json, "It has no outputs.")


@click.command()
@id_argument
@_path_argument
@click.option("-o", "--output", type=click.Path(file_okay=False, path_type=Path), default=".", help="Into this folder.")
@click.option("--overwrite", is_flag=True, help="Replace files that are there and differ.")
@json_option
def download(workload_id: str, path: str | None, output: Path, overwrite: bool, as_json: bool) -> None:
    """Download a workload's outputs, or those at PATH."""
    portal = client()
    files = portal.workloads.download(workload_id, path, output, overwrite=overwrite)
    workload = portal.workloads.get(workload_id)
    warnings = list(workload.warnings)
    if not workload.has_ended:
        warnings.append(f"It is {workload.state}, so these are its files as they were last stored.")
    listed = list(portal.workloads.outputs(workload_id, path))
    if left_out := [file for file in listed if file.link and not (output / file.path).is_symlink()]:
        example = f"{left_out[0].path} -> {left_out[0].link}"
        warnings.append(
            f"This leaves out {format_count(len(left_out), 'link')} to what is not an output, such as {example}."
        )
    if incomplete := [file.path for file in listed if file.incomplete]:
        warnings.append(f"{format_count(len(incomplete), 'file')} may be half written, such as {incomplete[0]}.")
    warn(warnings)
    if as_json:
        print_json({"files": [str(file) for file in files]})
    else:
        say(str(files[0]) if len(files) == 1 else f"{format_count(len(files), 'file')} in {output / (path or '')}")


def say_what_it_left(portal: "Client", workload: "Workload") -> None:
    """For somebody who has followed it to its end, and would look for its files in their own folder."""
    with suppress(Refusal):
        if count := len(list(portal.workloads.outputs(workload.id))):
            say(f"It wrote {format_count(count, 'file')}. To fetch them: turnwell download {workload.id}", aside=True)


COMMANDS = [outputs, download]
