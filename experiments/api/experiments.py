"""The endpoints for experiments and their trials."""

from collections.abc import Callable, Sequence

from drf_spectacular.utils import extend_schema
from rest_framework import mixins
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core.http.handlers import handles_idempotency_key
from core.http.serializers import serializer_response
from experiments.api.serializers import CheckpointSerializer, DraftSerializer, ExperimentSerializer, TrialSerializer
from experiments.controller.reconciler import lock_experiment
from experiments.models import Experiment
from experiments.selectors.filters import CHECKPOINT_FILTERS, EXPERIMENT_FILTERS, TRIAL_FILTERS
from experiments.services import control, creation, forks
from experiments.specs.experiments import ExperimentSpec, ForkSpec
from tenants.api.base import ListViewSet
from tenants.specs.accounts import Decision, StopSpec
from turnwell.errors import Conflict, NotFound


class ExperimentViewSet(mixins.RetrieveModelMixin, ListViewSet):
    queryset = Experiment.objects.with_related()
    serializer_class = ExperimentSerializer
    lookup_field = "key"
    lookup_url_kwarg = "id"
    filter_sets = {"list": EXPERIMENT_FILTERS, "trials": TRIAL_FILTERS, "checkpoints": CHECKPOINT_FILTERS}

    def lock(self, experiment: Experiment) -> None:
        lock_experiment(experiment.pk)

    def get_object(self) -> Experiment:
        return self.get_queryset().fetch(self.kwargs["id"])

    def _call_and_respond(self, service: Callable[..., None], *arguments: Decision | str) -> Response:
        service(self.principal, self.get_object(), *arguments)
        return self.row_response(self.get_object())

    def submitted_content(self) -> object:
        """What a repeat with the same Idempotency-Key must match."""
        return ExperimentSpec.parse(self.request.data).model_dump()

    def show_submitted(self, keys: Sequence[str]) -> Response:
        """Answers such a repeat with the experiment as it is now."""
        experiment = self.get_queryset().filter(key=keys[0]).first()
        if not experiment:
            raise Conflict("What this Idempotency-Key made has been deleted since. Use a new key for a new request.")
        return self.row_response(experiment, 201)

    @extend_schema(request=ExperimentSpec)
    @handles_idempotency_key
    def create(self, request: Request) -> Response:
        return self.row_response(creation.create_experiment(self.principal, ExperimentSpec.parse(request.data)), 201)

    @extend_schema(summary="Check an experiment", request=ExperimentSpec, responses=DraftSerializer)
    @action(detail=False, methods=["post"], url_path="dry-run")
    def dry_run(self, request: Request) -> Response:
        """Makes every check, and saves nothing."""
        return Response(
            DraftSerializer(creation.draft_experiment(self.principal, ExperimentSpec.parse(request.data))).data
        )

    @extend_schema(summary="Fork an experiment", request=ForkSpec, responses={201: ExperimentSerializer})
    @action(detail=True, methods=["post"])
    def fork(self, request: Request, id: str) -> Response:
        fork = forks.fork_experiment(self.principal, self.get_object(), ForkSpec.parse(request.data))
        return self.row_response(fork, 201)

    def destroy(self, request: Request, id: str) -> Response:
        """Its trials' logs, metrics, checkpoints, artifacts and outputs go for good. Registered model versions stay."""
        control.delete_experiment(self.principal, self.get_object())
        return Response(status=204)

    @extend_schema(summary="Pause an experiment", request=StopSpec)
    @action(detail=True, methods=["post"])
    def pause(self, request: Request, id: str) -> Response:
        return self._call_and_respond(control.pause_experiment, StopSpec.parse(request.data).comment)

    @extend_schema(summary="Resume an experiment", request=None)
    @action(detail=True, methods=["post"])
    def resume(self, request: Request, id: str) -> Response:
        return self._call_and_respond(control.resume_experiment)

    @extend_schema(summary="Cancel an experiment", request=StopSpec)
    @action(detail=True, methods=["post"])
    def cancel(self, request: Request, id: str) -> Response:
        return self._call_and_respond(control.cancel_experiment, StopSpec.parse(request.data).comment)

    @extend_schema(summary="Approve an experiment", request=Decision)
    @action(detail=True, methods=["post"])
    def approve(self, request: Request, id: str) -> Response:
        return self._call_and_respond(control.approve_experiment, Decision.parse(request.data))

    @extend_schema(summary="Reject an experiment", request=Decision)
    @action(detail=True, methods=["post"])
    def reject(self, request: Request, id: str) -> Response:
        return self._call_and_respond(control.reject_experiment, Decision.parse(request.data))

    @extend_schema(summary="Take an experiment's approval back", request=Decision)
    @action(detail=True, methods=["post"])
    def revoke(self, request: Request, id: str) -> Response:
        return self._call_and_respond(control.revoke_experiment, Decision.parse(request.data))

    @extend_schema(summary="List an experiment's trials", responses=TrialSerializer(many=True))
    @action(detail=True)
    def trials(self, request: Request, id: str) -> Response:
        return self.page_response(self.get_object().trials.select_related("workload", "parent"), TrialSerializer)

    @extend_schema(summary="Get a trial", responses=TrialSerializer, operation_id="experiments_trial_retrieve")
    @action(detail=True, url_path="trials/(?P<number>[0-9]{1,9})")
    def trial(self, request: Request, id: str, number: str) -> Response:
        trial = self.get_object().trials.filter(number=number).first()
        if not trial:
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
