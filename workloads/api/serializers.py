"""The API's representations of workloads, attempts, the catalog and usage."""

from datetime import datetime
from functools import cached_property
from typing import Any

from django.db.models import prefetch_related_objects
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers

from core.http.serializers import (
    CachedFieldsSerializer,
    GpusField,
    NamedSerializer,
    QuantityField,
    serialized_instances,
    string_list_field,
)
from core.json_numbers import json_number
from quotas.api.pools import ResourcesSerializer
from quotas.models import Pool
from tenants.api.serializers import ScopedSerializer
from tenants.auth.callers import principal_of
from tenants.auth.contents import HIDDEN, shows_contents, with_values_hidden
from turnwell.quantities import as_gpus, format_duration, format_memory
from workloads.accounting.budgets import Budget
from workloads.api.spec_fields import response_field
from workloads.gateway.hosts import origin_of
from workloads.lifecycle.warnings import warnings_for
from workloads.models import Activity, Attempt, CodeArchive, DataMount, TimelineEntry, Workload
from workloads.models.catalog import CatalogItem
from workloads.models.relations import prefetch_relations
from workloads.models.spec_columns import SPEC_COLUMNS
from workloads.scheduling.queue_positions import QueuePosition, QueuePositions
from workloads.selectors.borrowing import BorrowedPart, borrowed_parts
from workloads.selectors.headlines import Headline, headline_of
from workloads.selectors.listing import latest_retries, queueing_times
from workloads.selectors.metrics import metric_store
from workloads.selectors.reviews import Review, reviews_of
from workloads.selectors.sharing import sharee_names_by_id, sharees_of
from workloads.selectors.workload_files import launcher_of
from workloads.services.dry_run import Forecast, ForecastOutcome
from workloads.specs.states import Outcome, State

VARIABLES_HELP = "Each value is ******** unless the caller may read logs and variables there."


class _CatalogItemSerializer(NamedSerializer, ScopedSerializer):
    personal = serializers.BooleanField(source="is_personal", help_text="Whether it is the caller's own.")

    def to_representation(self, item: CatalogItem) -> dict[str, Any]:
        """Without a request in the context, the result fills in a manager's form, and so hides nothing."""
        fields = super().to_representation(item)
        is_hidden = "request" in self.context and not shows_contents(self.context, item.scope)
        return with_values_hidden(fields) if is_hidden else fields


class EnvironmentSerializer(_CatalogItemSerializer):
    image = serializers.CharField()
    command = string_list_field()
    keep_entrypoint = serializers.BooleanField(allow_null=True, help_text="Null: only for NGC's and Jupyter's images.")
    env = serializers.DictField(child=serializers.CharField(), help_text=VARIABLES_HELP)
    working_dir = serializers.CharField()
    port = serializers.IntegerField(allow_null=True)
    use = string_list_field()


class RequestedResourcesSerializer(ResourcesSerializer):
    gpus = GpusField(source="gpus_per_worker", help_text="With only `gpu_memory` named, what that takes in its `pool`.")
    gpu_memory = QuantityField(format_memory, allow_null=True)


class PresetSerializer(_CatalogItemSerializer, RequestedResourcesSerializer):
    gpus = GpusField(source="named_gpus", allow_null=True, help_text="Null where `gpu_memory` decides it.")


class TemplateSerializer(_CatalogItemSerializer):
    workload = serializers.DictField()


class MountSerializer(serializers.Serializer[DataMount]):
    path = serializers.CharField()

    def get_fields(self) -> dict[str, Any]:
        # A serializer has attributes of its own by these names.
        return {
            "source": serializers.CharField(source="name"),
            **super().get_fields(),
            "read_only": serializers.BooleanField(),
        }


class LevelSpanSerializer(serializers.Serializer[Any]):
    level = serializers.CharField(help_text="A label key of the pool's topology.")
    names = serializers.ListField(
        child=serializers.CharField(), help_text="Each domain with the wider ones before it, as in block-1/rack-2."
    )
    unlabelled_nodes = serializers.IntegerField(help_text="How many of the nodes lack the label.")


