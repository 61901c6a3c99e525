from django.urls import URLPattern, path

from portal.openapi.pages import contents, object_page, operation_page

pages: list[URLPattern] = [
    path("reference/", contents, name="reference"),
    path("reference/<key>/", operation_page, name="reference-operation"),
    path("reference/objects/<name>/", object_page, name="reference-object"),
]
