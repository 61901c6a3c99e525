from django.urls import path, re_path

from portal.dashboard import api as dashboard
from portal.dashboard import prices_page, usage_page
from workloads.api.corrections import Corrections

_ID = "(?P<pk>[0-9]{1,18})"

api = [
    path("usage/report/", dashboard.UsageReport.as_view()),
    path("usage/report/export/", dashboard.UsageExport.as_view()),
    path("price-corrections/", Corrections.as_view({"get": "list", "post": "create"})),
    re_path(f"^price-corrections/{_ID}/$", Corrections.as_view({"get": "retrieve"})),
]
pages = [
    path("usage/", usage_page.usage_page),
    path("usage/export/", usage_page.usage_export),
    path("usage/prices/", prices_page.prices_page),
    re_path(f"^usage/prices/{_ID}/cancel/$", prices_page.cancel_scheduled_price),
    path("usage/corrections/new/", prices_page.new_correction),
    re_path(f"^usage/corrections/{_ID}/$", prices_page.correction_page),
]
