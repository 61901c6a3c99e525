from django.urls import path, re_path

from core.http.routes import ID
from portal.dashboard import api as dashboard
from portal.dashboard import checklist, home, page, prices_page, usage_page
from workloads.api.corrections import CorrectionViewSet

api = [
    path("attention/", dashboard.NeedsAttention.as_view()),
    path("available/", dashboard.Available.as_view()),
    path("checklist/", dashboard.Checklist.as_view()),
    path("pool-suggestions/", dashboard.PoolSuggestions.as_view()),
    path("pools/<str:name>/map/", dashboard.PoolMap.as_view()),
    path("usage/report/", dashboard.UsageReport.as_view()),
    path("usage/report/export/", dashboard.UsageExport.as_view()),
    path("price-corrections/", CorrectionViewSet.as_view({"get": "list", "post": "create"})),
    re_path(f"^price-corrections/{ID}/$", CorrectionViewSet.as_view({"get": "retrieve"})),
]
pages = [
    path("", home.front_page, name="front-page"),
    path("home/", home.home, name="home"),
    path("dashboard/", page.dashboard, name="dashboard"),
    path("dashboard/preview/", page.preview_quota, name="quota-preview"),
    path("attention/", page.attention_page, name="attention"),
    path("checklist/", checklist.checklist_page, name="checklist"),
    path("usage/", usage_page.usage_page, name="usage"),
    path("usage/export/", usage_page.usage_export, name="usage-export"),
    path("usage/prices/", prices_page.prices_page, name="prices"),
    re_path(f"^usage/prices/{ID}/cancel/$", prices_page.cancel_scheduled_price, name="price-cancel"),
    path("usage/corrections/new/", prices_page.new_correction, name="new-correction"),
    re_path(f"^usage/corrections/{ID}/$", prices_page.correction_page, name="correction"),
]
