"""The routes under /api/v1/."""

from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from events import urls as events
from experiments.api import experiments, registry, results, runs
from portal.conventions import with_conventions
from portal.dashboard import api as dashboard
from portal.dashboard import urls as dashboard_urls
from portal.history import HistoryJobs, HistorySite
from portal.leaving import urls as leaving
from portal.reference import api as reference
from portal.site_api import Site
from quotas import urls as quota_urls
from quotas.api import sitewide
from quotas.api import views as quotas
from quotas.api.loans import Loans
from quotas.api.requests import QuotaRequests
from tenants import urls as tenants
from tenants.api import audit
from workloads.api import adoption, approvals, catalog, data, maintenance, outputs, unknown_jobs, workloads

router = SimpleRouter()
for prefix, views in {
    "workloads": workloads.Workloads,
    "approvals": approvals.Approvals,
    "experiments": experiments.Experiments,
    "checkpoints": results.Checkpoints,
    "runs": runs.Runs,
    "models": registry.Models,
    "environments": catalog.Environments,
    "presets": catalog.Presets,
    "templates": catalog.Templates,
    "data-sources": data.DataSources,
    "credentials": data.Credentials,
    "departments": quotas.Departments,
    "projects": quotas.Projects,
    "pools": quotas.Pools,
    "quota-requests": QuotaRequests,
    "loans": Loans,
    "maintenance": maintenance.Maintenance,
    "unknown-jobs": unknown_jobs.UnknownJobs,
    "nodes": quotas.Nodes,
    "clusters": quotas.Clusters,
    "audit": audit.Audit,
}.items():
    router.register(prefix, views, basename=f"api-{prefix}")

_routes = [
    *router.urls,
    *events.api,
    *tenants.api,
    *quota_urls.api,
    *dashboard_urls.api,
    *leaving.api,
    path("workloads/<str:id>/metrics/", results.Metrics.as_view()),
    path("workloads/<str:id>/curve/", results.MetricCurve.as_view()),
    path("workloads/<str:id>/outputs/", outputs.Outputs.as_view()),
    path("workloads/<str:id>/outputs/download/", outputs.OutputsArchive.as_view()),
    path("workloads/<str:id>/outputs/file/", outputs.OutputContent.as_view()),
    path("code/", workloads.Code.as_view()),
    path("projects/<str:name>/kubeconfig/", workloads.Kubeconfig.as_view()),
    path("projects/<str:name>/namespace/", adoption.Namespace.as_view()),
    re_path(
        "^projects/(?P<name>[^/]+)/namespace/policies/(?P<policy>network|pod-security)/$",
        adoption.NamespacePolicy.as_view(),
    ),
    path("unmanaged-pods/", quotas.UnmanagedPods.as_view()),
    path("budgets/", workloads.Budgets.as_view()),
    path("usage/", workloads.Usage.as_view()),
    path("policy/", sitewide.SitePolicy.as_view()),
    path("attention/", dashboard.NeedsAttention.as_view()),
    path("available/", dashboard.Available.as_view()),
    path("checklist/", dashboard.Checklist.as_view()),
    path("pool-suggestions/", dashboard.PoolSuggestions.as_view()),
    path("pools/<str:name>/map/", dashboard.PoolMap.as_view()),
    path("history/site/", HistorySite.as_view()),
    path("history/jobs/", HistoryJobs.as_view()),
    path("site/", Site.as_view()),
    path("schema/", reference.Document.as_view()),
    re_path(r"^schemas/(?P<kind>site|workload|experiment)\.json$", reference.FileSchema.as_view()),
]
urlpatterns = with_conventions(_routes)
