"""The approver's list of requests."""

from dataclasses import replace
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import CREATED
from tenants.api.base import ListViewSet
from workloads.api.serializers import WorkloadSerializer
from workloads.api.workloads import FILTERS_WITHOUT_INDEX_ORDER, WORKLOADS_WITH_RELATED
from workloads.approvals.subjects import SUBJECT_FILTER, subject_of
from workloads.models import Workload
from workloads.selectors.approval_costs import describe_approval_costs
from workloads.selectors.approval_effects import describe_approval_effects

_FILTERS = replace(FILTERS_WITHOUT_INDEX_ORDER, default_ordering=CREATED).extended_with(subject=SUBJECT_FILTER)


class AwaitingSerializer(WorkloadSerializer):
    subject = serializers.SerializerMethodField(help_text="What is to be decided: workload, experiment or change.")
    effects = serializers.SerializerMethodField(help_text="What approving it would do to quota and budgets.")
    cost = serializers.SerializerMethodField(help_text="What it could cost at today's price, as a sentence.")

    def get_subject(self, workload: Workload) -> str:
        return subject_of(workload).value

    def get_effects(self, workload: Workload) -> list[str]:
        return self.context["effects"][workload.pk]

    def get_cost(self, workload: Workload) -> str:
        return self.context["costs"][workload.pk]


class ApprovalViewSet(ListViewSet):
    """The workloads, changes and experiments that the caller may decide. An experiment appears as its first trial."""

    queryset = WORKLOADS_WITH_RELATED
    serializer_class = AwaitingSerializer
    filter_sets = {"list": _FILTERS}

    @extend_schema(summary="List what waits for the caller's approval")
    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        rows = self.get_queryset().awaiting(self.principal)
        page = self.paginate_queryset(rows)
        workload_ids = [workload.pk for workload in page]
        effects = dict(zip(workload_ids, describe_approval_effects(self.principal, page), strict=True))
        costs = dict(zip(workload_ids, describe_approval_costs(page), strict=True))
        context = {"request": request, "effects": effects, "costs": costs}
        return self.get_paginated_response(AwaitingSerializer(page, many=True, context=context).data)
