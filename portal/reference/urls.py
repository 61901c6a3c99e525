from django.urls import URLPattern, path

from portal.reference.pages import contents, object_page, operation_page

pages: list[URLPattern] = [
    path("reference/", contents),
    path("reference/<key>/", operation_page),
    path("reference/objects/<name>/", object_page),
]
