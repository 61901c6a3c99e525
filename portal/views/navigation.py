"""The context processor for the layout: the navigation's menus, and the notices at the top of every page."""

from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse

from events.models import Notification
from portal.dashboard.home import starts_at_home
from portal.demo.history import has_example_history
from quotas.models import Cluster, Pool, QuotaRequest
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from workloads.models import Workload
from workloads.selectors.maintenance_notices import notices_for

# A link is highlighted on the pages under its own address, and on those under these prefixes.
_RELATED_PREFIXES = {
    "Workloads": ("/runs/", "/checkpoints/"),
    "Data": ("/new/data-source/",),
    "Dashboard": ("/attention/", "/checklist/"),
    "Approvals": ("/quota-requests/",),
    "Pools": ("/new/pool/", "/maintenance/", "/new/maintenance/", "/clusters/", "/new/cluster/", "/unknown-jobs/"),
    "Organisation": (
        *("/departments/", "/projects/", "/roles/", "/new/loan/"),
        *("/new/department/", "/new/project/", "/new/member/", "/new/service-account/", "/new/role/"),
    ),
    "Templates": ("/new/template/",),
    "Environments": ("/new/environment/",),
    "Presets": ("/new/preset/",),
    "Credentials": ("/new/credential/",),
    "Webhooks": ("/new/webhook/",),
    "API tokens": ("/service-accounts/",),
    "CLI and API": ("/reference/",),
    "Security": ("/providers/", "/new/provider/"),
}


@dataclass(frozen=True)
class Link:
    label: str
    icon: str
    url: str
    count: int = 0

    def covers(self, path: str) -> bool:
        return path.startswith((self.url, *_RELATED_PREFIXES.get(self.label, ())))


def navigation(request: HttpRequest) -> dict[str, Any]:
    context = {"demo": settings.DEMO, "local_backend": settings.LOCAL_BACKEND, "public_url": settings.PUBLIC_URL}
    if not request.user.is_authenticated:
        return context
    principal = principal_of(request)
    if starts_at_home(principal):
        front_page = reverse("home")
        menus = [_work_menu(principal), _sharing_menu(principal), _setup_menu(principal)]
    else:
        front_page = reverse("dashboard")
        menus = [_sharing_menu(principal), _work_menu(principal), _setup_menu(principal)]
    path = front_page if request.path == reverse("front-page") else request.path
    clusters = Cluster.objects.filter(pk__in=Pool.objects.visible_to(principal).in_use().values("cluster"))
    return context | {
        "principal": principal,
        "menus": menus,
        "current": next((link for menu in menus for link in menu if link.covers(path)), None),
        "may_submit": principal.can_somewhere(Permission.SUBMIT),
        "notices": notices_for(principal),
        "cluster_errors": [cluster.unavailable_reason for cluster in clusters if cluster.unavailable_reason],
        "has_examples": settings.DEMO and has_example_history(),
    }


def _work_menu(principal: Principal) -> list[Link]:
    unread = Notification.objects.visible_to(principal).unread().count()
    links = [
        Link("Notifications", "bell", reverse("notifications"), count=unread),
        Link("Workloads", "list", reverse("workloads")),
        Link("Experiments", "flask-conical", reverse("experiments")),
        Link("Models", "package", reverse("models")),
        Link("Data", "database", reverse("data-sources")),
    ]
    if principal.can_somewhere(Permission.SUBMIT):
        links.insert(0, Link("Home", "house", reverse("home")))
    return links


def _sharing_menu(principal: Principal) -> list[Link]:
    to_decide = Workload.objects.visible_to(principal).awaiting(principal).count()
    to_decide += QuotaRequest.objects.awaiting(principal).count()
    return [
        Link("Dashboard", "gauge", reverse("dashboard")),
        Link("Approvals", "inbox", reverse("approvals"), count=to_decide),
        Link("Usage", "chart-column", reverse("usage")),
        Link("Pools", "server", reverse("pools")),
        Link("Organisation", "network", reverse("organisation")),
    ]


def _setup_menu(principal: Principal) -> list[Link]:
    links = [
        Link("Templates", "layout-template", reverse("catalog", args=["template"])),
        Link("Environments", "boxes", reverse("catalog", args=["environment"])),
        Link("Presets", "cpu", reverse("catalog", args=["preset"])),
        Link("Credentials", "lock-keyhole", reverse("credentials")),
    ]
    if principal.can_somewhere(Permission.MANAGE_CATALOG):
        links.append(Link("Webhooks", "webhook", reverse("webhooks")))
    links.append(Link("API tokens", "key-round", reverse("tokens")))
    links.append(Link("CLI and API", "terminal", reverse("client")))
    if principal.can_somewhere(Permission.READ_AUDIT):
        links.append(Link("Audit log", "scroll-text", reverse("audit")))
    if principal.is_administrator:
        links.append(Link("People", "users", reverse("people")))
        links.append(Link("Security", "shield", reverse("security")))
        links.append(Link("Outbound calls", "arrow-up-right", reverse("outbound")))
    return links
