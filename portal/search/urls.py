"""The routes of the search, which `portal.urls` includes."""

from django.urls import path

from portal.search import views
from portal.search.api import SearchView

api = [path("search/", SearchView.as_view())]
pages = [
    path("search/", views.search_page, name="search"),
    path("search/suggestions/", views.suggestions, name="search-suggestions"),
]
