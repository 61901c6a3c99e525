from datetime import datetime
from typing import Any

from turnwell.sdk.record import Record


class Item(Record):
    """With neither a project nor a department, it is the site's."""

    name: str
    title: str
    project: str | None
    department: str | None


class Environment(Item):
    image: str
    command: list[str]
    env: dict[str, str]
    working_dir: str
    port: int | None
    use: list[str]


class Preset(Item):
    gpus: int
    cpu: str | None
    memory: str | None


class Template(Item):
    workload: dict[str, Any]


class Credential(Item):
    kind: str
    personal: bool
    server: str
    variables: list[str]
    changed_at: datetime


class DataSource(Item):
    """`source["size"]` gives a field that only its kind has."""

    kind: str
    state: str
    note: str
    home_of: str | None
    read_only: bool


class File(Record):
    name: str
    kind: str
    size: int | None
    modified_at: datetime | None
