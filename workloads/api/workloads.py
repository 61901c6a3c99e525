from typing import Any

from django.db.models import Prefetch
from django.http import HttpResponse, StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from tenants.api.base import Listing, unpaged, whole_list
from tenants.callers import principal_of
from tenants.entries import Decision
from workloads.api.adoption import project_named
from workloads.api.serializers import (
    BudgetSerializer,
    BulkSerializer,
    CodeSerializer,
    EffectSerializer,
    EventSerializer,
    ForecastSerializer,
    PoolUsageSerializer,
    TicketSerializer,
    WorkloadSerializer,
)
from workloads.budgets import budgets_for
from workloads.effects import effects_of
from workloads.entries import (
    MAX_BULK,
    KubeconfigEntry,
    MemberChoice,
    PartialWorkload,
    PortChoice,
    Sharing,
    WorkloadChange,
    WorkloadEntry,
    WorkloadFilter,
)
from workloads.log_response import log_response
from workloads.models import Attempt, Workload
from workloads.services import approvals, control, sharing, submission
from workloads.services.code import receive_code
from workloads.services.dry_run import dry_run
from workloads.services.tickets import ticket_for
from workloads.services.viewers import make_kubeconfig
from workloads.streaming import Upload
from workloads.usage import usage_for

IDEMPOTENCY = OpenApiParameter("Idempotency-Key", str, OpenApiParameter.HEADER)
_ARRAY = {"type": "array", "maxItems": MAX_BULK, "items": {"$ref": "#/components/schemas/WorkloadEntry"}}


