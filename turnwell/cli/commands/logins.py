"""Signing in and out, and the profiles that keep several portals' logins apart."""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from typing import IO, TYPE_CHECKING

import click

from turnwell.cli import confirmation
from turnwell.cli.options import given_options
from turnwell.cli.output import Columns, json_option, print_line, print_note, print_result, print_rows
from turnwell.cli.portal import RETRIES, get_client, named_profile
from turnwell.errors import Refusal
from turnwell.references import PERSONAL

if TYPE_CHECKING:
    from turnwell.sdk.connection import Connection
    from turnwell.sdk.logins import IssuedTokens, Profile


@click.command()
@click.argument("url")
@click.option(
    "--token-file",
    type=click.File(encoding="utf-8-sig", errors="replace"),
    help="Save the API token in this file, or - for standard input, in place of signing in with a code.",
)
def login(url: str, token_file: IO[str] | None) -> None:
    """Sign in to a portal, by typing a code into any browser.

    The login is saved in ~/.config/turnwell. With --profile NAME, it is kept beside those for other portals. An earlier
    login to the same portal is ended, unless tokens were made with it.
    """
    from turnwell.sdk.connection import Connection
    from turnwell.sdk.logins import Login, Profile

    chosen = Profile(named_profile())
    connection = Connection(url, token_file.read(64_000) if token_file else "")
    new_login = Login(connection.url, connection.token)
    try:
        old_login = chosen.read()
    except Refusal:
        old_login = Login()
    is_same_portal = old_login.url == new_login.url
    if is_same_portal:
        new_login = replace(new_login, project=old_login.project, environment=old_login.environment)
    elif old_login.url and not chosen.is_default and not named_profile():
        raise click.UsageError(
            f"Profile {chosen.name} is for {old_login.url}. Name one for this portal with --profile."
        )
    if not token_file:
        new_login = new_login.with_tokens(_sign_in_with_code(connection))
    account_name = Connection(new_login.url, new_login.token).call("GET", "me/")["name"]
    if is_same_portal and old_login.token != new_login.token:
        _end_replaced_login(chosen)
    chosen.save(new_login)
    if [saved.name for saved in Profile.all()] == [chosen.name]:
        chosen.make_current()
    print_line(f"Signed in to {connection.url} as {account_name}.")
    if old_login.url and not is_same_portal:
        print_note(f"That replaces the login for {old_login.url}. With --profile NAME, each portal keeps its own.")
    if Profile().name != chosen.name:
        print_note(f"`turnwell profile use {chosen.name}` makes this the portal that commands go to.")


def _sign_in_with_code(connection: Connection) -> IssuedTokens:
    """Waits until the user has typed the code into a browser. Until then the portal's response is empty."""
    import socket

    from turnwell.sdk.following import poll

    started = connection.call("POST", "login/", {"machine": socket.gethostname()[:100]})
    print_note(f"Open {started['url']} in any browser, and type {started['code']}")
    responses = poll(lambda: connection.call("POST", "login/token/", {"secret": started["secret"]}))
    return next(response for response in responses if response)


@click.command()
@click.option("-y", "--yes", is_flag=True, help="Do not ask first, even if tokens end with the login.")
def logout(yes: bool) -> None:
    """End the saved login, and the tokens made with it.

    Those tokens are named first. A token that was saved with --token-file is only forgotten, and keeps working.
    """
    from turnwell.sdk.logins import Profile

    chosen = Profile(named_profile())
    if not chosen.file.exists():
        print_line("There is no saved login.")
        return
    token_names = _dependent_token_names(chosen)
    if token_names:
        print_note(f"Signing out also revokes the tokens that were made with this login: {', '.join(token_names)}.")
        print_note("For a token that stands alone, use the API tokens page.")
        if not yes and confirmation.can_ask():
            confirmation.confirm_or_abort()
    is_revoked = _revoke_login(chosen)
    chosen.delete()
    print_line(
        "Signed out." if is_revoked else "The saved token is forgotten. It works until it expires or is revoked."
    )


def _end_replaced_login(chosen: Profile) -> None:
    token_names = ", ".join(_dependent_token_names(chosen))
    if token_names:
        advice = "`turnwell token list` shows it, and `turnwell token revoke` ends it."
        print_note(f"The earlier login is not revoked, since these tokens would end with it: {token_names}. {advice}")
    else:
        _revoke_login(chosen)


