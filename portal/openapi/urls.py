"""The routes of the reference and of the schemas."""

from django.urls import path, re_path

from portal.openapi import views

pages = [path("reference/", views.reference, name="reference")]
api = [
    path("schema/", views.DocumentView.as_view(), name="api-schema"),
    re_path(r"^schemas/(?P<kind>site|workload|experiment)\.json$", views.FileSchemaView.as_view()),
]
