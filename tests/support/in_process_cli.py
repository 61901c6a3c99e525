from click.testing import CliRunner

from turnwell.cli import main


def run_cli(server, caller, *arguments):
    """Runs the command line in this process, against pytest's `live_server`. Returns all that it printed."""
    variables = {"TURNWELL_URL": server.url, "TURNWELL_TOKEN": caller.token}
    result = CliRunner().invoke(main, arguments, env=variables, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output
