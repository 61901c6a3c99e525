"""`turnwell doctor`, which prints the findings of `portal/doctor`."""

import logging
from collections import Counter

import click

from portal.commands.production import SETTINGS
from turnwell.cli.output import json_option, print_json, print_line, printable
from turnwell.quantities import format_count

_COLOURS = {"ok": "green", "warning": "yellow", "failure": "red"}


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check a production installation, and say how to fix what is wrong."""
    from portal.doctor.settings import start_django_despite_errors

    bad_settings = start_django_despite_errors(SETTINGS)
    logging.disable()  # the findings report the same errors, with their fixes
    from portal.doctor.examination import examine

    findings = examine(bad_settings)
    counts = Counter(finding.status.value for finding in findings)
    if as_json:
        rows = [
            {"check": finding.check, "status": finding.status, "detail": finding.detail, "fix": finding.fix or None}
            for finding in findings
        ]
        print_json({"healthy": not counts["failure"], "findings": rows})
    else:
        for finding in findings:
            status = click.style(f"{finding.status:<8}", fg=_COLOURS.get(finding.status))
            click.echo(f"{status} {printable(finding.check)}: {printable(finding.detail)}")
            if finding.fix:
                print_line(f"{'':<8} Fix: {finding.fix}")
        print_line(f"\n{format_count(counts['failure'], 'failure')}, {format_count(counts['warning'], 'warning')}.")
    raise SystemExit(1 if counts["failure"] else 0)
