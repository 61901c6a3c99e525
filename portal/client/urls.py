from django.urls import path, re_path

from portal.client import page

pages = [
    path("cli/", page.client_page, name="client"),
    re_path(r"^cli/(?P<name>[^/]+\.whl)$", page.download, name="client-wheel"),
]
