"""Data sources, their files, and credentials."""

import posixpath
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from turnwell.cli.access import given, read_secret, save, where_options
from turnwell.cli.output import json_option, local_time, print_json, print_rows, say
from turnwell.cli.transfers import stream_of, with_progress
from turnwell.connection import Connection, path_to
from turnwell.errors import NotFound, Refusal
from turnwell.quantities import about_size

_SOURCES = "data-sources"


def _where(row: Any) -> str:
    return "personal" if row.get("personal") else row["project"] or row["department"] or "site"


def _refuse_moving(present: Any, entry: dict[str, Any]) -> None:
    """Names are unique in the whole site, so the same one in another project would take it from the first."""
    if any((present[key] or "").lower() != (entry[key] or "").lower() for key in ("project", "department")):
        raise Refusal(
            f"{present['name']} exists already, in {_where(present)}. Choose another name, or move it on its page."
        )


@click.group()
def data() -> None:
    """List, make, change and delete data sources."""


@data.command("list")
@json_option
def list_sources(as_json: bool) -> None:
    """List the data sources that you can see."""
    columns = {
        "NAME": "name",
        "KIND": "kind",
        "IN": _where,
        "SIZE": lambda row: row.get("size"),
        "READ-ONLY": lambda row: "yes" if row["read_only"] else "no",
        "STATE": lambda row: ": ".join(filter(None, (row["state"], row["note"]))),
    }
    print_rows(Connection.configured().each(f"{_SOURCES}/"), columns, as_json, "There are no data sources.")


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
@json_option
def set_source(labels: tuple[str, ...], as_json: bool, **entry: Any) -> None:
    """Make a data source, or change one. A larger --size grows a volume."""
    entry["labels"] = {key: value for key, _, value in (label.partition("=") for label in labels)} or None
    portal = Connection.configured()
    if entry["project"] or entry["department"]:
        with suppress(NotFound):
            _refuse_moving(portal.call("GET", path_to(_SOURCES, entry["name"])), entry)
    source = save(portal, _SOURCES, given(entry))
    if as_json:
        print_json(source)
    else:
        say(f"{source['name']} is saved, and {source['state']}.")


@data.command("delete")
@click.argument("name")
@click.option("--erase", is_flag=True, help="Destroy a volume's data too.")
def delete_source(name: str, erase: bool) -> None:
    """Delete a data source that nothing uses. Its data is kept."""
    Connection.configured().call("DELETE", path_to(_SOURCES, name), erase=erase)
    say(f"{name} is deleted, and its data is {'left to its storage class to erase' if erase else 'kept'}.")


@click.group()
def files() -> None:
    """Work with the files of a volume or a bucket. A place is written SOURCE:PATH."""


def _place(place: str, action: str) -> tuple[str, str]:
    name, _, path = place.partition(":")
    return path_to(_SOURCES, name, action), path


@files.command("list")
@click.argument("place")
@json_option
def list_files(place: str, as_json: bool) -> None:
    """List a folder."""
    route, path = _place(place, "files")
    columns = {
        "NAME": lambda row: row["name"] + {"folder": "/", "link": "@"}.get(row["kind"], ""),
        "SIZE": lambda row: None if row["size"] is None else about_size(row["size"]),
        "CHANGED": lambda row: local_time(row["modified_at"]),
    }
    print_rows(Connection.configured().each(route, path=path), columns, as_json, "The folder is empty.")


@files.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("place")
@click.option("--overwrite", is_flag=True)
def upload(file: Path, place: str, overwrite: bool) -> None:
    """Upload a file. A place that ends in / or : is the folder to put it in."""
    route, path = _place(place, "file")
    path += file.name if not path or path.endswith("/") else ""
    if not file.is_file():
        raise Refusal(f"{file} is not an ordinary file, so its size is not known. Save it first.")
    with file.open("rb") as content:
        Connection.configured().call("PUT", route, stream_of(content, file.name), path=path, overwrite=overwrite)
    say(f"Uploaded {path}.")


