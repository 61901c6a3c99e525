"""The approver's list of requests."""

from dataclasses import replace
from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.ordering import CREATED
from tenants.api.base import ListViewSet
from workloads.api.serializers import AwaitingSerializer
from workloads.api.workloads import FILTERS_WITHOUT_INDEX_ORDER, WORKLOADS_WITH_RELATED
from workloads.selectors.approval_effects import describe_approval_effects


class ApprovalViewSet(ListViewSet):
    """The workloads, changes and experiments that the caller may decide. An experiment appears as its first trial."""

    queryset = WORKLOADS_WITH_RELATED
    serializer_class = AwaitingSerializer
    filter_sets = {"list": replace(FILTERS_WITHOUT_INDEX_ORDER, default_ordering=CREATED)}

    @extend_schema(summary="List what waits for the caller's approval")
    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        rows = self.get_queryset().awaiting(self.principal)
        page = self.paginate_queryset(rows)
        workload_ids = [workload.pk for workload in page]
        effects = dict(zip(workload_ids, describe_approval_effects(self.principal, page), strict=True))
        context = {"request": request, "effects": effects}
        return self.get_paginated_response(AwaitingSerializer(page, many=True, context=context).data)
