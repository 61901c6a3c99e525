"""The routes of what-ifs: `api` is mounted under /api/v1/, and `pages` at the root."""

from django.urls import path, re_path
from rest_framework.routers import SimpleRouter

from core.http.routes import ID
from portal.whatif import views
from portal.whatif.api import WhatIfViewSet

_router = SimpleRouter()
_router.register("what-ifs", WhatIfViewSet, basename="api-what-ifs")

api = _router.urls
pages = [
    path("what-if/", views.what_if_list, name="what-ifs"),
    path("new/what-if/", views.new_what_if, name="new-what-if"),
    path("new/what-if/from-editor/", views.from_quota_editor, name="what-if-from-editor"),
    re_path(f"^what-if/{ID}/$", views.what_if_detail, name="what-if"),
    re_path(f"^what-if/{ID}/apply/$", views.apply_change, name="what-if-apply"),
    re_path(f"^what-if/{ID}/request/$", views.request_change, name="what-if-request"),
    re_path(f"^what-if/{ID}/cancel/$", views.cancel, name="what-if-cancel"),
    re_path(f"^what-if/{ID}/delete/$", views.delete, name="what-if-delete"),
]
