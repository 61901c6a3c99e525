"""The routes of the storage report, which `portal.urls` includes."""

from django.urls import path

from portal.storage import views
from portal.storage.api import StorageView

api = [path("storage/", StorageView.as_view())]
pages = [path("storage/", views.storage_page, name="storage")]
