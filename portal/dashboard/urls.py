from django.urls import path

from portal.dashboard import api as dashboard
from portal.dashboard import usage_page

api = [
    path("usage/report/", dashboard.UsageReport.as_view()),
    path("usage/report/export/", dashboard.UsageExport.as_view()),
]
pages = [
    path("usage/", usage_page.usage_page),
    path("usage/export/", usage_page.usage_export),
]
