from typing import IO

import click

from turnwell.cli.output import say
from turnwell.connection import Connection, login_file


@click.command()
@click.argument("url")
@click.option("--token-file", type=click.File(errors="replace"), help="Read the token from here; - is standard input.")
def login(url: str, token_file: IO[str] | None) -> None:
    """Save a portal's address and an API token."""
    prompt = f"Token, from {url.rstrip('/')}/tokens/"
    portal = Connection(
        url, token_file.read(1000).lstrip("\ufeff") if token_file else click.prompt(prompt, hide_input=True)
    )
    name = portal.call("GET", "me/")["name"]
    portal.save()
    say(f"Signed in to {portal.url} as {name}.")


@click.command()
def logout() -> None:
    """Forget the saved token."""
    login_file().unlink(missing_ok=True)
    say("The saved token is forgotten. It works until it expires or is revoked.")


COMMANDS = [login, logout]
