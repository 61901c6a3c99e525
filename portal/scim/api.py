"""The API with which an administrator manages a provider's SCIM token."""

from typing import Any

from drf_spectacular.utils import extend_schema
from pydantic import Field
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from portal.scim.status import MAX_NAMED, ScimStatus, scim_url, status_of
from portal.scim.tokens import create_scim_token, revoke_scim_token
from tenants.api.base import AdministratorView
from tenants.auth.callers import principal_of
from tenants.models import Provider
from turnwell.schema import Flag, Spec


class ScimTokenSpec(Spec):
    rotate: Flag = Field(False, description="Replace the provider's present token, which stops at once.")


class ScimStatusSerializer(serializers.Serializer[ScimStatus]):
    url = serializers.CharField(help_text="The address to give the provider.")
    token_created_at = serializers.DateTimeField(
        source="token.created_at", allow_null=True, help_text="Null if there is no token."
    )
    token_last_used_at = serializers.DateTimeField(source="token.last_used_at", allow_null=True)
    users = serializers.IntegerField()
    disabled_users = serializers.IntegerField()
    users_without_account = serializers.IntegerField(help_text="They have no address in the provider's domains.")
    names_without_account = serializers.ListField(
        child=serializers.CharField(), help_text=f"The first {MAX_NAMED} of those."
    )
    groups = serializers.IntegerField()


class NewScimTokenSerializer(serializers.Serializer[Any]):
    url = serializers.CharField(help_text="The address to give the provider.")
    token = serializers.CharField(help_text="It cannot be shown again.")


class ScimStatusView(AdministratorView):
    """What a provider has sent through SCIM, and when it last called."""

    @extend_schema(summary="Get a provider's SCIM status", responses=ScimStatusSerializer)
    def get(self, request: Request, name: str) -> Response:
        return Response(ScimStatusSerializer(status_of(Provider.objects.all().fetch(name))).data)


class ScimTokenView(AdministratorView):
    """The one token with which a provider calls /scim/v2/. It can do nothing else."""

    @extend_schema(
        summary="Make or rotate a provider's SCIM token", request=ScimTokenSpec, responses={201: NewScimTokenSerializer}
    )
    def post(self, request: Request, name: str) -> Response:
        provider = Provider.objects.all().fetch(name)
        secret = create_scim_token(principal_of(request), provider, rotate=ScimTokenSpec.parse(request.data).rotate)
        return Response({"url": scim_url(), "token": secret}, status=201)

    @extend_schema(summary="Revoke a provider's SCIM token", responses={204: None})
    def delete(self, request: Request, name: str) -> Response:
        revoke_scim_token(principal_of(request), Provider.objects.all().fetch(name))
        return Response(status=204)
