"""The API of temporary quota."""

from django.db.models import Q
from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_view
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import column_order
from quotas.models import TemporaryQuota
from quotas.services.temporary import end_temporary_quota, give_temporary_quota
from quotas.specs.extra_quota import TemporaryQuotaSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import POOL_FILTER, FilterSet, choice_filter, scope_filters, search_filter
from tenants.api.serializers import ScopedSerializer


class TemporaryQuotaSerializer(ScopedSerializer):
    id = serializers.CharField()
    state = serializers.CharField(help_text="active or ended.")
    pool = serializers.CharField(source="pool.name")
    gpus = serializers.IntegerField(help_text="What it adds to the guarantee. With 0, it only opens the pool.")
    ends_at = serializers.DateTimeField()
    request = serializers.CharField(source="request_id", allow_null=True, help_text="The quota request that it meets.")
    passed_on = serializers.BooleanField(
        source="is_passed_on", help_text="It is the part of a raised guarantee that the department has only for a time."
    )
    reason = serializers.CharField()
    created_at = serializers.DateTimeField()

    etag_fields = "id", "ends_at"


def _in_state(state: str) -> Q:
    is_active = Q(ends_at__gt=timezone.now())
    return is_active if state == "active" else ~is_active


@extend_schema_view(
    list=extend_schema(summary="List temporary quotas"), retrieve=extend_schema(summary="Get a temporary quota")
)
class TemporaryQuotaViewSet(mixins.RetrieveModelMixin, ListViewSet):
    """GPUs that are guaranteed for a time, on top of the standing quota."""

    queryset = TemporaryQuota.objects.with_related()
    serializer_class = TemporaryQuotaSerializer
    filter_sets = {
        "list": FilterSet(
            {
                "q": search_filter("reason", "reason"),
                "state": choice_filter(["active", "ended"], _in_state),
                "pool": POOL_FILTER,
                **scope_filters("scope"),
            },
            {"ends_at": column_order("ends_at"), "gpus": column_order("gpus")},
        )
    }

    @extend_schema(summary="Give temporary quota", request=TemporaryQuotaSpec)
    def create(self, request: Request) -> Response:
        return self.row_response(
            give_temporary_quota(self.principal, TemporaryQuotaSpec.parse(request.data)), status=201
        )

    @extend_schema(summary="End temporary quota early", request=None)
    def end(self, request: Request, pk: str) -> Response:
        """Whatever was given out of it ends too."""
        return self.row_response(end_temporary_quota(self.principal, self.get_object()))
