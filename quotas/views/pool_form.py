"""The form that creates or edits a pool."""

from typing import Any

from django.conf import settings
from django.forms import BoundField
from django.http import HttpRequest

from core.http.form_fields import KeyValueField, SelectField, TextField, WordListField, YamlField, YesNoField
from quotas.api.pools import PoolSerializer
from quotas.models import Cluster, Pool
from quotas.views.form_sections import FormSection
from tenants.views.forms import SpecForm

_FIELDS_BY_SECTION = {
    "Price and idle GPUs": ["price", "idle_gpus_warn_after", "idle_gpus_stop_after", "idle_gpus_below"],
    "Sharing": ["gpu_sharing", "min_runtime", "hold_after", "borrowing_half_life", "uncharged_cpu", "uncharged_memory"],
    "Starting and stopping": ["start_timeout", "pull_timeout", "gang_timeout", "grace_period", "max_grace_period"],
    "Failures": ["node_lost_timeout", "retry_backoff", "set_aside_after"],
    "Topology": ["topology", "nodes_per_domain"],
    "Workspaces": ["idle_timeout", "home_storage_class", "home_size"],
    "Every pod": ["runtime_class", "env", "annotations", "pod_patch"],
    "In the cluster": [
        "tolerations",
        "gpu_resource",
        "device_class",
        "scale_up_timeout",
        "fabric",
        "pod_security",
        "instance_metadata",
    ],
}
_KUBERNETES_ONLY = [
    *_FIELDS_BY_SECTION["In the cluster"],
    "runtime_class",
    "annotations",
    "pod_patch",
    "selector",
    "max_nodes",
    "gang_timeout",
    "home_storage_class",
    "home_size",
]
_LOCAL_BACKEND_ONLY = ["nodes", "nodes_per_domain"]


