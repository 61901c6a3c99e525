"""The token with which an identity provider calls SCIM."""

import click

from turnwell.cli.output import json_option, print_line, print_note, print_record, print_result
from turnwell.cli.portal import get_client


@click.group()
def scim() -> None:
    """Let an identity provider create and disable people, and keep their groups."""


@scim.command()
@click.argument("provider")
@json_option
def show(provider: str, as_json: bool) -> None:
    """Show what a provider has sent, and when it last called."""
    print_record(get_client().providers.scim(provider), as_json)


@scim.command("create-token")
@click.argument("provider")
@json_option
def create_token(provider: str, as_json: bool) -> None:
    """Create a provider's SCIM token, and print it. It cannot be shown again."""
    _print_new_token(provider, as_json, rotate=False)


@scim.command("rotate-token")
@click.argument("provider")
@json_option
def rotate_token(provider: str, as_json: bool) -> None:
    """Replace a provider's SCIM token, and print the new one. The old one stops at once."""
    _print_new_token(provider, as_json, rotate=True)


@scim.command("revoke-token")
@click.argument("provider")
def revoke_token(provider: str) -> None:
    """Revoke a provider's SCIM token. People and groups stay as it last sent them."""
    get_client().providers.revoke_scim_token(provider)
    print_line("The SCIM token is revoked.")


def _print_new_token(provider: str, as_json: bool, *, rotate: bool) -> None:
    created = get_client().providers.create_scim_token(provider, rotate=rotate)
    print_result(created, created.token, as_json)
    if not as_json:
        print_note(f"Give the provider this token, and the address {created.url}.")
