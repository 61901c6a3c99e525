"""The routes of the client's page and its wheel."""

from django.urls import path, re_path

from portal.client import views

pages = [
    path("cli/", views.client_instructions, name="client"),
    re_path(r"^cli/(?P<name>[^/]+\.whl)$", views.download_wheel, name="client-wheel"),
]
