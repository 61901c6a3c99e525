import json
from functools import cached_property
from typing import Any, Self

from django.db import models
from django.db.models import F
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

    def matching(self, *, state: str | None, project: str, q: str) -> Self:
        rows = self.filter(project__name__iexact=project) if project else self
        rows = rows.filter(state=state) if state else rows
        return rows.filter(models.Q(name__icontains=q) | models.Q(key=q.lower())) if q else rows

    def fetch(self, key: str) -> "Experiment":
        if found := self.filter(key=key.lower()).first():
            return found
        raise NotFound(f"There is no experiment {quoted(key)}, or you may not see it.")


class Experiment(models.Model):
    key = models.CharField(max_length=16, unique=True, default=random_key)
    name = models.CharField(max_length=200)
    project = models.ForeignKey(Scope, models.PROTECT, related_name="experiments")
    requester = models.ForeignKey(Account, models.PROTECT, related_name="+")
    forked_from = models.ForeignKey("self", models.SET_NULL, null=True, related_name="+")

    # Its file without secrets, as JSON in text: PostgreSQL would change the order of keys, and so of a grid.
    settings = models.TextField()
    secrets_sealed = models.TextField(blank=True)  # what was under data.secrets
    template = models.JSONField()  # the workload file of every trial, but for its name, its command and an open pool
    code = models.ForeignKey(CodeArchive, models.PROTECT, null=True, related_name="experiments")
    start = models.ManyToManyField(Checkpoint, related_name="starts")  # what every new trial finds in its folder
    seed = models.PositiveIntegerField()
    warnings = models.JSONField(default=list)
    searcher = models.CharField(max_length=20)
    metric = models.CharField(max_length=250)
    smaller_is_better = models.BooleanField()
    size = models.PositiveIntegerField()  # how many trials it is to have
    search = models.JSONField(default=dict)  # the searcher's state

    state = models.CharField(max_length=20, choices=State)
    reason = models.TextField()
    ending = models.CharField(max_length=20, blank=True)  # the state that it takes once its trials have stopped
    ended_trials = models.PositiveIntegerField(default=0)
    failed_trials = models.PositiveIntegerField(default=0)
    trials_without_result = models.PositiveIntegerField(default=0)  # they finished, but diverged or lack the metric
    restarted_trials = models.PositiveIntegerField(default=0)  # they have crashed, and have not ended yet
    first_error = models.TextField(blank=True, default="")
    best = models.ForeignKey("Trial", models.SET_NULL, null=True, related_name="+")
    is_woken = models.BooleanField(default=False)  # a message is on its way
    check_at = models.DateTimeField(null=True, db_index=True)
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)

    objects = ExperimentQuerySet.as_manager()

    @property
    def url(self) -> str:
        return f"/experiments/{self.key}/"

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
        """Sentences that count what has gone wrong, if anything has."""
        of_all = f"of {format_count(self.size, 'trial')}"
        sentences = (
            (self.failed_trials, "failed"),
            (self.trials_without_result, f"ended without a finite {self.metric}"),
            (self.restarted_trials, "had to be restarted after a crash"),
        )
        return " ".join(f"{count} {of_all} {what}." for count, what in sentences if count)

    @property
    def summary(self) -> str:
        """Its reason, with its failures and its first error. Show this wherever its state is shown."""
        first_error = self.first_error and f"First error: {self.first_error}"
        return " ".join(filter(None, [self.summary_without_log, first_error]))

    @property
    def summary_without_log(self) -> str:
        """For those who may not read its trials' logs, which its first error quotes."""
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
        """It carries the approval of the whole experiment."""
        return Workload.objects.select_related("project", "requester").get(
            as_trial__experiment=self, as_trial__number=1
        )

    def checkpoints(self) -> CheckpointQuerySet:
        """The best first, and a crashed trial's last."""
        rows = Checkpoint.objects.kept().filter(run__workload__as_trial__experiment=self, held_back="")
        can_win = models.Q(run__workload__as_trial__metric__isnull=False)
        return rows.select_related("run__workload__as_trial").order_by(
            models.ExpressionWrapper(can_win, models.BooleanField()).desc(), self.best_first(), "-pk"
        )

    def best_checkpoint(self) -> Checkpoint:
        """The best trial's best, or else its latest."""
        if self.best and (found := self.checkpoints().filter(run__workload=self.best.workload_id).first()):
            return found
        cause = f"its best trial, {self.best.number}, has kept none" if self.best else "it has no best trial"
        raise NotFound(f"Experiment {self.key} has no best checkpoint: {cause}.")

    def best_first(self) -> Any:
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
    values = models.TextField()  # its hyperparameters, as JSON

    outcome = models.CharField(max_length=10, choices=Outcome, blank=True)
    metric = models.FloatField(null=True)  # its best report; none after a crash, or while its last is not finite
    best_report = models.FloatField(null=True)
    has_diverged = models.BooleanField(default=False)
    progress = models.FloatField(null=True)
    step = models.BigIntegerField(null=True)  # of the last report that the search has gone by
    heard = models.PositiveBigIntegerField(default=0)  # how many points of the metric have been read
    due_since = models.DateTimeField(null=True)  # when it reached the place where it is to hold or finish
    has_overrun = models.BooleanField(default=False)
    is_held = models.BooleanField(default=False)  # its experiment has paused it, and will resume it
    is_stopped = models.BooleanField(default=False, db_default=False)  # the search has ended it, and no person

    class Meta:
        constraints = [models.UniqueConstraint(fields=["experiment", "number"], name="trial_number_is_unique")]
        indexes = [models.Index(fields=["experiment", "outcome"], name="trials_by_outcome")]

    @cached_property
    def hyperparameters(self) -> dict[str, Any]:
        return json.loads(self.values)

    @property
    def state(self) -> str:
        """Its workload's, until it has ended."""
        if self.outcome in self.FINISHED and self.metric is None:
            return "diverged" if self.has_diverged else "no_metric"
        return self.outcome or self.workload.state
