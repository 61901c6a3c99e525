"""Roles, tokens, secrets and the audit log."""

import sys
from collections.abc import Callable
from itertools import islice
from typing import Any

import click

from turnwell.cli.output import json_option, local_time, print_rows, say
from turnwell.connection import Connection, path_to
from turnwell.errors import NotFound, Refusal


def where_options(command: Callable[..., None]) -> Callable[..., None]:
    return click.option("--project")(click.option("--department")(command))


def given(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def read_secret(prompt: str) -> str:
    """Never from an argument, which others on the machine could see."""
    if sys.stdin.isatty():
        return click.prompt(prompt, hide_input=True)
    return sys.stdin.buffer.read(2**17).decode("utf-8-sig", "replace").rstrip("\r\n")


def save(portal: Connection, collection: str, body: dict[str, Any]) -> Any:
    """Changes the thing of that name, or else creates it."""
    try:
        return portal.call("PATCH", path_to(collection, body["name"]), body)
    except NotFound:
        return portal.call("POST", f"{collection}/", body)


def _holder_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in "--service-account", "--provider", "--group", "--email":
        command = click.option(option)(command)
    return click.argument("role")(where_options(command))


@click.group()
def role() -> None:
    """Give and take roles. With neither --project nor --department, on the whole site."""


@role.command("grant")
@_holder_options
def grant_role(**entry: str | None) -> None:
    """Give a role to a person, an SSO group or a service account."""
    grant = Connection.configured().call("POST", "grants/", given(entry))
    say(f"{grant['account'] or grant['group']} has the role {grant['role']}.")


@role.command("revoke")
@_holder_options
def revoke_role(email: str | None, service_account: str | None, group: str | None, **entry: str | None) -> None:
    """Take a role back."""
    portal, wanted = Connection.configured(), {"account": email or service_account, **entry}
    if not wanted["provider"]:
        del wanted["provider"]
    grants = [
        grant
        for grant in portal.each("grants/", limit=1000)
        if grant["group"] == group
        and all((grant[key] or "").lower() == (value or "").lower() for key, value in wanted.items())
    ]
    if len(grants) != 1:
        raise Refusal(
            "Several providers have that group. Name one." if grants else "Nobody by that name holds that role there."
        )
    portal.call("DELETE", f"grants/{grants[0]['id']}/")
    say("The role is taken back.")


@role.command("who")
@where_options
@json_option
def who_can(as_json: bool, **where: str | None) -> None:
    """Show who can do what, and through which roles."""

    def why(grant: Any) -> str:
        through = f" through {grant['group']}" if grant["group"] else ""
        return f"{grant['role']} on {grant['project'] or grant['department'] or 'the site'}{through}"

    columns = {"ACCOUNT": "account", "WHY": lambda row: ", ".join(map(why, row["roles"]))}
    columns["CAN"] = lambda row: " ".join(row["permissions"])
    print_rows(Connection.configured().each("who-can/", **where), columns, as_json, "Nobody has a role there.")


@click.group()
@click.option("--service-account", help="That account's tokens, in place of your own.")
@click.pass_context
def token(context: click.Context, service_account: str | None) -> None:
    """Make, list and revoke API tokens."""
    context.obj = path_to("service-accounts", service_account, "tokens") if service_account else "tokens/"


@token.command("create")
@click.argument("name")
@where_options
@click.option("--role", help="It can do no more than this role could.")
@click.option("--expires-in", default="90d", show_default=True, help="A length of time, or never.")
@click.pass_obj
def create_token(path: str, expires_in: str, **entry: str | None) -> None:
    """Print a new token. It cannot be shown again."""
    entry["expires_in"] = None if expires_in.lower() == "never" else expires_in
    say(Connection.configured().call("POST", path, given(entry))["token"])


@token.command("list")
@json_option
@click.pass_obj
def list_tokens(path: str, as_json: bool) -> None:
    """List tokens, with their scope and last use."""
    columns = {
        "ID": "id",
        "NAME": "name",
        "WHERE": lambda row: row["project"] or row["department"],
        "ROLE": lambda row: row["role"] or None,
        "LAST USED": lambda row: local_time(row["last_used_at"]),
        "EXPIRES": lambda row: local_time(row["expires_at"]),
    }
    print_rows(Connection.configured().each(path), columns, as_json, "There are no tokens.")


@token.command("revoke")
@click.argument("token_id", metavar="ID", type=click.IntRange(1))
@click.pass_obj
def revoke_token(path: str, token_id: int) -> None:
    """Revoke a token."""
    Connection.configured().call("DELETE", f"{path}{token_id}/")
    say("The token is revoked.")


@click.group()
def secret() -> None:
    """Store the secrets that a site file names."""


@secret.command("set")
@click.argument("name")
def set_secret(name: str) -> None:
    """Store a secret. The value is asked for, or read from standard input."""
    portal = Connection.configured()
    save(portal, "secrets", {"name": name, "value": read_secret("Value")})
    say(f"Secret {name} is stored.")


@click.command()
@where_options
@click.option("--actor")
@click.option("--action", help="Such as role.grant, or role for all of that kind.")
@click.option("--target")
@click.option("--address")
@click.option("--since", help="A date or a time, in UTC unless it says otherwise.")
@click.option("--until")
@click.option("--limit", type=click.IntRange(1, 10**9), default=50, show_default=True)
@click.option("--csv", "as_csv", is_flag=True, help="Export all that matches, the oldest first.")
@json_option
def audit(limit: int, as_csv: bool, as_json: bool, **filters: str | None) -> None:
    """Show the audit log, the newest first."""
    portal = Connection.configured()
    if as_csv:
        with portal.open("GET", "audit/export/", None, filters) as response:
            sys.stdout.buffer.writelines(response.iter_bytes())
        return
    columns = {
        "TIME": lambda row: local_time(row["at"]),
        "WHO": "actor",
        "FROM": "address",
        "ACTION": "action",
        "ON": "target",
    }
    print_rows(
        islice(portal.each("audit/", limit=min(limit, 1000), **filters), limit), columns, as_json, "Nothing matches."
    )


COMMANDS = [role, token, secret, audit]
