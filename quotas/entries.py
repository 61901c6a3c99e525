"""Input about clusters, pools, departments and projects: the site file's entries, and the API's bodies."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tenants.entries import RunAsEntry, ScopedEntry
from tenants.member_entries import Members
from turnwell.errors import quoted
from turnwell.numbers import refuse_ambiguous_decimal
from turnwell.schema import (
    MAX_COUNT,
    CommandWords,
    Count,
    Cpu,
    Duration,
    DurationOrZero,
    Entry,
    Flag,
    Memory,
    Moment,
    Name,
    Size,
    Text,
    Title,
    Variables,
    any_case,
    as_text,
    line,
    matching,
    number,
    reading,
    require_secure_url,
    spaced,
    whole,
)

MAX_NODES = 10_000

_DNS_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_DOMAIN = rf"(?=[^/]{{1,253}}/){_DNS_LABEL}(?:\.{_DNS_LABEL})*/"
_WORD = r"[A-Za-z0-9](?:[A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"

LabelKey = Annotated[str, matching(f"(?:{_DOMAIN})?{_WORD}", "a label's key, such as nvidia.com/gpu.product")]
LabelValue = Annotated[str, matching(f"(?:{_WORD})?", "a label's value: use up to 63 letters, digits, -, _ and .")]
ResourceName = Annotated[str, matching(f"{_DOMAIN}{_WORD}", "a resource's name, such as nvidia.com/gpu")]
Namespace = Annotated[str, matching(_DNS_LABEL, "a namespace: use up to 63 lowercase letters, digits and -")]
ObjectName = Annotated[
    str, matching(rf"(?=.{{1,253}}$){_DNS_LABEL}(?:\.{_DNS_LABEL})*", "a name of lowercase letters, digits, - and .")
]
Image = Annotated[str, matching(r"[A-Za-z0-9][\w.:/@-]{0,511}", "an image, such as nvcr.io/nvidia/nemo:25.02")]
Folder = Annotated[str, matching(r"/[^\x00-\x1f]{0,1023}", "an absolute path, such as /workspace")]
Capability = Annotated[
    str,
    AfterValidator(lambda name: name.upper().removeprefix("CAP_")),
    matching(r"[A-Za-z_]{3,40}", "a capability, such as IPC_LOCK"),
]
SecureUrl = Annotated[str, line(500), AfterValidator(require_secure_url)]
PriorityName = Annotated[Literal["low", "normal", "high"], any_case]
Priorities = Annotated[list[PriorityName], spaced, Field(max_length=3)]
ImagePrefix = Annotated[
    str, matching(r"[A-Za-z0-9][\w.:/@-]{0,511}", "the start of an image's name, such as nvcr.io/nvidia")
]
Hours = Annotated[int, whole(0, 10**9)]
Percent = Annotated[
    int, whole(1, 100), reading(lambda value: str(value).strip().removesuffix("%"), pattern="^[0-9]+%?$")
]
Price = Annotated[float, number(0, 10**9)]
Currency = Annotated[str, AfterValidator(str.upper), matching("[A-Za-z]{3}", "a currency's code, such as USD or EUR")]


def spelled(*choices: str) -> BeforeValidator:
    return BeforeValidator(lambda value: {choice.lower(): choice for choice in choices}.get(str(value).lower(), value))


def _weight(value: object) -> float:
    refuse_ambiguous_decimal(value, MAX_COUNT)
    try:
        if 0 <= (weight := float(str(value))) <= MAX_COUNT:
            return weight
    except ValueError:
        pass
    raise ValueError(f"{quoted(value)} is not a number from 0 to {MAX_COUNT:,}.")


def _half_life(seconds: int) -> int:
    if 0 < seconds < 600:
        raise ValueError("Work would be stopped for the next turn as often as that. Give 10m or more, or 0 for none.")
    return seconds


def _several(people: int) -> int:
    if people == 1:
        raise ValueError("One person's failures must not set a node aside. Give 2 or more, or 0 for never.")
    return people


def _web_address(url: str) -> str:
    try:
        parts = urlsplit(url)
        is_sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        is_sound = False
    if "@" in url:  # what was given is not repeated
        raise ValueError("An address must not hold a password. Store `USER:PASSWORD` as the token instead.")
    if not is_sound or not re.fullmatch(r"[!-~]+", url) or "?" in url or "#" in url:
        raise ValueError(f"{quoted(url)} is not an address such as http://prometheus.monitoring:9090.")
    return url.rstrip("/")


class PrometheusEntry(Entry):
    url: Annotated[str, line(500), AfterValidator(_web_address)] | None = None
    token: Annotated[str, line(10_000)] | None = None  # a secret's name


class ClusterEntry(Entry):
    name: Name
    title: Title | None = None
    context: Annotated[str, line(253)] | None = None
    address: SecureUrl | None = None
    prometheus: PrometheusEntry | None = None


class Toleration(Entry):
    null_is_absent = True

    key: LabelKey | None = None
    operator: Annotated[Literal["Equal", "Exists"], spelled("Equal", "Exists")] = "Equal"
    value: LabelValue | None = None
    effect: (
        Annotated[
            Literal["NoSchedule", "PreferNoSchedule", "NoExecute"],
            spelled("NoSchedule", "PreferNoSchedule", "NoExecute"),
        ]
        | None
    ) = None

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("With `operator: Exists`, leave the value out.")
        if self.operator == "Equal" and not self.key:
            raise ValueError("Give a key, or `operator: Exists` to tolerate every taint.")
        return self


class CpuAndMemory(Entry):
    cpu: Cpu | None = None
    memory: Memory | None = None


class NodeEntry(CpuAndMemory):
    gpus: Annotated[int, whole(0, 1024)] | None = None


class ContainerExtras(Entry):
    null_is_absent = True

    env: Variables = {}
    capabilities: Annotated[list[Capability], spaced, Field(max_length=50)] = []


class SidecarEntry(ContainerExtras):
    name: Annotated[str, matching(r"[a-z0-9](?:[a-z0-9-]{0,38}[a-z0-9])?", "a name of lowercase letters, digits and -")]
    image: Image
    command: CommandWords = []
    privileged: Flag = False


class FabricEntry(ContainerExtras):
    """What the workers of a gang need to use the pool's fast network."""

    resources: Annotated[dict[ResourceName, Annotated[int, whole(1)]], Field(max_length=50)] = {}
    annotations: Annotated[dict[LabelKey, Text], Field(max_length=50)] = {}
    devices: Annotated[list[Folder], spaced, Field(max_length=50)] = []
    sidecars: Annotated[list[SidecarEntry], Field(max_length=10)] = []


