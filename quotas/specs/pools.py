"""A pool, as the site file and the API describe it."""

from itertools import pairwise
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from quotas.specs.fabric import FabricSpec
from quotas.specs.fields import LabelKey, LabelValue, ObjectName, Percent, Price, ResourceName, case_insensitive
from quotas.specs.pod_patch import PodPatch
from quotas.specs.pod_settings import PoolAnnotations, PoolVariables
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
    word_list_up_to,
)

MAX_NODES = 10_000
MAX_LEVELS = 8


def _check_levels(levels: list[str]) -> list[str]:
    for level in levels:
        if levels.count(level) > 1:
            raise ValueError(f"{level} is there twice. Name each level once, the widest first.")
    return levels


def _check_domains_nest(counts: list[int]) -> list[int]:
    for wider, narrower in pairwise(counts):
        if wider % narrower:
            raise ValueError(
                f"A domain of {wider} nodes cannot be divided into domains of {narrower}. Give the widest level first, "
                "and make each count a multiple of the next, such as [8, 4]."
            )
    return counts


_Levels = Annotated[
    list[LabelKey], word_list_up_to(MAX_LEVELS), Field(max_length=MAX_LEVELS), AfterValidator(_check_levels)
]
_NodeCounts = Annotated[
    list[Annotated[int, whole_number(1, MAX_NODES)]],
    word_list_up_to(MAX_LEVELS),
    Field(max_length=MAX_LEVELS),
    AfterValidator(_check_domains_nest),
]
MAX_NODE_GPUS = 1024


def _check_half_life(seconds: int) -> int:
    if 0 < seconds < 600:
        raise ValueError("Teams take turns once a half-life, which is too often. Give 10m or more, or 0 for none.")
    return seconds


def _check_set_aside_after(people: int) -> int:
    if people == 1:
        raise ValueError("One person's failures must not set a node aside. Give 2 or more, or 0 for never.")
    return people


class Toleration(Spec):
    """A taint that the pool's work tolerates, as in a pod."""

    null_is_absent = True

    key: LabelKey | None = Field(default=None, description="The taint's key.")
    operator: Annotated[Literal["Equal", "Exists"], case_insensitive("Equal", "Exists")] = Field(
        default="Equal", description="Equal tolerates the taint with this value, and Exists with any value."
    )
    value: LabelValue | None = Field(default=None, description="The taint's value.")
    effect: (
        Annotated[
            Literal["NoSchedule", "PreferNoSchedule", "NoExecute"],
            case_insensitive("NoSchedule", "PreferNoSchedule", "NoExecute"),
        ]
        | None
    ) = Field(default=None, description="The taint's effect. Default: any.")

    @model_validator(mode="after")
    def _check_operator(self) -> Self:
        if self.operator == "Exists" and self.value:
            raise ValueError("With `operator: Exists`, leave the value out.")
        if self.operator == "Equal" and not self.key:
            raise ValueError("Give a key, or `operator: Exists` to tolerate every taint.")
        return self


class CpuAndMemory(Spec):
    cpu: Cpu | None = Field(default=None, description="CPUs, such as 4, 0.5 or 500m.")
    memory: Memory | None = Field(default=None, description="Memory, such as 16Gi or 512Mi.")


class NodeSpec(CpuAndMemory):
    """The size of a pool's nodes. CPU and memory default to 8 CPUs and 64Gi for each GPU."""

    gpus: Annotated[int, whole_number(0, MAX_NODE_GPUS)] | None = Field(
        default=None, description="How many GPUs a node has, up to 1,024. If they are sliced, how many slices."
    )
    disk: Size | None = Field(
        default=None,
        description="A node's local disk for pods, such as 500Gi. Default: as on the pool's existing nodes, and 1Ti "
        "for each GPU on the local backend.",
    )


class HomeSpec(Spec):
    """The volumes that hold workspaces' home folders."""

    storage_class: ObjectName | None = Field(
        default=None, description="The volumes' storage class. Default: the cluster's default class."
    )
    size: Size | None = Field(default=None, description="The size of one home folder. Default: 10Gi.")


