"""Kubeconfigs that let a member look at a project's namespace, and change nothing."""

import base64
from collections.abc import Collection
from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core.db.locks import exclusive
from core.tasks.isolation import run_for_rows
from quotas.models import Cluster
from quotas.rules.pod_security import pod_security_level
from tenants.auth.contents import require_contents
from tenants.auth.credential_validity import CredentialValidity
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope, Token
from tenants.services import audit, sponsorship
from turnwell.documents import write_document
from turnwell.errors import Conflict, Invalid
from turnwell.quantities import format_duration
from workloads.backends.protocol import BackendError, ClusterAccess
from workloads.lifecycle.dispatch import installation_key, kubernetes_backend, namespace_of
from workloads.models import Viewer
from workloads.specs.workloads import KubeconfigSpec
from workloads.storage.volume_plans import translate_backend_errors

MIN_LIFETIME_SECONDS = 600  # Kubernetes issues no token for less
MAX_LIFETIME_SECONDS = 12 * 3600


def make_kubeconfig(principal: Principal, project: Scope, spec: KubeconfigSpec) -> str:
    principal.require(Permission.VIEW, project)
    require_contents(principal, project)  # a pod's spec holds its variables
    assert principal.account
    if not MIN_LIFETIME_SECONDS <= spec.expires_in <= MAX_LIFETIME_SECONDS:
        allowed = f"{format_duration(MIN_LIFETIME_SECONDS)} to {format_duration(MAX_LIFETIME_SECONDS)}"
        raise Invalid.at("expires_in", f"Choose from {allowed}.")
    if settings.LOCAL_BACKEND:
        raise Conflict("This portal runs local processes, so there is no cluster to look at.")
    clusters = Cluster.objects.filter(pk__in=project.quotas.values("pool__cluster")).order_by("pk")
    cluster = clusters.resolve(spec.cluster, "cluster") if spec.cluster else clusters.first()
    if not cluster:
        raise Conflict(f"Project {project.name} has no quota yet, and so no cluster to look at.")
    namespace = namespace_of(project, installation_key())
    backend = kubernetes_backend(cluster)
    lock = _lock_name(principal.account.pk, project.pk, cluster.pk)
    with exclusive(lock), translate_backend_errors(f"Cluster {cluster.name} gave no credentials"):
        with transaction.atomic():  # the row comes first, so that the sweep deletes whatever the cluster creates
            viewer = _viewer_for(principal, project, cluster, namespace, spec.expires_in)
            lifetime = {"expires_in": format_duration(spec.expires_in)}
            audit.record(principal, "kubeconfig.create", namespace, project, new=lifetime)
        if not project.namespace:
            backend.namespaces.prepare(namespace, pod_security_level(project, cluster.pk))
        access = backend.viewers.admit(namespace, str(viewer.pk), spec.expires_in)
    return _render_kubeconfig(f"turnwell-{project.name}", namespace, cluster.address or access.server, access)


def _viewer_for(principal: Principal, project: Scope, cluster: Cluster, namespace: str, seconds: int) -> Viewer:
    """Kubeconfigs with the same holder, origin and namespace share one row. An expired row is never used again."""
    assert principal.account
    now = timezone.now()
    fields = {
        "account": principal.account,
        "session_epoch": principal.account.session_epoch,
        "made_with_token_id": principal.token_id,
        "project": project,
        "cluster": cluster,
        "namespace": namespace,
    }
    viewer = Viewer.objects.filter(**fields, expires_at__gt=now).first() or Viewer(**fields, expires_at=now)
    expires_at = sponsorship.no_later_than(sponsorship.calling_token(principal), now + timedelta(seconds=seconds))
    viewer.expires_at = max(viewer.expires_at, expires_at)
    viewer.record_origin(principal)
    viewer.save()
    return viewer


@transaction.atomic
def revoke_kubeconfig(principal: Principal, viewer: Viewer) -> None:
    """The sweep then deletes its service account from the cluster."""
    principal.require_administrator("revoke a kubeconfig")
    Viewer.objects.filter(pk=viewer.pk).update(expires_at=timezone.now())
    audit.record(principal, "kubeconfig.revoke", viewer.namespace, viewer.project, old={"account": viewer.account.name})


def viewers_in_force(viewers: Collection[Viewer]) -> list[Viewer]:
    """The viewers that have not expired, and whose holder's role, sign-in and token are still valid."""
    token_ids = {viewer.made_with_token_id for viewer in viewers if viewer.made_with_token_id}
    tokens = list(Token.objects.unexpired().filter(pk__in=token_ids).with_related())
    validity = CredentialValidity.of_tokens(tokens)
    working = {token.pk for token in tokens if not validity.why_token_stopped(token)}
    principals = Principal.of_all({viewer.account for viewer in viewers})
    return [
        viewer
        for viewer in viewers
        if viewer.expires_at > timezone.now()
        and viewer.session_epoch == viewer.account.session_epoch
        and (not viewer.made_with_token_id or viewer.made_with_token_id in working)
        and principals[viewer.account_id].can_read_contents(viewer.project)
    ]


def dismiss_viewers(holders: Collection[Account] | None = None) -> None:
    """Deletes the service accounts behind the kubeconfigs that are no longer in force: everybody's, or the holders'."""
    if settings.LOCAL_BACKEND:
        return
    reachable = Viewer.objects.select_related("account", "project").filter(cluster__error="")
    viewers = list(reachable if holders is None else reachable.filter(account__in=holders))
    in_force = set(viewers_in_force(viewers))
    run_for_rows(_dismiss, [viewer for viewer in viewers if viewer not in in_force])


def _dismiss(viewer: Viewer) -> None:
    with exclusive(_lock_name(viewer.account_id, viewer.project_id, viewer.cluster_id), wait=False) as is_held:
        current = Viewer.objects.filter(pk=viewer.pk).first() if is_held else None
        if current and not viewers_in_force([current]):
            with suppress(BackendError):
                kubernetes_backend(current.cluster).viewers.dismiss(current.namespace, str(current.pk))
                current.delete()


def _lock_name(account_id: int, project_id: int, cluster_id: int) -> str:
    return f"viewer:{account_id}:{project_id}:{cluster_id}"


def _render_kubeconfig(name: str, namespace: str, server: str, access: ClusterAccess) -> str:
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