class PoolForm(SpecForm):
    aliases = {"node": "gpus"}

    name = TextField("Name", "Letters, digits, - and _.", required=True)
    title = TextField("Title")
    archived = YesNoField("Archived", "It then has no nodes and no quotas. Its usage stays readable.")
    cluster = SelectField("Cluster")
    selector = KeyValueField(
        "Selector", "Nodes with all of these labels belong to the pool.", example="nvidia.com/gpu.product=NVIDIA-A40"
    )
    gpu_resource = TextField("GPU resource", example="nvidia.com/gpu", code=True)
    device_class = TextField(
        "Device class",
        "Under DRA, such as gpu.nvidia.com. GPUs then come from this class, and not from the GPU resource.",
        example="none",
        code=True,
    )
    tolerations = YamlField(
        "Tolerations",
        "A YAML list, as in a pod. The GPU resource's own taint is always tolerated.",
        example="- {key: dedicated, operator: Exists}",
    )
    runtime_class = TextField("Runtime class", "On k3s, GPUs need nvidia.", example="the cluster's default", code=True)
    env = KeyValueField(
        "Variables", "Under a workload's own. Not for secrets: the work can read them.", example="NCCL_DEBUG=WARN"
    )
    annotations = KeyValueField("Annotations", "One to a line.", example="sidecar.istio.io/inject=false")
    pod_patch = YamlField(
        "Pod patch",
        "A strategic merge patch, in YAML. The workload's container is named main. It cannot change resources or "
        "placement, and the cluster tries it before it is saved.",
        rows=6,
        example="spec:\n  dnsConfig:\n    options: [{name: ndots, value: 2}]",
    )
    nodes = TextField("Nodes", "How many pretend nodes the local backend has.", example="1")
    topology = WordListField(
        "Levels",
        "Node label keys, one to a line, the widest first. A gang spans as few of their domains as it can.",
        example="example.com/block\nexample.com/rack",
    )
    nodes_per_domain = WordListField(
        "Nodes in a domain", "For each level, how many pretend nodes make one domain.", example="8\n4"
    )
    max_nodes = TextField("Most nodes", "Only where an autoscaler adds nodes, of the size given here.", example="fixed")
    gpus = TextField("GPUs in a node", path="node.gpus", example="8")
    cpu = TextField("CPUs in a node", path="node.cpu", example="96")
    memory = TextField("Memory in a node", path="node.memory", example="768Gi")
    disk = TextField("Local disk in a node", path="node.disk", example="500Gi")
    gpu_memory = TextField(
        "Memory of a GPU", "Only where the nodes' labels do not say. Work can then ask by GPU memory.", example="80Gi"
    )
    price = TextField(
        "Price", "Of one GPU for an hour, from now on. In a pool without GPUs, of one CPU.", example="none"
    )
    idle_gpus_warn_after = TextField(
        "Warn of idle GPUs after", "It needs the cluster's Prometheus.", path="idle_gpus.warn_after", example="never"
    )
    idle_gpus_stop_after = TextField("Pause their work after", path="idle_gpus.stop_after", example="never")
    idle_gpus_below = TextField("Idle is less busy than", "Percent.", path="idle_gpus.below", example="5")
    scale_up_timeout = TextField("New node timeout", "How long work waits for a node to be added.", example="15m")
    start_timeout = TextField("Start timeout", "How long a pod may keep failing to start.", example="2m")
    pull_timeout = TextField("Pull timeout", "How long a healthy start may take.", example="1h")
    node_lost_timeout = TextField("Lost node timeout", "How long work waits for a silent node.", example="5m")
    grace_period = TextField("Grace period", "From SIGTERM to SIGKILL.", example="30s")
    max_grace_period = TextField("Longest grace period", "The most that a workload may ask for.", example="5m")
    gpu_sharing = YesNoField(
        "Parts of a GPU",
        "Workloads of one project may share a GPU. Nothing isolates their memory or faults from each other.",
    )
    min_runtime = TextField(
        "Minimum runtime", "How long a fresh attempt is safe from being preempted or moved.", example="0s"
    )
    hold_after = TextField("Hold after", "How long large work waits before nodes are held for it.", example="10m")
    borrowing_half_life = TextField(
        "Borrowing half-life", "With one, those who have borrowed less of late go first. 0 is none.", example="0s"
    )
    retry_backoff = TextField("Retry back-off", "The wait before a restart, which doubles each time.", example="2s")
    set_aside_after = TextField(
        "Set a node aside after", "How many people's work must keep failing on it. 0 is never.", example="3"
    )
    uncharged_cpu = TextField(
        "CPUs without GPUs",
        "What a project may hold in work charged nothing.",
        path="uncharged.cpu",
        example="one node's",
    )
    uncharged_memory = TextField("Memory without GPUs", path="uncharged.memory", example="one node's")
    gang_timeout = TextField("Gang timeout", "How long an MPI launcher waits to log in to every worker.", example="10m")
    idle_timeout = TextField("Idle timeout", "After which an idle workspace is stopped. 0 is never.", example="8h")
    home_storage_class = TextField("Home folders' class", path="home.storage_class", example="the cluster's default")
    home_size = TextField("Home folders' size", path="home.size", example="10Gi")
    fabric = YamlField(
        "Fast network",
        "For the workers of gangs, in YAML: resources, env, annotations, capabilities, devices, mounts, "
        "compute_domain, claims and sidecars.",
        example="resources: {rdma/ib: 1}\ncapabilities: [IPC_LOCK]",
    )
    pod_security = SelectField(
        "Pod Security level",
        "It holds in the namespace of every project with quota here.",
        [(level, level.capitalize()) for level in ("baseline", "restricted", "privileged")],
    )
    instance_metadata = SelectField(
        "Node's metadata service",
        "Open lets every workload here use its cloud node's identity.",
        [("closed", "Closed"), ("open", "Open")],
    )

    def __init__(self, request: HttpRequest, pool: Pool | None, suggested: dict[str, Any] | None = None) -> None:
        """A new pool can start from `suggested`, which is a pool as the site file has one."""
        values = dict(PoolSerializer(pool).data) if pool else suggested or {}
        initial = values | (values.get("node") or {})
        for section in "uncharged", "home", "idle_gpus":
            initial |= {f"{section}_{name}": value for name, value in values.get(section, {}).items()}
        super().__init__(request, initial)
        self._suggested_fields = set(suggested or ())  # their sections start open, so that nothing is accepted unseen
        self.fields["cluster"].widget.choices = list(Cluster.objects.order_by("pk").values_list("name", "name"))
        if not pool:
            del self.fields["archived"]
        for name in _KUBERNETES_ONLY if settings.LOCAL_BACKEND else _LOCAL_BACKEND_ONLY:
            del self.fields[name]

    def plain_fields(self) -> list[BoundField]:
        in_sections = {name for names in _FIELDS_BY_SECTION.values() for name in names}
        return [field for field in self if field.name not in in_sections]

    def sections(self) -> list[FormSection]:
        sections = []
        for heading, names in _FIELDS_BY_SECTION.items():
            fields = [self[name] for name in names if name in self.fields]
            if fields:
                is_open = any(field.errors or field.name in self._suggested_fields for field in fields)
                sections.append(FormSection(heading, "", fields, is_open))
        return sections
