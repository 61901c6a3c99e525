"""Options that several commands have."""

import sys
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import click

from turnwell.errors import Refusal
from turnwell.secret_text import normalize_secret

CODE = click.Path(exists=True, path_type=Path)

id_argument = click.argument("workload_id", metavar="ID")
wait_option = click.option("--wait", is_flag=True, help="Wait for the end, and exit 1 unless it succeeded.")
limit_option = click.option(
    "--limit", type=click.IntRange(0, 10**9), default=50, show_default=True, help="0 lists them all."
)
search_option = click.option("-q", "--search", "q", help="Only those whose name holds this.")
ordering_option = click.option("--sort", "ordering", metavar="FIELD", help="Such as name, or -name for the reverse.")


def where_options(command: Callable[..., None]) -> Callable[..., None]:
    return click.option("--project")(click.option("--department")(command))


def first(collection: Any, limit: int, **filters: Any) -> Iterator[Any]:
    return islice(collection.list(page_size=min(limit, 1000) or 1000, **filters), limit or None)


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def read_secret(prompt: str, *, several_lines: bool = False) -> str:
    """Never from an argument, which others on the machine could see."""
    if sys.stdin.isatty():
        typed = click.prompt(prompt, hide_input=True)
        if typed.startswith("-----BEGIN ") and "-----END " not in typed:
            raise Refusal("The prompt takes one line, and this key has several. Send its file in, with `< key.pem`.")
        return typed
    try:
        text = sys.stdin.buffer.read(2**20).decode("utf-8-sig")
    except UnicodeDecodeError:
        raise Refusal("The secret is not UTF-8 text. Encode a binary one first, such as with base64.") from None
    return normalize_secret(text) if several_lines else text.rstrip("\r\n")
