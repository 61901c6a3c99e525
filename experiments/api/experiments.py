from collections.abc import Callable
from typing import Any

from django.db.models import Q
from drf_spectacular.utils import extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.handlers import handles_idempotency_key
from core.http.ordering import NAME_ORDER, column_order, text_order
from core.http.serializers import serializer_response
from experiments.api.results import CHECKPOINTS
from experiments.api.serializers import CheckpointSerializer, DraftSerializer, ExperimentSerializer, TrialSerializer
from experiments.controller.reconciler import lock_experiment
from experiments.models import Experiment, Trial
from experiments.services import control, creation
from experiments.specs.experiments import ExperimentFilter, ExperimentSpec, ForkSpec
from tenants.api.base import ListViewSet
from tenants.api.filters import FilterSet, account_filter, choice_filter, scope_filters
from tenants.specs.accounts import Decision
from turnwell.errors import NotFound
from workloads.specs.states import FINAL, UNFINISHED, State


def _trials_in(state: str) -> Q:
    """As `Trial.state` has it."""
    lacks_metric = Q(outcome__in=Trial.FINISHED, metric=None)
    if state in ("diverged", "no_metric"):
        return lacks_metric & Q(has_diverged=state == "diverged")
    if state == UNFINISHED:
        return Q(outcome="")
    return (Q(outcome=state) & ~lacks_metric) | Q(outcome="", workload__state=state)


_EXPERIMENTS = FilterSet(
    {
        "state": choice_filter(
            [*State.values, UNFINISHED], lambda state: ~Q(state__in=FINAL) if state == UNFINISHED else Q(state=state)
        ),
        "department": scope_filters("project")["department"],
        "requester": account_filter("Only those of this person or service account.", "requester"),
    },
    NAME_ORDER | {"state": column_order("state"), "project": text_order("project__name")},
    view_spec=ExperimentFilter,
)
_TRIAL_STATES = dict.fromkeys([*State.values, *Trial.Outcome.values, "diverged", "no_metric", UNFINISHED])
_TRIALS = FilterSet(
    {"state": choice_filter(_TRIAL_STATES, _trials_in)},
    {"number": column_order("number")}
    | {name: column_order(name, is_nullable=True) for name in ("metric", "progress")},
)


class Experiments(mixins.RetrieveModelMixin, ListViewSet):
    queryset = Experiment.objects.with_related()
    serializer_class = ExperimentSerializer
    lookup_field, lookup_url_kwarg = "key", "id"
    filter_sets = {"list": _EXPERIMENTS, "trials": _TRIALS, "checkpoints": CHECKPOINTS}

    def lock(self, experiment: Experiment) -> None:
        lock_experiment(experiment.pk)

    def get_object(self) -> Experiment:
        return self.get_queryset().fetch(self.kwargs["id"])

    def filter_queryset(self, queryset: Any) -> Any:
        return queryset.matching(**ExperimentFilter.parse(self.view_parameters).model_dump())

    def after(self, service: Callable[..., None], *arguments: Any) -> Response:
        service(self.principal, self.get_object(), *arguments)
        return self.row_response(self.get_object())

    @extend_schema(request=ExperimentSpec)
    @handles_idempotency_key
    def create(self, request: Request) -> Response:
        entry, key = ExperimentSpec.parse(request.data), request.headers.get("Idempotency-Key", "")
        return self.row_response(creation.create(self.principal, entry, idempotency_key=key), 201)

    @extend_schema(summary="Check an experiment", request=ExperimentSpec, responses=DraftSerializer)
    @action(detail=False, methods=["post"], url_path="dry-run")
    def dry_run(self, request: Request) -> Response:
        """Makes every check, and saves nothing."""
        return Response(DraftSerializer(creation.draft(self.principal, ExperimentSpec.parse(request.data))).data)

    @extend_schema(summary="Fork an experiment", request=ForkSpec, responses={201: ExperimentSerializer})
    @action(detail=True, methods=["post"])
    def fork(self, request: Request, id: str) -> Response:
        return self.row_response(creation.fork(self.principal, self.get_object(), ForkSpec.parse(request.data)), 201)

    def destroy(self, request: Request, id: str) -> Response:
        """Its trials' logs, metrics, checkpoints, artifacts and outputs go for good. Registered model versions stay."""
        control.delete(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Pause an experiment", request=None)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, id: str) -> Response:
        return self.after(control.pause)

    @extend_schema(summary="Resume an experiment", request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, id: str) -> Response:
        return self.after(control.resume)

    @extend_schema(summary="Cancel an experiment", request=None)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: str) -> Response:
        return self.after(control.cancel)

    @extend_schema(summary="Approve an experiment", request=Decision)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, id: str) -> Response:
        return self.after(control.approve, Decision.parse(request.data))

    @extend_schema(summary="Reject an experiment", request=Decision)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, id: str) -> Response:
        return self.after(control.reject, Decision.parse(request.data))

    @extend_schema(summary="Take an experiment's approval back", request=Decision)
    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, id: str) -> Response:
        return self.after(control.revoke, Decision.parse(request.data))

    @extend_schema(summary="List an experiment's trials", responses=TrialSerializer(many=True))
    @action(detail=True)
    def trials(self, request: Request, id: str) -> Response:
        return self.page_response(self.get_object().trials.select_related("workload", "parent"), TrialSerializer)

    @extend_schema(summary="Get a trial", responses=TrialSerializer, operation_id="experiments_trial_retrieve")
    @action(detail=True, url_path="trials/(?P<number>[0-9]{1,9})")
    def trial(self, request: Request, id: str, number: str) -> Response:
        if not (trial := self.get_object().trials.filter(number=number).first()):
            raise NotFound(f"Experiment {id} has no trial {number}.")
        return serializer_response(TrialSerializer(trial))

    @extend_schema(summary="List an experiment's checkpoints", responses=CheckpointSerializer(many=True))
    @action(detail=True)
    def checkpoints(self, request: Request, id: str) -> Response:
        return self.page_response(self.get_object().checkpoints(), CheckpointSerializer)

    @extend_schema(summary="Get an experiment's best checkpoint", responses=CheckpointSerializer)
    @action(detail=True, url_path="best-checkpoint")
    def best_checkpoint(self, request: Request, id: str) -> Response:
        return Response(CheckpointSerializer(self.get_object().best_checkpoint()).data)
