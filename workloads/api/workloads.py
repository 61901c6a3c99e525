import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from django.db.models import F, Prefetch
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from core.http.handlers import calls_out, handles_idempotency_key, spec_parameters
from core.http.ordering import NAME_ORDER, Order
from core.http.serializers import serializer_response, unpaged_response, unpaged_schema
from core.http.uploads import Upload
from quotas.models import Pool
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, SummaryQuery, name_filter, search_filter
from tenants.auth.callers import principal_of
from tenants.auth.contents import require_contents
from tenants.models import Scope
from tenants.specs.accounts import Decision
from turnwell.errors import Conflict
from workloads.accounting.budgets import budgets_for
from workloads.api.adoption import fetch_project
from workloads.api.serializers import (
    BudgetSerializer,
    BulkSerializer,
    CodeSerializer,
    EffectSerializer,
    EventSerializer,
    ForecastSerializer,
    LiveSerializer,
    PoolUsageSerializer,
    TicketSerializer,
    WorkloadSerializer,
)
from workloads.logs.response import LogQuery, log_response
from workloads.models import Activity, Attempt, Workload
from workloads.models.workloads import TOTAL_GPUS
from workloads.selectors.approval_effects import effects_of
from workloads.selectors.usage import usage_for
from workloads.selectors.workload_files import document_of
from workloads.selectors.workload_filters import WORKLOAD_FILTERS
from workloads.services import approvals, control, sharing, submission
from workloads.services.code import receive_code
from workloads.services.dry_run import dry_run
from workloads.services.resuming import describe_start
from workloads.services.tickets import issue_ticket
from workloads.services.viewers import make_kubeconfig
from workloads.specs.states import FINAL
from workloads.specs.workloads import (
    MAX_BULK,
    KubeconfigSpec,
    MemberChoice,
    PortChoice,
    RetrySpec,
    Sharing,
    WorkloadChange,
    WorkloadSpec,
)

WORKLOADS_WITH_RELATED = Workload.objects.select_related(
    "project", "requester", "pool", "decided_by", "retry_of", "resume_from", "code"
).prefetch_related(Prefetch("attempts", Attempt.objects.select_related("pool")))
# An index serves each order, which is why there are no others.
WORKLOADS = WORKLOAD_FILTERS.extended_with(
    NAME_ORDER | {"state": Order(F("state"), has_newest_first=True), "gpus": Order(TOTAL_GPUS)}
)
FILTERS_WITHOUT_INDEX_ORDER = WORKLOADS.extended_with(
    {name: replace(order, key=Coalesce(order.key, order.key)) for name, order in WORKLOADS.orders.items()}
)
_FILE = {"$ref": "#/components/schemas/WorkloadEntry"}
# Threads share one core, so more at once would only take more memory and all finish last.
_BULKS_AT_ONCE = threading.Semaphore(2)
_ARRAY = {"type": "array", "minItems": 1, "maxItems": MAX_BULK, "items": _FILE}
_CHANGES = {"$ref": "#/components/schemas/WorkloadChanges"}
_LOG_HEADERS = [
    OpenApiParameter(name, str, OpenApiParameter.HEADER, description=about, required=True, response=[200])
    for name, about in {
        "Turnwell-Attempt": "The attempt whose log this is. 0 before the first.",
        "Turnwell-Next-Offset": "The `offset` at which to go on.",
        "Turnwell-Omitted-Bytes": "How many bytes the log's size limit has left out of this reply.",
        "Turnwell-Log-Complete": "`true` once nothing more will come.",
    }.items()
]