class AttemptSerializer(serializers.Serializer[Attempt]):
    number = serializers.IntegerField()
    pool = serializers.CharField(source="pool.name")
    nodes = serializers.ListField(child=serializers.CharField(), source="worker_nodes")
    launcher_node = serializers.CharField(allow_null=True)
    domains = LevelSpanSerializer(
        many=True, allow_null=True, help_text="Those that it spans, the widest first. Null without a topology."
    )
    resources = ResourcesSerializer()
    gpu_slice = serializers.CharField(help_text="The MIG slice or replica of each worker. Otherwise empty.")
    charge = GpusField(source="quota_taken")
    lent = serializers.BooleanField(source="is_backfill")
    run_as = serializers.DictField()
    waited = serializers.FloatField(help_text="Seconds in the queue.")
    guaranteed_wait = serializers.FloatField(
        allow_null=True,
        help_text="The part of `waited` in which it fitted its project's guarantee, if it did.",
    )
    busy = serializers.FloatField(allow_null=True, help_text="How busy its GPUs were on average, from 0 to 1.")
    admitted_at = serializers.DateTimeField()
    started_at = serializers.DateTimeField(allow_null=True)
    ended_at = serializers.DateTimeField(allow_null=True)
    outcome = serializers.SerializerMethodField()
    moved_to = serializers.SerializerMethodField(
        help_text="If it was preempted in order to be moved, the nodes on which room was kept for the next attempt."
    )
    reason = serializers.CharField()
    exit_code = serializers.IntegerField(allow_null=True)

    def to_representation(self, attempt: Attempt) -> dict[str, Any]:
        fields: dict[str, Any] = super().to_representation(attempt)
        fields["resources"]["gpus"] = as_gpus(attempt.gpus * attempt.gpu_part)
        return fields

    def get_moved_to(self, attempt: Attempt) -> list[str] | None:
        return attempt.moves_to if attempt.was_moved else None

    @extend_schema_field(serializers.ChoiceField(Outcome.values, allow_null=True))
    def get_outcome(self, attempt: Attempt) -> str | None:
        return attempt.outcome if attempt.ended_at else None


class NoProgressSerializer(serializers.Serializer[Any]):
    preemptions = serializers.IntegerField(help_text="How many there have been in a row without a checkpoint.")
    safe_workers = serializers.IntegerField(help_text="As many as its project's guarantee covers. 0: no size is safe.")
    safe_gpus = serializers.IntegerField(help_text="For each of those workers.")
    detail = serializers.CharField()


class ChangeWantedSerializer(serializers.Serializer[Any]):
    time_limit = serializers.CharField(required=False, allow_null=True)
    priority = serializers.CharField(required=False)

    def to_representation(self, change: dict[str, Any]) -> dict[str, Any]:
        if change.get("time_limit"):
            return change | {"time_limit": format_duration(change["time_limit"])}
        return change


class BudgetSerializer(ScopedSerializer):
    person = serializers.CharField(
        source="person_name", allow_null=True, help_text="Whose own it is. Null for a total."
    )
    gpu_hours = serializers.IntegerField()
    spent = serializers.FloatField()
    left = serializers.FloatField(help_text="0 outside its term.")
    state = serializers.CharField(help_text="ok, low or spent. Outside its term, it is spent.")
    when_spent = serializers.CharField(source="scope.budget_when_spent")
    starts_at = serializers.DateTimeField()
    ends_at = serializers.DateTimeField()
    detail = serializers.CharField(source="status_message")

    @cached_property
    def _first_by_scope(self) -> dict[int, dict[str, Any]]:
        return {}

    def to_representation(self, budget: Budget) -> dict[str, Any]:
        """Thousands of people can have a budget in one scope. DRF's work for each field is done only for the first."""
        if budget.scope.pk not in self._first_by_scope:
            self._first_by_scope[budget.scope.pk] = super().to_representation(budget)
        return self._first_by_scope[budget.scope.pk] | {
            "person": getattr(budget, "person_name", None),
            "gpu_hours": budget.gpu_hours,
            "spent": float(budget.spent),
            "left": float(budget.left),
            "state": budget.state,
            "detail": budget.status_message,
        }


