"""Records of environments, presets, templates, credentials and data sources."""

from datetime import datetime
from typing import Any

from turnwell.records.base import Record


class Item(Record):
    """An item of the catalog. With neither a project nor a department, it belongs to the site."""

    name: str
    title: str
    project: str | None
    department: str | None


class Environment(Item):
    personal: bool
    image: str
    command: list[str]
    keep_entrypoint: bool | None
    env: dict[str, str]
    working_dir: str
    port: int | None
    use: list[str]


class Preset(Item):
    personal: bool
    gpus: float | None
    gpu_memory: str | None
    cpu: str | None
    memory: str | None
    disk: str | None


class Template(Item):
    personal: bool
    workload: dict[str, Any]


class Credential(Item):
    kind: str
    personal: bool
    server: str
    variables: list[str]
    changed_at: datetime


class DataSource(Item):
    """Read a field that only some kinds have by subscript, as in `source["size"]`."""

    kind: str
    state: str
    note: str
    home_of: str | None
    made_by: str | None
    read_only: bool


class File(Record):
    name: str
    kind: str
    size: int | None
    modified_at: datetime | None
