"""The context processor for the layout: the menu, and the notices at the top of every page."""

from functools import partial
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.utils.functional import SimpleLazyObject

from core.db.shared_reads import shared_read
from portal.demo.history import has_example_history
from portal.views.menu import build_menu
from quotas.models import Cluster, Pool
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from turnwell.watch_protocol import WATCH_HEADER
from workloads.selectors.maintenance_notices import notices_for


def navigation(request: HttpRequest) -> dict[str, Any]:
    context = {"demo": settings.DEMO, "local_backend": settings.LOCAL_BACKEND, "public_url": settings.PUBLIC_URL}
    if not request.user.is_authenticated:
        return context
    principal = principal_of(request)
    # A fragment has no layout, so these are read only once a template uses them. A live page's refresh shows no menu.
    return context | {
        "principal": principal,
        "menu": []
        if WATCH_HEADER in request.headers
        else SimpleLazyObject(partial(build_menu, principal, request.path)),
        "may_submit": principal.can_somewhere(Permission.SUBMIT),
        "notices": SimpleLazyObject(partial(notices_for, principal)),
        "cluster_errors": SimpleLazyObject(partial(_cluster_errors, principal)),
        "has_examples": settings.DEMO and has_example_history(),
    }


def _cluster_errors(principal: Principal) -> list[str]:
    clusters = shared_read("clusters", lambda: list(Cluster.objects.all()))
    unavailable = [cluster for cluster in clusters if cluster.unavailable_reason]
    if not unavailable:
        return []
    visible_ids = set(Pool.objects.visible_to(principal).in_use().values_list("cluster", flat=True))
    return [cluster.unavailable_reason for cluster in unavailable if cluster.pk in visible_ids]
