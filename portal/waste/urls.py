"""The routes of waste and demand: `api` is mounted under /api/v1/, and `pages` at the root."""

from django.urls import path

from portal.waste import api as api_views
from portal.waste import views

api = [
    path("usage/waste/", api_views.WasteView.as_view()),
    path("usage/waste/export/", api_views.WasteExportView.as_view()),
    path("usage/demand/", api_views.DemandView.as_view()),
    path("usage/demand/export/", api_views.DemandExportView.as_view()),
    path("usage/demand/waits/export/", api_views.WaitsExportView.as_view()),
]
pages = [
    path("usage/waste/", views.waste, name="waste"),
    path("usage/waste/export/", views.export_waste, name="waste-export"),
    path("usage/demand/", views.demand, name="demand"),
    path("usage/demand/export/", views.export_demand, name="demand-export"),
    path("usage/demand/waits/export/", views.export_waits, name="waits-export"),
    path("usage/demand/what-if/", views.try_more_gpus, name="demand-what-if"),
]
