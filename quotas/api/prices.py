"""The API of pools' prices over time. `sitewide.py` sets them."""

from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import column_order
from quotas.models import PoolPrice
from quotas.services.prices import cancel_price
from tenants.api.base import ListViewSet
from tenants.api.filters import POOL_FILTER, FilterSet


class PoolPriceSerializer(serializers.Serializer[PoolPrice]):
    id = serializers.CharField()
    pool = serializers.CharField(source="pool.name")
    price = serializers.FloatField(source="amount", allow_null=True, help_text="Null: these hours are unpriced.")
    currency = serializers.CharField(help_text="Of this price. Empty where there is none.")
    starts_at = serializers.DateTimeField(
        source="since", allow_null=True, help_text="It holds for work admitted from then on. Null: from the beginning."
    )
    ends_at = serializers.DateTimeField(allow_null=True, help_text="When the pool's next price starts.")


@extend_schema_view(
    list=extend_schema(summary="List past, present and scheduled prices"),
    retrieve=extend_schema(summary="Get a price with its dates"),
)
class PoolPriceViewSet(mixins.RetrieveModelMixin, ListViewSet):
    """Each pool's prices, with their dates."""

    queryset = PoolPrice.objects.with_ends()
    serializer_class = PoolPriceSerializer
    filter_sets = {"list": FilterSet({"pool": POOL_FILTER}, {"starts_at": column_order("starts_at")})}

    @extend_schema(summary="Cancel a scheduled price")
    def destroy(self, request: Request, pk: str) -> Response:
        cancel_price(self.principal, self.get_object())
        return Response(status=204)
