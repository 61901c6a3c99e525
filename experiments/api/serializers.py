"""What the API returns about experiments, trials, checkpoints, runs, metrics and models."""

from functools import cached_property
from typing import Any

from rest_framework import serializers

from core.http.serializers import GpusField, serialized_instances, string_list_field
from core.json_numbers import json_number
from experiments.models import Experiment, Label, RegisteredModel, Series, Trial, Version
from experiments.selectors.reviews import reviews_of_experiments
from tenants.auth.contents import shows_contents, with_values_hidden
from workloads.api.serializers import VARIABLES_HELP
from workloads.models import Checkpoint, Run
from workloads.selectors.reviews import Review
from workloads.selectors.workload_files import launcher_of
from workloads.specs.states import State


class TrialSerializer(serializers.Serializer[Trial]):
    id = serializers.CharField(source="workload.key", help_text="Also the id of its workload and of its MLflow run.")
    number = serializers.IntegerField()
    state = serializers.CharField(
        help_text="Its workload's state until it ends, and then completed, stopped, failed, cancelled, invalid, "
        "diverged or no_metric."
    )
    reason = serializers.CharField(source="workload.reason")
    hyperparameters = serializers.DictField()
    metric = serializers.FloatField(allow_null=True, help_text="Its best report. Null if it cannot win.")
    progress = serializers.FloatField(allow_null=True)

    etag_fields = ("id",)

    def get_fields(self) -> dict[str, Any]:
        # A serializer has an attribute of its own called `parent`.
        return super().get_fields() | {"parent": serializers.IntegerField(source="parent.number", allow_null=True)}


class ExperimentSerializer(serializers.Serializer[Experiment]):
    id = serializers.CharField(source="key")
    name = serializers.CharField()
    state = serializers.ChoiceField(State.values)
    reason = serializers.CharField(source="summary", help_text="With its failures and its first error, if it has any.")
    project = serializers.CharField(source="project.name")
    requester = serializers.CharField(source="requester.name")
    searcher = serializers.CharField()
    metric = serializers.CharField()
    smaller_is_better = serializers.BooleanField()
    trials = serializers.IntegerField(source="size")
    ended_trials = serializers.IntegerField()
    failed_trials = serializers.IntegerField()
    trials_without_result = serializers.IntegerField(help_text="Trials that ended as diverged or no_metric.")
    restarted_trials = serializers.IntegerField(help_text="Trials that have crashed, and have not ended yet.")
    first_error = serializers.CharField(help_text="The first error of a failed or restarted trial, if there is one.")
    best_trial = TrialSerializer(source="best", allow_null=True)
    seed = serializers.IntegerField()
    config = serializers.DictField(
        source="document", help_text="Empty, like `first_error`, unless the caller may read logs and variables there."
    )
    code = serializers.CharField(source="code.key", allow_null=True)
    warnings = string_list_field()
    forked_from = serializers.CharField(source="forked_from.key", allow_null=True)
    created_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)

    etag_fields = "id", "requester"

    def to_representation(self, experiment: Experiment) -> dict[str, Any]:
        data = super().to_representation(experiment)
        if not shows_contents(self.context, experiment.project):
            data |= {"config": {}, "first_error": "", "reason": experiment.summary_without_log}
        review = self.reviews.get(experiment.pk)
        if review:
            data["reason"] += f" {review.deciders.sentence}"
            data["warnings"] += review.warnings
        return data

    @cached_property
    def reviews(self) -> dict[int, Review]:
        return reviews_of_experiments(serialized_instances(self))


class DraftSerializer(serializers.Serializer[Any]):
    project = serializers.CharField(source="experiment.project.name")
    trials = serializers.IntegerField(source="experiment.size")
    max_concurrent_trials = serializers.IntegerField(source="experiment.config.method.at_once")
    pool = serializers.CharField(source="workload.pool.name")
    workers = serializers.IntegerField(source="workload.workers")
    gpus = GpusField(source="workload.gpus_per_worker", help_text="For each worker.")
    approval = serializers.CharField(source="workload.approval_reason", help_text="Why it would need approval, if so.")
    warnings = serializers.ListField(source="experiment.warnings", child=serializers.CharField())


class CheckpointSerializer(serializers.Serializer[Checkpoint]):
    id = serializers.CharField(source="key")
    name = serializers.CharField()
    workload = serializers.CharField(source="run.key")
    attempt = serializers.IntegerField()
    state = serializers.CharField(help_text="complete, provisional, or incomplete: one that is not restored.")
    step = serializers.IntegerField(allow_null=True)
    metric = serializers.FloatField(allow_null=True)
    size = serializers.IntegerField()
    written_at = serializers.DateTimeField()

    etag_fields = ("id",)


class MemberSerializer(serializers.Serializer[Any]):
    path = serializers.CharField(source="name", help_text="The path in the tar.")
    size = serializers.IntegerField()
    link = serializers.CharField(help_text="Where it leads, if it is a link.")


