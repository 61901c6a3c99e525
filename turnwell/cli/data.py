"""Data sources, their files, and credentials."""

import sys
from pathlib import Path
from typing import Any

import click

from turnwell.cli import nouns
from turnwell.cli.options import given, read_secret, where_options
from turnwell.cli.output import json_option, local_time, place_of, print_json, print_rows, say
from turnwell.cli.portal import client
from turnwell.cli.repeats import split_pairs, unique_pairs
from turnwell.quantities import format_count, format_file_size

FILE_COLUMNS = {
    "NAME": lambda row: row["name"] + {"folder": "/", "link": "@"}.get(row["kind"], ""),
    "SIZE": lambda row: None if row["size"] is None else format_file_size(row["size"]),
    "CHANGED": lambda row: local_time(row["modified_at"]),
}


@click.group()
def data() -> None:
    """List, make, change and delete data sources."""


nouns.add_commands(data, "data source", "data_sources", {}, "show")


@data.command("list")
@json_option
def list_sources(as_json: bool) -> None:
    """List the data sources that you can see."""
    columns = {
        "NAME": "name",
        "KIND": "kind",
        "IN": place_of,
        "SIZE": lambda row: row.get("size"),
        "READ-ONLY": lambda row: "yes" if row["read_only"] else "no",
        "STATE": lambda row: ": ".join(filter(None, (row["state"], row["note"]))),
    }
    print_rows(client().data_sources.list(), columns, as_json, "There are no data sources.")


def _source_options(command: Any) -> Any:
    fields = "title path size storage-class access region cluster claim namespace server export"
    for field in reversed(f"{fields} bucket prefix endpoint repository revision credential".split()):
        command = click.option(f"--{field}")(command)
    return where_options(command)


@data.command("set")
@click.argument("name")
@click.option("--kind", help="volume, nfs, bucket or git. A new one is a volume unless this says otherwise.")
@_source_options
@click.option("--label", "labels", multiple=True, metavar="KEY=VALUE")
@click.option("--read-only/--writable", default=None)
@click.option("--create", is_flag=True, default=None, help="Make the bucket if it does not exist.")
@click.option("--move", is_flag=True, help="Move it, with its files, to the project or department that is given.")
@json_option
def set_source(name: str, labels: tuple[str, ...], move: bool, as_json: bool, **entry: Any) -> None:
    """Make a data source, or change one. A larger --size grows a volume.

    With --project or --department, NAME means the one there. Other teams can have one of the same name.
    """
    entry["labels"] = unique_pairs(split_pairs(labels), "--label") or None
    if move and not (entry["project"] or entry["department"]):
        raise click.UsageError("--move needs --project or --department, which says where it is to go.")
    sources = client().data_sources
    source = sources.move(name, **given(entry)) if move else sources.save(name, **given(entry))
    if as_json:
        print_json(source)
    else:
        say(f"{source['name']} is saved, and {source['state']}.")


@data.command("delete")
@click.argument("name")
@click.option("--erase", is_flag=True, help="Destroy a volume's data too.")
def delete_source(name: str, erase: bool) -> None:
    """Delete a data source that nothing uses. Its data is kept."""
    client().data_sources.delete(name, erase=erase)
    say(f"{name} is deleted, and its data is {'left to its storage class to erase' if erase else 'kept'}.")


@click.group()
def files() -> None:
    """Work with the files of a volume or a bucket. A place is written SOURCE:PATH."""


def _place(place: str) -> tuple[str, str]:
    name, _, path = place.partition(":")
    return name, path


@files.command("list")
@click.argument("place")
@json_option
def list_files(place: str, as_json: bool) -> None:
    """List a folder."""
    print_rows(client().data_sources.files(*_place(place)), FILE_COLUMNS, as_json, "The folder is empty.")


@files.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.argument("place")
@click.option("--overwrite", is_flag=True)
def upload(file: Path, place: str, overwrite: bool) -> None:
    """Upload a file or a folder. A place that ends in / or : is the folder to put it in."""
    sources, (name, path) = client().data_sources, _place(place)
    if file.is_dir():
        say(f"Uploaded {format_count(len(sources.upload_folder(name, file, path, overwrite=overwrite)), 'file')}.")
    else:
        say(f"Uploaded {sources.upload(name, file, path, overwrite=overwrite)}.")


