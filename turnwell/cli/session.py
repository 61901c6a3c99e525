import socket
import time
from contextlib import suppress
from typing import IO

import click

from turnwell.cli.output import json_option, print_json, say
from turnwell.connection import Connection
from turnwell.errors import Refusal
from turnwell.logins import Login, login_file

POLL_SECONDS = 1


@click.command()
@click.argument("url")
@click.option("--token-file", type=click.File(errors="replace"), help="Save this API token; - is standard input.")
def login(url: str, token_file: IO[str] | None) -> None:
    """Sign in, by typing a code into a browser on any machine."""
    portal = Connection(url, token_file.read(64_000).lstrip("\ufeff") if token_file else "")
    saved = Login(portal.url, portal.token) if token_file else _by_code(portal)
    name = Connection(saved.url, saved.token).call("GET", "me/")["name"]
    saved.save()
    say(f"Signed in to {portal.url} as {name}.")


def _by_code(portal: Connection) -> Login:
    started = portal.call("POST", "login/", {"machine": socket.gethostname()[:100]})
    say(f"Open {started['url']} in any browser, and type {started['code']}", aside=True)
    while not (reply := portal.call("POST", "login/token/", {"secret": started["secret"]})):
        time.sleep(POLL_SECONDS)
    return Login.issued(portal.url, reply)


@click.command()
def logout() -> None:
    """End the saved login."""
    is_revoked = False
    with suppress(Refusal):
        if (saved := Login.saved()).refresh_token:
            Connection(saved.url, saved.token, saved).call("DELETE", "tokens/current/")
            is_revoked = True
    login_file().unlink(missing_ok=True)
    say("Signed out." if is_revoked else "The saved token is forgotten. It works until it expires or is revoked.")


@click.command()
@json_option
def whoami(as_json: bool) -> None:
    """Show who you are signed in as, and your roles."""
    me = Connection.configured().call("GET", "me/")
    if as_json:
        print_json(me)
        return
    say(me["name"])
    for grant in me["roles"]:
        through = f", through group {grant['group']}" if grant["group"] else ""
        say(f"  {grant['role']} on {grant['project'] or grant['department'] or 'the site'}{through}")


COMMANDS = [login, logout, whoami]
