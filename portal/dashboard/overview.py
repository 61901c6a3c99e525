"""The views of the quota dashboard: for each pool who waits and its quotas, below what needs attention."""

from functools import partial
from itertools import groupby, islice
from typing import NamedTuple

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from core.db.shared_reads import shared_read
from core.http.pagination import numbered_page
from portal.dashboard.attention import AttentionFinder, AttentionItem
from portal.dashboard.checklist import checklist_progress
from portal.dashboard.quota_form import QuotaForm
from portal.dashboard.quota_table import build_quota_table, matching_branches, scope_ids_under, top_levels
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import ScopedSpec
from workloads.accounting.guaranteed_waits import WAITS_PERIOD
from workloads.selectors.usage import usage_for, with_waiters

MAX_ROWS = 100  # over all the pools on the page
MIN_ROWS_PER_POOL = 15
MAX_WAITERS = 10  # over all the pools on the page
MIN_WAITERS_PER_POOL = 5
MAX_ITEMS = 6
MAX_ITEMS_PER_KIND = 2


class _Filters(NamedTuple):
    within: Scope  # the department in the query, or the site
    visible_pools: list[Pool]
    selected_pools: list[Pool]


def dashboard(request: HttpRequest) -> HttpResponse:
    form = QuotaForm(request) if request.GET.get("edit") else None
    if form:
        response = form.save()
        if response:
            return response

    principal = principal_of(request)
    key = "filters", principal.scoped_permissions, request.GET.get("department"), request.GET.get("pool")
    within, visible_pools, selected_pools = shared_read(key, partial(_parse_filters, request))
    if form and form.pool not in selected_pools:
        selected_pools = [*selected_pools, form.pool]
    usages = usage_for(principal, selected_pools, with_waits=True)
    search_text = request.GET.get("q", "").strip().lower()
    is_filtered = bool(search_text or within.parent_id)
    project_ids = scope_ids_under(usages, within, search_text) if is_filtered else None
    waiters_per_pool = max(MIN_WAITERS_PER_POOL, MAX_WAITERS // max(1, len(selected_pools)))
    usages = with_waiters(principal, usages, limit=waiters_per_pool, project_ids=project_ids)
    rows_per_pool = max(MIN_ROWS_PER_POOL, MAX_ROWS // max(1, len(selected_pools)))
    tables = []
    pagination = {}
    for usage in usages:
        matches = matching_branches(usage, within, search_text)
        listed = matches if search_text else top_levels(matches, rows_per_pool)
        pagination = numbered_page(request, listed, rows_per_pool)
        branches = list(pagination["rows"])
        if form and form.pool == usage.pool:  # the edited row is shown whatever the filters say
            branches += [branch for branch in usage.branches if branch.scope == form.scope and branch not in branches]
        if branches or not is_filtered:
            tables.append(build_quota_table(principal, usage, branches, is_partial=len(branches) < len(matches)))

    items = AttentionFinder(principal, usages, within).find_items()
    context = {
        "within": within,
        "ancestors": Scope.objects.filter(pk__in=within.lineage[1:-1]).in_tree_order(),
        "pool_names": [pool.name for pool in visible_pools],
        "tables": tables,
        "waits_period": WAITS_PERIOD,
        "items": _shortlist(items),
        "item_count": len(items),
        "checklist": checklist_progress(principal),
        "may_replay": principal.can_somewhere(Permission.ORGANISE),
        "may_ask": principal.can_somewhere(Permission.REQUEST_QUOTA) and not principal.is_administrator,
        "form": form,
    }
    if len(selected_pools) == 1:
        context |= pagination
    return render(request, "portal/dashboard.html", context, status=form.status if form and form.errors else 200)


@require_POST
def preview_quota(request: HttpRequest) -> HttpResponse:
    form = QuotaForm(request)
    form.run_preview()
    return render(request, "portal/quota_preview.html", {"form": form})


def attention_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    filters = _parse_filters(request)
    items = AttentionFinder(principal, usage_for(principal, filters.selected_pools), filters.within).find_items()
    return render(request, "portal/attention.html", {"items": items, "within": filters.within})


def _parse_filters(request: HttpRequest) -> _Filters:
    principal = principal_of(request)
    within = resolve_scope(principal, ScopedSpec.parse({"department": request.GET.get("department") or None}))
    pools = Pool.objects.visible_to(principal).in_use().select_related("cluster")
    visible_pools = sorted(pools, key=lambda pool: pool.pk)
    pool_name = request.GET.get("pool")
    selected_pools = [pools.fetch(pool_name)] if pool_name else list(visible_pools)
    return _Filters(within, visible_pools, selected_pools)


def _shortlist(items: list[AttentionItem]) -> list[AttentionItem]:
    """If not all items fit, keeps a few of each kind, so that many of one kind do not hide the others."""
    if len(items) <= MAX_ITEMS:
        return items
    shortlist: list[AttentionItem] = []
    for _, items_of_kind in groupby(items, key=lambda item: item.kind):
        shortlist += islice(items_of_kind, MAX_ITEMS_PER_KIND)
    return shortlist[:MAX_ITEMS]