@files.command()
@click.argument("place")
@click.argument("target", type=click.Path(allow_dash=True), default=".")
@click.option("--overwrite", is_flag=True)
@click.option("-r", "--recursive", is_flag=True, help="A folder, with all that is in it.")
def download(place: str, target: str, overwrite: bool, recursive: bool) -> None:
    """Download a file or a folder. A target of - is standard output."""
    if recursive and target == "-":
        raise click.UsageError("A folder cannot go to standard output. Name a folder to put it in.")
    if recursive:
        arrived = client().data_sources.download_folder(*_place(place), target, overwrite=overwrite)
        say(f"Downloaded {format_count(len(arrived), 'file')}.")
    elif target == "-":
        sys.stdout.buffer.writelines(client().data_sources.read(*_place(place)))
    else:
        say(f"Downloaded {client().data_sources.download(*_place(place), target, overwrite=overwrite)}.")


@files.command()
@click.argument("place")
def mkdir(place: str) -> None:
    """Make a folder."""
    client().data_sources.make_folder(*_place(place))


@files.command()
@click.argument("place")
@click.argument("to", metavar="PATH")
def rename(place: str, to: str) -> None:
    """Rename or move a file or a folder, within its data source."""
    name, path = _place(place)
    client().data_sources.rename(name, path, to.removeprefix(f"{name}:"))


@files.command("delete")
@click.argument("place")
@click.option("-r", "--recursive", is_flag=True, help="A folder, with all that is in it.")
def delete_file(place: str, recursive: bool) -> None:
    """Delete a file or a folder."""
    client().data_sources.delete_file(*_place(place), recursive=recursive)


@click.group()
def credential() -> None:
    """Store logins, S3 keys and secret variables. None can be read back."""


@credential.command("set")
@click.argument("name")
@click.option("--kind", type=click.Choice(["env", "s3", "registry", "ngc", "git"], case_sensitive=False), required=True)
@where_options
@click.option("--site", is_flag=True, help="For everybody. Without this, --project or --department, it is yours alone.")
@click.option("--server", help="For registry and git.")
@click.option("--username", help="For registry and git.")
@click.option("--access-key-id", help="For s3.")
@click.option("--variable", help="For env: the name of the one to set.")
def set_credential(name: str, kind: str, site: bool, variable: str | None, **entry: Any) -> None:
    """Store a credential. Its secret is asked for, or read from standard input."""
    if site and (entry["project"] or entry["department"]):
        raise click.UsageError("Give one of --site, --project and --department.")
    if (kind == "env") != bool(variable):
        raise click.UsageError("--kind env and --variable go together.")
    portal, secret = client(), read_secret(variable or "Secret", several_lines=bool(variable))
    entry |= (
        {"values": {variable: secret}} if variable else {"secret_access_key" if kind == "s3" else "password": secret}
    )
    is_personal = not (site or entry["project"] or entry["department"])
    place = {} if is_personal else {"project": entry["project"], "department": entry["department"]}
    portal.credentials.save(name, **given(entry) | place | {"kind": kind, "personal": is_personal})
    say(f"Credential {name} is stored.")


@credential.command("list")
@json_option
def list_credentials(as_json: bool) -> None:
    """List credentials, without their values."""
    columns = {
        "NAME": "name",
        "KIND": "kind",
        "IN": place_of,
        "FOR": lambda row: row["server"] or ", ".join(row["variables"]) or None,
        "CHANGED": lambda row: local_time(row["changed_at"]),
    }
    print_rows(client().credentials.list(), columns, as_json, "There are no credentials.")


@credential.command("delete")
@click.argument("name")
def delete_credential(name: str) -> None:
    """Delete a credential: your own of that name, or else the shared one. OWNER.NAME chooses a shared one."""
    client().credentials.delete(name)
    say(f"Credential {name} is deleted.")


COMMANDS = [data, files, credential]
