"""Roles, tokens, secrets and the audit log."""

from collections.abc import Callable
from typing import Any

import click

from turnwell.cli import nouns
from turnwell.cli.audit import audit
from turnwell.cli.options import given, read_secret, where_options
from turnwell.cli.output import json_option, local_time, print_json, print_rows, say
from turnwell.cli.portal import client
from turnwell.errors import Refusal


def _holder_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in "--service-account", "--provider", "--group", "--email":
        command = click.option(option)(command)
    return click.argument("role")(where_options(command))


@click.group()
def role() -> None:
    """Give and take roles, and define your own.

    With neither --project nor --department, a role is on the whole site.
    """


nouns.add_commands(role, "role", "roles", {"PERMISSIONS": lambda row: " ".join(row["permissions"])})


@role.command("grant")
@_holder_options
@click.option("--until", metavar="DATE", help="When the role ends.")
@click.option("--reuse-address", is_flag=True, default=None, help="Somebody new has a person's former address.")
def grant_role(**entry: str | bool | None) -> None:
    """Give a role to a person, an SSO group or a service account."""
    grant = client().grants.create(**given(entry))
    say(f"{grant['account'] or grant['group']} has the role {grant['role']}.")


@role.command("revoke")
@_holder_options
def revoke_role(email: str | None, service_account: str | None, group: str | None, **entry: str | None) -> None:
    """Take a role back."""
    if email and service_account:
        raise click.UsageError("Give --email or --service-account, not both.")
    portal, wanted = client(), {"account": email or service_account, **entry}
    if not wanted["provider"]:
        del wanted["provider"]
    grants = [
        grant
        for grant in portal.grants.list(page_size=1000)
        if grant["group"] == group
        and all((grant[key] or "").lower() == (value or "").lower() for key, value in wanted.items())
    ]
    if len(grants) != 1:
        raise Refusal(
            "Several providers have that group. Name one." if grants else "Nobody by that name holds that role there."
        )
    portal.grants.delete(grants[0])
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
    print_rows(client().grants.who_can(**where), columns, as_json, "Nobody has a role there.")


@click.group()
@click.option("--service-account", help="That account's tokens, in place of your own.")
@click.pass_context
def token(context: click.Context, service_account: str | None) -> None:
    """Make, list and revoke API tokens."""
    context.obj = lambda: client().service_accounts.tokens(service_account) if service_account else client().tokens


@token.command("create")
@click.argument("name")
@where_options
@click.option("--role", help="It can do no more than this role could, but reads the logs that its account can.")
@click.option("--expires-in", default="90d", show_default=True, help="A length of time, or never.")
@click.pass_obj
def create_token(tokens: Callable[[], Any], expires_in: str, **entry: str | None) -> None:
    """Print a new token. It cannot be shown again."""
    entry["expires_in"] = None if expires_in.lower() == "never" else expires_in
    made = tokens().create(**given(entry))
    say(made.token)
    if made.ends_with:
        end = f" It expires at {local_time(made['expires_at'])}." if made.expires_at else ""
        advice = "For a token that stands alone, use the API tokens page."
        click.echo(f"This token ends with {made.made_with}, which made it.{end} {advice}", err=True)


@token.command("list")
@json_option
@click.pass_obj
def list_tokens(tokens: Callable[[], Any], as_json: bool) -> None:
    """List tokens, with their scope and last use."""
    columns = {
        "ID": "id",
        "NAME": "name",
        "WHERE": lambda row: row["project"] or row["department"],
        "ROLE": lambda row: row["role"] or None,
        "LAST USED": lambda row: local_time(row["last_used_at"]),
        "ENDS WITH": "ends_with",
        "EXPIRES": lambda row: local_time(row["expires_at"]),
    }
    print_rows(tokens().list(), columns, as_json, "There are no tokens.")


@token.command("revoke")
@click.argument("token_id", metavar="ID", type=click.IntRange(1))
@click.pass_obj
def revoke_token(tokens: Callable[[], Any], token_id: int) -> None:
    """Revoke a token."""
    tokens().delete(token_id)
    say("The token is revoked.")


@click.group("service-account")
def service_account() -> None:
    """Accounts for scripts, with roles of their own."""


nouns.add_commands(
    service_account,
    "service account",
    "service_accounts",
    {"RESTS ON": "sponsor", "STOPPED": lambda row: row["stopped"] or None},
    "list show change delete",
)


@service_account.command("create")
@click.argument("name")
@click.option("--role", required=True)
@where_options
@click.option("--title")
@click.option("--expires-in", help="Of its first token. Default: never.")
@json_option
def create_service_account(as_json: bool, **entry: str | None) -> None:
    """Make one, and print its token. That cannot be shown again."""
    made = client().service_accounts.create(**given(entry))
    if as_json:
        print_json(made)
    else:
        say(made.token)


@click.group()
def secret() -> None:
    """Store the secrets that a site file names."""


nouns.add_commands(
    secret, "secret", "secrets", {"TITLE": None, "CHANGED": lambda row: local_time(row["changed_at"])}, "list delete"
)


@secret.command("set")
@click.argument("name")
def set_secret(name: str) -> None:
    """Store a secret. The value is asked for, or read from standard input."""
    client().secrets.save(name, value=read_secret("Value"))
    say(f"Secret {name} is stored.")


COMMANDS = [role, token, service_account, secret, audit]
