"""`turnwell person`: people's access, and what they leave behind."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

from turnwell.cli.crud import CrudCommands
from turnwell.cli.options import given_options
from turnwell.cli.output import Columns, json_option, print_line, print_rows, time_column
from turnwell.cli.portal import get_client

if TYPE_CHECKING:
    from turnwell.records import Belonging

_email_argument = click.argument("email")
_items_argument = click.argument("items", nargs=-1, metavar="[ITEM]...")


@click.group()
def person() -> None:
    """Manage people's access, and what they leave behind."""


_people = CrudCommands(person, "person", "people")
_people.add_list({"ACTIVE": lambda row: "yes" if row.active else "no", "LAST SIGN-IN": time_column("last_sign_in")})
_people.add_show()
_people.add_set(may_create=False)


@person.command()
@click.argument("email", metavar="OLD")
@click.argument("new_email", metavar="NEW")
def rename(email: str, new_email: str) -> None:
    """Change a person's email address. Their roles and work follow."""
    account = get_client().people.rename(email, new_email)
    print_line(f"{email} is now {account.name}.")


@person.command()
@_email_argument
def delete(email: str) -> None:
    """Delete an invitation that was never used, such as a mistyped one, with its roles."""
    get_client().people.delete(email)
    print_line(f"The invitation of {email} is deleted.")


@person.command()
@_email_argument
def invite(email: str) -> None:
    """Email the invitation again, to somebody who has never signed in."""
    account = get_client().people.invite(email)
    print_line(f"{account.name} is sent the invitation again.")


@person.command("sign-in-link")
@_email_argument
def sign_in_link(email: str) -> None:
    """Print a link that signs a person in, once."""
    print_line(get_client().people.sign_in_link(email))


@person.command("reset-sign-in")
@_email_argument
def reset_sign_in(email: str) -> None:
    """Forget a person's password, second factor and link to an identity provider."""
    account = get_client().people.reset_sign_in(email)
    print_line(f"{account.name} can sign in afresh.")


@person.command()
@_email_argument
def deactivate(email: str) -> None:
    """End all of a person's access at once."""
    account = get_client().people.update(email, active=False)
    print_line(f"{account.name} is deactivated.")


@person.command()
@_email_argument
def activate(email: str) -> None:
    """Let a deactivated person sign in again, with the roles that they had."""
    account = get_client().people.update(email, active=True)
    print_line(f"{account.name} is activated.")


@person.command("run-as")
@_email_argument
@click.option("--uid", help="The Unix user id.")
@click.option("--gid", help="The Unix group id.")
@click.option("--groups", help="Further group ids, separated by commas.")
def run_as(email: str, **ids: str | None) -> None:
    """Set the Unix ids with which a person's workloads and file browser run.

    With no option, the ids are cleared.
    """
    account = get_client().people.update(email, run_as=given_options(ids))
    print_line(f"{account.name} is saved. The ids apply from each workload's next attempt.")


@person.command()
@_email_argument
@json_option
def belongings(email: str, as_json: bool) -> None:
    """List all that belongs to a person, to hand it over or stop it."""
    columns: Columns = {"ITEM": "id", "NAME": "name", "DETAIL": "detail", "STOPPED": lambda row: row.stopped or None}
    print_rows(get_client().people.belongings(email), columns, as_json, if_empty="Nothing belongs to this person.")


@person.command("hand-over")
@_email_argument
@_items_argument
@click.option("--to", required=True, metavar="EMAIL", help="The person who takes the items over.")
@click.option("--end-tokens", is_flag=True, help="End service accounts' old tokens at once, and not within 7 days.")
@json_option
def hand_over(email: str, items: tuple[str, ...], to: str, end_tokens: bool, as_json: bool) -> None:
    """Give a person's belongings to somebody else.

    The items are those of `turnwell person belongings`. Without any, all are handed over but roles and tokens.
    """
    handed_over = get_client().people.hand_over(email, to, items or None, end_tokens=end_tokens)
    _print_affected("HAND-OVER", handed_over, as_json)


@person.command()
@_email_argument
@_items_argument
@click.option("--all", "stop_all", is_flag=True, help="Stop all the belongings but roles and home folders.")
@json_option
def stop(email: str, items: tuple[str, ...], stop_all: bool, as_json: bool) -> None:
    """Cancel, delete or revoke a person's belongings.

    The items are those of `turnwell person belongings`.
    """
    if bool(items) == stop_all:
        raise click.UsageError("Name items from `turnwell person belongings`, or give --all.")
    _print_affected("STOP", get_client().people.stop(email, items or None), as_json)


@person.command("end-access")
@_email_argument
@json_option
def end_access(email: str, as_json: bool) -> None:
    """End a person's sessions, tokens, service accounts and webhooks. They keep their roles."""
    _print_affected("ENDED", get_client().people.end_access(email), as_json)


def _print_affected(heading: str, affected: list[Belonging], as_json: bool) -> None:
    print_rows(affected, {heading: "id", "NAME": "name"}, as_json, if_empty="There was nothing to do.")
