from django.conf import settings
from django.db import transaction

from core.db import locks
from quotas.models import Cluster, Pool
from quotas.models.clusters import DEFAULT_CLUSTER
from quotas.rules.pod_security import check_fabric
from quotas.services.archiving import empty_archived_pool, restore_quotas
from quotas.services.capacity import changing_pools
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.nodes import regroup_nodes
from quotas.services.prices import refresh_pool_prices, start_earlier_price, start_todays_price
from quotas.services.temporary import end_all
from quotas.specs.clusters import ClusterSpec
from quotas.specs.pools import PoolSpec
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.services.secrets import resolve_secret
from turnwell.errors import Invalid


@transaction.atomic
def save_cluster(principal: Principal, entry: ClusterSpec, saving: SaveMode) -> Cluster:
    principal.require_administrator("change clusters")
    locks.lock(locks.SITE)
    cluster = find_existing(principal, Cluster.objects.all(), entry.name, saving, "cluster") or Cluster(name=entry.name)
    values = entry.given("title", "context", "address") | entry.given_under("prometheus", "url", "token")
    if values.get("prometheus_token"):
        values["prometheus_token"] = resolve_secret(values["prometheus_token"], "prometheus.token")
    if save_changes(principal, cluster, values, Scope.objects.site()):
        Cluster.objects.filter(pk=cluster.pk).update(activity_error="")
    # Two clusters on one context would each hand out the same nodes.
    if twin := Cluster.objects.filter(context=cluster.context).exclude(pk=cluster.pk).first():
        used = f"the context '{twin.context}'" if twin.context else "the kubeconfig's current context"
        raise Invalid.at("context", f"Cluster {twin.name} already uses {used}. Name another context.")
    return cluster


@transaction.atomic
def save_pool(principal: Principal, entry: PoolSpec, saving: SaveMode) -> Pool:
    principal.require_administrator("change pools")
    locks.lock(locks.SITE)
    pool = find_existing(principal, Pool.objects.all(), entry.name, saving, "pool") or Pool(name=entry.name)
    values = {
        **entry.given("title", "selector", "gpu_resource", "archived"),
        **entry.given("start_timeout", "pull_timeout", "node_lost_timeout", "grace_period", "max_grace_period"),
        **entry.given("min_runtime", "hold_after", "max_nodes", "scale_up_timeout"),
        **entry.given("gang_timeout", "idle_timeout", "pod_security", "instance_metadata"),
        **entry.given("borrowing_half_life", "retry_backoff", "set_aside_after", "price"),
        **entry.given_under("idle_gpus", "below", "warn_after", "stop_after"),
        **entry.given_under("home", "storage_class", "size"),
        **entry.given_under("node", "gpus", "cpu", "memory"),
        **entry.given_under("uncharged", "cpu", "memory"),
    }
    if entry.earlier_price is not None:
        values["earlier_price"] = entry.earlier_price
    if "nodes" in entry.model_fields_set:
        values["node_count"] = entry.nodes
    if "tolerations" in entry.model_fields_set:
        values["tolerations"] = [toleration.model_dump(exclude_none=True) for toleration in entry.tolerations or []]
    if "fabric" in entry.model_fields_set:
        values["fabric"] = entry.fabric and entry.fabric.model_dump(exclude_defaults=True)
    if "cluster" in entry.model_fields_set or not pool.pk:
        values["cluster"] = Cluster.objects.all().resolve(entry.cluster or DEFAULT_CLUSTER, "cluster")
    if pool.pk:
        refresh_pool_prices(pool)
    was_archived = pool.archived
    earlier_price = pool.earlier_price
    with changing_pools(principal):
        if save_changes(principal, pool, values, Scope.objects.site()):
            _check_pool(pool)
            start_todays_price(pool)
            if pool.earlier_price != earlier_price:
                start_earlier_price(principal, pool)
            if pool.archived and not was_archived:
                end_all(principal, pool.temporary_quotas.active().with_related(), "the pool was archived")
                empty_archived_pool(principal, pool)
            elif was_archived and not pool.archived:
                restore_quotas(principal, pool)
            regroup_nodes()
            enqueue_scheduling([pool.pk])
    return pool


def _check_pool(pool: Pool) -> None:
    if (pool.max_nodes or (settings.LOCAL_BACKEND and pool.node_count)) and not pool.declared_node:
        raise Invalid.at("node", "Give the nodes' size, such as {gpus: 8, cpu: 96, memory: 768Gi}.")
    stop_after = pool.idle_gpus_stop_after
    if stop_after and stop_after <= (pool.idle_gpus_warn_after or stop_after):
        raise Invalid.at("idle_gpus.stop_after", "Owners are warned first. Give a `warn_after` that is shorter.")
    check_fabric(pool)
