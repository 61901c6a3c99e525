"""Signing in, and profiles for several portals."""

import time
from contextlib import suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING

import click

from turnwell.cli import confirming
from turnwell.cli.options import given
from turnwell.cli.output import json_option, print_json, print_rows, say
from turnwell.cli.portal import client, named_profile
from turnwell.errors import Refusal

if TYPE_CHECKING:
    from turnwell.logins import Login, Profile
    from turnwell.sdk.connection import Connection


@click.command()
@click.argument("url")
@click.option("--token-file", type=click.File(errors="replace"), help="Save this API token; - is standard input.")
def login(url: str, token_file: IO[str] | None) -> None:
    """Sign in, by typing a code into any browser.

    With --profile NAME, the login is kept beside those for other portals.
    """
    from turnwell.logins import DEFAULT, Login, Profile
    from turnwell.sdk.connection import Connection

    chosen = Profile(named_profile())
    portal = Connection(url, token_file.read(64_000).lstrip("\ufeff") if token_file else "")
    saved = Login(portal.url, portal.token)
    earlier = Login()
    with suppress(Refusal):
        earlier = chosen.read()
    if earlier.url == saved.url:
        saved = replace(saved, project=earlier.project, environment=earlier.environment)
    elif earlier.url and chosen.name != DEFAULT and not named_profile():
        raise click.UsageError(f"Profile {chosen.name} is for {earlier.url}. Name one for this portal with --profile.")
    saved = saved if token_file else saved.renewed(_by_code(portal))
    name = Connection(saved.url, saved.token).call("GET", "me/")["name"]
    if earlier.url == saved.url and earlier.token != saved.token:
        _end_replaced_login(chosen)
    chosen.save(saved)
    if [each.name for each in Profile.all()] == [chosen.name]:
        chosen.choose()
    say(f"Signed in to {portal.url} as {name}.")
    if earlier.url not in ("", saved.url):
        say(f"That replaces the login for {earlier.url}. With --profile NAME, each portal keeps its own.", aside=True)
    if Profile().name != chosen.name:
        say(f"`turnwell profile use {chosen.name}` makes this the portal that commands go to.", aside=True)


def _by_code(portal: "Connection") -> object:
    import socket

    from turnwell.sdk.following import polled

    started = portal.call("POST", "login/", {"machine": socket.gethostname()[:100]})
    say(f"Open {started['url']} in any browser, and type {started['code']}", aside=True)
    return next(filter(None, polled(lambda: portal.call("POST", "login/token/", {"secret": started["secret"]}))))


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask first.")
def logout(yes: bool) -> None:
    """End the saved login, and the tokens that were made with it."""
    from turnwell.logins import Profile

    chosen = Profile(named_profile())
    if not chosen.file.exists():
        say("There is no saved login.")
        return
    if names := _tokens_made_with(chosen):
        say(f"Signing out also revokes the tokens that were made with this login: {names}.", aside=True)
        say("For a token that stands alone, use the API tokens page.", aside=True)
        if not yes and confirming.can_ask():
            confirming.ask()
    is_revoked = _revoke(chosen)
    chosen.forget()
    say("Signed out." if is_revoked else "The saved token is forgotten. It works until it expires or is revoked.")


def _end_replaced_login(profile: "Profile") -> None:
    if names := _tokens_made_with(profile):
        advice = "`turnwell token list` shows it, and `turnwell token revoke` ends it."
        say(f"The earlier login is not revoked, since these tokens would end with it: {names}. {advice}", aside=True)
    else:
        _revoke(profile)


def _tokens_made_with(profile: "Profile") -> str:
    """The names of the live tokens that end with the saved login, if that is one which `_revoke` would end."""
    from turnwell.records import Token
    from turnwell.sdk.connection import Connection

    names = []
    with suppress(Refusal):
        saved = profile.read()
        if not saved.refresh_token:
            return ""
        portal = Connection(saved.url, saved.token, profile)
        family = {portal.call("GET", "tokens/current/")["id"]}
        for token in sorted(map(Token, portal.each("tokens/")), key=lambda token: int(token.id)):
            if token.ends_with in family and (not token.expires_at or token.expires_at.timestamp() > time.time()):
                family.add(token.id)
                names.append(token.name)
    return ", ".join(names)


def _revoke(profile: "Profile") -> bool:
    """A token from --token-file is left alone, since it may be in use elsewhere."""
    from turnwell.sdk.connection import Connection

    with suppress(Refusal):
        if (saved := profile.read()).refresh_token:
            Connection(saved.url, saved.token, profile).call("DELETE", "tokens/current/")
            return True
    return False


@click.command()
@json_option
def whoami(as_json: bool) -> None:
    """Show who you are signed in as, and your roles."""
    me = client().me()
    if as_json:
        print_json(me)
        return
    say(me.name)
    for grant in me.roles:
        through = f", through group {grant.group}" if grant.group else ""
        say(f"  {grant.role} on {grant.project or grant.department or 'the site'}{through}")


@click.group()
def profile() -> None:
    """Switch between portals, and set your usual project.

    `turnwell login URL --profile NAME` makes a profile. Every command takes --profile, or reads TURNWELL_PROFILE.
    """


@profile.command("list")
@json_option
def list_profiles(as_json: bool) -> None:
    """List the saved logins."""
    from turnwell.logins import Profile

    current = Profile(named_profile()).name
    logins = {each.name: each.read() for each in Profile.all()}
    rows = (
        {"name": name, "current": name == current, "url": saved.url} | _usual(saved) for name, saved in logins.items()
    )
    columns = {"PROFILE": lambda row: f"{'*' if row['current'] else ' '} {row['name']}", "PORTAL": "url"}
    columns |= {"PROJECT": "project", "ENVIRONMENT": "environment"}
    print_rows(rows, columns, as_json, "There are none. `turnwell login URL` makes one.")


@profile.command()
@click.argument("profile_name", metavar="NAME")
def use(profile_name: str) -> None:
    """Send commands to this portal from now on."""
    (chosen := _existing(profile_name)).choose()
    say(f"Commands go to {chosen.read().url}, unless TURNWELL_URL or TURNWELL_PROFILE says otherwise.")


@profile.command("set")
@click.option("--project", help='"" clears it.')
@click.option("--environment", help='"" clears it.')
def set_usual(project: str | None, environment: str | None) -> None:
    """Say what `turnwell run` takes where you name nothing."""
    if project is None and environment is None:
        raise click.UsageError("Give --project or --environment.")
    from turnwell import Client

    chosen = _existing(named_profile())
    portal = Client(profile=chosen.name, retries=2)
    names = {
        "project": project and portal.projects.get(project).name,
        "environment": environment and portal.environments.get(environment).name,
    }
    with chosen.locked():
        chosen.save(replace(chosen.read(), **given(names)))
    say(f"Profile {chosen.name} is saved.")


def _usual(saved: "Login") -> dict[str, str | None]:
    return {"project": saved.project or None, "environment": saved.environment or None}


def _existing(name: str | None) -> "Profile":
    from turnwell.logins import Profile

    (chosen := Profile(name)).require()
    return chosen


COMMANDS = [login, logout, whoami, profile]
