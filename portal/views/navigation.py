"""What the layout of every page needs."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.http import HttpRequest

from events.models import Notification
from portal.dashboard.home import starts_at_home
from portal.demo.history import has_example_history
from quotas.models import Cluster, Pool, QuotaRequest
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from workloads.models import Workload
from workloads.selectors.maintenance_notices import notices_for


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
    organisation = "/organisation/", "/departments/", "/projects/", "/roles/", "/new/loan/"
    organisation_forms = "/new/department/", "/new/project/", "/new/member/", "/new/service-account/", "/new/role/"
    may_submit = principal.can_somewhere(Permission.SUBMIT)
    home = Link("Home", "house", ("/home/",))
    dashboard = Link("Dashboard", "gauge", ("/dashboard/", "/attention/", "/checklist/"))
    work = [
        *([home] if may_submit else []),
        Link(
            "Notifications", "bell", ("/notifications/",), Notification.objects.visible_to(principal).unread().count()
        ),
        Link("Workloads", "list", ("/workloads/", "/runs/", "/checkpoints/")),
        Link("Experiments", "flask-conical", ("/experiments/",)),
        Link("Models", "package", ("/models/",)),
        Link("Data", "database", ("/data-sources/", "/new/data-source/")),
    ]
    sharing = [
        dashboard,
        Link("Approvals", "inbox", ("/approvals/", "/quota-requests/"), waiting),
        Link("Usage", "chart-column", ("/usage/",)),
        Link(
            "Pools",
            "server",
            (
                "/pools/",
                "/new/pool/",
                "/maintenance/",
                "/new/maintenance/",
                "/clusters/",
                "/new/cluster/",
                "/unknown-jobs/",
            ),
        ),
        Link("Organisation", "network", organisation + organisation_forms),
    ]
    webhooks = Link("Webhooks", "webhook", ("/webhooks/", "/new/webhook/"))
    setup = [
        Link("Templates", "layout-template", ("/templates/", "/new/template/")),
        Link("Environments", "boxes", ("/environments/", "/new/environment/")),
        Link("Presets", "cpu", ("/presets/", "/new/preset/")),
        Link("Credentials", "lock-keyhole", ("/credentials/", "/new/credential/")),
        *([webhooks] if principal.can_somewhere(Permission.MANAGE_CATALOG) else []),
        Link("API tokens", "key-round", ("/tokens/", "/service-accounts/")),
        Link("CLI and API", "terminal", ("/cli/", "/reference/")),
    ]
    administration = (
        [Link("Audit log", "scroll-text", ("/audit/",))] if principal.can_somewhere(Permission.READ_AUDIT) else []
    )
    if principal.is_administrator:
        administration.append(Link("People", "users", ("/people/",)))
        administration.append(Link("Security", "shield", ("/security/", "/providers/", "/new/provider/")))
        administration.append(Link("Outbound calls", "arrow-up-right", ("/outbound/",)))
    front = home if starts_at_home(principal) else dashboard
    menus = [*([work, sharing] if front is home else [sharing, work]), setup + administration]
    here = (link for menu in menus for link in menu if request.path.startswith(link.paths))
    clusters = Cluster.objects.filter(pk__in=Pool.objects.visible_to(principal).in_use().values("cluster"))
    return context | {
        "principal": principal,
        "menus": menus,
        "current": front if request.path == "/" else next(here, None),
        "may_submit": may_submit,
        "notices": notices_for(principal),
        "troubles": [cluster.trouble for cluster in clusters if cluster.trouble],
        "has_examples": settings.DEMO and has_example_history(),
    }
