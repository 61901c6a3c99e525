"""The dashboard's routes: `api` is mounted under /api/v1/, and `pages` at the root."""

from django.urls import path, re_path

from core.http.routes import ID
from portal.dashboard import api as api_views
from portal.dashboard import checklist, home, overview, prices, report_api, statement_api, statements, usage
from workloads.api.corrections import CorrectionViewSet

api = [
    path("attention/", api_views.AttentionView.as_view()),
    path("available/", api_views.AvailableView.as_view()),
    path("checklist/", api_views.ChecklistView.as_view()),
    path("pool-suggestions/", api_views.PoolSuggestionsView.as_view()),
    path("pools/<str:name>/map/", api_views.PoolMapView.as_view()),
    path("usage/report/", report_api.UsageReportView.as_view()),
    path("usage/report/export/", report_api.UsageExportView.as_view()),
    path("statements/", statement_api.StatementListView.as_view()),
    path("statements/<str:name>/", statement_api.StatementView.as_view()),
    path("statements/<str:name>/export/", statement_api.StatementExportView.as_view()),
    path("statements/<str:name>/email/", statement_api.SubscriptionView.as_view()),
    path("price-corrections/", CorrectionViewSet.as_view({"get": "list", "post": "create"})),
    re_path(f"^price-corrections/{ID}/$", CorrectionViewSet.as_view({"get": "retrieve"})),
]
pages = [
    path("", home.front_page, name="front-page"),
    path("home/", home.home, name="home"),
    path("dashboard/", overview.dashboard, name="dashboard"),
    path("dashboard/preview/", overview.preview_quota, name="quota-preview"),
    path("attention/", overview.attention_list, name="attention"),
    path("checklist/", checklist.checklist, name="checklist"),
    path("usage/", usage.usage_report, name="usage"),
    path("usage/export/", usage.export_usage, name="usage-export"),
    path("statements/", statements.statement_list, name="statements"),
    path("statements/<str:name>/", statements.statement_detail, name="statement"),
    path("statements/<str:name>/export/", statements.export_statement, name="statement-export"),
    path("statements/<str:name>/email/", statements.change_subscription, name="statement-email"),
    path("usage/prices/", prices.edit_prices, name="prices"),
    re_path(f"^usage/prices/{ID}/cancel/$", prices.cancel_scheduled_price, name="price-cancel"),
    path("usage/corrections/new/", prices.new_correction, name="new-correction"),
    re_path(f"^usage/corrections/{ID}/$", prices.correction_detail, name="correction"),
]