def _dependent_token_names(chosen: Profile) -> list[str]:
    """The live tokens that `_revoke_login` would end along with the saved login, directly or through one another."""
    from turnwell.records import Token
    from turnwell.sdk.connection import Connection

    names = []
    with suppress(Refusal):
        saved = chosen.read()
        if not saved.refresh_token:
            return []
        connection = Connection(saved.url, saved.token, chosen)
        ending_ids = {connection.call("GET", "tokens/current/")["id"]}
        # A token is newer than the one that made it, so one pass in order of id finds every descendant.
        for token in sorted(map(Token, connection.paginate("tokens/")), key=lambda token: int(token.id)):
            if token.ends_with in ending_ids and (not token.expires_at or token.expires_at.timestamp() > time.time()):
                ending_ids.add(token.id)
                names.append(token.name)
    return names


def _revoke_login(chosen: Profile) -> bool:
    """Returns whether it did. A token from --token-file is left alone, since it may be in use elsewhere."""
    from turnwell.sdk.connection import Connection

    with suppress(Refusal):
        saved = chosen.read()
        if saved.refresh_token:
            Connection(saved.url, saved.token, chosen).call("DELETE", "tokens/current/")
            return True
    return False


@click.command()
@json_option
def whoami(as_json: bool) -> None:
    """Show who you are signed in as, and your roles."""
    me = get_client().me()
    lines = [me.name]
    for grant in me.roles:
        through = f", through group {grant.group}" if grant.group else ""
        lines.append(f"  {grant.role} on {grant.project or grant.department or 'the site'}{through}")
    print_result(me, "\n".join(lines), as_json)


@click.group()
def profile() -> None:
    """Switch between portals, and set your usual project.

    `turnwell login URL --profile NAME` makes a profile. A command goes to the first of these: --profile, TURNWELL_URL
    with TURNWELL_TOKEN, the profile in TURNWELL_PROFILE, and the current profile.
    """


@profile.command("list")
@json_option
def list_profiles(as_json: bool) -> None:
    """List the saved logins. A star marks the current one."""
    from turnwell.sdk.logins import Profile

    current_name = Profile(named_profile()).name
    rows = []
    for listed in Profile.all():
        saved = listed.read()
        rows.append(
            {
                "name": listed.name,
                "current": listed.name == current_name,
                "url": saved.url,
                "project": saved.project or None,
                "environment": saved.environment or None,
            }
        )
    columns: Columns = {
        "PROFILE": lambda row: f"{'*' if row['current'] else ' '} {row['name']}",
        "PORTAL": "url",
        "PROJECT": "project",
        "ENVIRONMENT": "environment",
    }
    print_rows(rows, columns, as_json, if_empty="There are no profiles. `turnwell login URL` makes one.")


@profile.command()
@click.argument("profile_name", metavar="NAME")
def use(profile_name: str) -> None:
    """Make a profile the current one, so that commands go to its portal."""
    chosen = _existing_profile(profile_name)
    chosen.make_current()
    print_line(f"Commands go to {chosen.read().url}, unless TURNWELL_URL or TURNWELL_PROFILE says otherwise.")


@profile.command("set")
@click.option("--project", help='The default project. "" clears it.')
@click.option("--environment", help='The default environment. "" clears it.')
def set_defaults(project: str | None, environment: str | None) -> None:
    """Set the project and the environment that `turnwell run` uses where you name none."""
    if project is None and environment is None:
        raise click.UsageError("Give --project or --environment.")
    from turnwell import Client

    chosen = _existing_profile(named_profile())
    portal = Client(profile=chosen.name, retries=RETRIES)
    if project:
        project = portal.projects.get(project).name
    if environment:
        found = portal.environments.get(environment)
        environment = f"{PERSONAL}.{found.name}" if found.personal else found.name
    with chosen.locked():
        chosen.save(replace(chosen.read(), **given_options({"project": project, "environment": environment})))
    print_line(f"Profile {chosen.name} is saved.")


def _existing_profile(name: str | None) -> Profile:
    from turnwell.sdk.logins import Profile

    chosen = Profile(name)
    chosen.require_exists()
    return chosen