@extend_schema_view(
    list=extend_schema(parameters=[OpenApiParameter(name, str) for name in WorkloadFilter.model_fields])
)
class Workloads(mixins.RetrieveModelMixin, Listing):
    queryset = Workload.objects.select_related(
        "project", "requester", "pool", "decided_by", "retry_of", "code"
    ).prefetch_related(Prefetch("attempts", Attempt.objects.select_related("pool")))
    serializer_class = WorkloadSerializer
    lookup_field, lookup_url_kwarg = "key", "id"

    def get_object(self) -> Workload:
        return self.get_queryset().fetch(self.kwargs["id"])

    def filter_queryset(self, queryset: Any) -> Any:
        return queryset.matching(**WorkloadFilter.parse(self.filters).model_dump())

    def show_afresh(self, workload: Workload, status: int = 200) -> Response:
        return self.show(self.get_queryset().get(pk=workload.pk), status)

    @extend_schema(request=WorkloadEntry, parameters=[IDEMPOTENCY])
    def create(self, request: Request) -> Response:
        key = request.headers.get("Idempotency-Key", "")
        return self.show_afresh(submission.submit(self.principal, request.data, key), 201)

    @extend_schema(request={"application/json": _ARRAY}, responses={201: BulkSerializer}, parameters=[IDEMPOTENCY])
    @action(detail=False, methods=["post"])
    def bulk(self, request: Request) -> Response:
        made = submission.submit_many(self.principal, request.data, request.headers.get("Idempotency-Key", ""))
        results = self.get_queryset().filter(pk__in=[workload.pk for workload in made]).order_by("pk")
        return Response(BulkSerializer({"results": results}).data, status=201)

    @extend_schema(request=WorkloadEntry, responses=ForecastSerializer)
    @action(detail=False, methods=["post"], url_path="dry-run")
    def dry_run(self, request: Request) -> Response:
        return Response(ForecastSerializer(dry_run(self.principal, request.data)).data)

    @extend_schema(request=WorkloadChange)
    def partial_update(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.change(self.principal, self.get_object(), WorkloadChange.parse(request.data)))

    def destroy(self, request: Request, id: str) -> Response:
        control.delete(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(request=Decision)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, id: str) -> Response:
        return self.show_afresh(approvals.approve(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(request=Decision)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, id: str) -> Response:
        return self.show_afresh(approvals.reject(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(request=Decision)
    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, id: str) -> Response:
        return self.show_afresh(approvals.revoke(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.cancel(self.principal, self.get_object()))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.pause(self.principal, self.get_object()))

    @extend_schema(request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.resume(self.principal, self.get_object()))

    @extend_schema(request=None, responses={201: WorkloadSerializer})
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, id: str) -> Response:
        return self.show_afresh(submission.retry(self.principal, self.get_object()), 201)

    @extend_schema(request=PartialWorkload, responses={201: WorkloadSerializer})
    @action(detail=True, methods=["post"])
    def rerun(self, request: Request, id: str) -> Response:
        """Asks for the same again, with these fields changed."""
        return self.show_afresh(submission.rerun(self.principal, self.get_object(), request.data), 201)

    @extend_schema(request=Sharing)
    @action(detail=True, methods=["post"])
    def share(self, request: Request, id: str) -> Response:
        return self.show_afresh(
            sharing.share(self.principal, self.get_object(), Sharing.parse(request.data).share or [])
        )

    @extend_schema(request=None)
    @action(detail=True, methods=["post"], url_path="keep-running")
    def keep_running(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.keep_running(self.principal, self.get_object()))

    @extend_schema(request=MemberChoice, responses={201: TicketSerializer})
    @action(detail=True, methods=["post"])
    def exec(self, request: Request, id: str) -> Response:
        return Response(
            {"ticket": ticket_for(self.principal, self.get_object(), MemberChoice.parse(request.data).worker)}, 201
        )

    @extend_schema(request=PortChoice, responses={201: TicketSerializer})
    @action(detail=True, methods=["post"], url_path="port-forward")
    def port_forward(self, request: Request, id: str) -> Response:
        workload, asked = self.get_object(), PortChoice.parse(request.data)
        return Response({"ticket": ticket_for(self.principal, workload, asked.worker, asked.port)}, 201)

    @extend_schema(
        parameters=[
            OpenApiParameter("attempt", int),
            *(OpenApiParameter(name, str) for name in ("worker", "offset", "search")),
        ],
        responses={(200, "text/plain"): str},
    )
    @action(detail=True)
    def logs(self, request: Request, id: str) -> StreamingHttpResponse:
        return log_response(request._request, self.get_object())

    @extend_schema(responses=EffectSerializer)
    @action(detail=True)
    def effect(self, request: Request, id: str) -> Response:
        """What approving it would do to quota and budgets."""
        workloads = [each for each in [self.get_object()] if each.awaits_decision]
        return Response({"effects": next(iter(effects_of(self.principal, workloads)), [])})

    @extend_schema(responses=EventSerializer(many=True))
    @action(detail=True)
    def events(self, request: Request, id: str) -> Response:
        return self.page(self.get_object().events.all(), EventSerializer)


class Code(APIView):
    """Takes a tar, tar.gz or zip as the body. Its `id` goes into a workload's `code`."""

    @extend_schema(
        request={"application/octet-stream": bytes},
        responses={201: CodeSerializer},
        parameters=[OpenApiParameter("project", str, required=True)],
    )
    def post(self, request: Request) -> Response:
        code = receive_code(principal_of(request), request.GET.get("project", ""), Upload(request._request))
        return Response(CodeSerializer(code).data, 201)


class Kubeconfig(APIView):
    """A kubeconfig that can look at the project's pods, Jobs and events for a while."""

    @extend_schema(request=KubeconfigEntry, responses={(201, "application/yaml"): str})
    def post(self, request: Request, name: str) -> HttpResponse:
        principal, project = principal_of(request), project_named(request, name)
        return HttpResponse(
            make_kubeconfig(principal, project, KubeconfigEntry.parse(request.data)), "application/yaml", 201
        )


class Usage(APIView):
    """For each pool, the tree of quotas with what is used and queued now."""

    @extend_schema(responses=whole_list(PoolUsageSerializer))
    def get(self, request: Request) -> Response:
        return unpaged(PoolUsageSerializer, usage_for(principal_of(request)))


class Budgets(APIView):
    """What is spent of each budget in its present period."""

    @extend_schema(responses=whole_list(BudgetSerializer))
    def get(self, request: Request) -> Response:
        return unpaged(BudgetSerializer, budgets_for(principal_of(request)))
