"""Input about data sources, their files, and credentials."""

import re
from typing import Annotated, Literal
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field

from quotas.entries import Folder, LabelKey, LabelValue, Namespace, ObjectName, spelled
from tenants.entries import ScopedEntry
from turnwell.errors import quoted
from turnwell.schema import (
    Entry,
    Flag,
    Name,
    Size,
    Text,
    Title,
    VariableName,
    any_case,
    as_text,
    line,
    matching,
    reading,
)
from workloads.entries import MountPath, Reference, not_reserved

MAX_PATH = 4096


def _web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_valid = False
    if is_valid and "@" in parts.netloc:
        raise ValueError("Leave the login out of the address, and store it as a credential.")
    if not is_valid or parts.query or parts.fragment or not re.fullmatch(r"[!-~]+", url):
        raise ValueError("This is not an address that starts with https:// or http://.")
    return url.rstrip("/")


def _own_labels(labels: dict[str, str]) -> dict[str, str]:
    for key in labels:
        if re.match(r"(turnwell|(.*\.)?(kubernetes|k8s)\.io)/", key):
            raise ValueError(f"{key} is for Turnwell or Kubernetes to set.")
    return labels


def _inside(value: object) -> str:
    """A path from the top of a data source, with no slash at either end."""
    text = as_text(value, MAX_PATH)
    parts = [part for part in text.split("/") if part not in ("", ".")]
    if ".." in parts:
        raise ValueError(f"{quoted(text)} leads out of its folder. Give a path from the top, without '..'.")
    return "/".join(parts)


def _server(value: object) -> str:
    return re.sub(r"^https?://|/.*", "", as_text(value, 500).strip().lower())


WebAddress = Annotated[str, line(500), AfterValidator(_web_address)]
Host = Annotated[str, matching(r"[A-Za-z0-9][A-Za-z0-9.:-]{0,252}", "a host's name, such as nvcr.io")]
InnerPath = Annotated[str, reading(_inside, maxLength=MAX_PATH)]
SecretLine = Annotated[str, line(16 * 1024)]
Access = Annotated[
    Literal["ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany"], spelled("ReadWriteMany", "ReadWriteOnce", "ReadOnlyMany")
]


class DataSourceEntry(ScopedEntry):
    name: Name
    title: Title | None = None
    kind: Annotated[Literal["volume", "nfs", "bucket", "git"], any_case] | None = None
    read_only: Flag | None = None
    path: MountPath | None = None
    cluster: Name | None = None
    size: Size | None = None
    storage_class: ObjectName | None = None
    access: Access | None = None
    region: LabelValue | None = None
    labels: Annotated[dict[LabelKey, LabelValue], Field(max_length=50), AfterValidator(_own_labels)] | None = None
    claim: ObjectName | None = None
    namespace: Namespace | None = None
    server: Host | None = None
    export: Folder | None = None
    bucket: Annotated[str, matching(r"[A-Za-z0-9][\w.-]{1,254}", "a bucket's name, without s3://")] | None = None
    prefix: Annotated[InnerPath, Field(max_length=500)] | None = None
    endpoint: WebAddress | None = None
    create: Flag | None = None
    repository: WebAddress | None = None
    revision: Annotated[str, matching(r"\w[\w./+@-]{0,254}", "a branch, a tag or a whole commit id")] | None = None
    credential: Reference | None = None


class CredentialEntry(ScopedEntry):
    name: Name
    title: Title | None = None
    kind: Annotated[Literal["registry", "ngc", "s3", "git", "env"], any_case] | None = None
    personal: Flag | None = None
    server: Annotated[Host, reading(_server, pattern="^(?:https?://)?[A-Za-z0-9]")] | None = None
    username: SecretLine | None = None
    password: SecretLine | None = None
    access_key_id: SecretLine | None = None
    secret_access_key: SecretLine | None = None
    values: Annotated[dict[VariableName, Text | None], Field(max_length=100), AfterValidator(not_reserved)] | None = (
        None
    )


class Removal(Entry):
    erase: Flag = False


class FileQuery(Entry):
    path: InnerPath = ""
    cursor: Annotated[str, BeforeValidator(lambda value: as_text(value, MAX_PATH))] = ""
    overwrite: Flag = False
    recursive: Flag = False


class Renaming(Entry):
    path: InnerPath
    to: InnerPath
