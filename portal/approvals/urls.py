"""The work queue's routes: `api` is mounted under /api/v1/, and `pages` at the root."""

from django.urls import path

from portal.approvals import api as api_views
from portal.approvals import views

api = [
    path("approvals/approve/", api_views.ApproveView.as_view()),
    path("approvals/reject/", api_views.RejectView.as_view()),
]
pages = [
    path("approvals/", views.work_queue, name="approvals"),
    path("approvals/decide/", views.decide, name="approvals-decide"),
    path("approvals/<key>/forecast/", views.forecast, name="approval-forecast"),
]
