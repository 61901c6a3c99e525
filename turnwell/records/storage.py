"""Records of what takes the room. Every size is in bytes."""

from turnwell.records.base import Record


class StorageLimit(Record):
    kind: str
    name: str
    used: int
    limit: int
    state: str
    detail: str


class ChildStorage(Record):
    kind: str
    name: str
    used: int
    limit: int | None


class PersonStorage(Record):
    name: str
    used: int


class StoredThing(Record):
    kind: str
    id: str
    name: str
    within: str
    person: str | None
    size: int
    by_kind: dict[str, int]
    url: str


class StorageReport(Record):
    within: str
    used: int
    limit: int | None
    is_partial: bool
    limits: list[StorageLimit]
    by_kind: dict[str, int]
    children: list[ChildStorage]
    own_volumes: int
    people: list[PersonStorage]
    other_people: int
    shared_volumes: int
    largest: list[StoredThing]
