"""Records of workloads, and the fields with which one is submitted."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, TypedDict

from turnwell.records.base import Record
from turnwell.records.organisation import Project, RequestedResources, Resources


class LevelSpan(Record):
    level: str
    names: list[str]
    unlabelled_nodes: int


class Attempt(Record):
    number: int
    pool: str
    nodes: list[str]
    launcher_node: str | None
    domains: list[LevelSpan] | None
    resources: Resources
    gpu_slice: str
    charge: float
    lent: bool
    run_as: dict[str, Any]
    admitted_at: datetime
    started_at: datetime | None
    ended_at: datetime | None
    outcome: str | None
    moved_to: list[str] | None
    reason: str
    exit_code: int | None
    waited: float
    guaranteed_wait: float | None
    busy: float | None


class NoProgress(Record):
    preemptions: int
    safe_workers: int
    safe_gpus: int
    detail: str


class Standing(Record):
    pool: str
    place: int
    of: int
    estimated_start: datetime | None


class Approval(Record):
    reason: str
    expires_at: datetime | None
    pending_change: dict[str, Any] | None
    decided_by: str | None
    decided_at: datetime | None
    comment: str
    expired: bool
    raised: bool
    deciders: list[str]
    breaches: list[str]


class Mount(Record):
    source: str
    path: str
    read_only: bool


class Prerequisite(Record):
    id: str
    when: str


class LastValue(Record):
    name: str
    value: float | str | None


class Total(Record):
    count: int
    exact: bool


class ActionResult(Record):
    id: str
    name: str | None
    state: str | None
    done: bool
    status: int
    detail: str
    retried_as: str | None


class ActionReport(Record):
    dry_run: bool
    more_match: bool
    results: list[ActionResult]


class Work(Record):
    """The fields that workloads and experiments share."""

    id: str
    name: str
    state: str
    reason: str
    project: str
    requester: str
    code: str | None
    warnings: list[str]
    created_at: datetime
    ended_at: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.state in ("succeeded", "failed", "cancelled", "rejected")


class Workload(Work):
    queue: Standing | None
    kind: str
    pool: str
    pools: list[str]
    environment: str
    preset: str
    image: str
    command: list[str]
    script: str
    keep_entrypoint: bool | None
    args: list[str]
    env: dict[str, str]
    working_dir: str
    resources: RequestedResources
    workers: int
    within: str
    framework: str
    processes: int | None
    launcher: dict[str, Any] | None
    data: list[Mount]
    credentials: list[str]
    chosen_credentials: list[str]
    labels: dict[str, str]
    pip: str | list[str] | None
    pip_resolved: list[str] | None
    checkpoints: str
    outputs: list[str] | None
    resume_from: str | None
    after: list[Prerequisite]
    inputs: list[str]
    blocked: bool
    experiment: str | None
    array: str | None
    array_index: int | None
    parameters: dict[str, str]
    counts: dict[str, int] | None
    tool: str
    port: int | None
    tool_url: str | None
    idle_timeout: str | None
    share: list[str]
    priority: str
    preemptible: bool
    time_limit: str | None
    max_restarts: int
    grace_period: str | None
    data_paths: dict[str, str]
    commits: dict[str, str]
    no_output_timeout: str | None
    approval: Approval | None
    revision: int
    retry_of: str | None
    retried_as: str | None
    queued_at: datetime | None
    metric: LastValue | None
    advice: str
    preemptions: int
    moves: int
    no_progress: NoProgress | None
    attempts: list[Attempt]

    @property
    def exit_code(self) -> int | None:
        """The exit code of the last attempt."""
        return self.attempts[-1].exit_code if self.attempts else None

    @property
    def is_array(self) -> bool:
        return self.get("counts") is not None


class Array(Workload):
    size: int
    indexes: str
    only_indexes: str
    each: dict[str, list[str]]
    max_running: int | None


class WorkloadFields(TypedDict, total=False):
    """The keyword arguments of `submit`, `dry_run` and `rerun`, which are the fields of a workload file."""

    project: str | Project
    name: str
    kind: str
    template: str
    pool: str | Sequence[str]
    environment: str | None
    image: str | None
    command: str | Sequence[str]
    script: str
    keep_entrypoint: bool | None
    args: str | Sequence[str]
    env: Mapping[str, str | None]
    working_dir: str
    resources: str | Mapping[str, Any] | Resources
    workers: int
    within: str
    framework: str
    processes: int
    array: str | None
    each: Mapping[str, Sequence[str | float]] | None
    max_running: int | None
    only_indexes: str | None
    launcher: Mapping[str, Any]
    data: str | Sequence[str | Mapping[str, Any] | Mount]
    credentials: Sequence[str]
    labels: Mapping[str, str | None]
    pip: str | Sequence[str] | None
    checkpoints: str
    outputs: str | Sequence[str] | None
    resume_from: str | None
    after: str | Work | Sequence[str | Work | Mapping[str, Any] | Prerequisite]
    inputs: str | Sequence[str]
    tool: str
    port: int
    idle_timeout: str | timedelta
    share: Sequence[str]
    priority: str
    preemptible: bool
    time_limit: str | timedelta | None
    max_restarts: int
    grace_period: str | timedelta
    no_output_timeout: str | timedelta


class Forecast(Record):
    would: str
    reason: str
    pool: str
    project: str
    preempts: int
    queue: Standing | None
    needs_approval: bool
    warnings: list[str]


class Code(Record):
    id: str
    files: int
    size: int


class TimelineEntry(Record):
    at: datetime
    kind: str
    message: str
    actor: str


class Awaiting(Workload):
    subject: str
    effects: list[str]
    cost: str


class ApprovalOutlook(Record):
    forecast: Forecast | None
    effects: list[str]
    cost: str


class DecisionResult(Record):
    id: str
    subject: str | None
    decided: bool
    status: int
    state: str | None
    detail: str


class Activity(Record):
    activity: dict[str, Any] | None
    idle_stop_at: datetime | None
    deadline: datetime | None


class Output(Record):
    path: str
    size: int
    link: str
    modified_at: datetime | None
    incomplete: bool
