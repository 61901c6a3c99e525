"""Roles, tokens, service accounts, identity providers, secrets, and the rules for signing in."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from turnwell.cli.crud import CrudCommands, settings_group
from turnwell.cli.files import FILE, read_bytes
from turnwell.cli.options import (
    MAX_PAGE_SIZE,
    combine_options,
    given_options,
    numeric_id_argument,
    read_secret,
    scope_options,
)
from turnwell.cli.output import (
    Columns,
    json_option,
    local_time,
    print_json,
    print_line,
    print_note,
    print_result,
    print_rows,
    time_column,
)
from turnwell.cli.portal import get_client
from turnwell.errors import Refusal

if TYPE_CHECKING:
    from turnwell.records import Grant
    from turnwell.sdk.access import Tokens

_grant_options = combine_options(
    click.argument("role"),
    scope_options("The {} that the role is on. Default: the whole site."),
    click.option("--email", help="The person who holds the role."),
    click.option("--group", help="The SSO group that holds the role."),
    click.option("--provider", help="The group's identity provider, where there are several."),
    click.option("--service-account", help="The service account that holds the role."),
)


@click.group()
def role() -> None:
    """Give and take roles, and define your own.

    With neither --project nor --department, a role is on the whole site.
    """


CrudCommands(role, "role", "roles").add_all(
    {"DEPARTMENT": "department", "PERMISSIONS": lambda row: " ".join(row.permissions)}
)


@role.command("grant")
@_grant_options
@click.option("--until", metavar="DATE", help="When the role ends. A date alone is the start of that day in UTC.")
@click.option(
    "--reuse-address", is_flag=True, default=None, help="Invite somebody new at an address that a person has given up."
)
def grant_role(**options: str | bool | None) -> None:
    """Give a role to a person, an SSO group or a service account."""
    grant = get_client().grants.create(**given_options(options))
    end = f" until {local_time(grant['until'])}" if grant.until else ""
    print_line(f"{grant.account or grant.group} has the role {grant.role}{end}.")
    if grant.next_step:
        print_note(grant.next_step)


@role.command("import")
@click.argument("file", type=FILE)
@scope_options("The {} that the roles are on.")
@click.option("--role", help="For the rows that name no role, or say student. Default: researcher.")
@click.option("--until", metavar="DATE", help="When the roles end. A date alone is the start of that day in UTC.")
@click.option("--dry-run", is_flag=True, help="Show what would become of each row, and change nothing.")
@json_option
def import_roster(file: str, dry_run: bool, as_json: bool, **options: str | None) -> None:
    """Give roles to everybody in a roster.

    FILE is CSV with the column `email` and perhaps `role`, or a list of addresses. If any row is bad, nothing changes.
    No role is taken away or shortened.
    """
    if not options["project"] and not options["department"]:
        raise click.UsageError("Give --project or --department.")
    imported = get_client().grants.import_roster(read_bytes(file), dry_run=dry_run, **given_options(options))
    if as_json:
        print_json(imported.to_dict())
        return
    for row in imported.rows:
        if dry_run or row.note:
            print_line(f"Row {row.row}: {row.email}, {row.role}, {row.outcome}. {row.note}".strip())
    for line in imported.summary, *imported.notes:
        print_line(line)
    if dry_run:
        print_line("Dry run: nothing was changed.")


@role.command("revoke")
@_grant_options
def revoke_role(
    email: str | None, service_account: str | None, group: str | None, provider: str | None, **options: str | None
) -> None:
    """Take a role back from a person, an SSO group or a service account."""
    if email and service_account:
        raise click.UsageError("Give --email or --service-account, not both.")
    wanted = {"account": email or service_account, **options}
    if provider:
        wanted["provider"] = provider

    def is_wanted(grant: Grant) -> bool:
        matches = ((grant[field] or "").lower() == (value or "").lower() for field, value in wanted.items())
        return grant.group == group and all(matches)

    portal = get_client()
    grants = list(filter(is_wanted, portal.grants.list(page_size=MAX_PAGE_SIZE)))
    if not grants:
        raise Refusal("Nobody by that name holds that role there. `turnwell role who` lists the holders.")
    if len(grants) > 1:
        raise Refusal("Several providers have that group. Name one with --provider.")
    portal.grants.delete(grants[0])
    print_line("The role is taken back.")


@role.command("who")
@scope_options("Show who has a role on this {}. Default: the whole site.")
@json_option
def who_can(project: str | None, department: str | None, as_json: bool) -> None:
    """Show who can do what, and through which roles."""
    columns: Columns = {
        "ACCOUNT": "account",
        "WHY": lambda holder: ", ".join(map(_format_grant, holder.roles)),
        "CAN": lambda holder: " ".join(holder.permissions),
    }
    holders = get_client().grants.who_can(project=project, department=department)
    print_rows(holders, columns, as_json, if_empty="Nobody has a role there.")


def _format_grant(grant: Grant) -> str:
    through = f" through {grant.group}" if grant.group else ""
    return f"{grant.role} on {grant.project or grant.department or 'the site'}{through}"


@click.group()
@click.option("--service-account", help="Manage this service account's tokens, in place of your own.")
@click.pass_context
def token(context: click.Context, service_account: str | None) -> None:
    """Create, list and revoke API tokens."""
    context.obj = service_account


def _tokens_of(account_name: str | None) -> Tokens:
    portal = get_client()
    return portal.service_accounts.tokens(account_name) if account_name else portal.tokens


@token.command("create")
@click.argument("name")
@scope_options("Limit the token to this {}.")
@click.option("--role", help="Limit the token to what this role can do. It still reads the logs that its account can.")
@click.option("--expires-in", default="90d", show_default=True, help="The token's lifetime, or never.")
@click.pass_obj
def create_token(account_name: str | None, expires_in: str, **options: str | None) -> None:
    """Create a token, and print it. It cannot be shown again.

    NAME says what the token is for.
    """
    options["expires_in"] = None if expires_in.lower() == "never" else expires_in
    created = _tokens_of(account_name).create(**given_options(options))
    print_line(created.token)
    if created.ends_with:
        expiry = f" It expires at {local_time(created['expires_at'])}." if created.expires_at else ""
        advice = "For a token that stands alone, use the API tokens page."
        print_note(f"This token ends with {created.made_with}, which made it.{expiry} {advice}")


@token.command("list")
@json_option
@click.pass_obj
def list_tokens(account_name: str | None, as_json: bool) -> None:
    """List tokens, with their scope and their last use."""
    columns: Columns = {
        "ID": "id",
        "NAME": "name",
        "WHERE": lambda row: row.project or row.department,
        "ROLE": lambda row: row.role or None,
        "LAST USED": time_column("last_used_at"),
        "ENDS WITH": "ends_with",
        "EXPIRES": time_column("expires_at"),
        "STATE": lambda row: "expired" if row.expired else None,
    }
    print_rows(_tokens_of(account_name).list(), columns, as_json, if_empty="There are no tokens.")


@token.command("revoke")
@numeric_id_argument("token_id")
@click.pass_obj
def revoke_token(account_name: str | None, token_id: str) -> None:
    """Revoke a token."""
    _tokens_of(account_name).delete(token_id)
    print_line("The token is revoked.")


@click.group("service-account")
def service_account() -> None:
    """Manage accounts for scripts, with roles of their own."""


_service_accounts = CrudCommands(service_account, "service account", "service_accounts")
_service_accounts.add_list({"RESTS ON": "sponsor", "STOPPED": lambda row: row.stopped or None})
_service_accounts.add_show()
_service_accounts.add_set(may_create=False)
_service_accounts.add_delete()


@service_account.command("create")
@click.argument("name")
@click.option("--role", required=True, help="The account's role, such as researcher.")
@scope_options("The {} that the role is on. Default: the whole site.")
@click.option("--title", help="The title that people see beside the name.")
@click.option("--expires-in", help="The lifetime of the account's first token. Default: it never expires.")
@json_option
def create_service_account(as_json: bool, **options: str | None) -> None:
    """Create a service account, and print its token. The token cannot be shown again."""
    created = get_client().service_accounts.create(**given_options(options))
    print_result(created, created.token, as_json)


@click.group()
def secret() -> None:
    """Store the secrets that a site file names."""


_secrets = CrudCommands(secret, "secret", "secrets")
_secrets.add_list({"CHANGED": time_column("changed_at")}, with_title=False)
_secrets.add_delete()


@secret.command("set")
@click.argument("name")
def set_secret(name: str) -> None:
    """Store a secret. Its value is asked for, or read from standard input."""
    get_client().secrets.save(name, value=read_secret("Value"))
    print_line(f"Secret {name} is stored.")


@click.group()
def provider() -> None:
    """Manage the identity providers for single sign-on."""


CrudCommands(provider, "provider", "providers").add_all({"KIND": "kind", "DOMAINS": lambda row: " ".join(row.domains)})


@provider.command()
@click.argument("name")
def check(name: str) -> None:
    """Have the portal call an identity provider, and say what it found."""
    print_line(get_client().providers.check(name))


access = settings_group(
    "access", "Set from where, and how, people sign in.", subject="the rules for signing in", attribute="access"
)
outbound = settings_group(
    "outbound",
    "Set which internal addresses the portal may call.",
    subject="the internal addresses that the portal may call",
    attribute="outbound",
)