class ApprovalSerializer(serializers.Serializer[Workload]):
    reason = serializers.CharField(source="approval_reason")
    expires_at = serializers.DateTimeField(source="approval_expires_at", allow_null=True)
    pending_change = ChangeWantedSerializer(allow_null=True)
    decided_by = serializers.CharField(source="decided_by.name", allow_null=True)
    decided_at = serializers.DateTimeField(allow_null=True)
    comment = serializers.CharField(source="decision_comment")
    expired = serializers.BooleanField(source="has_expired", help_text="It is `rejected` because nobody decided it.")
    raised = serializers.BooleanField(
        source="is_raised", help_text="It asks for more than it did at first, so approving it takes its `revision`."
    )
    deciders = serializers.SerializerMethodField(help_text="Who can decide it. Empty once it no longer waits.")
    breaches = serializers.SerializerMethodField(help_text="What the present policy forbids. It cannot be approved.")

    def get_deciders(self, workload: Workload) -> list[str]:
        review = self.context["review"]
        return list(review.deciders.names) if review else []

    def get_breaches(self, workload: Workload) -> list[str]:
        review = self.context["review"]
        return list(review.breaches) if review else []


class StandingSerializer(serializers.Serializer[QueuePosition]):
    pool = serializers.CharField()
    place = serializers.IntegerField(help_text="From 1. Work that does not fit is passed over.")
    of = serializers.IntegerField()
    estimated_start = serializers.DateTimeField(
        allow_null=True, help_text="If nothing more arrives, and all work runs to its time limit."
    )


class ForecastSerializer(serializers.Serializer[Forecast]):
    would = serializers.ChoiceField([outcome.value for outcome in ForecastOutcome])
    reason = serializers.CharField()
    pool = serializers.CharField()
    project = serializers.CharField()
    preempts = serializers.IntegerField(help_text="How many workloads would be preempted or moved for it.")
    queue = StandingSerializer(allow_null=True)
    needs_approval = serializers.BooleanField()
    warnings = serializers.ListField(child=serializers.CharField())


class EffectSerializer(serializers.Serializer[Any]):
    forecast = ForecastSerializer(allow_null=True, help_text="Null unless approval would leave it in the queue.")
    effects = string_list_field()
    cost = serializers.CharField(help_text="What it could cost at today's price, as a sentence.")


class LastValueSerializer(serializers.Serializer[Any]):
    name = serializers.CharField()
    value = serializers.SerializerMethodField(
        "last_value", help_text="Null if it is not reported. NaN and the infinities are text."
    )

    def last_value(self, metric: dict[str, Any]) -> float | str | None:
        return None if metric["value"] is None else json_number(metric["value"])


class PrerequisiteSerializer(serializers.Serializer[Any]):
    id = serializers.CharField(source="key")
    when = serializers.CharField(help_text="succeeded, failed or ended.")


