"""The API that lists GPU pods which Turnwell has not started."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import spec_parameters
from core.http.serializers import GpusField, unpaged_response, unpaged_schema
from quotas.selectors.unmanaged_pods import UnmanagedPod, visible_unmanaged_pods
from tenants.api.filters import SummaryQuery
from tenants.auth.callers import principal_of


class UnmanagedPodSerializer(serializers.Serializer[UnmanagedPod]):
    name = serializers.CharField()
    project = serializers.CharField(source="project.name")
    namespace = serializers.CharField(source="project.namespace")
    pool = serializers.CharField(source="pool.name")
    node = serializers.CharField()
    gpus = GpusField()


class UnmanagedPodsView(BaseAPIView):
    """GPU pods that others have started in projects' bound namespaces."""

    @extend_schema(
        summary="List unmanaged pods",
        responses=unpaged_schema(UnmanagedPodSerializer),
        parameters=[spec_parameters(SummaryQuery)],
    )
    def get(self, request: Request) -> Response:
        principal = principal_of(request)
        query = SummaryQuery.of(request.GET)
        matches_scope = query.scope_matcher(principal)
        pods = [
            pod
            for pod in visible_unmanaged_pods(principal)
            if matches_scope(pod.project) and query.has_pool(pod.pool.name) and query.matches_text(pod.name)
        ]
        return unpaged_response(UnmanagedPodSerializer, pods)
