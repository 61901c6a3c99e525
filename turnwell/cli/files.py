from typing import Any

import click

from turnwell.errors import Invalid, Refusal

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


def read_file(path: str, *, typed: bool = False) -> Any:
    from turnwell.documents import MAX_BYTES, read_document

    try:
        with click.open_file(path, "rb") as file:
            return read_document(file.read(MAX_BYTES + 1), typed=typed)
    except Invalid as invalid:
        raise Refusal(f"{'standard input' if path == '-' else path}: {invalid.detail}") from None
