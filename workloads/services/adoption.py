"""A project's bound namespace: whether it can be bound, what is in it, and the policies that it may be given."""

import hashlib
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.db import transaction
from django.db.models import Q

from core.db.locks import exclusive
from core.db.remote_checks import atomic_with_remote_checks, remote_result
from quotas.models import Cluster
from quotas.models.clusters import DEFAULT_CLUSTER
from quotas.rules.pod_security import pod_security_level
from tenants.auth.principal import Principal
from tenants.models import Scope
from tenants.services.saving import save_changes
from turnwell.documents import write_document
from turnwell.errors import Conflict, Invalid
from workloads.backends.kubernetes.adoption import BoundNamespaces, ExistingClaim
from workloads.backends.kubernetes.metadata_service import metadata_policy
from workloads.backends.kubernetes.namespaces import POD_SECURITY_LABEL
from workloads.backends.protocol import Rejected, Unreachable
from workloads.lifecycle.dispatch import NETWORK_POLICY, installation_key, kubernetes_backend
from workloads.models import DataSource
from workloads.storage.volume_plans import translate_backend_errors

_WHY = "change a bound namespace"


@dataclass(frozen=True)
class NamespacePolicyPreview:
    policy: str
    namespace: str
    effects: list[str]
    manifest: str

    @property
    def consent(self) -> str:
        """Holds only for what was shown."""
        return hashlib.sha256(repr(self).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class FoundClaim:
    cluster: str
    claim: ExistingClaim
    data_source: str | None = None  # that has adopted it
    files_url: str = ""  # of that data source


@atomic_with_remote_checks
def check_namespace(project: Scope, **signal: Any) -> None:
    for cluster, bound in _clusters(project):
        _require_namespace(cluster, bound, project.namespace)


def _require_namespace(cluster: Cluster, bound: BoundNamespaces, namespace: str) -> None:
    def check() -> None:
        with translate_backend_errors(f"Cluster {cluster.name} could not be asked for namespace {namespace}"):
            if cluster.error:  # nobody should have to wait to find that out again
                raise Unreachable(cluster.error)
            try:
                bound.check(namespace)
            except Rejected as error:
                advice = "Name one that a team works in, or leave it out and the portal makes one"
                raise Invalid.at("namespace", f"In cluster {cluster.name}, {error}. {advice}.") from None

    remote_result(("namespace", cluster.name, cluster.context, namespace), lambda: check, hoped_for=None)


def list_claims(principal: Principal, project: Scope) -> list[FoundClaim]:
    principal.require_administrator("look into a bound namespace")
    found = []
    for cluster, bound in _clusters(project) if project.namespace else ():
        sources = DataSource.objects.visible_to(principal).filter(cluster=cluster, namespace=project.namespace)
        adopted = {source.claim: source for source in sources.select_related("scope")}
        with translate_backend_errors(f"The claims in cluster {cluster.name} could not be listed"):
            claims = bound.claims(project.namespace)
        for claim in claims:
            source = adopted.get(claim.name)
            found.append(
                FoundClaim(cluster.name, claim, source.name, source.files_url)
                if source
                else FoundClaim(cluster.name, claim)
            )
    return found


def preview_policy(principal: Principal, project: Scope, policy: str) -> NamespacePolicyPreview:
    principal.require_administrator(_WHY)
    if not project.namespace:
        raise Conflict(f"{project.name} has bound no namespace. The one that the portal makes has both policies.")
    if settings.LOCAL_BACKEND:
        raise Conflict("The local backend has no namespaces.")
    name, effects, documents = project.namespace, [], []
    for cluster, bound in _clusters(project):
        where = f"In cluster {cluster.name},"
        if policy == NETWORK_POLICY:
            documents.append(bound.network_policy())
            documents.append(metadata_policy(installation_key()))
            effects.append(
                f"{where} the pods that Turnwell starts in {name} from now on take traffic only from their own gang, "
                "and what other policies there allow. No other pod is affected. Unless their pool opens it, they "
                "cannot reach the node's metadata service. All other outgoing traffic is allowed, even where another "
                "policy there would deny it."
            )
            continue
        level = pod_security_level(project, cluster.pk)
        documents.append({"kind": "Namespace", "metadata": {"name": name, "labels": {POD_SECURITY_LABEL: level}}})
        with translate_backend_errors(f"Cluster {cluster.name} gave no preview"):
            before, violations = bound.level(name), bound.violations(name, level)
        effects.append(
            f"{where} every new pod in {name}, whoever starts it, must meet the level {level}"
            f"{f', in place of {before}' if before and before != level else ''}. Pods that run are not stopped."
        )
        effects += [f"Kubernetes warns: {each}." for each in violations] or ["Kubernetes warns of no pod there."]
    return NamespacePolicyPreview(policy, name, effects, "---\n".join(dict.fromkeys(map(write_document, documents))))


def add_policy(principal: Principal, project: Scope, policy: str, consent: str) -> None:
    with exclusive(f"namespace:{project.pk}"):
        if preview_policy(principal, project, policy).consent != consent:
            raise Conflict("What this would do is not what was shown. Look at the preview again.")
        # The row comes first, so that whatever is added can be taken off again.
        _save(principal, project, policy, is_on=True)
        for cluster, bound in _clusters(project):
            with translate_backend_errors(f"Cluster {cluster.name} did not take the policy"):
                if policy == NETWORK_POLICY:
                    bound.isolate(project.namespace)
                else:
                    bound.enforce(project.namespace, pod_security_level(project, cluster.pk))


def remove_policy(principal: Principal, project: Scope, policy: str) -> None:
    principal.require_administrator(_WHY)
    with exclusive(f"namespace:{project.pk}"):
        for cluster, bound in _clusters(project, and_others=True) if policy in project.namespace_policies else ():
            with translate_backend_errors(f"Cluster {cluster.name} did not give the policy up"):
                (bound.stop_isolating if policy == NETWORK_POLICY else bound.stop_enforcing)(project.namespace)
        _save(principal, project, policy, is_on=False)


@transaction.atomic
def _save(principal: Principal, project: Scope, policy: str, *, is_on: bool) -> None:
    project.refresh_from_db(fields=["namespace_policies"])
    policies = {*project.namespace_policies} - {policy} | ({policy} if is_on else set())
    save_changes(principal, project, {"namespace_policies": sorted(policies)}, project)


def _clusters(project: Scope, *, and_others: bool = False) -> list[tuple[Cluster, BoundNamespaces]]:
    """Those of its pools. It may have had pools in the others, of which those that answer can be added."""
    wanted = Q(pools__quotas__scope=project) | (Q(error="") if and_others else Q())
    clusters = Cluster.objects.filter(wanted).distinct().order_by("pk")
    found = [] if settings.LOCAL_BACKEND else list(clusters or Cluster.objects.called(DEFAULT_CLUSTER))
    return [(cluster, kubernetes_backend(cluster).bound) for cluster in found]
