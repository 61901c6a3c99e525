"""The `turnwell` command: the client's commands and, where the portal is installed, the server's."""

from importlib import import_module
from importlib.util import find_spec
from typing import Any

import click

from turnwell import __version__
from turnwell.cli import (
    access,
    data,
    experiments,
    inside,
    namespaces,
    organisation,
    people,
    periods,
    quota_requests,
    reports,
    results,
    session,
    submitting,
    workloads,
)
from turnwell.cli.output import printable
from turnwell.errors import Refusal


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except UnicodeEncodeError:
            raise click.UsageError("Some text is not valid in this terminal's encoding. Use UTF-8.") from None
        except Refusal as refusal:
            lines = [f"{path}: {text}" if path else text for path, texts in refusal.errors.items() for text in texts]
            message = "\n  ".join([f"{len(lines)} problems:", *lines]) if len(lines) > 1 else refusal.detail
            raise click.ClickException(printable(message)) from None


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="turnwell")
def main() -> None:
    """Share an organisation's GPUs.

    Client commands read TURNWELL_URL and TURNWELL_TOKEN, or else what `turnwell login` saved.
    """


_server = import_module("portal.commands").COMMANDS if find_spec("portal") and find_spec("portal.commands") else []
_client = [
    command
    for module in (
        session,
        submitting,
        workloads,
        inside,
        experiments,
        results,
        data,
        organisation,
        reports,
        quota_requests,
        periods,
        namespaces,
        people,
        access,
    )
    for command in module.COMMANDS
]
for _command in *_client, *_server:
    main.add_command(_command)
