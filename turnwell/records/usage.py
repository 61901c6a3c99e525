from datetime import datetime
from typing import Any

from turnwell.sdk.record import Record


class BranchUsage(Record):
    name: str
    kind: str
    depth: int
    guaranteed: int
    in_effect: int
    on_loan: int
    limit: int | None
    share: int
    used: int
    borrowed: int
    borrowed_of_late: float
    unmanaged: int
    over: int
    queued: int
    lent: int
    measured: int
    busy: float


class PoolUsage(Record):
    pool: str
    trouble: str
    at: datetime
    unit: str
    nodes: int
    capacity: int
    used: int
    free: int
    queued: int
    measured: int
    busy: float
    branches: list[BranchUsage]


class MappedNode(Record):
    name: str
    condition: str
    parts: list[dict[str, Any]]


class Offer(Record):
    project: str
    pool: str
    unit: str
    starts_now: int
    guarantee_left: int
    limit_left: int | None
    budget_left: float | None


class Budget(Record):
    project: str | None
    department: str | None
    gpu_hours: int
    spent: float
    state: str
    when_spent: str
    starts_at: datetime
    ends_at: datetime
    detail: str


class Figures(Record):
    gpu_hours: float
    cpu_hours: float
    busy: float | None
    cost: float
    attempts: int
    mean_wait: float | None
    longest_wait: float
    preemptions: int


class ReportRow(Figures):
    name: str


class Report(Record):
    by: str
    time_zone: str
    step: str
    edges: list[datetime]
    currency: str
    prices: dict[str, float]
    total: Figures
    rows: list[ReportRow]
    series: list[dict[str, Any]]


class AttentionItem(Record):
    kind: str
    detail: str
    url: str


class ChecklistStep(Record):
    name: str
    title: str
    detail: str
    url: str
    done: bool
