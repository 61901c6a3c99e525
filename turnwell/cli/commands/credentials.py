"""`turnwell credential`: the logins, keys and secret variables that workloads use."""

from typing import Any

import click

from turnwell.cli.options import given_options, read_secret, scope_options
from turnwell.cli.output import Columns, format_owner, json_option, print_line, print_rows, time_column
from turnwell.cli.portal import get_client
from turnwell.errors import NotFound, unknown_name_message


@click.group()
def credential() -> None:
    """Store logins, S3 keys and secret variables.

    A credential's secret cannot be read back.
    """


@credential.command("set")
@click.argument("name")
@click.option(
    "--kind",
    type=click.Choice(["env", "s3", "registry", "ngc", "git"], case_sensitive=False),
    required=True,
    help="What the credential holds: a secret variable, S3 keys, a registry's login, an NGC key or a Git login.",
)
@scope_options("Share the credential with this {}.")
@click.option("--site", is_flag=True, help="Share the credential with everybody.")
@click.option("--server", help="The server to sign in to, for the kinds registry and git.")
@click.option("--username", help="The user's name, for the kinds registry and git.")
@click.option("--access-key-id", help="The id of the access key, for the kind s3.")
@click.option("--variable", help="The name of the variable to set, for the kind env.")
def set_credential(
    name: str, kind: str, project: str | None, department: str | None, site: bool, variable: str | None, **options: Any
) -> None:
    """Store a credential.

    Its secret is asked for, or read from standard input. Without --site, --project or --department, the credential is
    yours alone.
    """
    if site and (project or department):
        raise click.UsageError("Give one of --site, --project and --department.")
    if (kind == "env") != bool(variable):
        raise click.UsageError("--kind env and --variable go together.")
    portal = get_client()
    secret = read_secret(variable or "Secret", several_lines=bool(variable))
    is_personal = not (site or project or department)
    fields = given_options(options)
    if not is_personal:
        fields |= {"project": project, "department": department}  # Two nulls mean the site.
    if variable:
        fields["values"] = {variable: secret}
    elif kind == "s3":
        fields["secret_access_key"] = secret
    else:
        fields["password"] = secret
    portal.credentials.save(name, kind=kind, personal=is_personal, **fields)
    print_line(f"Credential {name} is stored.")


@credential.command("rename-variable")
@click.argument("name")
@click.argument("old")
@click.argument("new")
def rename_variable(name: str, old: str, new: str) -> None:
    """Give one of a credential's variables a new name. It keeps its value."""
    get_client().credentials.update(name, rename={old: new})
    print_line(f"Variable {old} of credential {name} is now {new}.")


@credential.command("remove-variable")
@click.argument("name")
@click.argument("variable")
def remove_variable(name: str, variable: str) -> None:
    """Remove one of a credential's variables."""
    credentials = get_client().credentials
    current = credentials.get(name)
    if variable not in current.variables:
        raise NotFound(unknown_name_message("variable", variable, current.variables))
    credentials.update(current, values={variable: None})
    print_line(f"Variable {variable} is removed from credential {name}.")


@credential.command("list")
@json_option
def list_credentials(as_json: bool) -> None:
    """List credentials, without their secrets."""
    columns: Columns = {
        "NAME": "name",
        "KIND": "kind",
        "IN": format_owner,
        "FOR": lambda row: row.server or ", ".join(row.variables) or None,
        "CHANGED": time_column("changed_at"),
    }
    print_rows(get_client().credentials.list(), columns, as_json, if_empty="There are no credentials.")


@credential.command("delete")
@click.argument("name")
def delete_credential(name: str) -> None:
    """Delete a credential.

    NAME means your own credential of that name, or else the shared one. OWNER.NAME always means a shared one.
    """
    get_client().credentials.delete(name)
    print_line(f"Credential {name} is deleted.")
