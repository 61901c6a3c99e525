"""How commands get at the portal. The SDK is imported only once one does."""

import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from turnwell.cli.output import printable
from turnwell.quantities import about_size

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.sdk.connection import Connection

PROFILE = "turnwell.profile"  # in click's `meta`
_WORTH_A_BAR = 256 * 1024


def named_profile() -> str | None:
    context = click.get_current_context(silent=True)
    return context.meta.get(PROFILE) if context else None


def client() -> "Client":
    skip_httpx_command_line()
    from turnwell import Client

    # Few retries, since somebody is waiting.
    return Client(profile=named_profile(), retries=2, progress=with_progress)


def connection_of(portal: "Client") -> "Connection":
    """For streams, of which the SDK promises nothing."""
    return portal._portal


def skip_httpx_command_line() -> None:
    """httpx would import its own, and with it rich and Pygments, which takes longer than the call."""
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def with_progress(chunks: Iterable[bytes], size: int, label: str) -> Iterator[bytes]:
    label = printable(f"{label}, {about_size(size)}")
    hidden = size < _WORTH_A_BAR or not sys.stderr.isatty()
    with click.progressbar(length=size, label=label, file=sys.stderr, hidden=hidden, width=0) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk))
