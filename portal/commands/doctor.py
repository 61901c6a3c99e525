from collections import Counter

import click

from portal.commands.production import SETTINGS
from turnwell.cli.output import json_option, print_json, printable, say
from turnwell.quantities import format_count

_COLOURS = {"ok": "green", "warning": "yellow", "failure": "red"}


@click.command()
@json_option
def doctor(as_json: bool) -> None:
    """Check a production installation, and say how to fix what is wrong."""
    import logging

    from portal.doctor.settings import load

    refused = load(SETTINGS)
    logging.disable()  # the findings say it better
    from portal.doctor.examination import examine

    findings = examine(refused)
    counts = Counter(finding.status.value for finding in findings)
    if as_json:
        rows = [
            {"check": each.check, "status": each.status, "detail": each.detail, "fix": each.fix or None}
            for each in findings
        ]
        print_json({"healthy": not counts["failure"], "findings": rows})
    else:
        for each in findings:
            status = click.style(f"{each.status:<8}", fg=_COLOURS.get(each.status))
            click.echo(f"{status} {printable(each.check)}: {printable(each.detail)}")
            if each.fix:
                say(f"{'':<8} Fix: {each.fix}")
        say(f"\n{format_count(counts['failure'], 'failure')}, {format_count(counts['warning'], 'warning')}.")
    raise SystemExit(1 if counts["failure"] else 0)


COMMANDS = [doctor]
