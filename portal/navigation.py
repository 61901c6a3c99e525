"""What the layout of every page needs."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.http import HttpRequest

from quotas.models import Cluster, Pool, QuotaRequest
from tenants.callers import principal_of
from tenants.roles import Permission
from workloads.models import Workload
from workloads.notices import notices_for


@dataclass(frozen=True)
class Link:
    label: str
    icon: str
    paths: tuple[str, ...]  # the first is its address, and any of them makes it the current one
    count: int = 0


def navigation(request: HttpRequest) -> dict[str, Any]:
    context = {"demo": settings.DEMO, "local_backend": settings.LOCAL_BACKEND, "public_url": settings.PUBLIC_URL}
    if not request.user.is_authenticated:
        return context
    principal = principal_of(request)
    waiting = Workload.objects.visible_to(principal).awaiting(principal).count()
    waiting += QuotaRequest.objects.awaiting(principal).count()
    organisation = "/organisation/", "/departments/", "/projects/", "/roles/", "/service-accounts/", "/new/loan/"
    organisation_forms = "/new/department/", "/new/project/", "/new/member/", "/new/service-account/", "/new/role/"
    work = [
        Link("Overview", "gauge", ("/",)),
        Link("Workloads", "list", ("/workloads/", "/runs/")),
        Link("Experiments", "flask-conical", ("/experiments/", "/checkpoints/")),
        Link("Models", "package", ("/models/",)),
        Link("Approvals", "inbox", ("/approvals/", "/quota-requests/"), waiting),
        Link("Data", "database", ("/data-sources/", "/new/data-source/")),
        Link("Templates", "layout-template", ("/templates/", "/new/template/")),
    ]
    administration = [
        Link("People", "users", ("/people/",)),
        Link("Security", "shield", ("/security/", "/providers/", "/new/provider/")),
    ]
    setup = [
        Link("Organisation", "network", organisation + organisation_forms),
        Link("Pools", "server", ("/pools/", "/new/pool/", "/maintenance/", "/new/maintenance/")),
        Link("Environments", "boxes", ("/environments/", "/new/environment/")),
        Link("Presets", "cpu", ("/presets/", "/new/preset/")),
        Link("Credentials", "lock-keyhole", ("/credentials/", "/new/credential/")),
        *([Link("Audit log", "scroll-text", ("/audit/",))] if principal.can_somewhere(Permission.READ_AUDIT) else []),
        *(administration if principal.is_administrator else []),
        Link("API tokens", "key-round", ("/tokens/",)),
    ]
    clusters = Cluster.objects.filter(pk__in=Pool.objects.visible_to(principal).values("cluster"))
    return context | {
        "principal": principal,
        "menus": [work, setup],
        "current": next((link for link in work[1:] + setup if request.path.startswith(link.paths)), None)
        or (work[0] if request.path == "/" else None),
        "may_submit": principal.can_somewhere(Permission.SUBMIT),
        "notices": notices_for(principal),
        "troubles": [cluster.trouble for cluster in clusters if cluster.trouble],
    }