@files.command()
@click.argument("place")
@click.argument("target", type=click.Path(allow_dash=True, path_type=Path), default=".")
@click.option("--overwrite", is_flag=True)
def download(place: str, target: Path, overwrite: bool) -> None:
    """Download a file. A target of - is standard output."""
    route, path = _place(place, "file")
    with Connection.configured().open("GET", route, None, {"path": path}) as response:
        chunks = with_progress(response.iter_bytes(), int(response.headers["Content-Length"]), path)
        if str(target) == "-":
            sys.stdout.buffer.writelines(chunks)
            return
        target = target / posixpath.basename(path.rstrip("/")) if target.is_dir() else target
        if target.exists() and not overwrite:
            raise Refusal(f"{target} exists already. Add --overwrite to replace it.")
        partial = target.with_name(f".{target.name[:200]}.partial")
        try:
            with partial.open("wb") as file:
                file.writelines(chunks)
            partial.replace(target)
        except OSError as error:
            raise Refusal(f"{target} cannot be written: {error.strerror}.") from None
        finally:
            if partial.exists():
                partial.unlink()
    say(f"Downloaded {target}.")


@files.command()
@click.argument("place")
def mkdir(place: str) -> None:
    """Make a folder."""
    route, path = _place(place, "folder")
    Connection.configured().call("POST", route, path=path)


@files.command()
@click.argument("place")
@click.argument("to", metavar="PATH")
def rename(place: str, to: str) -> None:
    """Rename or move a file or a folder, within its data source."""
    route, path = _place(place, "rename")
    Connection.configured().call("POST", route, {"path": path, "to": to.removeprefix(place.partition(":")[0] + ":")})


@files.command("delete")
@click.argument("place")
@click.option("-r", "--recursive", is_flag=True, help="A folder, with all that is in it.")
def delete_file(place: str, recursive: bool) -> None:
    """Delete a file or a folder."""
    route, path = _place(place, "file")
    Connection.configured().call("DELETE", route, path=path, recursive=recursive)


@click.group()
def credential() -> None:
    """Store registry logins, S3 keys, Git logins and secret variables. None can be read back."""


@credential.command("set")
@click.argument("name")
@click.option("--kind", type=click.Choice(["env", "s3", "registry", "ngc", "git"], case_sensitive=False), required=True)
@where_options
@click.option("--site", is_flag=True, help="For everybody. Without this, --project or --department, it is yours alone.")
@click.option("--server", help="For registry and git.")
@click.option("--username", help="For registry and git.")
@click.option("--access-key-id", help="For s3.")
@click.option("--variable", help="For env: the name of the one to set.")
def set_credential(kind: str, site: bool, variable: str | None, **entry: Any) -> None:
    """Store a credential. Its secret is asked for, or read from standard input."""
    if (kind == "env") != bool(variable):
        raise click.UsageError("--kind env and --variable go together.")
    portal, secret = Connection.configured(), read_secret(variable or "Secret")
    entry |= (
        {"values": {variable: secret}} if variable else {"secret_access_key" if kind == "s3" else "password": secret}
    )
    body = given(entry) | {"kind": kind, "personal": not (site or entry["project"] or entry["department"])}
    twins = [row for row in portal.each("credentials/") if row["name"].lower() == entry["name"].lower()]
    if present := next((row for row in twins if row["personal"] == body["personal"]), None):
        if not present["personal"]:
            _refuse_moving(present, entry)
        portal.call("PATCH", path_to("credentials", entry["name"]), body)
    else:
        portal.call("POST", "credentials/", body)
    say(f"Credential {entry['name']} is stored.")


@credential.command("list")
@json_option
def list_credentials(as_json: bool) -> None:
    """List credentials, without their values."""
    columns = {
        "NAME": "name",
        "KIND": "kind",
        "IN": _where,
        "FOR": lambda row: row["server"] or ", ".join(row["variables"]) or None,
        "CHANGED": lambda row: local_time(row["changed_at"]),
    }
    print_rows(Connection.configured().each("credentials/"), columns, as_json, "There are no credentials.")


@credential.command("delete")
@click.argument("name")
def delete_credential(name: str) -> None:
    """Delete a credential: your own of that name, or else the shared one."""
    Connection.configured().call("DELETE", path_to("credentials", name))
    say(f"Credential {name} is deleted.")


COMMANDS = [data, files, credential]
