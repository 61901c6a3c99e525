"""The routes that decide several requests at once."""

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response

from core.api import BaseAPIView
from core.http.serializers import unpaged_response, unpaged_schema
from portal.approvals.decisions import DecisionResult, Verdict, decide_requests
from portal.approvals.specs import Decisions
from tenants.auth.callers import audit_refusal, principal_of
from workloads.approvals.subjects import Subject


class DecisionResultSerializer(serializers.Serializer[DecisionResult]):
    id = serializers.CharField()
    subject = serializers.CharField(
        allow_null=True, help_text=f"One of {', '.join(Subject)}. Null if there is no such request."
    )
    decided = serializers.BooleanField(source="is_decided")
    status = serializers.IntegerField(help_text="What the route that decides one request would have answered.")
    state = serializers.CharField(
        allow_null=True, help_text="The state of the workload, the experiment or the request for quota, afterwards."
    )
    detail = serializers.CharField(help_text="What became of it, and the cause if it was not decided.")


class ApproveView(BaseAPIView):
    """Approves workloads, their changes, experiments and requests for quota.

    One that cannot be approved holds up no other. The response is 200 even then, so read each result's `decided`.
    """

    @extend_schema(
        summary="Approve several requests", request=Decisions, responses=unpaged_schema(DecisionResultSerializer)
    )
    def post(self, request: Request) -> Response:
        return _decide(request, Verdict.APPROVED)


class RejectView(BaseAPIView):
    """Rejects workloads, their changes, experiments and requests for quota. Read each result's `decided`."""

    @extend_schema(
        summary="Reject several requests", request=Decisions, responses=unpaged_schema(DecisionResultSerializer)
    )
    def post(self, request: Request) -> Response:
        return _decide(request, Verdict.REJECTED)


def _decide(request: Request, verdict: Verdict) -> Response:
    results = decide_requests(principal_of(request), Decisions.parse(request.data), verdict)
    for result in results:
        if result.refusal:
            audit_refusal(request, result.refusal)
    return unpaged_response(DecisionResultSerializer, results)
