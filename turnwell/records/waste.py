"""Records of waste, and of demand against supply."""

from datetime import datetime

from turnwell.records.base import Record


class WasteAmount(Record):
    gpu_hours: float | None
    cost: float | None
    unpriced_hours: float
    unknown_hours: float


class Waste(Record):
    held_hours: float
    idle: WasteAmount
    preempted: WasteAmount
    failed: WasteAmount
    unused: WasteAmount
    lent_hours: float | None


class WasteRow(Waste):
    kind: str
    name: str
    title: str
    project: str
    person: str


class WasteReport(Record):
    by: str
    since: datetime
    until: datetime
    currency: str
    known_since: datetime | None
    total: Waste
    rows: list[WasteRow]


class PoolDemand(Record):
    pool: str
    running: list[float]
    waiting: list[float]
    supply: list[float | None]
    max_supply: list[float | None]
    guaranteed: list[float | None]
    running_hours: float
    waiting_hours: float
    supply_hours: float | None


class DemandRow(Record):
    kind: str
    name: str
    title: str
    project: str
    person: str
    waiting_hours: float
    started_hours: float
    queued_hours: float
    abandoned_hours: float | None


class DemandReport(Record):
    by: str
    time_zone: str
    step: str
    edges: list[datetime]
    known_since: datetime | None
    pools: list[PoolDemand]
    rows: list[DemandRow]
