"""An experiment, which is a search over hyperparameters, and its trials."""

import json
from functools import cached_property
from typing import Any, Self

from django.db import models
from django.db.models import F, OrderBy
from django.urls import reverse
from django.utils import timezone

from core.crypto import decrypt
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.models.installation import random_key
from turnwell.errors import NotFound, quoted
from turnwell.experiments.config import ExperimentConfig
from turnwell.quantities import format_count
from workloads.models import CodeArchive, Workload
from workloads.models.checkpoints import Checkpoint, CheckpointQuerySet
from workloads.specs.states import FINAL, State


class ExperimentQuerySet(models.QuerySet["Experiment"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "project"), deleted_at=None)

    def with_related(self) -> Self:
        return self.select_related(
            "project", "requester", "code", "forked_from", "best__workload", "best__parent"
        ).defer("search")

    def fetch(self, key: str) -> "Experiment":
        experiment = self.filter(key=key.lower()).first()
        if not experiment:
            raise NotFound(f"There is no experiment {quoted(key)}, or you may not see it.")
        return experiment


class Experiment(models.Model):
    key = models.CharField(max_length=16, unique=True, default=random_key)
    name = models.CharField(max_length=200)
    project = models.ForeignKey(Scope, models.PROTECT, related_name="experiments")
    requester = models.ForeignKey(Account, models.PROTECT, related_name="+")
    forked_from = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")

    # The experiment's file without secrets, as JSON text. A jsonb column would reorder the keys, and so a grid search.
    settings = models.TextField()
    secrets_sealed = models.TextField(blank=True)  # what was under data.secrets
    template = models.JSONField()  # the workload file of every trial, without its name and command
    code = models.ForeignKey(CodeArchive, models.PROTECT, null=True, related_name="experiments")
    start = models.ManyToManyField(Checkpoint, related_name="starts")  # restored into every new trial's folder
    seed = models.PositiveIntegerField()
    warnings = models.JSONField(default=list)
    searcher = models.CharField(max_length=20)
    metric = models.CharField(max_length=250)
    smaller_is_better = models.BooleanField()
    size = models.PositiveIntegerField()  # the planned number of trials
    search = models.JSONField(default=dict)  # the searcher's state

    state = models.CharField(max_length=20, choices=State)
    reason = models.TextField()
    ending = models.CharField(max_length=20, blank=True)  # the final state, while trials are still stopping
    ended_trials = models.PositiveIntegerField(default=0)
    failed_trials = models.PositiveIntegerField(default=0)
    trials_without_result = models.PositiveIntegerField(default=0)  # finished, but diverged or lack the metric
    restarted_trials = models.PositiveIntegerField(default=0)  # have crashed, and have not ended yet
    first_error = models.TextField(blank=True, default="")
    best = models.ForeignKey("Trial", models.SET_NULL, null=True, related_name="+")
    is_enqueued = models.BooleanField(default=False)  # a reconcile task is enqueued and has not started
    check_at = models.DateTimeField(null=True, db_index=True)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)

    objects = ExperimentQuerySet.as_manager()

    @property
    def url(self) -> str:
        return reverse("experiment", args=[self.key])

    @property
    def is_final(self) -> bool:
        return self.state in FINAL

    @property
    def shown_state(self) -> str:
        """A request that nobody decided in time ends as rejected, and is shown as expired."""
        has_expired = self.state == State.REJECTED and self.first_workload().has_expired
        return "expired" if has_expired else self.state

    @property
    def failure_counts(self) -> str:
        """Sentences that count the trials that went wrong, or "" if none did."""
        counts = (
            (self.failed_trials, "failed"),
            (self.trials_without_result, f"ended without a finite {self.metric}"),
            (self.restarted_trials, "had to be restarted after a crash"),
        )
        return " ".join(f"{count} of {format_count(self.size, 'trial')} {phrase}." for count, phrase in counts if count)

    @property
    def summary(self) -> str:
        """The reason, the failure counts and the first error. Show this wherever the state is shown."""
        first_error = self.first_error and f"First error: {self.first_error}"
        return " ".join(filter(None, [self.summary_without_log, first_error]))

    @property
    def summary_without_log(self) -> str:
        """The summary for those who may not read the trials' logs, which the first error quotes."""
        return " ".join(filter(None, [self.reason, self.failure_counts]))

    @property
    def document(self) -> dict[str, Any]:
        return json.loads(self.settings)

    @cached_property
    def config(self) -> ExperimentConfig:
        return ExperimentConfig.parse(self.document)

    def secrets(self) -> Any:
        return json.loads(decrypt(self.secrets_sealed)) if self.secrets_sealed else None

    def first_workload(self) -> Workload:
        """The workload of trial 1, which carries the approval of the whole experiment."""
        return Workload.objects.select_related("project", "requester").get(
            as_trial__experiment=self, as_trial__number=1
        )

    def checkpoints(self) -> CheckpointQuerySet:
        """The trials' checkpoints, the best first. Those of trials without a result come last."""
        rows = Checkpoint.objects.kept().filter(run__workload__as_trial__experiment=self, held_back="")
        can_win = models.Q(run__workload__as_trial__metric__isnull=False)
        return rows.select_related("run__workload__as_trial").order_by(
            models.ExpressionWrapper(can_win, models.BooleanField()).desc(), self.best_first(), "-pk"
        )

    def best_checkpoint(self) -> Checkpoint:
        """The best trial's best checkpoint or, if none has a metric, its latest."""
        checkpoint = self.checkpoints().filter(run__workload=self.best.workload_id).first() if self.best else None
        if not checkpoint:
            cause = f"its best trial, {self.best.number}, has kept none" if self.best else "it has no best trial"
            raise NotFound(f"Experiment {self.key} has no best checkpoint: {cause}.")
        return checkpoint

    def best_first(self) -> OrderBy:
        """Orders trials or checkpoints by their `metric`."""
        return F("metric").asc(nulls_last=True) if self.smaller_is_better else F("metric").desc(nulls_last=True)


