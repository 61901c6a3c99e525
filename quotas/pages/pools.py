from django.conf import settings
from django.db.models import Prefetch
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from quotas.api.views import PoolSerializer
from quotas.entries import PoolEntry
from quotas.models import Cluster, Node, Pool
from quotas.models.windows import Conditions
from quotas.services.pools import save_pool
from quotas.warnings import pool_warnings
from tenants.callers import principal_of
from tenants.pages.editing import edit_page
from tenants.pages.forms import Choice, EntryForm, Pairs, Text, Yaml


class PoolForm(EntryForm):
    aliases = {"node": "gpus"}

    name = Text("Name", "Letters, digits, - and _. It never changes.", required=True)
    title = Text("Title")
    cluster = Choice("Cluster")
    selector = Pairs(
        "Selector", "Nodes with all of these labels belong to the pool.", example="nvidia.com/gpu.product=NVIDIA-A40"
    )
    gpu_resource = Text("GPU resource", example="nvidia.com/gpu", code=True)
    tolerations = Yaml("Tolerations", "A YAML list, as in a pod.", example="- {key: nvidia.com/gpu, operator: Exists}")
    nodes = Text("Nodes", "How many pretend nodes the local backend has.", example="1")
    max_nodes = Text("Most nodes", "Only where an autoscaler adds nodes, of the size given here.", example="fixed")
    gpus = Text("GPUs in a node", path="node.gpus", example="8")
    cpu = Text("CPUs in a node", path="node.cpu", example="96")
    memory = Text("Memory in a node", path="node.memory", example="768Gi")
    scale_up_timeout = Text("New node timeout", "How long work waits for a node to be added.", example="15m")
    start_timeout = Text("Start timeout", "How long a pod may keep failing to start.", example="2m")
    pull_timeout = Text("Pull timeout", "How long a healthy start may take.", example="1h")
    node_lost_timeout = Text("Lost node timeout", "How long work waits for a silent node.", example="5m")
    grace_period = Text("Grace period", "From SIGTERM to SIGKILL.", example="30s")
    max_grace_period = Text("Longest grace period", "The most that a workload may ask for.", example="5m")
    min_runtime = Text("Minimum runtime", "How long a fresh attempt is safe from preemption.", example="0s")
    hold_after = Text("Hold after", "How long large work waits before nodes are held for it.", example="10m")
    borrowing_half_life = Text(
        "Borrowing half-life", "With one, those who have borrowed less of late go first. 0 is none.", example="0s"
    )
    retry_backoff = Text("Retry back-off", "The wait before a restart, which doubles each time.", example="2s")
    set_aside_after = Text(
        "Set a node aside after", "How many people's work must keep failing on it. 0 is never.", example="3"
    )
    uncharged_cpu = Text(
        "CPUs without GPUs",
        "What a project may hold in work charged nothing.",
        path="uncharged.cpu",
        example="one node's",
    )
    uncharged_memory = Text("Memory without GPUs", path="uncharged.memory", example="one node's")
    gang_timeout = Text("Gang timeout", "How long an MPI launcher waits to log in to every worker.", example="10m")
    idle_timeout = Text("Idle timeout", "After which an idle workspace is stopped. 0 is never.", example="8h")
    home_storage_class = Text("Home folders' class", path="home.storage_class", example="the cluster's default")
    home_size = Text("Home folders' size", path="home.size", example="10Gi")
    fabric = Yaml(
        "Fast network",
        "For the workers of gangs, in YAML: resources, env, annotations, capabilities, devices and sidecars.",
        example="resources: {rdma/ib: 1}\ncapabilities: [IPC_LOCK]",
    )
    pod_security = Choice(
        "Pod Security level",
        "It holds in the namespace of every project with quota here.",
        [(level, level.capitalize()) for level in ("baseline", "restricted", "privileged")],
    )

    def __init__(self, request: HttpRequest, pool: Pool | None) -> None:
        shown = dict(PoolSerializer(pool).data) if pool else {}
        nested = {
            f"{part}_{key}": value for part in ("uncharged", "home") for key, value in shown.get(part, {}).items()
        }
        super().__init__(request, shown | (shown.get("node") or {}) | nested)
        self.fields["cluster"].widget.choices = list(Cluster.objects.order_by("pk").values_list("name", "name"))
        on_kubernetes = ["selector", "gpu_resource", "tolerations", "max_nodes", "scale_up_timeout", "gang_timeout"]
        on_kubernetes += ["home_storage_class", "home_size", "fabric", "pod_security"]
        for name in on_kubernetes if settings.LOCAL_BACKEND else ["nodes"]:
            del self.fields[name]


def pool_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    nodes = Node.objects.visible_to(principal).order_by("name")
    pools = Pool.objects.visible_to(principal).select_related("cluster").prefetch_related(Prefetch("nodes", nodes))
    conditions = Conditions()
    context = {
        "pools": [
            (pool, [(node, conditions.of(node), conditions.window_of(node)) for node in pool.nodes.all()])
            for pool in pools.order_by("pk")
        ],
        "spare_nodes": nodes.filter(pool=None).select_related("cluster"),
        "warnings": pool_warnings() if principal.is_administrator else [],
    }
    return render(request, "quotas/pools.html", context)


def edit_pool(request: HttpRequest, name: str = "") -> HttpResponse:
    principal = principal_of(request)
    pool = Pool.objects.visible_to(principal).fetch(name) if name else None
    principal.require_administrator("change pools")
    return edit_page(
        request, PoolForm(request, pool), pool, noun="pool", entry=PoolEntry, save=save_pool, back="/pools/"
    )
