"""How commands get at the portal. The SDK is imported only once one does."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

import click

from turnwell import __version__
from turnwell.cli.confirming import watch_calls
from turnwell.cli.output import printable, warn
from turnwell.quantities import format_file_size

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.logins import Login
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
    portal = Client(profile=named_profile(), retries=2, progress=with_progress)
    context = click.get_current_context(silent=True)
    if context and not context.resilient_parsing and context.meta.setdefault("turnwell.first", portal) is portal:
        context.call_on_close(lambda: _warn_if_outdated(portal))
    if context:
        watch_calls(connection_of(portal), context)
    return portal


def connection_of(portal: "Client") -> "Connection":
    """For streams, of which the SDK promises nothing."""
    return portal._portal


def saved_login(portal: "Client") -> "Login | None":
    profile = connection_of(portal).profile
    return profile.read() if profile else None


def usual_project(portal: "Client") -> str | None:
    saved = saved_login(portal)
    return os.environ.get("TURNWELL_PROJECT") or (saved.project if saved else None) or None


def _warn_if_outdated(portal: "Client") -> None:
    """Only a client that a portal has handed out has a + in its version."""
    if "+" in __version__ and connection_of(portal).matching_client not in ("", __version__):
        warn([f"This client is not the portal's version. {portal.url}/cli/ has the command that installs that."])


def skip_httpx_command_line() -> None:
    """httpx would import its own, and with it rich and Pygments, which takes longer than the call."""
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]


def with_progress(chunks: Iterable[bytes], size: int, label: str) -> Iterator[bytes]:
    label = printable(f"{label}, {format_file_size(size)}")
    hidden = size < _WORTH_A_BAR or not sys.stderr.isatty()
    with click.progressbar(length=size, label=label, file=sys.stderr, hidden=hidden, width=0) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk))
