"""The endpoints for webhooks and their deliveries."""

from typing import Any

from django.db.models import Q
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.serializers import NamedSerializer, string_list_field
from events.api.feed import FeedEventSerializer
from events.models import Delivery, Webhook
from events.models.webhooks import prefetch_stopped
from events.services import webhooks
from events.specs.webhooks import WebhookSpec
from tenants.api.filters import SCOPED_FILTERS, FilterSet, boolean_filter, choice_filter
from tenants.api.owned import OwnedViewSet
from tenants.api.serializers import OriginSerializer, ScopedSerializer
from tenants.services.saving import SaveMode

_DELIVERY_PATH = "deliveries/(?P<id>[0-9]{1,18})"
_DELIVERY_ID = OpenApiParameter("id", {"type": "string", "pattern": "^[0-9]{1,18}$"}, OpenApiParameter.PATH)

DELIVERY_FILTERS = FilterSet({"state": choice_filter(Delivery.State.values, "state")})


class WebhookSerializer(OriginSerializer, ScopedSerializer, NamedSerializer):
    url = serializers.SerializerMethodField(help_text="The address without its path, which may be a secret.")
    url_secret = serializers.CharField(source="url_secret.name", allow_null=True, help_text="A secret's name.")
    signing_secret = serializers.CharField(source="signing_secret.name", allow_null=True, help_text="A secret's name.")
    events = string_list_field()
    format = serializers.CharField(help_text="standard or slack.")
    active = serializers.BooleanField()
    owner = serializers.CharField(
        source="owner.name",
        allow_null=True,
        help_text="Who last set the address, or took the webhook over. The webhook depends on their role.",
    )
    stopped = serializers.CharField(help_text="Why the webhook sends nothing, if its owner may no longer manage it.")
    error = serializers.CharField(help_text="Why the last try failed, if it did.")
    created_at = serializers.DateTimeField()

    def get_url(self, webhook: Webhook) -> str | None:
        return webhook.address_masked or None


class WebhookWithSecretSerializer(WebhookSerializer):
    secret = serializers.CharField(allow_null=True, help_text="Shown this once. Null with a signing_secret.")


class DeliverySerializer(serializers.Serializer[Delivery]):
    id = serializers.CharField()
    event = FeedEventSerializer(source="payload")
    state = serializers.CharField(help_text="pending, succeeded or failed.")
    tries = serializers.IntegerField()
    status = serializers.IntegerField(allow_null=True, help_text="The HTTP status of the last response.")
    error = serializers.CharField()
    seconds = serializers.FloatField(allow_null=True)
    created_at = serializers.DateTimeField()
    tried_at = serializers.DateTimeField(allow_null=True)
    next_try_at = serializers.DateTimeField(source="due_at", allow_null=True, help_text="The earliest time.")


@extend_schema_view(create=extend_schema(request=WebhookSpec, responses={201: WebhookWithSecretSerializer}))
class WebhookViewSet(OwnedViewSet):
    queryset = Webhook.objects.with_related()
    serializer_class = WebhookSerializer
    noun = "webhook"
    spec_class = WebhookSpec
    save = webhooks.save_webhook
    filter_sets = {
        "list": SCOPED_FILTERS.extended_with(None, active=boolean_filter("Whether it is turned on.", Q(active=True))),
        "deliveries": DELIVERY_FILTERS,
    }

    def paginate_queryset(self, queryset: Any) -> Any:
        rows = super().paginate_queryset(queryset)
        if self.action == "list":
            prefetch_stopped(rows)
        return rows

    def lock(self, row: object) -> None:
        webhooks.lock_webhooks()

    def partial_update(self, request: Request, name: str) -> Response:
        if "If-Match" in request.headers and isinstance(request.data, dict):
            # A conditional request holds the locks already, so it must not wait for DNS.
            row = self.get_object()
            webhooks.save_webhook(self.principal, self.parse_changes(row), SaveMode.UPDATE, row, resolve_host=False)
            return self.row_response(self.get_object())
        return super().partial_update(request, name)

    def how_to_move(self, row: Webhook) -> str:
        return f"The one of {row.scope.label} cannot move, since a webhook's place never changes."

    def row_response(self, row: Webhook, status: int = 200, **extra: Any) -> Response:
        if status == 201:
            extra["secret"] = None if row.signing_secret else row.signing_secrets()[0]
        return super().row_response(row, status, **extra)

    def destroy(self, request: Request, name: str) -> Response:
        webhooks.delete_webhook(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Send a webhook a test", request=None, responses={202: DeliverySerializer})
    @action(detail=True, methods=["post"])
    def test(self, request: Request, name: str) -> Response:
        """Sends an event of the type webhook.test, which is tried once."""
        delivery = webhooks.send_test(self.principal, self.get_object())
        return Response(DeliverySerializer(delivery).data, status=202)

    @extend_schema(request=None, summary="Take a webhook over")
    @action(detail=True, methods=["post"], url_path="take-over")
    def take_over(self, request: Request, name: str) -> Response:
        """The webhook then depends on the caller's role. If it had stopped, it sends again."""
        return self.row_response(webhooks.take_over_webhook(self.principal, self.get_object()))

    @extend_schema(summary="Give a webhook a new secret", request=None, responses=WebhookWithSecretSerializer)
    @action(detail=True, methods=["post"], url_path="rotate-secret")
    def rotate_secret(self, request: Request, name: str) -> Response:
        """For 24 hours, deliveries are signed with the old secret too."""
        webhook = self.get_object()
        return self.row_response(webhook, secret=webhooks.rotate_secret(self.principal, webhook))

    @extend_schema(summary="List a webhook's deliveries", responses=DeliverySerializer(many=True))
    @action(detail=True)
    def deliveries(self, request: Request, name: str) -> Response:
        return self.page_response(self.get_object().deliveries.all(), DeliverySerializer)

    @extend_schema(
        summary="Get a delivery",
        parameters=[_DELIVERY_ID],
        responses=DeliverySerializer,
        operation_id="webhooks_delivery_retrieve",
    )
    @action(detail=True, url_path=_DELIVERY_PATH)
    def delivery(self, request: Request, name: str, id: str) -> Response:
        return Response(DeliverySerializer(self.get_object().deliveries.fetch(id)).data)

    @extend_schema(
        summary="Deliver an event again", parameters=[_DELIVERY_ID], request=None, responses={202: DeliverySerializer}
    )
    @action(detail=True, methods=["post"], url_path=f"{_DELIVERY_PATH}/redeliver")
    def redeliver(self, request: Request, name: str, id: str) -> Response:
        """Makes a new delivery of the same event."""
        delivery = webhooks.redeliver(self.principal, self.get_object().deliveries.fetch(id))
        return Response(DeliverySerializer(delivery).data, status=202)
