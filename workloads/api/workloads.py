"""Submitting, listing, deciding and controlling workloads."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from django.db.models import F, Prefetch
from django.db.models.functions import Coalesce
from django.http import HttpRequest, HttpResponseBase, StreamingHttpResponse
from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.date_ranges import newest_first
from core.http.handlers import handles_idempotency_key, spec_parameters
from core.http.ordering import NAME_ORDER, Order, Orderings
from core.http.serializers import serializer_response
from core.http.totals import total_of
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, name_filter, search_filter
from tenants.auth.contents import require_contents
from tenants.services.bulk_actions import select_by_key
from tenants.specs.accounts import Decision, StopSpec
from turnwell.errors import Conflict
from workloads.api.listing import TotalSerializer, further_orders, shown_metric
from workloads.api.serializers import (
    BulkSerializer,
    EffectSerializer,
    EventSerializer,
    ForecastSerializer,
    LiveSerializer,
    TicketSerializer,
    WorkloadSerializer,
)
from workloads.logs.response import LogQuery, log_response
from workloads.models import Activity, Attempt, Workload
from workloads.models.workloads import TOTAL_GPUS, WorkloadQuerySet
from workloads.selectors.logs import workload_for_logs
from workloads.selectors.workload_files import document_of
from workloads.selectors.workload_filters import WORKLOAD_FILTERS, WorkloadListQuery
from workloads.services import approvals, control, sharing, submission
from workloads.services.approval_outlook import approval_outlook
from workloads.services.dry_run import dry_run
from workloads.services.resuming import describe_start
from workloads.services.tickets import issue_ticket
from workloads.specs.states import FINAL
from workloads.specs.workloads import (
    MAX_BULK,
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
_INDEXED_FILTERS = WORKLOAD_FILTERS.extended_with(
    NAME_ORDER | {"state": Order(F("state"), has_newest_first=True), "gpus": Order(TOTAL_GPUS)}
)
# The same, with each order written as an expression that no index matches. The database then filters before it sorts.
FILTERS_WITHOUT_INDEX_ORDER = _INDEXED_FILTERS.extended_with(
    {name: replace(order, key=Coalesce(order.key, order.key)) for name, order in _INDEXED_FILTERS.orders.items()}
)
_LIST_FILTERS = replace(_INDEXED_FILTERS, view_spec=WorkloadListQuery)
_LIST_FILTERS_WITHOUT_INDEX_ORDER = replace(FILTERS_WITHOUT_INDEX_ORDER, view_spec=WorkloadListQuery)
_WORKLOAD_SCHEMA = {"$ref": "#/components/schemas/WorkloadEntry"}
# Threads share one core, so more at once would only take more memory and all finish last.
_BULKS_AT_ONCE = threading.Semaphore(2)
_BULK_SCHEMA = {"type": "array", "minItems": 1, "maxItems": MAX_BULK, "items": _WORKLOAD_SCHEMA}
_CHANGES_SCHEMA = {"$ref": "#/components/schemas/WorkloadChanges"}
_LOG_HEADERS = [
    OpenApiParameter(name, str, OpenApiParameter.HEADER, description=description, required=True, response=[200])
    for name, description in {
        "Turnwell-Attempt": "The attempt whose log this is. 0 before the first.",
        "Turnwell-Next-Offset": "The `offset` at which to go on.",
        "Turnwell-Omitted-Bytes": "How many bytes the log's size limit has left out of this response.",
        "Turnwell-Log-Complete": "`true` once nothing more will come.",
    }.items()
]


def fetch_submitted(visible: WorkloadQuerySet, keys: Sequence[str]) -> list[Workload]:
    """The workloads that an earlier request with the same Idempotency-Key has made."""
    workloads = select_by_key(visible, keys).rows
    if len(workloads) < len(keys):
        raise Conflict("What this Idempotency-Key made has been deleted since. Use a new key for a new request.")
    return workloads


class WorkloadViewSet(mixins.RetrieveModelMixin, ListViewSet):
    queryset = WORKLOADS_WITH_RELATED
    serializer_class = WorkloadSerializer
    lookup_field = "key"
    lookup_url_kwarg = "id"
    filter_sets = {
        "count": WORKLOAD_FILTERS,
        "events": FilterSet(
            {"q": search_filter("message", "message"), "kind": name_filter("Only those of this kind.", "kind")},
            {"at": Order()},
        ),
    }

    @property
    def filter_set(self) -> FilterSet:
        """Sorting along an index, the database might pass over most of a million rows before it came to a match."""
        if self.action != "list":
            return super().filter_set
        query = {name: self.request.GET.get(name, "").strip().lower() for name in ("state", "q", "ordering")}
        matches_are_rare = query["state"] not in ("", *FINAL)
        matches_are_adjacent = query["q"] and query["ordering"].endswith("name")
        return _LIST_FILTERS_WITHOUT_INDEX_ORDER if matches_are_rare or matches_are_adjacent else _LIST_FILTERS

    @property
    def orderings(self) -> Orderings:
        if self.action != "list":
            return super().orderings
        return Orderings({**self.filter_set.orders, **further_orders(self.request.GET)})

    def get_serializer_context(self) -> dict[str, Any]:
        metric = shown_metric(self.request.GET) if self.action == "list" else ""
        return {**super().get_serializer_context(), "metric": metric}

    def dispatch(self, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponseBase:
        """A bulk submission waits for its turn here, before a transaction is opened for its Idempotency-Key."""
        is_bulk = self.action_map.get(str(request.method).lower()) == "bulk"
        with _BULKS_AT_ONCE if is_bulk else nullcontext():
            return super().dispatch(request, *args, **kwargs)

    def lock(self, workload: Workload) -> None:
        """A conditional update needs no other lock than the one that the service takes on the row."""

    def get_object(self) -> Workload:
        return self.get_queryset().fetch(self.kwargs["id"])

    def _get_with_contents(self) -> Workload:
        workload = self.get_object()
        require_contents(self.principal, workload.project)
        return workload

    def _current_response(self, workload: Workload, status: int = 200) -> Response:
        """Reads the workload again, since a service's instance lacks the related rows."""
        return self.row_response(self.get_queryset().get(pk=workload.pk), status)

    def submitted_content(self) -> object:
        """What a repeat with the same Idempotency-Key must match."""
        return submission.documents_by_path(self.request.data) if self.action == "bulk" else {"": self.request.data}

    def show_submitted(self, keys: Sequence[str]) -> Response:
        """Answers such a repeat with the workloads as they are now."""
        workloads = fetch_submitted(self.get_queryset(), keys)
        return self._bulk_response(workloads) if self.action == "bulk" else self.row_response(workloads[0], 201)

    def _bulk_response(self, workloads: Sequence[Workload]) -> Response:
        return Response({"results": self.get_serializer(workloads, many=True).data}, status=201)

    def _repeat_response(self, workload: Workload) -> Response:
        """The response to a retry or a rerun, which warns if it passes over the earlier workload's checkpoints."""
        response = self._current_response(workload, status=201)
        warnings = response.data["warnings"]
        warnings.extend(workload.notices)
        start = describe_start(workload) if workload.resume_from != workload.retry_of else ""
        if start:
            warnings.append(start)
        return response

    @extend_schema(summary="Submit a workload", request=WorkloadSpec)
    @handles_idempotency_key
    def create(self, request: Request) -> Response:
        return self.row_response(submission.submit(self.principal, request.data), 201)

    @extend_schema(
        summary="Submit many workloads", request={"application/json": _BULK_SCHEMA}, responses={201: BulkSerializer}
    )
    @action(detail=False, methods=["post"])
    @handles_idempotency_key
    def bulk(self, request: Request) -> Response:
        """All or nothing. An error's path starts with the index of its workload.

        In `after` and `inputs`, the workloads can give each other's names in place of ids.
        """
        return self._bulk_response(submission.submit_many(self.principal, request.data))

    @extend_schema(summary="Count workloads", responses=TotalSerializer)
    @action(detail=False)
    def count(self, request: Request) -> Response:
        """How many the list has with these filters."""
        rows = self.filter_set.filter_queryset(self.get_queryset(), request.GET, self.principal)
        total = total_of(newest_first(rows, request.GET), has_text_search="q" in request.GET)
        return Response(TotalSerializer(total).data)

    @extend_schema(summary="Ask what a workload would do", request=WorkloadSpec, responses=ForecastSerializer)
    @action(detail=False, methods=["post"], url_path="dry-run")
    def dry_run(self, request: Request) -> Response:
        """Submits nothing, and says whether it would start, borrow or wait."""
        return Response(ForecastSerializer(dry_run(self.principal, request.data)).data)

    @extend_schema(summary="Change a workload's time limit, priority or labels", request=WorkloadChange)
    def partial_update(self, request: Request, id: str) -> Response:
        workload = control.change(self.principal, self.get_object(), WorkloadChange.parse(request.data))
        response = self._current_response(workload)
        response.data["warnings"].extend(workload.notices)
        return response

    def destroy(self, request: Request, id: str) -> Response:
        """For work that has ended. Its logs, metrics, checkpoints, artifacts and outputs go for good.

        So does a workspace's home folder. Registered model versions stay.
        """
        control.delete(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Approve a workload", request=Decision)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, id: str) -> Response:
        """Approves the request, or its `pending_change` if it has one.

        Send the `revision` that you read. The response is 409 if the request has another by now, or if none is sent
        and the request was raised after it was made. It is 400 if the present policy forbids what is asked.
        """
        return self._current_response(
            approvals.approve(self.principal, self.get_object(), Decision.parse(request.data))
        )

    @extend_schema(summary="Reject a workload", request=Decision)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, id: str) -> Response:
        """Rejects the request, or its `pending_change` if it has one."""
        return self._current_response(approvals.reject(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(summary="Take a workload's approval back", request=Decision)
    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, id: str) -> Response:
        return self._current_response(approvals.revoke(self.principal, self.get_object(), Decision.parse(request.data)))

    @extend_schema(summary="Cancel a workload", request=StopSpec)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: str) -> Response:
        workload = self.get_object()
        return self._current_response(control.cancel(self.principal, workload, StopSpec.parse(request.data).comment))

    @extend_schema(summary="Pause a workload", request=StopSpec)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, id: str) -> Response:
        workload = self.get_object()
        return self._current_response(control.pause(self.principal, workload, StopSpec.parse(request.data).comment))

    @extend_schema(summary="Resume a workload", request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, id: str) -> Response:
        return self._current_response(control.resume(self.principal, self.get_object()))

    @extend_schema(summary="Submit an ended workload again", request=RetrySpec, responses={201: WorkloadSerializer})
    @action(detail=True, methods=["post"])
    def retry(self, request: Request, id: str) -> Response:
        """The response is the new workload, which is checked and approved afresh."""
        workload = self.get_object()
        resume = RetrySpec.parse(request.data).resume
        return self._repeat_response(submission.retry(self.principal, workload, resume=resume))

    @extend_schema(
        summary="Submit a workload again with changes",
        request={"application/json": _CHANGES_SCHEMA},
        responses={201: WorkloadSerializer},
    )
    @action(detail=True, methods=["post"])
    def rerun(self, request: Request, id: str) -> Response:
        """Submits the same request as a new workload, with these fields changed."""
        return self._repeat_response(submission.rerun(self.principal, self.get_object(), request.data))

    @extend_schema(summary="Share a workload", request=Sharing)
    @action(detail=True, methods=["post"])
    def share(self, request: Request, id: str) -> Response:
        """`share` replaces the list."""
        workload = self.get_object()
        names = Sharing.parse(request.data).share or []
        return self._current_response(sharing.share(self.principal, workload, names))

    @extend_schema(summary="Keep an idle workload running", request=None)
    @action(detail=True, methods=["post"], url_path="keep-running")
    def keep_running(self, request: Request, id: str) -> Response:
        return self._current_response(control.keep_running(self.principal, self.get_object()))

    @extend_schema(
        summary="Get a ticket to run commands in a workload", request=MemberChoice, responses={201: TicketSerializer}
    )
    @action(detail=True, methods=["post"])
    def exec(self, request: Request, id: str) -> Response:
        workload = self.get_object()
        choice = MemberChoice.parse(request.data)
        return Response({"ticket": issue_ticket(self.principal, workload, choice.worker)}, status=201)

    @extend_schema(
        summary="Get a ticket to forward a workload's port", request=PortChoice, responses={201: TicketSerializer}
    )
    @action(detail=True, methods=["post"], url_path="port-forward")
    def port_forward(self, request: Request, id: str) -> Response:
        workload = self.get_object()
        choice = PortChoice.parse(request.data)
        return Response({"ticket": issue_ticket(self.principal, workload, choice.worker, choice.port)}, status=201)

    @extend_schema(
        summary="Read a workload's log",
        parameters=[spec_parameters(LogQuery), *_LOG_HEADERS],
        responses={(200, "text/plain"): str},
    )
    @action(detail=True)
    def logs(self, request: Request, id: str) -> StreamingHttpResponse:
        return log_response(request, workload_for_logs(self.principal, id))

    @extend_schema(summary="Get a workload as a workload file", responses={200: _WORKLOAD_SCHEMA})
    @action(detail=True)
    def document(self, request: Request, id: str) -> Response:
        """The workload file that asks for the same again, with its environment and preset copied in."""
        return Response(document_of(self._get_with_contents(), self.principal.account))

    @extend_schema(summary="Get a running workload's activity", responses=LiveSerializer)
    @action(detail=True)
    def activity(self, request: Request, id: str) -> Response:
        """How busy the workload's GPUs are, and when it would be stopped. Every field is null while it does not run."""
        attempt = self.get_object().attempts.filter(ended_at=None).first()
        times = {name: getattr(attempt, name, None) for name in ("idle_stop_at", "deadline")}
        activity = Activity.objects.fresh().filter(attempt=attempt).first()
        return serializer_response(LiveSerializer({"activity": activity, **times}))

    @extend_schema(summary="Ask what approving a workload would do", responses=EffectSerializer)
    @action(detail=True)
    def effect(self, request: Request, id: str) -> Response:
        """Whether it would start, wait or preempt, what it would do to quota and budgets, and what it could cost."""
        return Response(EffectSerializer(approval_outlook(self.principal, self.get_object())).data)

    @extend_schema(summary="List a workload's timeline", responses=EventSerializer(many=True))
    @action(detail=True)
    def events(self, request: Request, id: str) -> Response:
        return self.page_response(self.get_object().events.all(), EventSerializer)
