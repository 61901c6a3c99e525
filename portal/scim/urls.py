"""The routes of SCIM, which `portal.urls` includes."""

from django.urls import path, re_path

from core.http.routes import NAME
from portal.scim import views
from portal.scim.api import ScimStatusView, ScimTokenView

api = [
    path("providers/<str:name>/scim/", ScimStatusView.as_view()),
    path("providers/<str:name>/scim-token/", ScimTokenView.as_view()),
]
pages = [
    re_path(r"^scim(?:/(?P<path>[\s\S]*))?$", views.serve_scim),
    re_path(f"^providers/{NAME}/scim/$", views.scim_settings, name="provider-scim"),
    re_path(f"^providers/{NAME}/scim/(?P<action>create|rotate|revoke)/$", views.act_on_token, name="scim-token-action"),
]
