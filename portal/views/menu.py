"""One person's menu: its groups in their order, the entry of the current page, and the counts of what waits."""

from dataclasses import dataclass

from django.urls import reverse

from events.models import Notification
from portal.dashboard.home import starts_at_home
from portal.views.pages import MENU, Group, MenuPage
from quotas.models import QuotaRequest
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from workloads.models import Workload

_RESEARCHERS_ORDER = Group.WORK, Group.SETUP, Group.CAPACITY, Group.SCRIPTS, Group.ADMINISTRATION
_OVERSEERS_ORDER = Group.CAPACITY, Group.WORK, Group.ADMINISTRATION, Group.SETUP, Group.SCRIPTS
# Those who organise may use every page, but seldom need these.
_FOLDED_FOR_ORGANISERS = Group.SETUP, Group.SCRIPTS


@dataclass(frozen=True)
class MenuLink:
    page: MenuPage
    url: str
    is_current: bool
    count: int


@dataclass(frozen=True)
class MenuGroup:
    name: Group
    links: list[MenuLink]
    is_open: bool


def build_menu(principal: Principal, path: str) -> list[MenuGroup]:
    is_researcher = starts_at_home(principal)
    if path == reverse("front-page"):
        path = reverse("home" if is_researcher else "dashboard")
    folded = _FOLDED_FOR_ORGANISERS if principal.can_somewhere(Permission.ORGANISE) else ()
    groups = []
    for name in _RESEARCHERS_ORDER if is_researcher else _OVERSEERS_ORDER:
        pages = [page for page in MENU[name] if page.open_to(principal) and page.used_by(principal)]
        links = [_build_link(principal, page, path) for page in pages]
        if links:
            groups.append(MenuGroup(name, links, is_open=name not in folded or any(link.is_current for link in links)))
    return groups


def _build_link(principal: Principal, page: MenuPage, path: str) -> MenuLink:
    url = page.url
    is_current = path.startswith((url, *page.prefixes.split()))
    return MenuLink(page, url, is_current, _count_waiting(principal, page))


def _count_waiting(principal: Principal, page: MenuPage) -> int:
    if page.route == "notifications":
        return Notification.objects.visible_to(principal).unread().count()
    if page.route == "approvals":
        workloads = Workload.objects.visible_to(principal).awaiting(principal)
        return workloads.count() + QuotaRequest.objects.awaiting(principal).count()
    return 0
