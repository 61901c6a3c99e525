"""The help, from which the manual's reference of commands is generated."""

import pkgutil
import subprocess
import sys
from importlib import import_module

import click
from click.testing import CliRunner

from tests.turnwell.cli.test_repeated_options import commands_below
from turnwell.cli import COMMAND_GROUPS, commands, main
from turnwell.cli.groups import CLIENT_GROUPS


def test_every_command_is_in_exactly_one_group():
    grouped = [name for names in COMMAND_GROUPS.values() for name in names]
    assert sorted(grouped) == sorted(main.commands)
    defined = set()
    for module in pkgutil.iter_modules(commands.__path__, f"{commands.__name__}."):
        defined |= {value for value in vars(import_module(module.name)).values() if isinstance(value, click.Command)}
    assert defined - {command for _, command in commands_below(main)} == set()


def test_the_help_lists_a_researchers_dozen_commands_first():
    shown = CliRunner().invoke(main, "--help").stdout
    headings = [line.removesuffix(":") for line in shown.splitlines() if line.endswith(":")]
    assert headings == ["Options", *COMMAND_GROUPS]
    everyday = COMMAND_GROUPS[headings[1]]
    assert len(everyday) == 12
    assert {"login", "run", "list", "logs", "why", "cancel"} <= set(everyday)


def test_every_client_command_and_option_has_help():
    undescribed = []
    for group in CLIENT_GROUPS.values():
        for top_level in group:
            for path, command in commands_below(top_level, (top_level.name,)):
                options = [param for param in command.params if isinstance(param, click.Option)]
                undescribed += [(*path, part.name) for part in (command, *options) if not part.help]
    assert undescribed == []


def test_a_client_is_made_without_httpxs_own_command_line():
    code = (
        "import sys; from turnwell.cli.portal import get_client; get_client();"
        "print({'pygments', 'rich'} & set(sys.modules))"
    )
    variables = {"TURNWELL_URL": "http://127.0.0.1:1", "TURNWELL_TOKEN": "x"}
    done = subprocess.run([sys.executable, "-c", code], env=variables, capture_output=True, text=True)
    assert done.stdout == "set()\n", done.stderr
