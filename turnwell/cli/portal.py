"""How commands reach the portal: which login they use, and the SDK client that they call."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING

import click

from turnwell import __version__
from turnwell.cli.confirmation import preview_harmful_calls
from turnwell.cli.output import print_warnings, printable
from turnwell.quantities import format_file_size

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.sdk.connection import Connection
    from turnwell.sdk.logins import Login

RETRIES = 2  # Fewer than the SDK's default, since a person is waiting.
_MIN_BYTES_FOR_PROGRESS_BAR = 256 * 1024

# Keys in the click context's `meta`.
_PROFILE = "turnwell.profile"
_CHECKS_VERSION = "turnwell.checks_version"


def profile_option(*, hidden: bool) -> click.Option:
    """`--profile`, which can stand before or after the command's name."""

    def store(context: click.Context, parameter: click.Parameter, name: str | None) -> None:
        if name and context.meta.setdefault(_PROFILE, name) != name:
            raise click.UsageError("--profile is given twice, with different names. Give it once.", context)

    help_text = "Use this saved login, in place of the current one."
    return click.Option(
        ["--profile"], metavar="NAME", callback=store, expose_value=False, hidden=hidden, help=help_text
    )


def named_profile() -> str | None:
    """The value of `--profile`."""
    context = click.get_current_context(silent=True)
    return context.meta.get(_PROFILE) if context else None


def get_client() -> Client:
    _import_httpx_quickly()
    from turnwell import Client

    portal = Client(profile=named_profile(), retries=RETRIES, progress=_show_progress)
    context = click.get_current_context(silent=True)
    if context:
        if not context.resilient_parsing and not context.meta.get(_CHECKS_VERSION):
            context.meta[_CHECKS_VERSION] = True
            context.call_on_close(lambda: _warn_if_outdated(portal))
        preview_harmful_calls(connection_of(portal), context)
    return portal


def connection_of(portal: Client) -> Connection:
    """The client's connection, for streamed responses, which the public SDK does not offer."""
    return portal._connection


def saved_login(portal: Client) -> Login | None:
    profile = connection_of(portal).profile
    return profile.read() if profile else None


def default_project(portal: Client) -> str | None:
    login = saved_login(portal)
    return os.environ.get("TURNWELL_PROJECT") or (login.project if login else None) or None


def _warn_if_outdated(portal: Client) -> None:
    """Only a client that a portal has handed out has a + in its version."""
    if "+" in __version__ and connection_of(portal).expected_client_version not in ("", __version__):
        advice = f"{portal.url}/cli/ has the command that installs that."
        print_warnings([f"This client is not the portal's version. {advice}"])


def _import_httpx_quickly() -> None:
    """Imports httpx as if Pygments were not installed.

    httpx then leaves out its optional command line, whose libraries take longer to import than a call to the portal.
    """
    if "pygments" in sys.modules:
        return
    sys.modules["pygments"] = None  # type: ignore[assignment]
    try:
        import_module("httpx")
    finally:
        del sys.modules["pygments"]


def _show_progress(chunks: Iterable[bytes], size: int, label: str) -> Iterator[bytes]:
    label = printable(f"{label}, {format_file_size(size)}")
    hidden = size < _MIN_BYTES_FOR_PROGRESS_BAR or not sys.stderr.isatty()
    with click.progressbar(length=size, label=label, file=sys.stderr, hidden=hidden, width=0) as bar:
        for chunk in chunks:
            yield chunk
            bar.update(len(chunk))
