from pathlib import Path
from typing import Any

import click

from turnwell.errors import Invalid, Refusal

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)
output_option = click.option(
    "-o", "--output", type=click.Path(dir_okay=False, allow_dash=True, path_type=Path), help="Default: standard output."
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


def write_out(text: str, output: Path | None, *, is_secret: bool = False) -> None:
    """As UTF-8, to a file or to standard output. Only its owner can read a secret's file."""
    from turnwell.private_files import write_private

    if not output or str(output) == "-":
        click.echo(text.encode(), nl=False)
        return
    try:
        if is_secret and (output.is_file() or not output.exists()):
            write_private(output.resolve(), text)
        else:
            output.write_bytes(text.encode())
    except OSError as error:
        raise Refusal(f"{output} cannot be written: {error.strerror}.") from None
