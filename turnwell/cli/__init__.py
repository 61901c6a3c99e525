"""The `turnwell` command: the client's commands and, where the portal is installed, the server's."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from turnwell import __version__
from turnwell.cli import (
    access,
    confirming,
    data,
    events,
    experiments,
    explaining,
    inside,
    namespaces,
    nouns,
    outputs,
    people,
    periods,
    quota,
    quota_requests,
    renaming,
    reports,
    results,
    running,
    scripting,
    session,
    site,
    submitting,
    unknown_jobs,
    workloads,
)
from turnwell.cli.output import printable
from turnwell.cli.portal import PROFILE
from turnwell.cli.repeats import check_options, refuse_repeated_options
from turnwell.errors import Refusal, WouldOverwrite

# Only the portal that is installed beside this package, since a researcher's own code may have that name too.
_HAS_PORTAL = (Path(__file__).parents[2] / "portal" / "commands" / "demo.py").exists()
_CLIENT: dict[str, Sequence[click.Command]] = {
    "Workloads": [
        *running.COMMANDS,
        *explaining.COMMANDS,
        *submitting.COMMANDS,
        *workloads.COMMANDS,
        *outputs.COMMANDS,
        *inside.COMMANDS,
    ],
    "Experiments": [*experiments.COMMANDS, *results.COMMANDS],
    "Data and set-up": [*data.COMMANDS, *nouns.CATALOG],
    "Quotas and usage": [*quota.COMMANDS, *reports.COMMANDS, *quota_requests.COMMANDS],
    "The organisation": [
        *site.COMMANDS,
        *nouns.ORGANISATION,
        *periods.COMMANDS,
        *namespaces.COMMANDS,
        *unknown_jobs.COMMANDS,
    ],
    "Access": [*session.COMMANDS, *people.COMMANDS, *access.COMMANDS, *nouns.ACCESS],
    "Events and scripts": [*events.COMMANDS, *scripting.COMMANDS],
}
_SECTIONS: dict[str, Sequence[click.Command]] = _CLIENT | {
    "The server": import_module("portal.commands").COMMANDS if _HAS_PORTAL else []
}


@contextmanager
def _said_briefly() -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError:
        raise click.UsageError("Some text is not valid in this terminal's encoding. Use UTF-8.") from None
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except OSError as error:  # such as a full disk, or a working folder that is gone
        if error.filename:
            raise click.ClickException(printable(f"{error.filename}: {error.strerror}.")) from None
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.ENOENT):
            raise
        raise click.ClickException(
            f"{'The current folder is gone' if error.errno == errno.ENOENT else error.strerror}."
        ) from None
    except click.UsageError as error:
        message = " ".join(error.format_message().split())
        see = f" See `{error.ctx.command_path} --help`." if error.ctx else ""
        raise click.UsageError(printable(message + "." * (message[-1:] not in ".?)") + see)) from None
    except WouldOverwrite as refusal:
        raise click.ClickException(printable(refusal.for_terminal())) from None
    except Refusal as refusal:
        lines = [f"{path}: {text}" if path else text for path, texts in refusal.errors.items() for text in texts]
        message = "\n  ".join([f"{len(lines)} problems:", *lines]) if len(lines) > 1 else refusal.detail
        raise click.ClickException(printable(message)) from None


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with _said_briefly():
            check_options(ctx, args)
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        with _said_briefly():
            return super().invoke(ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for title, commands in _SECTIONS.items():
            shown = [each for each in commands if not each.hidden]
            rows = [(f"{each.name:<{width}}", each.get_short_help_str(200)) for each in shown]
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _note_profile(context: click.Context, parameter: click.Parameter, name: str | None) -> None:
    if name and context.meta.setdefault(PROFILE, name) != name:
        raise click.UsageError("--profile is given twice, with different names. Give it once.", context)


def _profile_option(*, hidden: bool) -> click.Option:
    about = "A saved login, in place of the usual one."
    return click.Option(
        ["--profile"], metavar="NAME", callback=_note_profile, expose_value=False, hidden=hidden, help=about
    )


def _takes_profile(command: click.Command) -> None:
    command.params.append(_profile_option(hidden=True))
    for inner in getattr(command, "commands", {}).values():
        _takes_profile(inner)


@click.group(
    cls=Commands, params=[_profile_option(hidden=False)], context_settings={"help_option_names": ["-h", "--help"]}
)
@click.version_option(__version__, prog_name="turnwell")
def main() -> None:
    """Share an organisation's GPUs.

    \b
        turnwell login https://turnwell.example.com
        turnwell run --gpus 1 -- python train.py

    Client commands read TURNWELL_URL and TURNWELL_TOKEN, or else what `turnwell login` saved.
    """


for _group in nouns.ORGANISATION:
    if _group.name in renaming.NOUNS:
        renaming.add_commands(_group)
for _title, _commands in _SECTIONS.items():
    for _command in _commands:
        main.add_command(_command)
        if _title in _CLIENT or _command.name == "simulate":
            _takes_profile(_command)
        refuse_repeated_options(_command)
confirming.add_options(main)
if scripting.VARIABLE in os.environ:
    scripting.complete_from_portal(main)
