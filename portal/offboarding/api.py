"""The API for a person who is leaving."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.serializers import unpaged_response, unpaged_schema
from portal.offboarding import services
from portal.offboarding.belongings import BelongingKind, belongings_of
from tenants.api.base import AdministratorView
from tenants.auth.callers import principal_of
from tenants.models import Account


class BelongingSerializer(serializers.Serializer[Any]):
    id = serializers.CharField()
    kind = serializers.CharField(help_text=f"One of {', '.join(BelongingKind)}.")
    name = serializers.CharField()
    detail = serializers.CharField()
    awaits_approval = serializers.BooleanField()
    stopped = serializers.CharField(help_text="Why a credential does not work at present, if it does not.")


_BELONGING_LIST = unpaged_schema(BelongingSerializer)


def _person(email: str) -> Account:
    return Account.objects.people().fetch(email, "person")


class BelongingsView(AdministratorView):
    """Everything that belongs to a person and has not ended."""

    @extend_schema(summary="List a person's belongings", responses=_BELONGING_LIST)
    def get(self, request: Request, email: str) -> Response:
        return unpaged_response(BelongingSerializer, belongings_of(principal_of(request), _person(email)))


class HandOverView(AdministratorView):
    """Without `items`, it hands over everything but roles, tokens, kubeconfigs and sign-in links."""

    @extend_schema(summary="Hand a person's belongings over", request=services.HandOverSpec, responses=_BELONGING_LIST)
    def post(self, request: Request, email: str) -> Response:
        spec = services.HandOverSpec.parse(request.data)
        return unpaged_response(BelongingSerializer, services.hand_over(principal_of(request), _person(email), spec))


class StopView(AdministratorView):
    """Without `items`, it stops everything but roles and home folders."""

    @extend_schema(summary="Stop a person's belongings", request=services.StopSpec, responses=_BELONGING_LIST)
    def post(self, request: Request, email: str) -> Response:
        person = _person(email)
        spec = services.StopSpec.parse(request.data)
        return unpaged_response(BelongingSerializer, services.stop(principal_of(request), person, spec))


class EndAccessView(AdministratorView):
    """Ends a person's sessions and every credential that rests on them: tokens, service accounts, webhooks,
    kubeconfigs and sign-in links. They keep their roles and their work, and can sign in again."""

    @extend_schema(request=None, responses=_BELONGING_LIST, summary="End all that is alive because of a person")
    def post(self, request: Request, email: str) -> Response:
        return unpaged_response(BelongingSerializer, services.end_access(principal_of(request), _person(email)))
