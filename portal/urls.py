"""All routes. Each app lists its own in its `urls.py`.

A page that creates something is under /new/, because /projects/new/ could be a project that is named "new".
"""

from django.urls import include, path

from events import urls as events
from experiments import urls as experiments
from portal.approvals import urls as approvals
from portal.client import urls as client
from portal.dashboard import urls as dashboard
from portal.live.views import changes
from portal.offboarding import urls as offboarding
from portal.openapi import urls as openapi
from portal.pooltest import urls as pool_tests
from portal.scim import urls as scim
from portal.search import urls as search
from portal.storage import urls as storage
from portal.waste import urls as waste
from portal.whatif import urls as what_ifs
from quotas import urls as quotas
from tenants import urls as tenants
from workloads import urls as workloads

handler400 = "portal.views.errors.bad_request"
handler404 = "portal.views.errors.not_found"
handler500 = "portal.views.errors.server_error"

urlpatterns = [
    path("api/v1/", include("portal.api.urls")),
    path("api/agent/", include("experiments.api.agent")),
    path("api/agent/", include("workloads.api.agent")),
    path("api/", include("experiments.mlflow.urls")),
    path("changes/", changes, name="changes"),
    *workloads.pages,
    *dashboard.pages,
    *waste.pages,
    *storage.pages,
    *approvals.pages,
    *experiments.pages,
    *quotas.pages,
    *tenants.pages,
    *events.pages,
    *offboarding.pages,
    *scim.pages,
    *what_ifs.pages,
    *pool_tests.pages,
    *search.pages,
    *client.pages,
    *openapi.pages,
]
