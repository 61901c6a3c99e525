"""The API of the search box."""

from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import filter_parameters, spec_parameters
from core.http.serializers import unpaged_response, unpaged_schema
from portal.search.finders import ResultKind, SearchQuery, SearchResult, search
from tenants.auth.callers import principal_of


class SearchResultSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField(help_text=f"One of {', '.join(ResultKind)}.")
    id = serializers.CharField(help_text="The id or the name that its own routes take. For a page, its path.")
    name = serializers.CharField()
    detail = serializers.CharField(help_text="Its title, or whose it is.")
    state = serializers.CharField(help_text="Such as running or archived. Empty if it has none.")
    url = serializers.SerializerMethodField(help_text="The address of its page.")

    def get_url(self, result: SearchResult) -> str:
        return settings.PUBLIC_URL + result.url


class SearchView(BaseAPIView):
    """Finds pages, projects, departments, pools, people, workloads, experiments and models that the caller may see."""

    @extend_schema(
        summary="Search by name or id",
        parameters=[spec_parameters(SearchQuery)],
        responses=unpaged_schema(SearchResultSerializer),
    )
    def get(self, request: Request) -> Response:
        query = SearchQuery.parse(filter_parameters(request))
        results = search(principal_of(request), query.q, query.kind, query.per_kind)
        return unpaged_response(SearchResultSerializer, results)