class HomeEntry(Entry):
    storage_class: ObjectName | None = None
    size: Size | None = None


class IdleGpusEntry(Entry):
    below: Percent | None = None
    warn_after: Duration | None = None
    stop_after: Duration | None = None


class PoolEntry(Entry):
    name: Name
    title: Title | None = None
    cluster: Name | None = None
    selector: Annotated[dict[LabelKey, LabelValue], Field(max_length=50)] | None = None
    gpu_resource: ResourceName | None = None
    tolerations: Annotated[list[Toleration], Field(max_length=50)] | None = None
    nodes: Annotated[int, whole(0, MAX_NODES)] | None = None
    node: NodeEntry | None = None
    uncharged: CpuAndMemory | None = None
    start_timeout: Duration | None = None
    pull_timeout: Duration | None = None
    node_lost_timeout: Duration | None = None
    grace_period: Duration | None = None
    max_grace_period: Duration | None = None
    min_runtime: DurationOrZero | None = None
    hold_after: Duration | None = None
    max_nodes: Annotated[int, whole(1, MAX_NODES)] | None = None
    scale_up_timeout: Duration | None = None
    gang_timeout: Duration | None = None
    idle_timeout: DurationOrZero | None = None
    home: HomeEntry | None = None
    fabric: FabricEntry | None = None
    pod_security: Annotated[Literal["restricted", "baseline", "privileged"], any_case] | None = None
    instance_metadata: Annotated[Literal["closed", "open"], any_case] | None = Field(
        None, description="Whether workloads may reach their cloud node's metadata service. By default closed."
    )
    borrowing_half_life: Annotated[DurationOrZero, AfterValidator(_half_life)] | None = None
    retry_backoff: DurationOrZero | None = None
    set_aside_after: Annotated[int, whole(0, 100), AfterValidator(_several)] | None = None
    price: Price | None = None
    earlier_price: Price | None = Field(
        None, description="Of what ran before the pool's first price. Changing it corrects past totals."
    )
    idle_gpus: IdleGpusEntry | None = None
    archived: Flag | None = Field(
        None, description="It then has no nodes and no quotas, and takes no work. Its usage stays readable."
    )


