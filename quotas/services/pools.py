"""Creates and changes clusters and pools."""

from typing import Any

from django.conf import settings
from django.db import transaction

from core.db import locks
from core.db.remote_checks import atomic_with_remote_checks
from quotas.models import Cluster, Pool
from quotas.models.clusters import DEFAULT_CLUSTER
from quotas.rules.gpu_sharing import check_gpu_sharing, check_no_slices
from quotas.rules.pod_security import check_fabric
from quotas.services.archiving import empty_archived_pool, restore_quotas
from quotas.services.capacity import changing_pools
from quotas.services.enqueueing import enqueue_scheduling
from quotas.services.nodes import regroup_nodes
from quotas.services.prices import refresh_pool_prices, start_earlier_price, start_todays_price
from quotas.services.temporary import end_temporary_quotas
from quotas.signals import pod_settings_changed
from quotas.specs.clusters import ClusterSpec
from quotas.specs.pools import PoolSpec
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services.saving import SaveMode, find_existing, save_changes
from tenants.services.secrets import resolve_secret
from turnwell.errors import Invalid
from turnwell.quantities import GIB, format_count

_MAX_GPU_MEMORY = 2048 * GIB


@transaction.atomic
def save_cluster(principal: Principal, spec: ClusterSpec, mode: SaveMode) -> Cluster:
    principal.require_administrator("change clusters")
    locks.lock(locks.SITE)
    cluster = find_existing(principal, Cluster.objects.all(), spec.name, mode, "cluster") or Cluster(name=spec.name)
    values = spec.given("title", "context", "address", "user_ids")
    values |= spec.given_under("prometheus", "url", "token")
    if values.get("prometheus_token"):
        values["prometheus_token"] = resolve_secret(values["prometheus_token"], "prometheus.token")
    if save_changes(principal, cluster, values, Scope.objects.site()):
        Cluster.objects.filter(pk=cluster.pk).update(activity_error="")
    # Two clusters on one context would each hand out the same nodes.
    twin = Cluster.objects.filter(context=cluster.context).exclude(pk=cluster.pk).first()
    if twin:
        used = f"the context '{twin.context}'" if twin.context else "the kubeconfig's current context"
        raise Invalid.at("context", f"Cluster {twin.name} already uses {used}. Name another context.")
    return cluster


@atomic_with_remote_checks
def save_pool(principal: Principal, spec: PoolSpec, mode: SaveMode) -> Pool:
    principal.require_administrator("change pools")
    locks.lock(locks.SITE)
    pool = find_existing(principal, Pool.objects.all(), spec.name, mode, "pool") or Pool(name=spec.name)
    values = _pool_values(spec)
    if "cluster" in spec.model_fields_set or not pool.pk:
        values["cluster"] = Cluster.objects.all().resolve(spec.cluster or DEFAULT_CLUSTER, "cluster")
    if pool.pk:
        refresh_pool_prices(pool)  # a scheduled price may have begun since the row was written
    was_archived = pool.archived
    was_sharing = pool.gpu_sharing
    old_earlier_price = pool.earlier_price
    old_pod_settings = _pod_settings(pool)
    with changing_pools(principal):
        if save_changes(principal, pool, values, Scope.objects.site()):
            _check_pool(pool)
            if _pod_settings(pool) != old_pod_settings:
                pod_settings_changed.send(Pool, pool=pool)
            start_todays_price(pool)
            if pool.earlier_price != old_earlier_price:
                start_earlier_price(principal, pool)
            if pool.archived and not was_archived:
                end_temporary_quotas(principal, pool.temporary_quotas.active().with_related(), "the pool was archived")
                empty_archived_pool(principal, pool)
            elif was_archived and not pool.archived:
                restore_quotas(principal, pool)
            regroup_nodes()
            if pool.gpu_sharing and not was_sharing:
                check_no_slices(pool)
            enqueue_scheduling([pool.pk])
    return pool


def _pool_values(spec: PoolSpec) -> dict[str, Any]:
    """The columns that the spec sets, but for the cluster."""
    values = {
        **spec.given("title", "selector", "gpu_resource", "archived"),
        **spec.given("device_class", "gpu_sharing", "gpu_memory", "topology", "nodes_per_domain"),
        **spec.given("runtime_class", "env", "annotations", "pod_patch"),
        **spec.given("start_timeout", "pull_timeout", "node_lost_timeout", "grace_period", "max_grace_period"),
        **spec.given("min_runtime", "hold_after", "max_nodes", "scale_up_timeout"),
        **spec.given("gang_timeout", "idle_timeout", "pod_security", "instance_metadata"),
        **spec.given("borrowing_half_life", "retry_backoff", "set_aside_after", "price"),
        **spec.given_under("idle_gpus", "below", "warn_after", "stop_after"),
        **spec.given_under("home", "storage_class", "size"),
        **spec.given_under("node", "gpus", "cpu", "memory", "disk"),
        **spec.given_under("uncharged", "cpu", "memory"),
    }
    if spec.earlier_price is not None:
        values["earlier_price"] = spec.earlier_price
    if "nodes" in spec.model_fields_set:
        values["node_count"] = spec.nodes
    if "tolerations" in spec.model_fields_set:
        values["tolerations"] = [toleration.model_dump(exclude_none=True) for toleration in spec.tolerations or []]
    if "fabric" in spec.model_fields_set:
        values["fabric"] = spec.fabric and spec.fabric.model_dump(exclude_defaults=True)
    return values


def _pod_settings(pool: Pool) -> tuple[object, ...]:
    """What decides whether the cluster takes the pool's pods. Any other change is saved without asking it."""
    for_each_pod = pool.device_class, pool.runtime_class, pool.annotations, pool.pod_patch
    return pool.cluster_id, pool.selector, pool.pod_security, *for_each_pod


def _check_pool(pool: Pool) -> None:
    if (pool.max_nodes or (settings.LOCAL_BACKEND and pool.node_count)) and not pool.declared_node:
        raise Invalid.at("node", "Give the nodes' size, such as {gpus: 8, cpu: 96, memory: 768Gi}.")
    if settings.LOCAL_BACKEND and len(pool.nodes_per_domain) not in (0, len(pool.topology)):
        levels = format_count(len(pool.topology), "level")
        advice = "Give one count for each, or clear" if pool.topology else "Also clear"
        raise Invalid.at("nodes_per_domain", f"The pool's `topology` has {levels}. {advice} this list.")
    if pool.gpu_memory and not GIB <= pool.gpu_memory <= _MAX_GPU_MEMORY:
        raise Invalid.at("gpu_memory", "Give the memory of one GPU, from 1Gi to 2Ti, such as 80Gi.")
    stop_after = pool.idle_gpus_stop_after
    if stop_after and stop_after <= (pool.idle_gpus_warn_after or stop_after):
        raise Invalid.at("idle_gpus.stop_after", "Owners are warned first. Give a `warn_after` that is shorter.")
    check_fabric(pool)
    check_gpu_sharing(pool)