class Trial(models.Model):
    class Outcome(models.TextChoices):
        COMPLETED = "completed"
        STOPPED = "stopped"  # by the search
        FAILED = "failed"
        INVALID = "invalid"
        CANCELLED = "cancelled"

    FINISHED = Outcome.COMPLETED, Outcome.STOPPED

    experiment = models.ForeignKey(Experiment, models.CASCADE, related_name="trials")
    number = models.PositiveIntegerField()
    workload = models.OneToOneField(Workload, models.PROTECT, related_name="as_trial")
    parent = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")
    values = models.TextField()  # the hyperparameters, as JSON

    outcome = models.CharField(max_length=10, choices=Outcome, blank=True)
    metric = models.FloatField(null=True)  # the best report; null after a crash, or while the last is not finite
    best_report = models.FloatField(null=True)
    has_diverged = models.BooleanField(default=False)
    progress = models.FloatField(null=True)
    step = models.BigIntegerField(null=True)  # of the last report that the searcher acted on
    points_read = models.PositiveBigIntegerField(default=0)  # how many points of the metric have been read
    due_since = models.DateTimeField(null=True)  # when it reached the point at which to hold or finish
    has_overrun = models.BooleanField(default=False)  # it has reported progress beyond that point
    is_held = models.BooleanField(default=False)  # paused by the experiment, which will resume it
    is_stopped = models.BooleanField(default=False, db_default=False)  # ended by the searcher, not by a person

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "number"], name="trial_number_is_unique")]
        indexes = [models.Index(fields=["experiment", "outcome"], name="trials_by_outcome")]

    @cached_property
    def hyperparameters(self) -> dict[str, Any]:
        return json.loads(self.values)

    @property
    def state(self) -> str:
        """The workload's state until the trial has ended, and then the trial's outcome."""
        if self.outcome in self.FINISHED and self.metric is None:
            return "diverged" if self.has_diverged else "no_metric"
        return self.outcome or self.workload.state
