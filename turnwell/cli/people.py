from collections.abc import Iterable

import click

from turnwell.cli import nouns
from turnwell.cli.options import given
from turnwell.cli.output import json_option, local_time, print_rows, say
from turnwell.cli.portal import client

_COLUMNS = {"ITEM": "id", "NAME": "name", "DETAIL": "detail", "STOPPED": lambda row: row["stopped"] or None}
_items_argument = click.argument("items", nargs=-1, metavar="[ITEM]...")


@click.group()
def person() -> None:
    """People's access, and what they leave behind."""


nouns.add_commands(
    person,
    "person",
    "people",
    {
        "ACTIVE": lambda row: "yes" if row["active"] else "no",
        "LAST SIGN-IN": lambda row: local_time(row["last_sign_in"]),
    },
    "list show change",
)


@person.command()
@click.argument("email", metavar="OLD")
@click.argument("new_email", metavar="NEW")
def rename(email: str, new_email: str) -> None:
    """Change their address. Their roles and work follow."""
    say(f"{email} is now {client().people.rename(email, new_email).name}.")


@person.command()
@click.argument("email")
def delete(email: str) -> None:
    """Delete an invitation that was never used, with its roles."""
    client().people.delete(email)
    say(f"The invitation of {email} is deleted.")


@person.command("sign-in-link")
@click.argument("email")
def sign_in_link(email: str) -> None:
    """Print a link that signs them in, once."""
    say(client().people.sign_in_link(email))


@person.command("reset-sign-in")
@click.argument("email")
def reset_sign_in(email: str) -> None:
    """Forget their password, second factor and link to a provider."""
    say(f"{client().people.reset_sign_in(email).name} can sign in afresh.")


def _switch(name: str, summary: str) -> None:
    @person.command(name, help=summary)
    @click.argument("email")
    def switch(email: str) -> None:
        changed = client().people.update(email, active=name == "activate")
        say(f"{changed['name']} is {name}d.")


_switch("deactivate", "End all of a person's access at once.")
_switch("activate", "Let a person sign in again, with the roles that they had.")


@person.command("run-as")
@click.argument("email")
@click.option("--uid")
@click.option("--gid")
@click.option("--groups", help="Further GIDs, with commas between.")
def run_as(email: str, **ids: str | None) -> None:
    """Say as whom their workloads and file browser run. With no option, that is cleared."""
    changed = client().people.update(email, run_as=given(ids))
    say(f"{changed['name']} is saved. It holds from each workload's next attempt.")


@person.command()
@click.argument("email")
@json_option
def belongings(email: str, as_json: bool) -> None:
    """List all that is theirs, to hand over or stop."""
    print_rows(client().people.belongings(email), _COLUMNS, as_json, "Nothing is theirs.")


@person.command("hand-over")
@click.argument("email")
@_items_argument
@click.option("--to", required=True, metavar="EMAIL")
@click.option("--end-tokens", is_flag=True, help="End service accounts' old tokens at once, not within 7 days.")
@json_option
def hand_over(email: str, items: tuple[str, ...], to: str, end_tokens: bool, as_json: bool) -> None:
    """Give their things to somebody else. Without items: all but roles and tokens."""
    _report("HAND-OVER", client().people.hand_over(email, to, items or None, end_tokens=end_tokens), as_json)


@person.command()
@click.argument("email")
@_items_argument
@click.option("--all", "everything", is_flag=True, help="All but roles and home folders.")
@json_option
def stop(email: str, items: tuple[str, ...], everything: bool, as_json: bool) -> None:
    """Cancel, delete or revoke their things."""
    if bool(items) == everything:
        raise click.UsageError("Name items from `turnwell person belongings`, or give --all.")
    _report("STOP", client().people.stop(email, items or None), as_json)


@person.command("end-access")
@click.argument("email")
@json_option
def end_access(email: str, as_json: bool) -> None:
    """End their sessions, tokens, service accounts and webhooks. They keep their roles."""
    _report("ENDED", client().people.end_access(email), as_json)


def _report(heading: str, done: Iterable[object], as_json: bool) -> None:
    print_rows(done, {heading: "id", "NAME": "name"}, as_json, "There was nothing to do.")


COMMANDS = [person]
