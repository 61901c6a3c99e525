from typing import Any

from django.conf import settings
from django.contrib import messages
from django.db import transaction
from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.form_fields import KeyValueField, SelectField, TextField, YamlField, YesNoField
from core.http.pagination import numbered_page
from quotas.api.pools import PoolSerializer
from quotas.models import Cluster, Node, Pool
from quotas.selectors.pool_suggestions import suggest_pools
from quotas.selectors.pool_warnings import pool_warnings
from quotas.services.pools import save_pool
from quotas.specs.pools import PoolSpec
from tenants.auth.callers import principal_of
from tenants.models import Installation
from tenants.services.saving import SaveMode
from tenants.views.edit_page import handle_edit_form
from tenants.views.forms import SpecForm
from turnwell.errors import NotFound, quoted


class PoolForm(SpecForm):
    aliases = {"node": "gpus"}
    SECTIONS = {
        "Price and idle GPUs": "price idle_gpus_warn_after idle_gpus_stop_after idle_gpus_below",
        "Sharing": "min_runtime hold_after borrowing_half_life uncharged_cpu uncharged_memory",
        "Starting and stopping": "start_timeout pull_timeout gang_timeout grace_period max_grace_period",
        "Failures": "node_lost_timeout retry_backoff set_aside_after",
        "Workspaces": "idle_timeout home_storage_class home_size",
        "In the cluster": "tolerations gpu_resource scale_up_timeout fabric pod_security instance_metadata",
    }

    name = TextField("Name", "Letters, digits, - and _.", required=True)
    title = TextField("Title")
    archived = YesNoField("Archived", "It then has no nodes and no quotas. Its usage stays readable.")
    cluster = SelectField("Cluster")
    selector = KeyValueField(
        "Selector", "Nodes with all of these labels belong to the pool.", example="nvidia.com/gpu.product=NVIDIA-A40"
    )
    gpu_resource = TextField("GPU resource", example="nvidia.com/gpu", code=True)
    tolerations = YamlField(
        "Tolerations", "A YAML list, as in a pod.", example="- {key: nvidia.com/gpu, operator: Exists}"
    )
    nodes = TextField("Nodes", "How many pretend nodes the local backend has.", example="1")
    max_nodes = TextField("Most nodes", "Only where an autoscaler adds nodes, of the size given here.", example="fixed")
    gpus = TextField("GPUs in a node", path="node.gpus", example="8")
    cpu = TextField("CPUs in a node", path="node.cpu", example="96")
    memory = TextField("Memory in a node", path="node.memory", example="768Gi")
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
    min_runtime = TextField("Minimum runtime", "How long a fresh attempt is safe from preemption.", example="0s")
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
        "For the workers of gangs, in YAML: resources, env, annotations, capabilities, devices and sidecars.",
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

    def __init__(self, request: HttpRequest, pool: Pool | None) -> None:
        shown = dict(PoolSerializer(pool).data) if pool else {}
        if suggested := not pool and request.method != "POST" and request.GET.get("suggested"):
            shown = _suggested(request, suggested)
        nested = {
            f"{part}_{key}": value
            for part in ("uncharged", "home", "idle_gpus")
            for key, value in shown.get(part, {}).items()
        }
        super().__init__(request, shown | (shown.get("node") or {}) | nested)
        self.fields["cluster"].widget.choices = list(Cluster.objects.order_by("pk").values_list("name", "name"))
        if not pool:
            del self.fields["archived"]
        on_kubernetes = ["selector", "gpu_resource", "tolerations", "max_nodes", "scale_up_timeout", "gang_timeout"]
        on_kubernetes += ["home_storage_class", "home_size", "fabric", "pod_security", "instance_metadata"]
        for name in on_kubernetes if settings.LOCAL_BACKEND else ["nodes"]:
            del self.fields[name]

    def plain_fields(self) -> list[Any]:
        return [field for field in self if field.name not in " ".join(self.SECTIONS.values()).split()]

    def sections(self) -> list[tuple[str, str, list[Any], bool]]:
        found = (
            (title, [self[name] for name in names.split() if name in self.fields])
            for title, names in self.SECTIONS.items()
        )
        return [(title, "", fields, any(each.errors for each in fields)) for title, fields in found if fields]


def pool_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    pools = Pool.objects.visible_to(principal).select_related("cluster").annotate(size=Count("nodes"))
    pools = pools.order_by("archived", "pk")
    context: dict[str, Any] = {"pools": pools, "currency": Installation.objects.get().currency}
    if principal.is_administrator:
        context |= numbered_page(request, Node.objects.filter(pool=None).select_related("cluster").order_by("name"), 20)
        context |= {"suggestions": suggest_pools(principal), "clusters": Cluster.objects.order_by("pk")}
        context["warnings"] = pool_warnings()
    return render(request, "quotas/pools.html", context)


def _suggested(request: HttpRequest, name: str) -> dict[str, Any]:
    for each in suggest_pools(principal_of(request)):
        if each.pool["name"] == name:
            return each.pool
    raise NotFound(f"Pool {quoted(name)} is not suggested any more. Its nodes may be in a pool by now.")


@require_POST
def accept_suggestions(request: HttpRequest) -> HttpResponse:
    principal, name = principal_of(request), request.POST.get("name", "")
    with transaction.atomic():
        for pool in [_suggested(request, name)] if name else [each.pool for each in suggest_pools(principal)]:
            save_pool(principal, PoolSpec.parse(pool), SaveMode.CREATE)
    messages.success(request, f"Pool {name} is created." if name else "The suggested pools are created.")
    return redirect("/pools/")


def edit_pool(request: HttpRequest, name: str = "") -> HttpResponse:
    principal = principal_of(request)
    pool = Pool.objects.visible_to(principal).fetch(name) if name else None
    principal.require_administrator("change pools")
    return handle_edit_form(
        request,
        PoolForm(request, pool),
        pool,
        noun="pool",
        entry=PoolSpec,
        save=save_pool,
        back="/pools/",
        template="sectioned_form.html",
    )