class PricesEntry(Entry):
    null_is_absent = True

    currency: Currency | None = None
    prices: Annotated[dict[Name, Price | None], Field(max_length=1000)] = {}
    starts_at: Moment | None = Field(None, description="When these prices start. By default, now.")


class CorrectionEntry(Entry):
    pool: Name | None = Field(None, description="Whose price was wrong. Without one, a currency is corrected in all.")
    replaces: Annotated[int, whole(1, 10**17)] | None = Field(
        None, description="The id of a price in the history, in place of `pool`, `since` and `until`."
    )
    since: Moment | None = Field(
        None,
        description="It corrects work admitted from then on. By default, since the last change of price before "
        "`until`; for a currency alone, since the beginning.",
    )
    until: Moment | None = Field(None, description="And before then. By default up to now, with today's price.")
    price: Price | None = Field(None, description="The right price. Null leaves those hours unpriced.")
    currency: Currency | None = Field(None, description="The right currency. It converts nothing.")
    reason: Title | None = Field(None, description="Shown to whoever reads the totals that it changes.")


class QuotaEntry(Entry):
    guaranteed: Count | None = None
    limit: Count | None = None
    weight: Annotated[float, reading(_weight, type=["number", "string"], minimum=0, maximum=MAX_COUNT)] | None = None
    rank: Annotated[int, whole(-MAX_COUNT)] | None = None


class ApprovalEntry(Entry):
    above_gpus: Count | None = None
    above_gpu_hours: Hours | None = None
    priorities: Priorities | None = None
    non_preemptible: Flag | None = None
    pools: Annotated[list[Name], spaced, Field(max_length=100)] | None = None
    expires_after: Duration | None = None


class PolicyEntry(Entry):
    default_time_limit: Duration | None = None
    max_time_limit: Duration | None = None
    gpus_per_person: Count | None = None
    priorities: Priorities | None = None
    image_prefixes: Annotated[list[ImagePrefix], spaced, Field(max_length=100)] | None = None


class BudgetEntry(Entry):
    gpu_hours: Hours | None = None
    period: Annotated[Literal["day", "week", "month", "quarter", "year"], any_case] | None = None
    warn_at: Percent | None = None
    when_spent: Annotated[Literal["warn", "wait", "stop"], any_case] | None = None


class QuotaRequestEntry(ScopedEntry):
    pool: Name
    more: Annotated[int, whole(1)]
    justification: Annotated[
        str, reading(lambda value: as_text(value, 4000).strip(), maxLength=4000), Field(min_length=1)
    ]
    until: Moment | None = None


class TemporaryQuotaEntry(ScopedEntry):
    null_is_absent = True

    pool: Name
    gpus: Annotated[int, whole(1)] = Field(description="How many are added to the guarantee, and to a limit.")
    ends_at: Moment = Field(description="When they go back. A date means its first moment, in UTC.")
    reason: Title = ""


class PeriodEntry(Entry):
    null_is_absent = True

    starts_at: Moment | None = None  # now, without one
    reason: Title = ""


class LoanEntry(PeriodEntry):
    lender: Name
    borrower: Name
    kind: Annotated[Literal["project", "department"], any_case] | None = None
    pool: Name
    gpus: Annotated[int, whole(1)]
    ends_at: Moment


class WindowEntry(PeriodEntry):
    pool: Name | None = None
    nodes: Annotated[list[Annotated[str, line(253)]], spaced, Field(max_length=1000)] = []
    drain: Flag | None = None
    ends_at: Moment | None = None


class BranchEntry(Entry):
    name: Name
    title: Title | None = None
    quota: dict[Name, QuotaEntry | None] | None = None
    approval: ApprovalEntry | None = None
    policy: PolicyEntry | None = None
    budget: BudgetEntry | None = None
    archived: Flag | None = None
    run_as: RunAsEntry | None = None
    members: Members | None = Field(
        None,
        description="All the people and groups that have a role on it. It replaces those, and changes no role held "
        "elsewhere.",
    )


class DepartmentEntry(BranchEntry):
    parent: Name | None = None


class ProjectEntry(BranchEntry):
    department: Name | None = None
    namespace: Namespace | None = None
