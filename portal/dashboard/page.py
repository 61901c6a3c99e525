"""The quota dashboard: for each pool, the tree of departments and projects."""

from collections import Counter
from dataclasses import dataclass
from itertools import accumulate, groupby, islice

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.views.decorators.http import require_POST

from core.http.pagination import numbered_page
from portal.dashboard.attention import Attention
from portal.dashboard.checklist import checklist_to_show
from portal.dashboard.quota_form import QuotaForm
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services.scopes import resolve_scope
from tenants.specs.accounts import ScopedSpec
from workloads.selectors.usage import BranchUsage, PoolUsage, usage_for

ROWS = 100  # on the page, over all its pools
MIN_ROWS = 15  # for each
ITEMS = 6


@dataclass(frozen=True)
class Tree:
    usage: PoolUsage
    rows: list[tuple[BranchUsage, bool]]  # each with whether the reader may change its quota
    scale: int
    indent: int  # the depth of its first level
    is_partial: bool


def dashboard(request: HttpRequest) -> HttpResponse:
    form = QuotaForm(request) if request.GET.get("edit") else None
    if form and (saved := form.save()):
        return saved
    principal = principal_of(request)
    within, pools, chosen = _chosen(request)
    chosen += [form.pool] if form and form.pool not in chosen else []
    usages = usage_for(principal, chosen)
    text, room = request.GET.get("q", "").strip().lower(), max(MIN_ROWS, ROWS // max(1, len(chosen)))
    trees, page = [], {}
    for usage in usages:
        found = _found(usage, within, text)
        page = numbered_page(request, _top_levels(found, room) if not text else found, room)
        rows = page["rows"] + [
            each for each in usage.branches if form and form.is_for(each.scope, usage.pool) and each not in page["rows"]
        ]
        if rows or not (text or within.parent_id):
            trees.append(_tree(principal, usage, rows, is_partial=len(rows) < len(found)))
    items = Attention(principal, usages, within).items()
    # A few of each kind, so that a crowd of one hides no other.
    firsts = [item for _, alike in groupby(items, lambda item: item.kind) for item in islice(alike, 2)]
    context = (page if len(chosen) == 1 else {}) | {
        "within": within,
        "above": Scope.objects.filter(pk__in=within.lineage[1:-1]).in_tree_order(),
        "pool_names": [pool.name for pool in pools],
        "trees": trees,
        "items": items if len(items) <= ITEMS else firsts[:ITEMS],
        "item_count": len(items),
        "checklist": checklist_to_show(principal),
        "form": form,
    }
    return render(request, "portal/dashboard.html", context, status=form.status if form and form.errors else 200)


@require_POST
def preview_quota(request: HttpRequest) -> HttpResponse:
    return render(request, "portal/quota_preview.html", {"form": QuotaForm(request).previewed()})


def attention_page(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    within, _, chosen = _chosen(request)
    items = Attention(principal, usage_for(principal, chosen), within).items()
    return render(request, "portal/attention.html", {"items": items, "within": within})


def _chosen(request: HttpRequest) -> tuple[Scope, list[Pool], list[Pool]]:
    """The branch, the pools that the reader sees, and those of them that are asked for."""
    principal = principal_of(request)
    within = resolve_scope(principal, ScopedSpec.parse({"department": request.GET.get("department") or None}))
    pools = Pool.objects.visible_to(principal).in_use().select_related("cluster").order_by("pk")
    return within, list(pools), [pools.fetch(name)] if (name := request.GET.get("pool")) else list(pools)


def _found(usage: PoolUsage, within: Scope, text: str) -> list[BranchUsage]:
    inside = (each for each in usage.branches if each.scope.path.startswith(within.path))
    return [each for each in inside if not text or text in f"{each.scope.name} {each.scope.title}".lower()]


def _top_levels(branches: list[BranchUsage], room: int) -> list[BranchUsage]:
    """As many whole levels as there is room for, and always one at which there is a choice."""
    counts = sorted(Counter(each.scope.depth for each in branches).items())
    deepest, before = 0, 1
    for (depth, count), total in zip(counts, accumulate(count for _, count in counts), strict=True):
        if total > room and before > 1:
            break
        deepest, before = depth, count
    return [each for each in branches if each.scope.depth <= deepest]


def _tree(principal: Principal, usage: PoolUsage, rows: list[BranchUsage], *, is_partial: bool) -> Tree:
    reach = max((max(each.in_effect, each.used + each.queued, each.limit or 0) for each in rows), default=0)
    return Tree(
        usage,
        [(each, principal.can_above(Permission.ORGANISE, each.scope)) for each in rows],
        scale=max(1, min(reach, usage.capacity), *(each.used for each in rows)),
        indent=min((each.scope.depth for each in rows), default=0),
        is_partial=is_partial,
    )