class WorkloadSerializer(CachedFieldsSerializer):
    # A column that the spec declares needs no line here: `get_fields` derives it. A docstring would appear in the
    # OpenAPI document.

    id = serializers.CharField(source="key")
    name = serializers.CharField()
    state = serializers.ChoiceField(State.values)
    reason = serializers.SerializerMethodField(help_text="What is happening to it, and why.")
    advice = serializers.SerializerMethodField(help_text="What its owner can do about that.")
    queue = serializers.SerializerMethodField()
    project = serializers.CharField(source="project.name")
    requester = serializers.CharField(source="requester.name")
    pool = serializers.CharField(source="pool.name", help_text="Where it last ran, or else its first choice.")
    pools = serializers.SerializerMethodField()
    preset = serializers.CharField()
    env = serializers.DictField(child=serializers.CharField(), help_text=VARIABLES_HELP)
    labels = serializers.DictField(child=serializers.CharField(), help_text="With those that it has by default.")
    resources = RequestedResourcesSerializer(source="*")
    launcher = serializers.SerializerMethodField()
    code = serializers.CharField(source="code.key", allow_null=True)
    credentials = string_list_field()
    chosen_credentials = serializers.ListField(
        child=serializers.CharField(),
        source="credential_references",
        help_text="The credentials, each as personal.NAME or shared.NAME.",
    )
    checkpoints = serializers.CharField(
        help_text="The data source that keeps the checkpoints. Empty: the portal's storage."
    )
    outputs = serializers.ListField(
        child=serializers.CharField(), allow_null=True, help_text="The globs to keep. Null: the default rule."
    )
    resume_from = serializers.CharField(source="resume_from.key", allow_null=True)
    after = PrerequisiteSerializer(many=True)
    inputs = serializers.SerializerMethodField(help_text="A model has its version's number, once that is fixed.")
    blocked = serializers.BooleanField(
        source="is_blocked", help_text="Whether the work in its `after` or `inputs` has not yet ended as it needs."
    )
    experiment = serializers.SerializerMethodField()
    array = serializers.CharField(
        source="array_key", allow_null=True, help_text="The id of the array that it is, or of which it is a task."
    )
    array_index = serializers.IntegerField(allow_null=True, help_text="Null unless it is a task.")
    parameters = serializers.SerializerMethodField(help_text=f"A task's values from `each`. {VARIABLES_HELP}")
    counts = serializers.SerializerMethodField(
        help_text="Null unless it is an array: how many of its tasks are in each state that any is in."
    )
    warnings = serializers.SerializerMethodField()
    port = serializers.IntegerField(source="tool_port", allow_null=True)
    tool_url = serializers.SerializerMethodField()
    share = serializers.SerializerMethodField()
    data_paths = serializers.SerializerMethodField(
        help_text="Where it finds each data source, by name: its `path`, or `./NAME` on the local backend."
    )
    commits = serializers.DictField(
        child=serializers.CharField(),
        help_text="The commit of each Git data source, by name. They are fixed at the workload's first start.",
    )
    pip_resolved = serializers.ListField(
        child=serializers.CharField(),
        allow_null=True,
        help_text="What `pip` installed on top of the image, as `pip freeze` writes it. Null until it has done so.",
    )
    approval = serializers.SerializerMethodField()
    revision = serializers.IntegerField()
    retry_of = serializers.CharField(source="retry_of.key", allow_null=True)
    retried_as = serializers.SerializerMethodField(help_text="If it has failed, the latest workload that repeats it.")
    queued_at = serializers.SerializerMethodField(
        help_text="While it is queued, since when. Like `queue`, it is null in the response to a submission."
    )
    metric = serializers.SerializerMethodField(help_text="Null, except in a list that names a `metric`.")
    created_at = serializers.DateTimeField()
    ended_at = serializers.DateTimeField(allow_null=True)
    preemptions = serializers.IntegerField(help_text="Moves are not counted.")
    moves = serializers.IntegerField(help_text="How often it was stopped with room kept for it on other nodes.")
    no_progress = NoProgressSerializer(
        source="current_no_progress",
        allow_null=True,
        help_text="Set while it is preempted again and again without saving a checkpoint.",
    )
    attempts = AttemptSerializer(many=True, source="all_attempts")

    has_prefetched = False
    etag_fields = "id", "requester", "time_limit", "priority", "labels", "share", "revision"

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        fields |= {name: response_field(column) for name, column in SPEC_COLUMNS.items() if name not in fields}
        fields["data"] = MountSerializer(many=True, source="mounts")  # a serializer has an attribute of that name
        return fields

    def to_representation(self, workload: Workload) -> dict[str, Any]:
        if not self.has_prefetched:
            workloads = list(serialized_instances(self))
            prefetch_relations(workloads)
            prefetch_related_objects([row for row in workloads if row.array_key], "group")
            self.has_prefetched = True
        fields = super().to_representation(workload)
        return fields if shows_contents(self.context, workload.project) else with_values_hidden(fields)

    def get_reason(self, workload: Workload) -> str:
        reason = self._headline(workload).reason
        if workload.state != State.AWAITING_APPROVAL or workload.is_task:
            return reason
        return f"{reason} {self.reviews[workload.key].deciders.sentence}"

    def get_advice(self, workload: Workload) -> str:
        return self._headline(workload).advice

    def _headline(self, workload: Workload) -> Headline:
        return headline_of(workload, workload.all_attempts, self.borrowed_parts.get(workload.pk))

    @cached_property
    def borrowed_parts(self) -> dict[int, BorrowedPart]:
        return borrowed_parts(serialized_instances(self))

    def get_data_paths(self, workload: Workload) -> dict[str, str]:
        return {mount.name: mount.shown_path for mount in workload.mounts}

    def get_launcher(self, workload: Workload) -> dict[str, Any] | None:
        return launcher_of(workload)

    def get_inputs(self, workload: Workload) -> list[str]:
        return [str(row.reference) for row in workload.named_inputs]

    def get_experiment(self, workload: Workload) -> str | None:
        return workload.experiment_key

    def get_parameters(self, workload: Workload) -> dict[str, str]:
        values = workload.parameters
        return values if not values or shows_contents(self.context, workload.project) else dict.fromkeys(values, HIDDEN)

    def get_counts(self, workload: Workload) -> dict[str, int] | None:
        return workload.group.counts if workload.is_array and workload.group else None

    def get_warnings(self, workload: Workload) -> list[str]:
        review = self.reviews.get(workload.key)
        return [*workload.notices, *warnings_for(workload), *(review.warnings if review else ())]

    def get_tool_url(self, workload: Workload) -> str | None:
        return f"{origin_of(workload.key)}/" if workload.tool_port else None

    def get_share(self, workload: Workload) -> list[str]:
        return sharees_of(workload, self.sharees)

    @cached_property
    def sharees(self) -> dict[int, str]:
        return sharee_names_by_id(serialized_instances(self))

    @cached_property
    def reviews(self) -> dict[str, Review]:
        return reviews_of(serialized_instances(self))

    @cached_property
    def pool_names(self) -> dict[int, str]:
        return dict(Pool.objects.values_list("pk", "name"))

    @cached_property
    def queue_positions(self) -> QueuePositions:
        return QueuePositions()

    @extend_schema_field(StandingSerializer(allow_null=True))
    def get_queue(self, workload: Workload) -> dict[str, Any] | None:
        position = self.queue_positions.of(workload)
        return StandingSerializer(position).data if position else None

    def get_retried_as(self, workload: Workload) -> str | None:
        retry = self.retries.get(workload.pk) if workload.state == State.FAILED else None
        return retry.key if retry else None

    @cached_property
    def retries(self) -> dict[int, Workload]:
        return latest_retries(principal_of(self.context["request"]), serialized_instances(self))

    @extend_schema_field(serializers.DateTimeField(allow_null=True))
    def get_queued_at(self, workload: Workload) -> Any:
        since = self.queued_since.get(workload.pk) if workload.state == State.QUEUED and not workload.is_new else None
        return serializers.DateTimeField().to_representation(since) if since else None

    @cached_property
    def queued_since(self) -> dict[int, datetime]:
        return queueing_times(serialized_instances(self))

    @extend_schema_field(LastValueSerializer(allow_null=True))
    def get_metric(self, workload: Workload) -> dict[str, Any] | None:
        name = self.context.get("metric")
        return LastValueSerializer({"name": name, "value": self.last_values.get(workload.pk)}).data if name else None

    @cached_property
    def last_values(self) -> dict[int, float]:
        workload_ids = [workload.pk for workload in serialized_instances(self)]
        return metric_store().last_values(workload_ids, self.context["metric"])

    def get_pools(self, workload: Workload) -> list[str]:
        if workload.pool_ids == [workload.pool_id]:  # the usual case needs no query
            return [workload.pool.name]
        return [self.pool_names[pool_id] for pool_id in workload.pool_ids]

    @extend_schema_field(ApprovalSerializer(allow_null=True))
    def get_approval(self, workload: Workload) -> dict[str, Any] | None:
        if not workload.approval_scope_id:
            return None
        return ApprovalSerializer(workload, context={"review": self.reviews.get(workload.key)}).data


