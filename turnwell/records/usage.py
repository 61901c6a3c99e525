"""Records of usage, budgets, prices and the dashboard."""

from datetime import datetime
from typing import Any

from turnwell.records.base import Record


class BranchUsage(Record):
    name: str
    title: str
    kind: str
    depth: int
    guaranteed: int
    in_effect: float
    on_loan: int
    temporary: int
    limit: int | None
    share: float
    used: float
    borrowed: float
    borrowed_of_late: float
    unmanaged: float
    spare: float
    over: float
    queued: float
    held: float
    left_to_give: int | None
    lent: float
    measured: float
    busy: float
    guaranteed_starts: int
    mean_guaranteed_wait: float | None
    longest_guaranteed_wait: float | None
    current_guaranteed_wait: float | None


class Waiter(Record):
    id: str
    name: str
    project: str
    requester: str
    gpus: float
    queued_at: datetime
    reason: str


class PoolUsage(Record):
    pool: str
    title: str
    trouble: str
    at: datetime
    unit: str
    nodes: int
    capacity: float
    used: float
    free: float
    unhealthy: float
    queued: float
    held: float
    left_to_give: float | None
    waiting: int
    longest_waiting: list[Waiter]
    measured: float
    busy: float
    branches: list[BranchUsage]


class MappedNode(Record):
    name: str
    condition: str
    domains: dict[str, str]
    unhealthy_gpus: float
    parts: list[dict[str, Any]]


class Offer(Record):
    project: str
    pool: str
    unit: str
    starts_now: float
    guarantee_left: float
    limit_left: float | None
    budget_left: float | None


class Budget(Record):
    project: str | None
    department: str | None
    person: str | None
    gpu_hours: int
    spent: float
    left: float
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
    unpriced_hours: float
    other_costs: dict[str, float]
    attempts: int
    mean_wait: float | None
    longest_wait: float
    preemptions: int


class ReportRow(Figures):
    """With several dimensions, each is a field too, such as `row["pool"]` or `row["label:grant"]`."""

    name: str
    own_projects: bool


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
    corrections: list[dict[str, Any]]


class StatementLine(Record):
    name: str | None
    currency: str | None
    price: float | None
    gpu_hours: float
    cpu_hours: float
    cost: float
    printed: dict[str, str]


class Breakdown(Record):
    by: str
    lines: list[StatementLine]


class StatementTotals(Record):
    department: str
    month: str
    time_zone: str
    is_open: bool
    totals: list[StatementLine]


class Statement(StatementTotals):
    since: datetime
    until: datetime
    is_partial: bool
    breakdowns: list[Breakdown]
    corrections: list[dict[str, Any]]


class StatementSubscription(Record):
    subscribed: bool
    time_zone: str | None
    next_month: str | None
    error: str


class PoolPrice(Record):
    id: str
    pool: str
    price: float | None
    currency: str
    starts_at: datetime | None
    ends_at: datetime | None


class ChangedTotal(Record):
    month: str
    department: str
    project: str
    pool: str
    old_hours: float
    new_hours: float
    old_cost: float | None
    new_cost: float | None
    old_currency: str
    new_currency: str


class Correction(Record):
    id: str | None
    detail: str
    reason: str
    creator: str
    created_at: datetime
    totals: list[ChangedTotal]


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
