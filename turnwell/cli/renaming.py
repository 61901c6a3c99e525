"""`rename` and `delete`, for departments, projects and pools."""

import click

from turnwell.cli.output import json_option, print_json, say
from turnwell.cli.portal import client

NOUNS = "department", "project", "pool"


def add_commands(group: click.Group) -> None:
    noun = str(group.name)

    @group.command(help="Give one a new name. Its history, running work, volumes and stored files follow.")
    @click.argument("old")
    @click.argument("new")
    @json_option
    def rename(old: str, new: str, as_json: bool) -> None:
        row = getattr(client(), f"{noun}s").rename(old, new)
        if as_json:
            print_json(row)
        else:
            say(f"{noun.capitalize()} {old} is now {row.name}.")

    @group.command(help="Delete one. One that has history is archived instead.")
    @click.argument("name")
    def delete(name: str) -> None:
        if getattr(client(), f"{noun}s").delete(name):
            restoring = f"`turnwell {noun} set {name} archived=false` restores it."
            say(f"{noun.capitalize()} {name} has history, so it is archived. {restoring}")
        else:
            say(f"{noun.capitalize()} {name} is deleted.")
