"""The routes under /api/v1/."""

from django.urls import path

from events import urls as events
from experiments import urls as experiments
from portal.approvals import urls as approvals
from portal.dashboard import urls as dashboard
from portal.live.views import ChangesView
from portal.offboarding import urls as offboarding
from portal.openapi import urls as openapi
from portal.pooltest import urls as pool_tests
from portal.scim import urls as scim
from portal.search import urls as search
from portal.simulator.api import HistoryJobsView, HistoryNodesView, HistorySiteView
from portal.sitefile.api import SiteCheckView, SiteFilesView, SiteFileView
from portal.storage import urls as storage
from portal.waste import urls as waste
from portal.whatif import urls as what_ifs
from quotas import urls as quotas
from tenants import urls as tenants
from workloads import urls as workloads

urlpatterns = [
    *workloads.api,
    *experiments.api,
    *quotas.api,
    *tenants.api,
    *events.api,
    *dashboard.api,
    *waste.api,
    *storage.api,
    *approvals.api,
    *offboarding.api,
    *scim.api,
    *what_ifs.api,
    *pool_tests.api,
    *search.api,
    path("changes/", ChangesView.as_view()),
    path("history/site/", HistorySiteView.as_view()),
    path("history/nodes/", HistoryNodesView.as_view()),
    path("history/jobs/", HistoryJobsView.as_view()),
    path("site/", SiteFileView.as_view()),
    path("site/files/", SiteFilesView.as_view()),
    path("site/check/", SiteCheckView.as_view()),
    *openapi.api,
]