class ActivitySerializer(serializers.Serializer[Activity]):
    at = serializers.DateTimeField()
    gpus = serializers.IntegerField(help_text="How many were measured.")
    busy = serializers.FloatField(help_text="From 0 to 1.")
    mean = serializers.FloatField(help_text="Over this attempt.")
    idle_since = serializers.DateTimeField(allow_null=True)
    pause_at = serializers.DateTimeField(allow_null=True, help_text="When it is paused, if its GPUs stay idle.")


class LiveSerializer(serializers.Serializer[Any]):
    activity = ActivitySerializer(allow_null=True, help_text="Null without a reading from the last 2 minutes.")
    idle_stop_at = serializers.DateTimeField(allow_null=True, help_text="When an idle workspace is stopped.")
    deadline = serializers.DateTimeField(allow_null=True, help_text="When it reaches its time limit.")


class BulkSerializer(serializers.Serializer[Any]):
    results = WorkloadSerializer(many=True)


class TicketSerializer(serializers.Serializer[Any]):
    ticket = serializers.CharField(help_text="The bearer token for the websocket at /api/v1/streams/, for a minute.")


class CodeSerializer(serializers.Serializer[CodeArchive]):
    id = serializers.CharField(source="key")
    files = serializers.IntegerField()
    size = serializers.IntegerField()


class EventSerializer(serializers.Serializer[TimelineEntry]):
    at = serializers.DateTimeField()
    kind = serializers.CharField()
    message = serializers.CharField()
    actor = serializers.CharField()