class WorkloadViewSet(mixins.RetrieveModelMixin, ListViewSet):
    queryset = WORKLOADS_WITH_RELATED
    serializer_class = WorkloadSerializer
    lookup_field, lookup_url_kwarg = "key", "id"
    filter_sets = {
        "list": WORKLOADS,
        "events": FilterSet(
            {"q": search_filter("message", "message"), "kind": name_filter("Only those of this kind.", "kind")},
            {"at": Order()},
        ),
    }

    @property
    def filter_set(self) -> FilterSet:
        """Along a column's index, the database might pass over most of a million rows before it came to a match."""
        asked = {name: self.request.GET.get(name, "").strip().lower() for name in ("state", "q", "ordering")}
        is_rare = asked["state"] not in ("", *FINAL)
        is_bunched = asked["q"] and asked["ordering"].endswith("name")
        return FILTERS_WITHOUT_INDEX_ORDER if self.action == "list" and (is_rare or is_bunched) else super().filter_set

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        """A bulk submission waits for its turn here, before a transaction is opened for its Idempotency-Key."""
        is_bulk = self.action_map.get(str(request.method).lower()) == "bulk"
        with _BULKS_AT_ONCE if is_bulk else nullcontext():
            return super().dispatch(request, *args, **kwargs)

    def lock(self, workload: Workload) -> None:
        """Its row is all that a change locks."""

    def get_object(self) -> Workload:
        return self.get_queryset().fetch(self.kwargs["id"])

    def get_with_contents(self) -> Workload:
        workload = self.get_object()
        require_contents(self.principal, workload.project)
        return workload

    def show_afresh(self, workload: Workload, status: int = 200) -> Response:
        return self.row_response(self.get_queryset().get(pk=workload.pk), status)

    def submitted_content(self) -> object:
        """What a repeat with the same Idempotency-Key must match."""
        return submission.documents_by_path(self.request.data) if self.action == "bulk" else {"": self.request.data}

    def show_submitted(self, keys: Sequence[str]) -> Response:
        """Answers such a repeat with the workloads as they are now."""
        workloads = list(self.get_queryset().filter(key__in=keys).order_by("pk"))
        if len(workloads) < len(keys):
            raise Conflict("What this Idempotency-Key made has been deleted since. Use a new key for a new request.")
        return self.show_all(workloads) if self.action == "bulk" else self.row_response(workloads[0], 201)

    def show_all(self, workloads: Sequence[Workload]) -> Response:
        return Response({"results": self.get_serializer(workloads, many=True).data}, status=201)

    def show_repeated(self, workload: Workload) -> Response:
        """The reply to a retry or a rerun, which warns if it passes over the checkpoints of the workload it repeats."""
        reply = self.show_afresh(workload, 201)
        reply.data["warnings"].extend(workload.notices)
        if workload.resume_from != workload.retry_of and (start := describe_start(workload)):
            reply.data["warnings"].append(start)
        return reply

    @extend_schema(summary="Submit a workload", request=WorkloadSpec)
    @handles_idempotency_key
    def create(self, request: Request) -> Response:
        return self.row_response(submission.submit(self.principal, request.data), 201)

    @extend_schema(
        summary="Submit many workloads", request={"application/json": _ARRAY}, responses={201: BulkSerializer}
    )
    @action(detail=False, methods=["post"])
    @handles_idempotency_key
    def bulk(self, request: Request) -> Response:
        """All or nothing. An error's path starts with the index of its workload."""
        return self.show_all(submission.submit_many(self.principal, request.data))

    @extend_schema(summary="Ask what a workload would do", request=WorkloadSpec, responses=ForecastSerializer)
    @action(detail=False, methods=["post"], url_path="dry-run")
    def dry_run(self, request: Request) -> Response:
        """Submits nothing, and says whether it would start, borrow or wait."""
        return Response(ForecastSerializer(dry_run(self.principal, request.data)).data)

    @extend_schema(summary="Change a workload's time limit or priority", request=WorkloadChange)
    def partial_update(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.change(self.principal, self.get_object(), WorkloadChange.parse(request.data)))

    def destroy(self, request: Request, id: str) -> Response:
        """For work that has ended. Its logs, metrics, checkpoints, artifacts and outputs go for good.

        So does a workspace's home folder. Registered model versions stay.
        """
        control.delete(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Approve a workload", request=Decision)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, id: str) -> Response:
        """It also decides a `pending_change`.

        Send the `revision` that you read. It is 409 if that is no longer the request's, or if none is sent and the
        request was raised after it was made. It is 400 if the present policy forbids what is asked.
        """
        return self.show_afresh(approvals.approve(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(summary="Reject a workload", request=Decision)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, id: str) -> Response:
        """It also decides a `pending_change`."""
        return self.show_afresh(approvals.reject(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(summary="Take a workload's approval back", request=Decision)
    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, id: str) -> Response:
        return self.show_afresh(approvals.revoke(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(summary="Cancel a workload", request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.cancel(self.principal, self.get_object()))

    @extend_schema(summary="Pause a workload", request=None)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.pause(self.principal, self.get_object()))

    @extend_schema(summary="Resume a workload", request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.resume(self.principal, self.get_object()))

    @extend_schema(summary="Submit an ended workload again", request=RetrySpec, responses={201: WorkloadSerializer})
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, id: str) -> Response:
        """Gives the new workload."""
        workload = self.get_object()
        resume = RetrySpec.parse(request.data).resume
        return self.show_repeated(submission.retry(self.principal, workload, resume=resume))

    @extend_schema(
        summary="Submit a workload again with changes",
        request={"application/json": _CHANGES},
        responses={201: WorkloadSerializer},
    )
    @action(detail=True, methods=["post"])
    def rerun(self, request: Request, id: str) -> Response:
        """Asks for the same again, with these fields changed."""
        return self.show_repeated(submission.rerun(self.principal, self.get_object(), request.data))

    @extend_schema(summary="Share a workload", request=Sharing)
    @action(detail=True, methods=["post"])
    def share(self, request: Request, id: str) -> Response:
        """`share` replaces the list."""
        return self.show_afresh(
            sharing.share(self.principal, self.get_object(), Sharing.parse(request.data).share or [])
        )

    @extend_schema(summary="Keep an idle workload running", request=None)
    @action(detail=True, methods=["post"], url_path="keep-running")
    def keep_running(self, request: Request, id: str) -> Response:
        return self.show_afresh(control.keep_running(self.principal, self.get_object()))

    @extend_schema(
        summary="Get a ticket to run commands in a workload", request=MemberChoice, responses={201: TicketSerializer}
    )
    @action(detail=True, methods=["post"])
    def exec(self, request: Request, id: str) -> Response:
        return Response(
            {"ticket": issue_ticket(self.principal, self.get_object(), MemberChoice.parse(request.data).worker)}, 201
        )

    @extend_schema(
        summary="Get a ticket to forward a workload's port", request=PortChoice, responses={201: TicketSerializer}
    )
    @action(detail=True, methods=["post"], url_path="port-forward")
    def port_forward(self, request: Request, id: str) -> Response:
        workload, asked = self.get_object(), PortChoice.parse(request.data)
        return Response({"ticket": issue_ticket(self.principal, workload, asked.worker, asked.port)}, 201)

    @extend_schema(
        summary="Read a workload's log",
        parameters=[spec_parameters(LogQuery), *_LOG_HEADERS],
        responses={(200, "text/plain"): str},
    )
    @action(detail=True)
    def logs(self, request: Request, id: str) -> StreamingHttpResponse:
        return log_response(request._request, self.get_with_contents())

    @extend_schema(summary="Get a workload as a workload file", responses={200: _FILE})
    @action(detail=True)
    def document(self, request: Request, id: str) -> Response:
        """The workload file that asks for the same again, with its environment and preset copied in."""
        return Response(document_of(self.get_with_contents(), self.principal.account))

    @extend_schema(summary="Get a running workload's activity", responses=LiveSerializer)
    @action(detail=True)
    def activity(self, request: Request, id: str) -> Response:
        """How busy its GPUs are, and when it would be stopped. All is null while it does not run."""
        attempt = self.get_object().attempts.filter(ended_at=None).first()
        times = {name: getattr(attempt, name, None) for name in ("idle_stop_at", "deadline")}
        return serializer_response(
            LiveSerializer({"activity": Activity.objects.fresh().filter(attempt=attempt).first(), **times})
        )

    @extend_schema(summary="Ask what approving a workload would do", responses=EffectSerializer)
    @action(detail=True)
    def effect(self, request: Request, id: str) -> Response:
        """What approving it would do to quota and budgets."""
        workloads = [each for each in [self.get_object()] if each.awaits_decision]
        return Response({"effects": next(iter(effects_of(self.principal, workloads)), [])})

    @extend_schema(summary="List a workload's timeline", responses=EventSerializer(many=True))
    @action(detail=True)
    def events(self, request: Request, id: str) -> Response:
        return self.page_response(self.get_object().events.all(), EventSerializer)


class CodeView(APIView):
    """Takes a tar, tar.gz or zip as the body. Its `id` goes into a workload's `code`."""

    parser_classes = ()

    @extend_schema(
        summary="Send code",
        request={"application/octet-stream": bytes},
        responses={201: CodeSerializer},
        parameters=[OpenApiParameter("project", required=True, description="The project that it is for.")],
    )
    def post(self, request: Request) -> Response:
        code = receive_code(principal_of(request), request.GET.get("project", ""), Upload(request._request))
        return Response(CodeSerializer(code).data, 201)


class KubeconfigView(APIView):
    """A kubeconfig that can look at the project's pods, Jobs and events for a while."""

    @extend_schema(
        summary="Get a kubeconfig for a project", request=KubeconfigSpec, responses={(201, "application/yaml"): dict}
    )
    @calls_out
    def post(self, request: Request, name: str) -> HttpResponse:
        principal, project = principal_of(request), fetch_project(request, name)
        return HttpResponse(
            make_kubeconfig(principal, project, KubeconfigSpec.parse(request.data)), "application/yaml", 201
        )


class UsageView(APIView):
    """For each pool, the tree of quotas with what is used and queued now."""

    @extend_schema(
        summary="Get the tree of quotas with its use",
        responses=unpaged_schema(PoolUsageSerializer),
        parameters=[spec_parameters(SummaryQuery)],
    )
    def get(self, request: Request) -> Response:
        principal, asked = principal_of(request), SummaryQuery.of(request.GET)
        pools = Pool.objects.visible_to(principal).in_use().select_related("cluster").order_by("pk")
        usages = usage_for(principal, pools.called(asked.pool) if asked.pool else pools)
        if asked.project or asked.department or asked.q:
            is_inside = asked.scope_matcher(principal)

            def is_wanted(scope: Scope) -> bool:
                return is_inside(scope) and asked.matches_text(scope.name, scope.title)

            usages = [
                replace(pool, branches=[each for each in pool.branches if is_wanted(each.scope)]) for pool in usages
            ]
        return unpaged_response(PoolUsageSerializer, usages)


class BudgetListView(APIView):
    """What is spent of each budget in its present period."""

    @extend_schema(
        summary="List budgets",
        responses=unpaged_schema(BudgetSerializer),
        parameters=[spec_parameters(SummaryQuery), OpenApiParameter("pool", exclude=True)],
    )
    def get(self, request: Request) -> Response:
        principal, asked = principal_of(request), SummaryQuery.of(request.GET, but="pool")
        is_inside = asked.scope_matcher(principal)
        inside = (each for each in budgets_for(principal) if is_inside(each.scope))
        return unpaged_response(
            BudgetSerializer, [each for each in inside if asked.matches_text(each.scope.name, each.scope.title)]
        )
