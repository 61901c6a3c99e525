"""A pool, as the site file and the API describe it."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from quotas.specs.fabric import FabricSpec
from quotas.specs.fields import LabelKey, LabelValue, ObjectName, Percent, Price, ResourceName, case_insensitive
from turnwell.schema import (
    NAME_HELP,
    TITLE_HELP,
    Cpu,
    Duration,
    DurationOrZero,
    Flag,
    Memory,
    Name,
    Size,
    Spec,
    Title,
    any_case,
    whole_number,
)

MAX_NODES = 10_000


def _half_life(seconds: int) -> int:
    if 0 < seconds < 600:
        raise ValueError("Work would be stopped for the next turn as often as that. Give 10m or more, or 0 for none.")
    return seconds


def _several(people: int) -> int:
    if people == 1:
        raise ValueError("One person's failures must not set a node aside. Give 2 or more, or 0 for never.")
    return people


class Toleration(Spec):
    null_is_absent = True

    key: LabelKey | None = Field(default=None, description="The taint's key.")
    operator: Annotated[Literal["Equal", "Exists"], case_insensitive("Equal", "Exists")] = Field(
        default="Equal", description="Exists tolerates any value."
    )
    value: LabelValue | None = Field(default=None, description="The taint's value.")
    effect: (
        Annotated[
            Literal["NoSchedule", "PreferNoSchedule", "NoExecute"],
            case_insensitive("NoSchedule", "PreferNoSchedule", "NoExecute"),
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
    gpus: Annotated[int, whole_number(0, 1024)] | None = Field(default=None, description="How many GPUs.")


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
    nodes: Annotated[int, whole_number(0, MAX_NODES)] | None = Field(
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
    max_nodes: Annotated[int, whole_number(1, MAX_NODES)] | None = Field(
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
    set_aside_after: Annotated[int, whole_number(0, 100), AfterValidator(_several)] | None = Field(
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
