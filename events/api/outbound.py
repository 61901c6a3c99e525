"""The endpoint for the internal hosts that the portal may call."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from events.services.outbound import save_outbound
from events.specs.outbound import OutboundSpec
from tenants.api.base import AdministratorView
from tenants.auth.callers import principal_of
from tenants.models import Installation


class OutboundSerializer(serializers.Serializer[Installation]):
    allow = serializers.ListField(child=serializers.CharField(), source="outbound_allow")


class OutboundView(AdministratorView, BaseAPIView):
    """The hosts and ranges that tenants may have the portal call, beside public https addresses."""

    @extend_schema(summary="Get the internal addresses that may be called", responses=OutboundSerializer)
    def get(self, request: Request) -> Response:
        return Response(OutboundSerializer(Installation.objects.get()).data)

    @extend_schema(
        summary="Change the internal addresses that may be called", request=OutboundSpec, responses=OutboundSerializer
    )
    def patch(self, request: Request) -> Response:
        installation = save_outbound(principal_of(request), OutboundSpec.parse(request.data))
        return Response(OutboundSerializer(installation).data)
