"""Environments, presets and templates: what a request can start from."""

import click

from turnwell.cli.crud import CrudCommands
from turnwell.cli.output import Columns, field_columns, format_owner, json_option, print_rows
from turnwell.cli.portal import get_client

_TEMPLATE_COLUMNS: Columns = {"SETS": lambda row: ", ".join(row.workload)}

environment = click.Group("environment", help="Manage environments: images with their defaults.")
CrudCommands(
    environment,
    "environment",
    "environments",
    is_owned=True,
    may_be_personal=True,
    example="mine --personal image=docker.io/library/python:3.12",
).add_all({"IN": format_owner, "IMAGE": "image"})

preset = click.Group("preset", help="Manage presets: named sizes for a worker.")
CrudCommands(
    preset, "preset", "presets", is_owned=True, may_be_personal=True, example="small --personal gpus=1 memory=16GB"
).add_all({"IN": format_owner, **field_columns("gpus", "gpu_memory", "cpu", "memory", "disk")})

template = click.Group("template", help="Manage templates: requests to start from.")
CrudCommands(
    template,
    "template",
    "templates",
    is_owned=True,
    may_be_personal=True,
    example="mine --personal 'workload.command=python t.py'",
).add_all({"IN": format_owner, **_TEMPLATE_COLUMNS})


@click.command(hidden=True)
@json_option
def templates(as_json: bool) -> None:
    """List the templates that you can start from, as `turnwell template list` does."""
    columns = {**field_columns("name", "title"), **_TEMPLATE_COLUMNS}
    print_rows(get_client().templates.list(), columns, as_json, if_empty="There are no templates.")
