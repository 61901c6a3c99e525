"""Kubeconfigs that let a member look at a project's namespace, and change nothing."""

import base64
from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from quotas.fabric import level_for
from quotas.models import Cluster
from tenants.locks import exclusive
from tenants.models import Scope
from tenants.principal import Principal
from tenants.roles import Permission
from tenants.services import audit
from turnwell.documents import write_document
from turnwell.errors import Conflict, Invalid
from turnwell.quantities import format_duration
from workloads.backends.protocol import BackendError, ClusterAccess
from workloads.entries import KubeconfigEntry
from workloads.models import Viewer
from workloads.running.dispatch import installation, kubernetes_backend, namespace_of
from workloads.volumes import as_refusals

SHORTEST, LONGEST = 600, 12 * 3600  # Kubernetes makes no token for less than ten minutes
_LOCK = "viewers"


def make_kubeconfig(principal: Principal, project: Scope, entry: KubeconfigEntry) -> str:
    principal.require(Permission.VIEW, project)
    assert principal.account
    if not SHORTEST <= entry.expires_in <= LONGEST:
        raise Invalid.at("expires_in", f"Choose from {format_duration(SHORTEST)} to {format_duration(LONGEST)}.")
    if settings.LOCAL_BACKEND:
        raise Conflict("This portal runs local processes, so there is no cluster to look at.")
    clusters = Cluster.objects.filter(pk__in=project.quotas.values("pool__cluster")).order_by("pk")
    if not (cluster := clusters.resolve(entry.cluster, "cluster") if entry.cluster else clusters.first()):
        raise Conflict(f"Project {project.name} has no quota yet, and so no cluster to look at.")
    namespace, backend = namespace_of(project, installation()), kubernetes_backend(cluster)
    who = {"account": principal.account, "session_epoch": principal.account.session_epoch}
    expires_at = timezone.now() + timedelta(seconds=entry.expires_in)
    with exclusive(_LOCK), as_refusals(f"Cluster {cluster.name} gave no credentials"):
        with transaction.atomic():  # the row comes first, so that whatever is made gets deleted
            where = {"project": project, "cluster": cluster, "namespace": namespace}
            viewer = Viewer.objects.get_or_create(**who, **where, defaults={"expires_at": expires_at})[0]
            Viewer.objects.filter(pk=viewer.pk, expires_at__lt=expires_at).update(expires_at=expires_at)
            lifetime = {"expires_in": format_duration(entry.expires_in)}
            audit.record(principal, "kubeconfig.create", namespace, project, new=lifetime)
        if not project.namespace:
            backend.namespaces.prepare(namespace, level_for(project, cluster.pk))
        access = backend.viewers.admit(namespace, str(viewer.pk), entry.expires_in)
    return _kubeconfig(f"turnwell-{project.name}", namespace, cluster.address or access.server, access)


def dismiss_viewers() -> None:
    """Deletes the service accounts of those who have left, whose sign-in was reset, or whose tokens have run out."""
    if settings.LOCAL_BACKEND or not Viewer.objects.exists():
        return
    with exclusive(_LOCK):
        viewers = list(Viewer.objects.select_related("account", "project", "cluster"))
        principals = Principal.of_all({viewer.account for viewer in viewers})
        for viewer in viewers:
            is_current = viewer.expires_at > timezone.now() and viewer.session_epoch == viewer.account.session_epoch
            if not viewer.cluster.error and not (
                is_current and principals[viewer.account_id].can(Permission.VIEW, viewer.project)
            ):
                with suppress(BackendError):
                    kubernetes_backend(viewer.cluster).viewers.dismiss(viewer.namespace, str(viewer.pk))
                    viewer.delete()


def _kubeconfig(name: str, namespace: str, server: str, access: ClusterAccess) -> str:
    authority = base64.b64encode(access.authority.encode()).decode()
    cluster = {"server": server} | ({"certificate-authority-data": authority} if authority else {})
    return write_document(
        {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": access.token}}],
            "contexts": [{"name": name, "context": {"cluster": name, "user": name, "namespace": namespace}}],
        }
    )