class LoggedModelSerializer(serializers.Serializer[Any]):
    id = serializers.CharField(source="key")
    name = serializers.CharField()
    path = serializers.CharField(help_text="The path of its folder, for `artifacts/`.")


class RunSerializer(serializers.Serializer[Run]):
    id = serializers.CharField(
        source="key", help_text="Also MLflow's id. A workload's first run has the workload's id."
    )
    name = serializers.CharField()
    workload = serializers.CharField(source="workload.key")
    project = serializers.CharField(source="workload.project.name")
    logged_models = LoggedModelSerializer(many=True)
    created_at = serializers.DateTimeField()

    etag_fields = ("id",)


class WholeRunSerializer(RunSerializer):
    parameters = serializers.SerializerMethodField()
    tags = serializers.SerializerMethodField()

    def get_parameters(self, run: Run) -> dict[str, str]:
        return dict(run.labels.filter(kind=Label.Kind.PARAM).order_by("pk").values_list("key", "value"))

    def get_tags(self, run: Run) -> dict[str, str]:
        return dict(run.labels.filter(kind=Label.Kind.TAG).order_by("pk").values_list("key", "value"))


class SeriesSerializer(serializers.Serializer[Series]):
    name = serializers.CharField(source="key")
    run = serializers.CharField(source="run.key")
    count = serializers.IntegerField()
    step = serializers.IntegerField()
    value = serializers.SerializerMethodField("last_value", help_text="At that step. NaN and the infinities are text.")
    expired = serializers.BooleanField(source="is_expired", help_text="Its curve is gone, and only this point is kept.")

    def last_value(self, series: Series) -> float | str:
        return json_number(series.last_value)


class CurveSerializer(serializers.Serializer[Any]):
    points = serializers.ListField(child=serializers.ListField(), help_text="Pairs of a step and a value.")
    not_finite = serializers.ListField(
        child=serializers.IntegerField(), help_text="The steps whose value is not finite."
    )


class VersionSerializer(serializers.Serializer[Version]):
    model = serializers.CharField(source="model.full_name")
    version = serializers.IntegerField(source="number")
    aliases = serializers.ListField(source="alias_names", child=serializers.CharField())
    description = serializers.CharField()
    workload = serializers.CharField(source="run.workload.key")
    workload_name = serializers.CharField(source="run.workload.name")
    requester = serializers.CharField(source="run.workload.requester.name", help_text="Of its workload.")
    resume_from = serializers.CharField(source="run.workload.resume_from.key", allow_null=True)
    experiment = serializers.SerializerMethodField()
    trial = serializers.IntegerField(source="run.workload.as_trial.number", allow_null=True)
    checkpoint = serializers.CharField(source="checkpoint.key", allow_null=True)
    checkpoint_name = serializers.CharField(source="checkpoint.name", allow_null=True)
    step = serializers.IntegerField(allow_null=True)
    code = serializers.CharField(source="code.key", allow_null=True)
    image = serializers.CharField(source="run.workload.image")
    command = serializers.ListField(source="run.workload.command", child=serializers.CharField())
    script = serializers.CharField(source="run.workload.script")
    args = serializers.ListField(source="run.workload.args", child=serializers.CharField())
    env = serializers.DictField(child=serializers.CharField(), help_text=VARIABLES_HELP)
    launcher = serializers.SerializerMethodField()
    data_sources = serializers.SerializerMethodField()
    gpus = GpusField(source="run.workload.gpus_per_worker", help_text="For each worker.")
    workers = serializers.IntegerField(source="run.workload.workers")
    hyperparameters = serializers.DictField()
    metrics = serializers.DictField(help_text="As they were when its files were written.")
    creator = serializers.CharField(source="creator.name")
    created_at = serializers.DateTimeField()

    etag_fields = "model", "version", "aliases", "description"

    def to_representation(self, version: Version) -> dict[str, Any]:
        data = super().to_representation(version)
        if not shows_contents(self.context, version.model.project):
            data |= with_values_hidden({"env": data["env"], "launcher": data["launcher"]})
        return data

    def get_experiment(self, version: Version) -> str | None:
        return version.run.workload.experiment_key

    def get_launcher(self, version: Version) -> dict[str, Any] | None:
        launcher = launcher_of(version.run.workload)
        return launcher and launcher | {"env": version.launcher_env}

    def get_data_sources(self, version: Version) -> list[str]:
        return [mount.name for mount in version.run.workload.mounts]


class RegisteredModelSerializer(serializers.Serializer[RegisteredModel]):
    id = serializers.CharField(source="full_name")
    name = serializers.CharField()
    project = serializers.CharField(source="project.name")
    description = serializers.CharField()
    latest = serializers.IntegerField(allow_null=True)
    aliases = serializers.SerializerMethodField()
    changed_at = serializers.DateTimeField()

    def get_aliases(self, model: RegisteredModel) -> dict[str, int]:
        return {alias.name: alias.version.number for alias in model.aliases.all()}
