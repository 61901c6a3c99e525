"""Corrections of past prices and currencies."""

from drf_spectacular.utils import extend_schema, extend_schema_view
from pydantic import Field
from rest_framework import mixins, serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.handlers import spec_parameters
from quotas.specs.prices import CorrectionSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, search_filter
from turnwell.schema import Flag, Spec
from workloads.models import Correction
from workloads.models.corrections import ChangedTotal
from workloads.services.corrections import correct_prices, preview_correction


class CorrectionQuery(Spec):
    dry_run: Flag = Field(False, description="Show the totals that it would change, and save nothing.")


class ChangedTotalSerializer(serializers.Serializer[ChangedTotal]):
    month = serializers.CharField(help_text="Such as 2027-03, in UTC.")
    department = serializers.CharField(help_text="The departments that had the project then, from the top down.")
    project = serializers.CharField()
    pool = serializers.CharField()
    old_hours = serializers.FloatField(help_text="The hours that the correction bears on.")
    new_hours = serializers.FloatField(help_text="The same, or 0 where work was found to have ended earlier.")
    old_cost = serializers.FloatField(
        allow_null=True, help_text="What those hours cost before. Null if they were unpriced."
    )
    new_cost = serializers.FloatField(
        allow_null=True, help_text="What they cost after the correction. Null if they are unpriced."
    )
    old_currency = serializers.CharField(help_text="The currency of the old cost.")
    new_currency = serializers.CharField(help_text="The currency of the new cost.")


class CorrectionSerializer(serializers.Serializer[Correction]):
    id = serializers.CharField(allow_null=True, help_text="Null in a dry run.")
    detail = serializers.CharField(help_text="What was corrected, as a sentence.")
    reason = serializers.CharField()
    creator = serializers.CharField(help_text="Who made it.")
    created_at = serializers.DateTimeField()
    totals = ChangedTotalSerializer(many=True, help_text="What it changes, by month, project and pool.")


@extend_schema_view(
    list=extend_schema(summary="List corrections of past usage"),
    retrieve=extend_schema(summary="Get a correction, with the totals that it changed"),
)
class CorrectionViewSet(mixins.RetrieveModelMixin, ListViewSet):
    """Changes to what has been charged. Those who see the whole site can read them."""

    queryset = Correction.objects.all()
    serializer_class = CorrectionSerializer
    filter_sets = {"list": FilterSet({"q": search_filter("reason", "reason")}, {})}

    @extend_schema(
        summary="Correct a past price or currency",
        request=CorrectionSpec,
        parameters=[spec_parameters(CorrectionQuery)],
        responses={200: CorrectionSerializer, 201: CorrectionSerializer},
    )
    def create(self, request: Request) -> Response:
        """The response has the totals that the correction changes. A dry run answers 200, and saves nothing."""
        self.principal.require_administrator("correct prices")
        spec = CorrectionSpec.parse(request.data)
        if CorrectionQuery.parse(request.GET.dict()).dry_run:
            return self.row_response(preview_correction(self.principal, spec))
        return self.row_response(correct_prices(self.principal, spec), 201)