class IdleGpusSpec(Spec):
    """What happens to work whose GPUs stay idle. It needs the cluster's Prometheus."""

    below: Percent | None = Field(
        default=None, description="A GPU counts as idle while it is less busy than this, in percent. Default: 5."
    )
    warn_after: Duration | None = Field(
        default=None, description="How long GPUs may be idle before the workload's owner is warned. Default: never."
    )
    stop_after: Duration | None = Field(
        default=None,
        description="How long GPUs may be idle before the workload is paused. It must be longer than warn_after. "
        "Default: never.",
    )


class PoolSpec(Spec):
    """A set of nodes that is scheduled on its own, and in which departments and projects have quotas."""

    name: Name = Field(description=NAME_HELP)
    title: Title | None = Field(default=None, description=TITLE_HELP)
    cluster: Name | None = Field(default=None, description="The name of the pool's cluster. Default: default.")
    selector: Annotated[dict[LabelKey, LabelValue], Field(max_length=50)] | None = Field(
        default=None,
        description="On Kubernetes, the labels that the pool's nodes have, up to 50. Where selectors overlap, the "
        "older pool keeps the node. Default: empty, which matches no node.",
    )
    gpu_resource: ResourceName | None = Field(
        default=None,
        description="The Kubernetes resource that counts as a GPU. With one of NVIDIA's, the pool also has its nodes' "
        "MIG slices and replicas. Default: nvidia.com/gpu.",
    )
    device_class: ObjectName | None = Field(
        default=None,
        description="Under DRA, the DeviceClass of the pool's GPUs, such as gpu.nvidia.com. Default: none, so GPUs "
        "come from gpu_resource.",
    )
    gpu_sharing: Flag | None = Field(
        default=None,
        description="Workloads of one project may share a GPU. Nothing isolates them from each other. Default: false.",
    )
    gpu_memory: Memory | None = Field(
        default=None, description="The memory of each GPU, such as 80Gi, where the nodes' labels do not say."
    )
    topology: _Levels | None = Field(
        default=None,
        description="Up to 8 node label keys, the widest first, such as those of a block and a rack. A gang spans as "
        "few of their domains as it can. Default: none.",
    )
    tolerations: Annotated[list[Toleration], Field(max_length=50)] | None = Field(
        default=None,
        description="Up to 50 tolerations, with key, operator, value and effect as in a pod. A taint that is named "
        "after gpu_resource is always tolerated. A node with any other is not used.",
    )
    runtime_class: ObjectName | None = Field(
        default=None, description="The RuntimeClass of the pool's pods, such as nvidia on k3s. Default: the cluster's."
    )
    env: PoolVariables | None = Field(
        default=None,
        description="Variables for all work in the pool, under its environment's and its own. The work can read them, "
        "so secrets go in credentials.",
    )
    annotations: PoolAnnotations | None = Field(default=None, description="Up to 50 annotations for the pool's pods.")
    pod_patch: PodPatch | None = Field(
        default=None,
        description="A strategic merge patch for the pool's pods, with metadata and spec, of up to 64 KiB. It cannot "
        "change resources or placement, and the cluster tries it before it is saved. Default: none.",
    )
    nodes: Annotated[int, whole_number(0, MAX_NODES)] | None = Field(
        default=None,
        description="On the local backend and in a replay, how many nodes the pool has, up to 10,000. Default: 1, "
        "if node is given.",
    )
    nodes_per_domain: _NodeCounts | None = Field(
        default=None,
        description="On the local backend and in a replay, how many nodes make a domain of each level of topology: "
        "[8, 4] for blocks of two racks. Default: the nodes are in no domain.",
    )
    node: NodeSpec | None = Field(
        default=None,
        description="The gpus, cpu, memory and disk of a node. On Kubernetes it stands for nodes that do not exist "
        "yet. Default: 8 CPUs and 64Gi for each GPU.",
    )
    uncharged: CpuAndMemory | None = Field(
        default=None,
        description="The cpu and memory that one project may hold in work that is charged nothing. Such work is "
        "moved or stopped for guaranteed work, if it is preemptible. Default: one node's.",
    )
    start_timeout: Duration | None = Field(
        default=None, description="How long a pod may keep failing to start. Default: 2m."
    )
    pull_timeout: Duration | None = Field(
        default=None, description="How long a healthy start may take, with its images and volumes. Default: 1h."
    )
    node_lost_timeout: Duration | None = Field(
        default=None,
        description="How long work waits for a silent node. Kubernetes itself evicts after 5 minutes. Default: 5m.",
    )
    grace_period: Duration | None = Field(
        default=None, description="The time from SIGTERM to SIGKILL, for work that names none. Default: 30s."
    )
    max_grace_period: Duration | None = Field(
        default=None,
        description="The longest grace period that a workload may name. Work that preempts others waits about that "
        "long at most, and then for its victims' files to be stored. Default: 5m, or grace_period if "
        "that is more.",
    )
    min_runtime: DurationOrZero | None = Field(
        default=None, description="How long a fresh attempt is safe from being preempted or moved. Default: 0s."
    )
    hold_after: Duration | None = Field(
        default=None, description="How long large work waits before nodes are held for it. Default: 10m."
    )
    max_nodes: Annotated[int, whole_number(1, MAX_NODES)] | None = Field(
        default=None,
        description="Where an autoscaler adds nodes, the most that the pool can have, up to 10,000. It needs node. "
        "Default: the pool is fixed.",
    )
    scale_up_timeout: Duration | None = Field(
        default=None, description="How long work waits for the autoscaler to add a node. Default: 15m."
    )
    gang_timeout: Duration | None = Field(
        default=None, description="How long an MPI launcher tries to log in to its workers. Default: 10m."
    )
    idle_timeout: DurationOrZero | None = Field(
        default=None,
        description="How long a workspace may be idle before it is stopped, or 0 for no limit. Default: 8h.",
    )
    home: HomeSpec | None = Field(
        default=None,
        description="The storage_class and size of workspaces' home folders. Default: the cluster's default class, "
        "and 10Gi.",
    )
    fabric: FabricSpec | None = Field(
        default=None, description="What the workers of a gang need to use the pool's fast network. Default: none."
    )
    pod_security: Annotated[Literal["restricted", "baseline", "privileged"], any_case] | None = Field(
        default=None,
        description="The Pod Security level in the namespaces of the projects that have quota in the pool. Default: "
        "baseline.",
    )
    instance_metadata: Annotated[Literal["closed", "open"], any_case] | None = Field(
        default=None,
        description="With open, workloads may reach their cloud node's metadata service, and so use the node's "
        "identity. Default: closed.",
    )
    borrowing_half_life: Annotated[DurationOrZero, AfterValidator(_check_half_life)] | None = Field(
        default=None,
        description="With a half-life, of 10m or more, teams take turns at the surplus: those that have borrowed "
        "less of late go first. Default: 0s, which is none.",
    )
    retry_backoff: DurationOrZero | None = Field(
        default=None,
        description="The wait before a workload's first restart. It doubles for each further one. Default: 2s.",
    )
    set_aside_after: Annotated[int, whole_number(0, 100), AfterValidator(_check_set_aside_after)] | None = Field(
        default=None,
        description="How many people's work must fail on a node before it is set aside: 2 to 100, or 0 for never. "
        "Default: 3.",
    )
    price: Price | None = Field(
        default=None,
        description="The price of one GPU for an hour, or of one CPU in a pool without GPUs, in the site's "
        "currency. In a site file it undoes neither a scheduled price nor a correction. Default: none.",
    )
    earlier_price: Price | None = Field(
        default=None,
        description="The price of what ran before the pool had one. Changing it corrects past totals, but undoes no "
        "correction. Default: none.",
    )
    idle_gpus: IdleGpusSpec | None = Field(
        default=None,
        description="The warn_after, stop_after and below for work whose GPUs stay idle. Default: no rule.",
    )
    archived: Flag | None = Field(
        default=None,
        description="An archived pool has no nodes and no quotas, and takes no work. Its usage stays readable. "
        "Default: false.",
    )
