"""The app's routes: `api` is served under /api/v1/, and `pages` at the top."""

from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from core.http.routes import BRANCH, ID, NAME
from quotas.api import sitewide
from quotas.api.branches import DepartmentViewSet, ProjectViewSet
from quotas.api.clusters import ClusterViewSet
from quotas.api.loans import LoanViewSet
from quotas.api.nodes import NodeViewSet
from quotas.api.pools import PoolViewSet
from quotas.api.prices import PoolPriceViewSet
from quotas.api.requests import QuotaRequestViewSet
from quotas.api.temporary import TemporaryQuotaViewSet
from quotas.api.unmanaged_pods import UnmanagedPodsView
from quotas.views import branches, clusters, loans, pools, renaming, requests, temporary

_RENAMABLE = "(?P<kind>department|project|pool)"

_router = SimpleRouter()
_router.register("departments", DepartmentViewSet, basename="api-departments")
_router.register("projects", ProjectViewSet, basename="api-projects")
_router.register("pools", PoolViewSet, basename="api-pools")
_router.register("nodes", NodeViewSet, basename="api-nodes")
_router.register("clusters", ClusterViewSet, basename="api-clusters")
_router.register("quota-requests", QuotaRequestViewSet, basename="api-quota-requests")
_router.register("loans", LoanViewSet, basename="api-loans")

api = [
    *_router.urls,
    path("unmanaged-pods/", UnmanagedPodsView.as_view()),
    path("policy/", sitewide.SitePolicyView.as_view()),
    path("prices/", sitewide.PricesView.as_view()),
    path("prices/history/", PoolPriceViewSet.as_view({"get": "list"})),
    re_path(f"^prices/history/{ID}/$", PoolPriceViewSet.as_view({"get": "retrieve", "delete": "destroy"})),
    path("temporary-quotas/", TemporaryQuotaViewSet.as_view({"get": "list", "post": "create"})),
    re_path(f"^temporary-quotas/{ID}/$", TemporaryQuotaViewSet.as_view({"get": "retrieve"})),
    re_path(f"^temporary-quotas/{ID}/end/$", TemporaryQuotaViewSet.as_view({"post": "end"})),
]
pages = [
    re_path(f"^{BRANCH}s/{NAME}/edit/$", branches.edit_branch, name="branch-edit"),
    re_path(f"^{_RENAMABLE}s/{NAME}/rename/$", renaming.rename_view, name="rename"),
    re_path(f"^{_RENAMABLE}s/{NAME}/delete/$", renaming.delete_view, name="delete"),
    path("pools/", pools.pool_list, name="pools"),
    path("pools/<name>/edit/", pools.edit_pool, name="pool-edit"),
    path("pool-suggestions/", pools.accept_suggestions, name="pool-suggestions"),
    path("new/cluster/", clusters.edit_cluster, name="new-cluster"),
    path("clusters/<name>/edit/", clusters.edit_cluster, name="cluster-edit"),
    re_path(f"^new/{BRANCH}/$", branches.edit_branch, name="new-branch"),
    path("new/pool/", pools.edit_pool, name="new-pool"),
    path("new/quota-request/", requests.new_request, name="new-quota-request"),
    re_path(f"^quota-requests/{ID}/$", requests.request_detail, name="quota-request"),
    re_path(
        f"^quota-requests/{ID}/(?P<action>approve|reject|cancel)/$",
        requests.decide_or_cancel_request,
        name="quota-request-action",
    ),
    path("new/temporary-quota/", temporary.new_temporary_quota, name="new-temporary-quota"),
    re_path(f"^temporary-quotas/{ID}/end/$", temporary.end_temporary_quota_view, name="temporary-quota-end"),
    path("new/loan/", loans.new_loan, name="new-loan"),
    re_path(f"^loans/{ID}/end/$", loans.end_loan_view, name="loan-end"),
]
