"""The pages that people look for: the menu lists those that they use, and the search finds all that they may open."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum

from django.urls import reverse

from tenants.auth.principal import Principal
from tenants.auth.roles import Permission

Audience = Callable[[Principal], bool]


class Group(StrEnum):
    WORK = "Work"
    SETUP = "Setup"
    CAPACITY = "Capacity"
    SCRIPTS = "Scripts"
    ADMINISTRATION = "Administration"


def _everybody(principal: Principal) -> bool:
    return True


def _holders_of(*permissions: Permission) -> Audience:
    """Those who have any of these permissions, somewhere."""
    return lambda principal: any(map(principal.can_somewhere, permissions))


_ADMINISTRATORS = _holders_of(Permission.MANAGE_SITE)
_SUBMITTERS = _holders_of(Permission.SUBMIT)
_ORGANISERS = _holders_of(Permission.ORGANISE)
_MEMBER_MANAGERS = _holders_of(Permission.MANAGE_MEMBERS)
_CATALOG_USERS = _holders_of(Permission.SUBMIT, Permission.MANAGE_CATALOG)


@dataclass(frozen=True)
class Page:
    label: str
    route: str  # its name, followed by any arguments
    keywords: str = ""  # other words by which people know it
    open_to: Audience = _everybody
    query: str = ""  # the filters of a list that people look for by a name of its own

    @property
    def url(self) -> str:
        name, *arguments = self.route.split()
        path = reverse(name, args=arguments)
        return f"{path}?{self.query}" if self.query else path


@dataclass(frozen=True, kw_only=True)
class MenuPage(Page):
    icon: str
    used_by: Audience = _everybody  # among those who may open it
    prefixes: str = ""  # of other addresses on which its entry is highlighted, separated by spaces


MENU: dict[Group, list[MenuPage]] = {
    Group.WORK: [
        MenuPage("Home", "home", "my work", icon="house", used_by=_SUBMITTERS),
        MenuPage(
            "Workloads", "workloads", "jobs runs workspaces", icon="list", prefixes="/runs/ /checkpoints/ /compare/"
        ),
        MenuPage("Experiments", "experiments", "searches sweeps hyperparameters trials", icon="flask-conical"),
        MenuPage("Models", "models", "registry versions", icon="package"),
        MenuPage("Notifications", "notifications", "messages", icon="bell"),
    ],
    Group.SETUP: [
        MenuPage(
            "Data",
            "data-sources",
            "sources volumes buckets files datasets storage",
            icon="database",
            used_by=_CATALOG_USERS,
            prefixes="/new/data-source/",
        ),
        MenuPage(
            "Templates", "catalog template", icon="layout-template", used_by=_CATALOG_USERS, prefixes="/new/template/"
        ),
        MenuPage(
            "Environments",
            "catalog environment",
            "images containers",
            icon="boxes",
            used_by=_CATALOG_USERS,
            prefixes="/new/environment/",
        ),
        MenuPage("Presets", "catalog preset", "sizes", icon="cpu", used_by=_CATALOG_USERS, prefixes="/new/preset/"),
        MenuPage(
            "Credentials",
            "credentials",
            "secrets keys",
            icon="lock-keyhole",
            used_by=_CATALOG_USERS,
            prefixes="/new/credential/",
        ),
    ],
    Group.CAPACITY: [
        MenuPage("Dashboard", "dashboard", "quotas queue waiting", icon="gauge", prefixes="/attention/ /checklist/"),
        MenuPage(
            "Approvals",
            "approvals",
            "requests approve reject inbox",
            icon="inbox",
            used_by=_holders_of(Permission.APPROVE, Permission.ORGANISE, Permission.REQUEST_QUOTA),
            prefixes="/quota-requests/",
        ),
        MenuPage(
            "What if?",
            "what-ifs",
            "what-if simulate replay try quotas nodes capacity planning",
            open_to=_ORGANISERS,
            icon="git-compare-arrows",
            prefixes="/new/what-if/",
        ),
        MenuPage(
            "Usage", "usage", "reports costs billing chargeback budgets", icon="chart-column", prefixes="/statements/"
        ),
        MenuPage("Storage", "storage", "limits disk space room full largest", icon="hard-drive"),
        MenuPage(
            "Pools",
            "pools",
            "nodes clusters gpus",
            icon="server",
            used_by=lambda principal: _ORGANISERS(principal) or principal.can_everywhere(Permission.VIEW),
            prefixes="/new/pool/ /pool-tests/ /maintenance/ /new/maintenance/ /clusters/ /new/cluster/ /unknown-jobs/",
        ),
        MenuPage(
            "Organisation",
            "organisation",
            "organization departments projects members teams",
            icon="network",
            prefixes="/departments/ /projects/ /new/loan/ /new/department/ /new/project/ /new/member/ /new/roster/",
        ),
    ],
    Group.SCRIPTS: [
        MenuPage("API tokens", "tokens", "keys", icon="key-round", prefixes="/service-accounts/ /new/service-account/"),
        MenuPage("CLI and API", "client", "install sdk python terminal", icon="terminal", prefixes="/reference/"),
        MenuPage(
            "Webhooks",
            "webhooks",
            "events slack",
            open_to=_holders_of(Permission.MANAGE_CATALOG),
            icon="webhook",
            prefixes="/new/webhook/",
        ),
    ],
    Group.ADMINISTRATION: [
        MenuPage("People", "people", "users accounts invitations leaving", open_to=_ADMINISTRATORS, icon="users"),
        MenuPage("Roles", "roles", "permissions rights", icon="id-card", used_by=_ORGANISERS, prefixes="/new/role/"),
        MenuPage("Audit log", "audit", "history", open_to=_holders_of(Permission.READ_AUDIT), icon="scroll-text"),
        MenuPage(
            "Security",
            "security",
            "sso sign-in identity providers passwords allow-list scim provisioning",
            open_to=_ADMINISTRATORS,
            icon="shield",
            prefixes="/providers/ /new/provider/",
        ),
        MenuPage("Outbound calls", "outbound", "internal addresses", open_to=_ADMINISTRATORS, icon="arrow-up-right"),
    ],
}

_OUTSIDE_THE_MENU = [
    Page("New workload", "new-workload", "submit run train job workspace jupyter notebook", open_to=_SUBMITTERS),
    Page("New experiment", "new-experiment", "search sweep hyperparameters", open_to=_SUBMITTERS),
    Page("Compare workloads", "comparison", "runs curves metrics results charts"),
    Page("Today's failures", "workloads", "failed errors crashed", query="state=failed&dated_by=ended&since=today"),
    Page("Waiting longest", "workloads", "queued pending", query="state=queued&sort=-waited"),
    Page("Your account", "account", "profile password second factor"),
    Page(
        "Notification preferences", "notification-preferences", "settings email slack notify alerts success succeeded"
    ),
    Page("API reference", "reference", "openapi swagger routes"),
    Page("Needs attention", "attention", "problems warnings"),
    Page("Maintenance", "maintenance", "windows drain nodes"),
    Page("Ask for more quota", "new-quota-request", "request gpus", open_to=_holders_of(Permission.REQUEST_QUOTA)),
    Page("Import a roster", "new-roster", "class students course csv", open_to=_MEMBER_MANAGERS),
    Page("Add a member", "new-member", "invite person user grant role", open_to=_MEMBER_MANAGERS),
    Page("Service accounts", "service-accounts", "automation robots", open_to=_MEMBER_MANAGERS),
    Page("New project", "new-branch project", open_to=_ORGANISERS),
    Page("New department", "new-branch department", open_to=_ORGANISERS),
    Page("New pool", "new-pool", open_to=_ADMINISTRATORS),
    Page("Monthly statements", "statements", "bills invoices chargeback grants"),
    Page("Waste", "waste", "idle lost preempted failed unused efficiency"),
    Page("Demand and supply", "demand", "waits queue capacity planning purchase buy more gpus"),
    Page("Prices", "prices", "currency costs corrections", open_to=_ADMINISTRATORS),
    Page("Unknown Jobs", "unknown-jobs", "kubernetes", open_to=_ADMINISTRATORS),
    Page("Setup checklist", "checklist", "getting started", open_to=_ADMINISTRATORS),
]

PAGES: list[Page] = [*(page for pages in MENU.values() for page in pages), *_OUTSIDE_THE_MENU]
