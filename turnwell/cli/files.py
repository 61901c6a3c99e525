from pathlib import Path
from typing import Any

import click

from turnwell.errors import Invalid, Refusal

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)
output_option = click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Default: standard output."
)


def read_file(path: str, *, typed: bool = False) -> Any:
    from turnwell.documents import MAX_BYTES, read_document

    try:
        with click.open_file(path, "rb") as file:
            return read_document(file.read(MAX_BYTES + 1), typed=typed)
    except Invalid as invalid:
        raise Refusal(f"{'standard input' if path == '-' else path}: {invalid.detail}") from None


def read_mapping(path: str | None) -> dict[str, Any]:
    if not isinstance(document := read_file(path) if path else {}, dict):
        raise Refusal(
            f"{'standard input' if path == '-' else path}: Expected a mapping, with lines like `name: value`."
        )
    return document


def write_out(text: str, output: Path | None) -> None:
    """To a file that only its owner can read, or else to standard output."""
    from turnwell.private_files import write_private

    if not output:
        click.echo(text, nl=False)
        return
    try:
        write_private(output, text)
    except OSError as error:
        raise Refusal(f"{output} cannot be written: {error.strerror}.") from None
