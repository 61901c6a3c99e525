"""Waste and demand, for scripts."""

from typing import Any

from django.http import HttpResponse
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.handlers import filter_parameters, spec_parameters
from tenants.auth.callers import principal_of
from workloads.accounting.waste.demand import DemandReport, DemandRow, DemandSpec, PoolDemand, build_demand_report
from workloads.accounting.waste.export import demand_csv, waits_csv, waste_csv
from workloads.accounting.waste.report import Amount, Waste, WasteReport, WasteRow, WasteSpec, build_waste_report

_CSV = {(200, "text/csv"): str}


class WasteAmountSerializer(serializers.Serializer[Amount]):
    gpu_hours = serializers.FloatField(allow_null=True, help_text="Null if nothing is known.")
    cost = serializers.FloatField(allow_null=True, help_text="Null if none of the hours has a price.")
    unpriced_hours = serializers.FloatField(help_text="Those without a price in the report's currency.")
    unknown_hours = serializers.FloatField(help_text="Held by attempts for which this figure is not known.")


class WasteSerializer(serializers.Serializer[Any]):
    held_hours = serializers.FloatField(help_text="All the GPU-hours that attempts held, as in the usage report.")
    idle = WasteAmountSerializer(help_text="Held and not busy, without the hours that were lost.")
    preempted = WasteAmountSerializer(help_text="Since the last checkpoint of attempts that were preempted.")
    failed = WasteAmountSerializer(help_text="Since the last checkpoint of attempts that failed.")
    unused = WasteAmountSerializer(help_text="Guaranteed, and used by nobody. Nobody was charged its cost.")
    lent_hours = serializers.FloatField(allow_null=True, help_text="Guaranteed, and borrowed by others. No waste.")

    def to_representation(self, waste: Waste) -> dict[str, Any]:
        """Skips DRF's work for each field, which for thousands of rows takes longer than the report's queries."""
        amounts = {name: amount._asdict() for name, amount in waste.amounts.items()}
        return {"held_hours": waste.held_hours, **amounts, "lent_hours": waste.lent_hours}


class SubjectSerializer(serializers.Serializer[Any]):
    kind = serializers.CharField(
        help_text="As `by`, or `others`. In waste by project, a `department` has the guarantee that it has not given."
    )
    name = serializers.CharField(help_text="For a workload, its id.")
    title = serializers.CharField(help_text="A workload's name. This and the next two are otherwise empty.")
    project = serializers.CharField()
    person = serializers.CharField()


class WasteRowSerializer(SubjectSerializer, WasteSerializer):
    def to_representation(self, row: WasteRow) -> dict[str, Any]:  # type: ignore[override]
        return row.subject._asdict() | super().to_representation(row.waste)


class WasteReportSerializer(serializers.Serializer[WasteReport]):
    by = serializers.CharField()
    since = serializers.DateTimeField(source="period.since")
    until = serializers.DateTimeField(source="period.until")
    currency = serializers.CharField()
    known_since = serializers.DateTimeField(allow_null=True, help_text="From when guarantees are on record.")
    total = WasteSerializer()
    rows = WasteRowSerializer(many=True, help_text="The largest first.")


def _means_field(help_text: str) -> serializers.ListField:
    return serializers.ListField(child=serializers.FloatField(allow_null=True), help_text=help_text)


class PoolDemandSerializer(serializers.Serializer[PoolDemand]):
    pool = serializers.CharField(source="pool.name")
    running = _means_field("The mean GPUs that work held, for each step that has begun.")
    waiting = _means_field("Likewise, those that queued work asked for.")
    supply = _means_field("Those that could take work. Null for a step that is not on record.")
    max_supply = _means_field("With those that an autoscaler could have added.")
    guaranteed = _means_field("Those guaranteed to the report's branch. Null for the whole site, or for a person.")
    running_hours = serializers.FloatField()
    waiting_hours = serializers.FloatField()
    supply_hours = serializers.FloatField(allow_null=True, help_text="From `known_since` on.")


class DemandRowSerializer(SubjectSerializer):
    waiting_hours = serializers.FloatField(help_text="GPUs asked for, times hours queued. The sum of the next three.")
    started_hours = serializers.FloatField(help_text="In waits that ended with a start.")
    queued_hours = serializers.FloatField(help_text="In waits that go on.")
    abandoned_hours = serializers.FloatField(
        allow_null=True, help_text="In waits that were cancelled or paused, from `known_since` on."
    )

    def to_representation(self, row: DemandRow) -> dict[str, Any]:
        hours = row._asdict()
        subject: dict[str, Any] = hours.pop("subject")._asdict()
        return subject | {"waiting_hours": row.waiting_hours} | hours


class DemandReportSerializer(serializers.Serializer[DemandReport]):
    by = serializers.CharField()
    time_zone = serializers.CharField(source="period.zone.key")
    step = serializers.CharField(source="period.step")
    edges = serializers.ListField(
        child=serializers.DateTimeField(), source="period.edges", help_text="Where each step begins, and the end."
    )
    known_since = serializers.DateTimeField(
        allow_null=True, help_text="From when supply, guarantees and abandoned waits are on record."
    )
    pools = PoolDemandSerializer(many=True)
    rows = DemandRowSerializer(many=True, help_text="Who waited, the largest first.")


def _waste_report(request: Request) -> WasteReport:
    return build_waste_report(principal_of(request), WasteSpec.parse(filter_parameters(request)))


def _demand_report(request: Request) -> DemandReport:
    return build_demand_report(principal_of(request), DemandSpec.parse(filter_parameters(request)))


class WasteView(BaseAPIView):
    """GPU-hours that were idle, lost to preemption or failure, or guaranteed and unused. No hour counts twice."""

    @extend_schema(
        summary="Get a report of waste", responses=WasteReportSerializer, parameters=[spec_parameters(WasteSpec)]
    )
    def get(self, request: Request) -> Response:
        return Response(WasteReportSerializer(_waste_report(request)).data)


class WasteExportView(BaseAPIView):
    """The rows of a report of waste, as CSV."""

    @extend_schema(summary="Export a report of waste", responses=_CSV, parameters=[spec_parameters(WasteSpec)])
    def get(self, request: Request) -> HttpResponse:
        return waste_csv(_waste_report(request))


class DemandView(BaseAPIView):
    """The GPUs that ran and waited in each pool, against its supply, and who waited."""

    @extend_schema(
        summary="Get demand against supply", responses=DemandReportSerializer, parameters=[spec_parameters(DemandSpec)]
    )
    def get(self, request: Request) -> Response:
        return Response(DemandReportSerializer(_demand_report(request)).data)


class DemandExportView(BaseAPIView):
    """Demand and supply for each pool and step, as CSV."""

    @extend_schema(summary="Export demand against supply", responses=_CSV, parameters=[spec_parameters(DemandSpec)])
    def get(self, request: Request) -> HttpResponse:
        return demand_csv(_demand_report(request))


class WaitsExportView(BaseAPIView):
    """Who waited, as CSV."""

    @extend_schema(summary="Export who waited", responses=_CSV, parameters=[spec_parameters(DemandSpec)])
    def get(self, request: Request) -> HttpResponse:
        return waits_csv(_demand_report(request))
