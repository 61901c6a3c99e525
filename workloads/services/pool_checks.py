"""Refuses a pool whose pods its cluster would refuse, and records what the pool's runtime class adds to them."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

from django.conf import settings

from core.db.remote_checks import remote_result
from quotas.models import Pool
from turnwell.errors import Invalid, Unavailable
from workloads.backends.kubernetes.api import KubernetesApi
from workloads.backends.kubernetes.device_objects import device_class_problem
from workloads.backends.kubernetes.pool_checks import PoolChecks, sample_plan
from workloads.backends.plans import AttemptPlan, PodSettings
from workloads.backends.protocol import BackendError, Unreachable
from workloads.lifecycle.dispatch import kubernetes_backend


def check_pod_settings(pool: Pool, **_: object) -> None:
    """The local backend has no pods, so there the settings are only stored."""
    if pool.device_class and not settings.LOCAL_BACKEND:
        api = kubernetes_backend(pool.cluster).api
        question = "device class", pool.cluster.name, pool.cluster.context, pool.device_class
        remote_result(question, lambda: partial(_check_device_class, api, pool), hoped_for=None)
    terms: dict[str, Any] = {}
    if not settings.LOCAL_BACKEND and (pool.runtime_class or pool.annotations or pool.pod_patch):
        terms = _ask_cluster(pool)
    if terms != pool.runtime_terms:
        pool.runtime_terms = terms
        pool.save(update_fields=["runtime_terms"])
    _require_nodes_for_runtime_class(pool)


def _check_device_class(api: KubernetesApi, pool: Pool) -> None:
    cluster = pool.cluster
    try:
        if cluster.error:  # known to be unreachable, so the caller is spared the timeout
            raise Unreachable(cluster.error)
        problem = device_class_problem(api, pool.device_class)
    except BackendError as error:
        raise Unavailable(
            f"Pool {pool.name} is not saved, since its device class could not be looked up in cluster "
            f"{cluster.name}: {error}. Try again later."
        ) from None
    if problem:
        raise Invalid.at("device_class", f"Cluster {cluster.name} {problem.cause}. {problem.fix}")


def _ask_cluster(pool: Pool) -> dict[str, Any]:
    cluster = pool.cluster
    backend = kubernetes_backend(cluster)
    checks = PoolChecks(backend.api, backend.installation, backend.namespaces)
    sample = sample_plan(backend.installation, pool.pod_security, settings.HELPER_IMAGE)
    sample = replace(sample, selector=pool.selector, platform_sets_ids=bool(cluster.platform_sets_ids))
    given = [pool.runtime_class, pool.annotations, pool.pod_patch, pool.selector, pool.pod_security]
    question = "pod settings", cluster.name, cluster.context, json.dumps(given, sort_keys=True)
    return remote_result(question, lambda: partial(_try_settings, checks, sample, pool), hoped_for={})


def _try_settings(checks: PoolChecks, sample: AttemptPlan, pool: Pool) -> dict[str, Any]:
    """Adds one setting at a time, so that a refusal marks the field that caused it."""
    cluster = pool.cluster
    with_class = PodSettings(runtime_class=pool.runtime_class)
    with_annotations = replace(with_class, annotations=pool.annotations)
    with_patch = replace(with_annotations, patch=pool.pod_patch)
    steps = {"runtime_class": with_class, "annotations": with_annotations, "pod_patch": with_patch}
    try:
        if cluster.error:  # known to be unreachable, so the caller is spared the timeout
            raise Unreachable(cluster.error)
        for field, pod_settings in steps.items():
            refusal = checks.refusal_of(sample, pod_settings) if getattr(pool, field) else ""
            if refusal:
                raise Invalid.at(field, f"Cluster {cluster.name} would refuse the pool's pods: {refusal}.")
        return checks.runtime_terms(pool.runtime_class) if pool.runtime_class else {}
    except BackendError as error:
        if not (pool.runtime_class or pool.pod_patch):  # the spec has checked all that most annotations can get wrong
            return {}
        raise Unavailable(
            f"Pool {pool.name} is not saved, since its runtime class and pod patch could not be tried in cluster "
            f"{cluster.name}: {error}. Try again later, or leave those two out for now."
        ) from None


def _require_nodes_for_runtime_class(pool: Pool) -> None:
    needed = pool.runtime_terms.get("selector")
    if not needed or not pool.selector or pool.max_nodes:
        return
    all_labels = pool.cluster.nodes.values_list("labels", flat=True)
    selected = [labels for labels in all_labels if pool.selector.items() <= labels.items()]
    if selected and not any(map(pool.selects, selected)):
        labels = ", ".join(f"{key}={value}" for key, value in needed.items())
        raise Invalid.at(
            "runtime_class",
            f"{pool.runtime_class} runs only on nodes with {labels}, and the pool has none. Label them, or choose "
            "another class.",
        )
