from dataclasses import replace
from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.base import Listing
from tenants.api.selection import CREATED
from workloads.api.serializers import AwaitingSerializer
from workloads.api.workloads import IN_FULL, SORTED_AFRESH
from workloads.effects import effects_of
from workloads.entries import WorkloadFilter


class Approvals(Listing):
    """The workloads, changes and experiments that the caller may decide. An experiment's is its first trial."""

    queryset = IN_FULL
    serializer_class = AwaitingSerializer
    selections = {"list": replace(SORTED_AFRESH, usual_order=CREATED)}

    def list(self, request: Request, *args: Any, **kwargs: Any) -> Response:
        rows = self.get_queryset().awaiting(self.principal).matching(**WorkloadFilter.parse(self.filters).model_dump())
        page = self.paginate_queryset(rows)
        effects = dict(zip((each.pk for each in page), effects_of(self.principal, page), strict=True))
        context = {"request": request, "effects": effects}
        return self.get_paginated_response(AwaitingSerializer(page, many=True, context=context).data)
