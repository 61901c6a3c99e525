"""The API of what is set once for the whole site: its prices and its policy."""

from django.db import transaction
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.serializers import QuantityField
from quotas.models import Pool
from quotas.services.branches import reorganising
from quotas.services.prices import set_prices
from quotas.specs.branches import PolicySpec
from quotas.specs.prices import PricesSpec
from tenants.auth.callers import principal_of
from tenants.models import Installation, Scope
from turnwell.quantities import format_duration


class PricesSerializer(serializers.Serializer[dict[str, object]]):
    currency = serializers.CharField()
    prices = serializers.DictField(child=serializers.FloatField(allow_null=True), help_text="By pool.")


class PolicySerializer(serializers.Serializer[Scope]):
    default_time_limit = QuantityField(format_duration, source="policy_default_time_limit", allow_null=True)
    max_time_limit = QuantityField(format_duration, source="policy_max_time_limit", allow_null=True)
    gpus_per_person = serializers.IntegerField(source="policy_gpus_per_person", allow_null=True)
    priorities = serializers.ListField(child=serializers.CharField(), source="policy_priorities")
    image_prefixes = serializers.ListField(child=serializers.CharField(), source="policy_image_prefixes")
    required_labels = serializers.ListField(child=serializers.CharField(), source="policy_required_labels")
    label_values = serializers.DictField(
        child=serializers.ListField(child=serializers.CharField()), source="policy_label_values"
    )
    protected_aliases = serializers.ListField(child=serializers.CharField(), source="policy_protected_aliases")
    storage_classes = serializers.ListField(child=serializers.CharField(), source="policy_storage_classes")


class PricesView(BaseAPIView):
    """Prices are of one GPU for an hour, or of one CPU in a pool without GPUs."""

    @extend_schema(summary="Get the currency and the prices", responses=PricesSerializer)
    def get(self, request: Request) -> Response:
        prices = dict(Pool.objects.visible_to(principal_of(request)).order_by("pk").values_list("name", "price"))
        return Response(PricesSerializer({"currency": Installation.objects.get().currency, "prices": prices}).data)

    @extend_schema(summary="Change the currency or prices", request=PricesSpec, responses=PricesSerializer)
    def patch(self, request: Request) -> Response:
        """All or nothing. What has been charged keeps its price and its currency."""
        principal = principal_of(request)
        principal.require_administrator("set prices")
        with transaction.atomic():
            set_prices(principal, PricesSpec.parse(request.data))
            return self.get(request)


class SitePolicyView(BaseAPIView):
    """The site's policy holds for every department and project, which can only tighten it."""

    @extend_schema(summary="Get the site's policy", responses=PolicySerializer)
    def get(self, request: Request) -> Response:
        return Response(PolicySerializer(Scope.objects.site()).data)

    @extend_schema(summary="Change the site's policy", request=PolicySpec, responses=PolicySerializer)
    def patch(self, request: Request) -> Response:
        principal = principal_of(request)
        principal.require_administrator("set the site's policy")
        spec = PolicySpec.parse(request.data)
        with reorganising(principal) as changes:
            changes.save_site_policy(spec)
            return self.get(request)
