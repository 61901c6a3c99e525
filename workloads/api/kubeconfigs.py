"""Kubeconfigs for looking at a project's namespace."""

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework.request import Request

from core.api import BaseAPIView
from core.http.handlers import calls_out
from tenants.auth.callers import principal_of
from workloads.api.adoption import fetch_project
from workloads.services.viewers import make_kubeconfig
from workloads.specs.workloads import (
    KubeconfigSpec,
)


class KubeconfigView(BaseAPIView):
    """A kubeconfig that can look at the project's pods, Jobs and events for a while."""

    @extend_schema(
        summary="Get a kubeconfig for a project", request=KubeconfigSpec, responses={(201, "application/yaml"): dict}
    )
    @calls_out
    def post(self, request: Request, name: str) -> HttpResponse:
        project = fetch_project(request, name)
        kubeconfig = make_kubeconfig(principal_of(request), project, KubeconfigSpec.parse(request.data))
        return HttpResponse(kubeconfig, content_type="application/yaml", status=201)
