"""Input about clusters, pools, departments and projects: the site file's entries, and the API's bodies."""

import re
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tenants.specs.accounts import RunAsSpec, ScopedSpec
from tenants.specs.members import Members
from turnwell.errors import quoted
from turnwell.numbers import refuse_ambiguous_decimal
from turnwell.schema import (
    MAX_COUNT,
    NAME_HELP,
    TITLE_HELP,
    CommandWords,
    Count,
    Cpu,
    Duration,
    DurationOrZero,
    Flag,
    Memory,
    Moment,
    Name,
    Size,
    Spec,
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


class PrometheusSpec(Spec):
    url: Annotated[str, line(500), AfterValidator(_web_address)] | None = Field(
        default=None, description="Its address, with no password."
    )
    token: Annotated[str, line(10_000)] | None = Field(
        default=None, description="The name of a stored secret."
    )  # a secret's name


class ClusterSpec(Spec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    context: Annotated[str, line(253)] | None = Field(default=None, description="A context of the portal's kubeconfig.")
    address: SecureUrl | None = Field(
        default=None, description="Where people reach its API server, if the portal reaches it elsewhere."
    )
    prometheus: PrometheusSpec | None = Field(default=None, description="Where its GPUs' activity is read.")


class Toleration(Spec):
    null_is_absent = True

    key: LabelKey | None = Field(default=None, description="The taint's key.")
    operator: Annotated[Literal["Equal", "Exists"], spelled("Equal", "Exists")] = Field(
        default="Equal", description="Exists tolerates any value."
    )
    value: LabelValue | None = Field(default=None, description="The taint's value.")
    effect: (
        Annotated[
            Literal["NoSchedule", "PreferNoSchedule", "NoExecute"],
            spelled("NoSchedule", "PreferNoSchedule", "NoExecute"),
        ]
        | None
    ) = Field(default=None, description="The taint's effect. By default, any.")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("With `operator: Exists`, leave the value out.")
        if self.operator == "Equal" and not self.key:
            raise ValueError("Give a key, or `operator: Exists` to tolerate every taint.")
        return self


class CpuAndMemory(Spec):
    cpu: Cpu | None = Field(default=None, description="CPUs, such as 4, 0.5 or 500m.")
    memory: Memory | None = Field(default=None, description="Memory, such as 16Gi or 512Mi.")


class NodeSpec(CpuAndMemory):
    gpus: Annotated[int, whole(0, 1024)] | None = Field(default=None, description="How many GPUs.")


class ContainerExtras(Spec):
    null_is_absent = True

    env: Variables = Field(default={}, description="Environment variables.")
    capabilities: Annotated[list[Capability], spaced, Field(max_length=50)] = Field(
        default=[], description="Linux capabilities, such as IPC_LOCK."
    )


class SidecarSpec(ContainerExtras):
    name: Annotated[
        str, matching(r"[a-z0-9](?:[a-z0-9-]{0,38}[a-z0-9])?", "a name of lowercase letters, digits and -")
    ] = Field(description="The container's name.")
    image: Image = Field(description="A container image.")
    command: CommandWords = Field(
        default=[], description="A list, or text that is split as a POSIX shell would. No shell runs."
    )
    privileged: Flag = Field(default=False, description="Whether it runs privileged.")


class FabricSpec(ContainerExtras):
    """What the workers of a gang need to use the pool's fast network."""

    resources: Annotated[dict[ResourceName, Annotated[int, whole(1)]], Field(max_length=50)] = Field(
        default={}, description="Extended resources for each worker, such as rdma/ib: 1."
    )
    annotations: Annotated[dict[LabelKey, Text], Field(max_length=50)] = Field(
        default={}, description="Annotations of each worker's pod."
    )
    devices: Annotated[list[Folder], spaced, Field(max_length=50)] = Field(
        default=[], description="Paths on the node that each worker gets."
    )
    sidecars: Annotated[list[SidecarSpec], Field(max_length=10)] = Field(
        default=[], description="Containers beside each worker."
    )


class HomeSpec(Spec):
    storage_class: ObjectName | None = Field(default=None, description="By default, the cluster's.")
    size: Size | None = Field(default=None, description="Of each. By default 10Gi.")


class IdleGpusSpec(Spec):
    below: Percent | None = Field(default=None, description="Idle is less busy than this, in percent. By default 5.")
    warn_after: Duration | None = Field(default=None, description="When its owner is warned.")
    stop_after: Duration | None = Field(
        default=None, description="When it is paused. This must be later than the warning."
    )


class PoolSpec(Spec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    cluster: Name | None = Field(default=None, description="A cluster's name. By default, default.")
    selector: Annotated[dict[LabelKey, LabelValue], Field(max_length=50)] | None = Field(
        default=None,
        description="The labels that its nodes have. Where selectors overlap, the older pool keeps the node.",
    )
    gpu_resource: ResourceName | None = Field(
        default=None, description="The resource that counts as a GPU. By default nvidia.com/gpu."
    )
    tolerations: Annotated[list[Toleration], Field(max_length=50)] | None = Field(
        default=None, description="As in a pod. A node with another taint is not used."
    )
    nodes: Annotated[int, whole(0, MAX_NODES)] | None = Field(
        default=None, description="On the local backend and in a replay, how many nodes there are."
    )
    node: NodeSpec | None = Field(
        default=None, description="Their size. On Kubernetes it stands for nodes that do not exist yet."
    )
    uncharged: CpuAndMemory | None = Field(
        default=None, description="What one project may hold in work that is charged nothing. By default, one node's."
    )
    start_timeout: Duration | None = Field(
        default=None, description="How long a pod may keep failing to start. By default 2m."
    )
    pull_timeout: Duration | None = Field(default=None, description="How long a healthy start may take. By default 1h.")
    node_lost_timeout: Duration | None = Field(
        default=None, description="How long work waits for a silent node. By default 5m."
    )
    grace_period: Duration | None = Field(
        default=None, description="From SIGTERM to SIGKILL, for work that names none. By default 30s."
    )
    max_grace_period: Duration | None = Field(
        default=None, description="The most that a workload may name. By default 5m."
    )
    min_runtime: DurationOrZero | None = Field(
        default=None, description="How long a fresh attempt is safe from preemption. By default 0s."
    )
    hold_after: Duration | None = Field(
        default=None, description="How long large work waits before nodes are held for it. By default 10m."
    )
    max_nodes: Annotated[int, whole(1, MAX_NODES)] | None = Field(
        default=None, description="Where an autoscaler adds nodes, the most that it will. It needs node."
    )
    scale_up_timeout: Duration | None = Field(
        default=None, description="How long work waits for such a node. By default 15m."
    )
    gang_timeout: Duration | None = Field(
        default=None, description="How long an MPI launcher tries to log in to its workers. By default 10m."
    )
    idle_timeout: DurationOrZero | None = Field(
        default=None, description="When an idle workspace is stopped. 0 is never; by default 8h."
    )
    home: HomeSpec | None = Field(default=None, description="The volumes of workspaces' home folders.")
    fabric: FabricSpec | None = Field(
        default=None, description="What the workers of a gang need to use its fast network."
    )
    pod_security: Annotated[Literal["restricted", "baseline", "privileged"], any_case] | None = Field(
        default=None, description="The Pod Security level of its projects' namespaces. By default baseline."
    )
    instance_metadata: Annotated[Literal["closed", "open"], any_case] | None = Field(
        None, description="Whether workloads may reach their cloud node's metadata service. By default closed."
    )
    borrowing_half_life: Annotated[DurationOrZero, AfterValidator(_half_life)] | None = Field(
        default=None, description="With one, of 10m or more, teams take turns at the surplus. 0 is none."
    )
    retry_backoff: DurationOrZero | None = Field(
        default=None, description="The first wait before a restart, which then doubles. By default 2s."
    )
    set_aside_after: Annotated[int, whole(0, 100), AfterValidator(_several)] | None = Field(
        default=None,
        description="How many people's work must fail on a node to set it aside. 0 is never; by default 3.",
    )
    price: Price | None = Field(
        default=None, description="Of one GPU for an hour, or of one CPU in a pool without GPUs."
    )
    earlier_price: Price | None = Field(
        None, description="Of what ran before the pool's first price. Changing it corrects past totals."
    )
    idle_gpus: IdleGpusSpec | None = Field(default=None, description="What happens to work whose GPUs stay idle.")
    archived: Flag | None = Field(
        None, description="It then has no nodes and no quotas, and takes no work. Its usage stays readable."
    )


class PricesSpec(Spec):
    null_is_absent = True

    currency: Currency | None = Field(default=None, description="Its code, such as USD.")
    prices: Annotated[dict[Name, Price | None], Field(max_length=1000)] = Field(
        default={}, description="By pool. Null takes a price away."
    )
    starts_at: Moment | None = Field(None, description="When these prices start. By default, now.")


class CorrectionSpec(Spec):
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


class QuotaSpec(Spec):
    guaranteed: Count | None = Field(default=None, description="The GPUs that it can always take back. By default 0.")
    limit: Count | None = Field(
        default=None, description="The most that it may use, with what it borrows. By default there is none."
    )
    weight: Annotated[float, reading(_weight, type=["number", "string"], minimum=0, maximum=MAX_COUNT)] | None = Field(
        default=None, description="Its part of the surplus, beside its siblings. By default 1."
    )
    rank: Annotated[int, whole(-MAX_COUNT)] | None = Field(
        default=None, description="A higher one gets the surplus first. By default 0."
    )


class ApprovalSpec(Spec):
    above_gpus: Count | None = Field(
        default=None, description="More GPUs than this, over all workers or at an experiment's peak."
    )
    above_gpu_hours: Hours | None = Field(
        default=None, description="More GPU-hours than this. Work without a time limit is above any."
    )
    priorities: Priorities | None = Field(default=None, description="Any of these priorities.")
    non_preemptible: Flag | None = Field(default=None, description="Work that cannot be preempted.")
    pools: Annotated[list[Name], spaced, Field(max_length=100)] | None = Field(
        default=None, description="Any of these pools."
    )
    expires_after: Duration | None = Field(
        default=None, description="When a request that nobody has decided is rejected."
    )


class PolicySpec(Spec):
    default_time_limit: Duration | None = Field(default=None, description="For work that names none.")
    max_time_limit: Duration | None = Field(default=None, description="The longest that work may name.")
    gpus_per_person: Count | None = Field(
        default=None, description="The most that one person holds at a time, over all pools."
    )
    priorities: Priorities | None = Field(default=None, description="The only priorities that are allowed.")
    image_prefixes: Annotated[list[ImagePrefix], spaced, Field(max_length=100)] | None = Field(
        default=None, description="The only places that images may come from, such as nvcr.io/nvidia."
    )


class BudgetSpec(Spec):
    gpu_hours: Hours | None = Field(default=None, description="For each period.")
    period: Annotated[Literal["day", "week", "month", "quarter", "year"], any_case] | None = Field(
        default=None, description="By default month."
    )
    warn_at: Percent | None = Field(default=None, description="In percent. By default 80.")
    when_spent: Annotated[Literal["warn", "wait", "stop"], any_case] | None = Field(
        default=None,
        description="warn only says so. With wait, the default, nothing new starts. stop ends running work too.",
    )


class QuotaRequestSpec(ScopedSpec):
    pool: Name
    more: Annotated[int, whole(1)] = Field(description="GPUs, which are added to the guarantee and to a limit.")
    justification: Annotated[
        str, reading(lambda value: as_text(value, 4000).strip(), maxLength=4000), Field(min_length=1)
    ]
    until: Moment | None = Field(default=None, description="When it is undone.")


class TemporaryQuotaSpec(ScopedSpec):
    null_is_absent = True

    pool: Name
    gpus: Annotated[int, whole(1)] = Field(description="How many are added to the guarantee, and to a limit.")
    ends_at: Moment = Field(description="When they go back. A date means its first moment, in UTC.")
    reason: Title = ""


class PeriodSpec(Spec):
    null_is_absent = True

    starts_at: Moment | None = Field(default=None, description="By default, now.")  # now, without one
    reason: Title = ""


class LoanSpec(PeriodSpec):
    lender: Name
    borrower: Name
    kind: Annotated[Literal["project", "department"], any_case] | None = Field(
        default=None, description="Of both sides, where their names do not say."
    )
    pool: Name
    gpus: Annotated[int, whole(1)]
    ends_at: Moment


class WindowSpec(PeriodSpec):
    pool: Name | None = Field(default=None, description="The whole of it, unless nodes are named.")
    nodes: Annotated[list[Annotated[str, line(253)]], spaced, Field(max_length=1000)] = []
    drain: Flag | None = Field(
        default=None,
        description="Whether what runs there is stopped. By default nodes are drained, and a pool is paused.",
    )
    ends_at: Moment | None = Field(default=None, description="By default it lasts until it is ended.")


class BranchSpec(Spec):
    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    quota: dict[Name, QuotaSpec | None] | None = Field(
        default=None, description="By pool. The parent needs a quota there too. Null removes one."
    )
    approval: ApprovalSpec | None = Field(
        default=None, description="Work inside it that meets any of these needs approval."
    )
    policy: PolicySpec | None = Field(default=None, description="Limits on all work inside it.")
    budget: BudgetSpec | None = Field(
        default=None, description="GPU-hours for each period. Like the quota, it is set one level up."
    )
    archived: Flag | None = Field(default=None, description="It then takes no work, and its quota is free for others.")
    run_as: RunAsSpec | None = Field(
        default=None, description="The user and groups that its work runs as. It is replaced whole."
    )
    members: Members | None = Field(
        None,
        description="All the people and groups that have a role on it. It replaces those, and changes no role held "
        "elsewhere.",
    )


class DepartmentSpec(BranchSpec):
    parent: Name | None = Field(default=None, description="The department that it is in. By default it is at the top.")


class ProjectSpec(BranchSpec):
    department: Name | None = Field(default=None, description="The department that it is in. By default, default.")
    namespace: Namespace | None = Field(
        default=None, description="Binds a namespace that exists. By default the portal makes one."
    )
