"""Turns the errors that a user can act on into a short message and an exit status, without a traceback."""

import errno
from collections.abc import Iterator
from contextlib import contextmanager

import click

from turnwell.cli.output import printable
from turnwell.errors import Refusal, WouldOverwrite, error_lines


@contextmanager
def report_errors_briefly() -> Iterator[None]:
    try:
        yield
    except UnicodeEncodeError:
        raise click.UsageError("Some text is not valid in this terminal's encoding. Use UTF-8.") from None
    except (click.exceptions.NoArgsIsHelpError, BrokenPipeError):
        raise
    except OSError as error:
        if error.filename:
            raise click.ClickException(printable(f"{error.filename}: {error.strerror}.")) from None
        if error.errno == errno.ENOENT:
            raise click.ClickException("The current folder is gone.") from None
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise click.ClickException(f"{error.strerror}.") from None
        raise
    except click.UsageError as error:
        message = " ".join(error.format_message().split())
        if not message.endswith((".", "?", ")")):
            message += "."
        if error.ctx:
            message += f" See `{error.ctx.command_path} --help`."
        raise click.UsageError(printable(message)) from None
    except WouldOverwrite as refusal:
        raise click.ClickException(printable(refusal.command_line_detail)) from None
    except Refusal as refusal:
        lines = error_lines(refusal.errors)
        message = "\n  ".join([f"{len(lines)} problems:", *lines]) if len(lines) > 1 else refusal.detail
        raise click.ClickException(printable(message)) from None
