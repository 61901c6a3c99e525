from django.conf import settings
from django.db import transaction

from quotas.entries import ClusterEntry, PoolEntry
from quotas.fabric import check_fabric
from quotas.models import Cluster, Pool
from quotas.models.clusters import DEFAULT_CLUSTER
from quotas.services.nodes import regroup_nodes
from quotas.waking import wake_pools
from tenants import locks
from tenants.models import Scope
from tenants.principal import Principal
from tenants.services.saving import Saving, existing, save_changes
from turnwell.errors import Invalid


@transaction.atomic
def save_cluster(principal: Principal, entry: ClusterEntry, saving: Saving) -> Cluster:
    principal.require_administrator("change clusters")
    locks.lock(locks.SITE)
    cluster = existing(principal, Cluster.objects.all(), entry.name, saving, "cluster") or Cluster(name=entry.name)
    save_changes(principal, cluster, entry.given("title", "context", "address"), Scope.objects.site())
    # Two clusters on one context would each hand out the same nodes.
    if twin := Cluster.objects.filter(context=cluster.context).exclude(pk=cluster.pk).first():
        used = f"the context '{twin.context}'" if twin.context else "the kubeconfig's current context"
        raise Invalid.at("context", f"Cluster {twin.name} already uses {used}. Name another context.")
    return cluster


@transaction.atomic
def save_pool(principal: Principal, entry: PoolEntry, saving: Saving) -> Pool:
    principal.require_administrator("change pools")
    locks.lock(locks.SITE)
    pool = existing(principal, Pool.objects.all(), entry.name, saving, "pool") or Pool(name=entry.name)
    values = {
        **entry.given("title", "selector", "gpu_resource"),
        **entry.given("start_timeout", "pull_timeout", "node_lost_timeout", "grace_period", "max_grace_period"),
        **entry.given("min_runtime", "hold_after", "max_nodes", "scale_up_timeout"),
        **entry.given("gang_timeout", "idle_timeout", "pod_security"),
        **entry.given("borrowing_half_life", "retry_backoff", "set_aside_after"),
        **entry.given_under("home", "storage_class", "size"),
        **entry.given_under("node", "gpus", "cpu", "memory"),
        **entry.given_under("uncharged", "cpu", "memory"),
    }
    if "nodes" in entry.model_fields_set:
        values["node_count"] = entry.nodes
    if "tolerations" in entry.model_fields_set:
        values["tolerations"] = [toleration.model_dump(exclude_none=True) for toleration in entry.tolerations or []]
    if "fabric" in entry.model_fields_set:
        values["fabric"] = entry.fabric and entry.fabric.model_dump(exclude_defaults=True)
    if "cluster" in entry.model_fields_set or not pool.pk:
        values["cluster"] = Cluster.objects.all().resolve(entry.cluster or DEFAULT_CLUSTER, "cluster")
    if save_changes(principal, pool, values, Scope.objects.site()):
        if (pool.max_nodes or (settings.LOCAL_BACKEND and pool.node_count)) and not pool.declared_node:
            raise Invalid.at("node", "Give the nodes' size, such as {gpus: 8, cpu: 96, memory: 768Gi}.")
        check_fabric(pool)
        regroup_nodes()
        wake_pools([pool.pk])
    return pool
