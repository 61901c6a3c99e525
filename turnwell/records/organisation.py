"""Records of departments, projects, clusters, pools, quotas and maintenance."""

from datetime import datetime
from typing import Any

from turnwell.records.base import Record


class Resources(Record):
    gpus: float  # an int, unless it is a part of one GPU
    cpu: str | None
    memory: str | None
    disk: str | None


class RequestedResources(Resources):
    gpu_memory: str | None


class Quota(Record):
    guaranteed: int
    limit: int | None
    weight: float
    rank: int


class Branch(Record):
    """The fields that departments and projects share."""

    name: str
    title: str
    quota: dict[str, Quota]
    approval: dict[str, Any] | None
    policy: dict[str, Any] | None
    budget: dict[str, Any] | None
    storage_limit: str | None
    labels: dict[str, str]
    archived: bool
    ends: str | None
    run_as: dict[str, Any]
    members: list[dict[str, str]] | None


class Department(Branch):
    parent: str | None


class Project(Branch):
    department: str
    namespace: str | None
    kubernetes_service_account: dict[str, Any] | None


class Cluster(Record):
    name: str
    title: str
    context: str
    address: str
    user_ids: str
    prometheus: dict[str, Any]
    activity_error: str
    seen_at: datetime | None
    trouble: str
    platform: str
    recognised_by: str
    version: str
    notices: list[dict[str, Any]]


class Pool(Record):
    name: str
    title: str
    cluster: str
    selector: dict[str, str]
    gpu_resource: str
    gpu_memory: str | None
    device_class: str | None
    gpu_sharing: bool
    topology: list[str]
    tolerations: list[dict[str, Any]]
    runtime_class: str | None
    env: dict[str, str]
    annotations: dict[str, str]
    pod_patch: dict[str, Any] | None
    nodes: int | None
    nodes_per_domain: list[int]
    node: Resources | None
    uncharged: dict[str, Any]
    start_timeout: str
    pull_timeout: str
    node_lost_timeout: str
    grace_period: str
    max_grace_period: str
    min_runtime: str
    hold_after: str
    max_nodes: int | None
    scale_up_timeout: str
    gang_timeout: str
    idle_timeout: str
    home: dict[str, Any]
    fabric: dict[str, Any]
    pod_security: str
    instance_metadata: str
    borrowing_half_life: str
    retry_backoff: str
    set_aside_after: int
    price: float | None
    earlier_price: float | None
    archived: bool
    idle_gpus: dict[str, Any]


class PoolSuggestion(Record):
    pool: dict[str, Any]
    nodes: int
    node: Resources
    reasons: dict[str, str]


class Node(Record):
    name: str
    cluster: str
    pool: str | None
    condition: str
    capacity: Resources | None
    slices: list[dict[str, Any]]
    unhealthy_gpus: float
    labels: dict[str, str] | None


class UnknownJob(Record):
    id: str
    name: str
    cluster: str
    namespace: str
    workload: str | None
    state: str
    nodes: list[str]
    gpus: int
    created_at: datetime


class UnmanagedPod(Record):
    name: str
    project: str
    namespace: str
    pool: str
    node: str
    gpus: float


class Namespace(Record):
    namespace: str | None
    service_account: str | None
    policies: list[str]
    claims: list[dict[str, Any]]


class PolicyPreview(Record):
    policy: str
    namespace: str
    effects: list[str]
    manifest: str
    consent: str


class QuotaRequest(Record):
    id: str
    state: str
    project: str | None
    department: str | None
    pool: str
    more: int
    justification: str
    deciders: list[str]
    expires_at: datetime | None
    warnings: list[str]
    until: datetime | None
    requester: str
    created_at: datetime
    decided_by: str | None
    decided_at: datetime | None
    comment: str


class Period(Record):
    """The fields that loans and maintenance windows share."""

    id: str
    state: str
    pool: str
    starts_at: datetime
    ends_at: datetime | None
    reason: str
    created_at: datetime


class Loan(Period):
    lender: str | None
    borrower: str | None
    gpus: int


class TemporaryQuota(Record):
    id: str
    project: str | None
    department: str | None
    state: str
    pool: str
    gpus: int
    ends_at: datetime
    request: str | None
    passed_on: bool
    reason: str
    created_at: datetime


class Window(Period):
    nodes: list[str]
    drain: bool
    automatic: bool
    detail: str


class Impact(Record):
    effects: list[str]
    stops: list[dict[str, Any]]
    goes_on: list[dict[str, Any]]
    unmanaged: list[UnmanagedPod]


class Change(Record):
    scope: str
    project: str | None
    department: str | None
    action: str
    target: str
    old: dict[str, Any]
    new: dict[str, Any]


class Applied(Record):
    is_harmful: bool
    dry_run: bool
    changes: list[Change]
    warnings: list[str]


class AppliedFiles(Applied):
    other_files: list[str]


class Difference(Record):
    file: str
    target: str
    field: str
    detail: str


class SiteRole(Record):
    holder: str
    role: str
    until: datetime | None


class Drift(Record):
    differs: bool
    differences: list[Difference]
    site_roles: list[SiteRole]
    warnings: list[str]


class Prices(Record):
    currency: str
    prices: dict[str, float | None]


class Policy(Record):
    default_time_limit: str | None
    max_time_limit: str | None
    gpus_per_person: int | None
    priorities: list[str]
    image_prefixes: list[str]
    required_labels: list[str]
    label_values: dict[str, list[str]]
    protected_aliases: list[str]
    storage_classes: list[str]
