"""A workload: what was asked for, its approval and its state."""

import os
import shlex
from collections.abc import Sequence
from functools import cached_property
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self, TypedDict

from django.db import models
from django.db.models import F, Q
from django.db.models.functions import Cast, Coalesce, Lower
from django.utils import timezone

from quotas.models import Pool
from quotas.scheduler.resources import ResourceRequest
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Account, Scope
from tenants.models.installation import random_key
from tenants.models.quantities import CpuField, MemoryField, SecondsField
from turnwell.arrays import split_task_id
from turnwell.errors import Conflict, NotFound, quoted
from turnwell.quantities import WHOLE_GPU, as_gpus
from workloads.models.code import CodeArchive
from workloads.models.labels import LabelSet
from workloads.models.relations import CredentialBinding, DataMount, PoolChoice, Sharee, WorkloadGroup, pin_of
from workloads.models.steps import Input, Prerequisite, describe_wait
from workloads.specs.states import FINAL, NEW, Outcome, State

if TYPE_CHECKING:
    from workloads.models.attempts import Attempt


class WorkloadKind(models.TextChoices):
    TRAINING = "training"
    WORKSPACE = "workspace"


class Priority(models.TextChoices):
    LOW = "low"
    NORMAL = "normal"
    HIGH = "high"


PRIORITY_RANKS = {name: rank for rank, name in enumerate(Priority.values)}
JUPYTER = "jupyter"
JUPYTER_PORT = 8888
TENSORBOARD_PORT = 6006
TENSORBOARD_VARIABLE = "TURNWELL_TENSORBOARD"  # in a workspace's `env`: the ids whose event files its agent fetches
REQUEST_FIELDS = (
    "gpus",
    "cpu",
    "memory",
    "workers",
    "launcher",
    "disk",
    "gpu_part",
    "gpu_memory",
    "is_sized_by_memory",
    "within",
)
read_request_fields = attrgetter(*REQUEST_FIELDS)  # of a workload, or of a row with those columns
TOTAL_GPUS = Cast("gpus", models.BigIntegerField()) * F("workers") * F("gpu_part")  # in hundredths, to sort by
COUNTED_USAGE = Coalesce("usage_gpus", "counted_gpus", output_field=models.FloatField())  # `Workload.counted_usage`
IS_TASK = Q(array_index__isnull=False)
IS_TRIAL = Q(group__isnull=False, is_array=False, array_index=None)
NO_HOME = "no-home"  # the kind of the timeline entry that says why a workspace has no home folder


class NoProgress(TypedDict):
    """What the owner is told of a workload that is preempted again and again without saving, as of the last time."""

    preemptions: int
    safe_workers: int  # 0 if no size is safe
    safe_gpus: int  # for each worker
    detail: str


def launcher_request(launcher: dict[str, Any] | None) -> ResourceRequest | None:
    return ResourceRequest(0, launcher["cpu"], launcher["memory"], disk=launcher.get("disk")) if launcher else None


def resource_request(
    gpus: int,
    cpu: int | None,
    memory: int | None,
    workers: int,
    launcher: dict[str, Any] | None,
    disk: int | None,
    gpu_part: int,
    gpu_memory: int | None,
    is_sized_by_memory: bool,
    within: str,
) -> ResourceRequest:
    """Takes a workload's `REQUEST_FIELDS`."""
    if is_sized_by_memory:
        gpu_part = WHOLE_GPU  # The column has the part in one pool, and each pool works out its own.
    return ResourceRequest(
        gpus, cpu, memory, workers, launcher_request(launcher), disk, gpu_part, gpu_memory, is_sized_by_memory, within
    )


def program_words(command: list[str], script: str, args: list[str]) -> list[str]:
    """The words of a command or a script, and its arguments. They are for guessing what runs, never for running it."""
    lines = [line for line in script.splitlines() if not line.lstrip().startswith("#")]
    return [*command, *" ".join(lines).split(), *args]


def program_text(command: list[str], script: str, args: list[str]) -> str:
    """A command or a script with its arguments, for people to read."""
    if not script:
        return shlex.join([*command, *args])
    arguments = f"\n# with the arguments: {shlex.join(args)}" if args else ""
    return script.strip("\n") + arguments


def workload_url(key: str) -> str:
    """The route `workload`. Every event has this address, and `reverse` would have a worker import every view."""
    return f"/workloads/{key}/"


def workload_not_found(key: str) -> NotFound:
    return NotFound(f"There is no workload {quoted(key)}, or you may not see it.")


class WorkloadQuerySet(models.QuerySet["Workload"]):
    def visible_to(self, principal: Principal) -> Self:
        return self.filter(principal.where(Permission.VIEW, "project"), deleted_at=None)

    def awaiting(self, principal: Principal) -> Self:
        """The requests that this principal may decide."""
        person_id = principal.account.responsible_id if principal.account else 0
        requests = self.undecided().filter(principal.where(Permission.APPROVE, "approval_scope"))
        others = requests.exclude(requester=person_id).exclude(requester__answers_to=person_id)
        return others.exclude(changers=person_id)

    def undecided(self) -> Self:
        """The tasks of an array that awaits approval have its state, but the array is what is decided."""
        return self.filter(Q(state=State.AWAITING_APPROVAL, array_index=None) | Q(pending_change__isnull=False))

    def without_tasks(self) -> Self:
        """An array stands for its tasks."""
        return self.filter(array_index=None)

    def tasks_of(self, array_key: str) -> Self:
        return self.filter(IS_TASK, group=array_key)

    def named(self, key: str) -> Self:
        """The workload with this id. A task also goes by `ID_INDEX`."""
        task = split_task_id(key)
        return self.filter(group=task[0], array_index=task[1]) if task else self.filter(key=key.lower())

    def key_for(self, key: str) -> str:
        """Turns `ID_INDEX` into that task's own key, if there is such a task. Any other key costs no query."""
        return (split_task_id(key) and self.named(key).values_list("key", flat=True).first()) or key

    def fetch(self, key: str) -> "Workload":
        try:
            return self.named(key).get()  # `first` would sort, which is slow to compile for so many columns
        except Workload.DoesNotExist:
            raise workload_not_found(key) from None

    def unfinished(self) -> Self:
        return self.filter(state__in=sorted(set(State) - FINAL))


class Workload(models.Model):
    """A request to run something, with its environment and preset copied in.

    Only `lifecycle.transitions` changes its state. A column with the name of a field of the workload file is paired
    with that field by `spec_columns.py`.

    `pool_ids`, `mounts`, `credential_bindings` and `shared_with` are read from the tables in `relations.py`. On a new
    workload they are assigned, and `inserting_relations` saves them.
    """

    key = models.CharField(max_length=16, unique=True, default=random_key)  # the id that people see
    name = models.CharField(max_length=200)
    kind = models.CharField(max_length=16, choices=WorkloadKind)
    project = models.ForeignKey(Scope, models.PROTECT, related_name="workloads")
    requester = models.ForeignKey(Account, models.PROTECT, related_name="workloads")
    label_set = models.ForeignKey(LabelSet, models.PROTECT, null=True, related_name="+", db_index=False)
    retry_of = models.ForeignKey("self", models.SET_NULL, null=True, related_name="retries")
    # The workload whose checkpoints and outputs this one starts with.
    resume_from = models.ForeignKey("self", models.SET_NULL, null=True, related_name="resumers")

    group = models.ForeignKey(WorkloadGroup, models.PROTECT, null=True, related_name="workloads", db_index=False)
    # An array is a workload that never runs itself. Its tasks are copies of it, and all are in a group with its key.
    is_array = models.BooleanField(default=False, db_default=False)
    array_index = models.PositiveIntegerField(null=True, default=None)  # only a task has one
    awaits_slot = models.BooleanField(default=False, db_default=False)  # its array holds the task out of the queue

    # Whether each table in `relations.py` may have rows for this workload.
    has_pool_choices = models.BooleanField(default=False, db_default=False)
    has_mounts = models.BooleanField(default=False, db_default=False)
    has_credentials = models.BooleanField(default=False, db_default=False)
    has_sharees = models.BooleanField(default=False, db_default=False)
    # Likewise for the tables in `steps.py`.
    has_prerequisites = models.BooleanField(default=False, db_default=False)
    has_inputs = models.BooleanField(default=False, db_default=False)
    is_blocked = models.BooleanField(default=False, db_default=False)  # by prerequisites, so it has no queue entry
    # The newest workload's id when this one ceased to be blocked. In the queue, it is younger than that one.
    arrived_after = models.BigIntegerField(default=0, db_default=0)

    pool = models.ForeignKey(Pool, models.PROTECT, related_name="+")  # where it last ran, or else its first choice
    environment = models.CharField(max_length=72, blank=True)  # NAME, or personal.NAME
    preset = models.CharField(max_length=72, blank=True)  # likewise
    image = models.CharField(max_length=512, blank=True)
    command = models.JSONField(default=list)
    script = models.TextField(blank=True, default="")  # in place of the command, which is then empty
    keep_entrypoint = models.BooleanField(null=True, default=None)  # the image's entrypoint runs the command
    args = models.JSONField(default=list)
    env = models.JSONField(default=dict)
    working_dir = models.CharField(max_length=1024, blank=True)
    port = models.PositiveIntegerField(null=True)
    gpus = models.PositiveIntegerField()  # that each worker sees, so 1 for a part of a GPU
    gpu_part = models.PositiveSmallIntegerField(default=WHOLE_GPU, db_default=WHOLE_GPU)  # hundredths of each GPU
    gpu_memory = MemoryField(null=True, default=None)
    # It names `gpu_memory` and no `gpus`, so it takes as little of one GPU as gives it that much.
    is_sized_by_memory = models.BooleanField(default=False, db_default=False)
    cpu = CpuField(null=True)
    memory = MemoryField(null=True)
    disk = MemoryField(null=True, default=None)
    workers = models.PositiveIntegerField(default=1)
    within = models.CharField(max_length=317, blank=True, default="", db_default="")  # a level of the pool's topology
    priority = models.CharField(max_length=8, choices=Priority, default=Priority.NORMAL)
    preemptible = models.BooleanField(default=True)
    time_limit = SecondsField(null=True)
    max_restarts = models.PositiveIntegerField(default=0)
    grace_period = SecondsField(null=True)
    no_output_timeout = SecondsField(null=True, default=None)
    # A pool's test sets these two, and no workload file can. A retry does not inherit them.
    only_nodes = models.JSONField(null=True, default=None)  # the names of the nodes that it may use. Null: any
    never_preempts = models.BooleanField(default=False, db_default=False)  # it takes only what is idle

    # The fields that the request left open, by what filled them in: see `selectors.environments`. It is empty on
    # workloads from earlier releases.
    filled_in = models.JSONField(default=dict)

    framework = models.CharField(max_length=8, blank=True, default="")
    processes = models.PositiveIntegerField(null=True, default=None)
    # MPI's launcher: image, command, args, env, cpu and memory. Older rows lack script, environment and disk.
    launcher = models.JSONField(null=True, default=None)
    code = models.ForeignKey(CodeArchive, models.PROTECT, null=True, related_name="workloads")
    pip = models.JSONField(null=True, default=None)  # the path of a requirements file in its code, or a list
    pip_resolved = models.JSONField(null=True, default=None)  # what its first attempt installed, as `pip freeze` has it
    tool = models.CharField(max_length=10, blank=True, default="")
    idle_timeout = SecondsField(null=True, default=None)
    checkpoints = models.CharField(max_length=63, blank=True, default="")  # a data source's name. Empty: the portal's
    checkpoint_source = models.ForeignKey("DataSource", models.SET_NULL, null=True, related_name="+", db_index=False)
    is_checkpoint_source_pinned = models.BooleanField(default=False, db_default=False)
    outputs = models.JSONField(null=True, default=None)  # globs to keep. Null: the default rule. Empty: nothing
    is_shared_with_project = models.BooleanField(default=False)

    approval_scope = models.ForeignKey(Scope, models.PROTECT, null=True, related_name="+")  # whose rule applies
    counted_gpus = models.PositiveIntegerField(default=0)  # the most that any of its pools would charge
    usage_gpus = models.FloatField(null=True, default=None)  # the most that usage would count, where that differs
    approval_path = models.TextField(blank=True)  # where its project was when the rules were read
    approval_reason = models.TextField(blank=True)
    approval_expires_at = models.DateTimeField(null=True)
    revision = models.PositiveIntegerField(default=1)  # counts changes, so that nobody approves what they did not read
    # A change to an approved workload that needs approval itself. The workload runs on unchanged until it is decided.
    pending_change = models.JSONField(null=True, default=None)
    # The undecided request asks for more than it did at first, so an approval must name the revision that was read.
    is_raised = models.BooleanField(default=False, db_default=False)
    # A pending change that was replaced before its decision. An approver may still have read only that one.
    withdrawn_change = models.JSONField(null=True, default=None)
    changed_by = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")
    # Everybody who changed the request to ask for more. None of them may approve it.
    changers = models.ManyToManyField(Account, related_name="+")
    decided_by = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+")
    decided_at = models.DateTimeField(null=True)
    decision_comment = models.TextField(blank=True)

    state = models.CharField(max_length=20, choices=State, default=NEW)
    reason = models.TextField()
    # The `Outcome` that somebody asked for by cancelling, revoking or pausing. It applies once the attempt has ended.
    ending = models.CharField(max_length=20, blank=True)
    ending_reason = models.TextField(blank=True)
    storage_problem = models.TextField(blank=True, default="", db_default="")  # what its last attempt has not stored
    commits = models.JSONField(default=dict, db_default={})  # of its Git data sources, fixed at its first start
    preemptions = models.PositiveIntegerField(default=0)
    moves = models.PositiveIntegerField(default=0, db_default=0)  # the preemptions for which room was kept elsewhere
    # How many preemptions it has had since it last saved, and a `NoProgress` once they are too many.
    unsaved_preemptions = models.PositiveIntegerField(default=0, db_default=0)
    no_progress = models.JSONField(null=True, default=None)
    failed_on = models.JSONField(default=list)  # nodes, the latest first
    retry_at = models.DateTimeField(null=True, default=None)  # after its last failure, it does not start before
    ran_for = models.FloatField(default=0)  # seconds, over the attempts that have ended
    created_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)
    deleted_at = models.DateTimeField(null=True)
    logs_expired_at = models.DateTimeField(null=True, default=None)
    metrics_expired_at = models.DateTimeField(null=True, default=None)
    events_expired_at = models.DateTimeField(null=True, default=None)

    objects = WorkloadQuerySet.as_manager()

    is_new = False  # this instance has just been submitted, so there are no attempts or queue positions to read
    notices: tuple[str, ...] = ()  # warnings from its submission, for the response and the timeline

    class Meta:
        indexes = [
            models.Index(fields=["state", "-id"], name="workloads_by_state"),
            models.Index(fields=["project", "-id"], name="workloads_by_project"),
            models.Index(fields=["id"], condition=Q(pending_change__isnull=False), name="workloads_with_a_change"),
            models.Index(fields=["id"], condition=Q(kind="workspace"), name="workspaces"),
            models.Index(fields=["requester", "-id"], name="workloads_by_requester"),
            models.Index(fields=["label_set", "-id"], condition=Q(label_set__isnull=False), name="workloads_by_labels"),
            models.Index(fields=["group"], condition=Q(group__isnull=False), name="workloads_by_group"),
            models.Index(fields=["group", "array_index"], condition=IS_TASK, name="tasks_by_index"),
            models.Index(fields=["id"], condition=Q(is_array=True, ended_at=None), name="unfinished_arrays"),
            models.Index(fields=["id"], condition=Q(array_index=None), name="workloads_without_tasks"),
            models.Index(
                fields=["checkpoint_source"], condition=Q(checkpoint_source__isnull=False), name="workloads_by_store"
            ),
            models.Index(Lower("name"), "id", name="workloads_by_name"),
            models.Index(TOTAL_GPUS, "id", name="workloads_by_gpus"),
            models.Index(fields=["created_at", "id"], name="workloads_by_submission"),
            models.Index(fields=["ended_at", "id"], condition=Q(ended_at__isnull=False), name="workloads_by_end"),
            *(
                models.Index(
                    fields=["ended_at"],
                    condition=Q(**{f"{kind}_expired_at": None}, ended_at__isnull=False),
                    name=f"{kind}_to_expire",
                )
                for kind in ("logs", "metrics", "events")
            ),
        ]

    def refresh_from_db(self, using: str | None = None, fields: Any = None, from_queryset: Any = None) -> None:
        super().refresh_from_db(using, fields, from_queryset)
        if fields is None:
            for cached in "pool_ids", "shared_with", "mounts", "credential_bindings", "prerequisites", "inputs":
                vars(self).pop(cached, None)

    @property
    def url(self) -> str:
        return workload_url(self.key)

    @property
    def labels(self) -> dict[str, str]:
        """Costs a query only if there are any, and `label_set` was not selected with the row."""
        return dict(sorted(self.label_set.values.items())) if self.label_set else {}

    @property
    def all_attempts(self) -> list["Attempt"]:
        return [] if self.is_new else list(self.attempts.all())

    @property
    def wanted(self) -> ResourceRequest:
        return resource_request(*read_request_fields(self))

    @property
    def is_workspace(self) -> bool:
        return self.kind == WorkloadKind.WORKSPACE

    @property
    def is_trial(self) -> bool:
        return self.experiment_key is not None

    @property
    def experiment_key(self) -> str | None:
        return None if self.array_key else self.group_id

    @property
    def is_task(self) -> bool:
        return self.array_index is not None

    @property
    def array_key(self) -> str | None:
        """The key of the array that this is, or of which it is a task."""
        return self.group_id if self.is_array or self.is_task else None

    @property
    def tasks(self) -> WorkloadQuerySet:
        """An array's tasks, in no particular order."""
        return Workload.objects.tasks_of(self.key)

    @property
    def parameters(self) -> dict[str, str]:
        """A task's values from `each`."""
        return self.group.values_at(self.array_index) if self.array_index is not None and self.group else {}

    def require_ended(self) -> None:
        if not self.is_final:
            raise Conflict(f"Workload {self.key} has not ended: its state is {self.state}. Cancel it first.")

    def require_no_trial(self, advice: str) -> None:
        if self.is_trial:
            raise Conflict(f"Workload {self.key} is a trial of experiment {self.experiment_key}. {advice}")

    def require_no_task(self, advice: str) -> None:
        if self.is_task:
            raise Conflict(f"Workload {self.key} is task {self.array_index} of array {self.array_key}. {advice}")

    @cached_property
    def pool_ids(self) -> list[int]:
        """The pools in which the workload may run, in order of preference."""
        if not self.has_pool_choices:
            return [self.pool_id]
        return [choice.pool_id for choice in self.pool_choices.all()]

    @cached_property
    def shared_with(self) -> list[int]:
        """The ids of the accounts that may get inside the workload, beside its owner."""
        return [sharee.account_id for sharee in self.sharees.all()] if self.has_sharees else []

    @cached_property
    def mounts(self) -> list[DataMount]:
        return list(self.data_mounts.all()) if self.has_mounts else []

    @cached_property
    def credential_bindings(self) -> list[CredentialBinding]:
        return list(self.bindings.all()) if self.has_credentials else []

    @property
    def step_key(self) -> str:
        """The key under which its prerequisites and inputs are stored. A task has those of its array."""
        return self.array_key or self.key

    @cached_property
    def prerequisites(self) -> list[Prerequisite]:
        return list(Prerequisite.objects.filter(workload__key=self.step_key)) if self.has_prerequisites else []

    @cached_property
    def inputs(self) -> list[Input]:
        return list(Input.objects.filter(workload__key=self.step_key)) if self.has_inputs else []

    @property
    def after(self) -> list[Prerequisite]:
        """The prerequisites that its request names."""
        return [prerequisite for prerequisite in self.prerequisites if not prerequisite.is_implied]

    @property
    def broken_prerequisite(self) -> Prerequisite | None:
        return next((prerequisite for prerequisite in self.prerequisites if prerequisite.is_broken), None)

    @property
    def blocked_reason(self) -> str:
        return f"Waiting for {describe_wait(self.prerequisites)}."

    @property
    def named_inputs(self) -> list[Input]:
        return [row for row in self.inputs if not row.is_implied]

    def replace_pools(self, pool_ids: Sequence[int]) -> None:
        """Saves these as the pools in which the workload may run, along with its `pool`. The row must be locked."""
        if self.has_pool_choices:
            self.pool_choices.all().delete()
        self.pool_ids = list(pool_ids)
        self.has_pool_choices = self.pool_ids != [self.pool_id]
        if self.has_pool_choices:
            PoolChoice.objects.bulk_create(
                PoolChoice(workload=self, position=position, pool_id=pool_id)
                for position, pool_id in enumerate(pool_ids)
            )
        self.save(update_fields=["pool", "has_pool_choices"])

    def replace_sharees(self, account_ids: Sequence[int]) -> None:
        """Saves these as the accounts that the workload is shared with. The row must be locked."""
        if self.has_sharees:
            self.sharees.all().delete()
        Sharee.objects.bulk_create(Sharee(workload=self, account_id=account_id) for account_id in account_ids)
        self.shared_with = list(account_ids)
        self.has_sharees = bool(account_ids)
        self.save(update_fields=["has_sharees"])

    @property
    def credentials(self) -> list[str]:
        return [binding.name for binding in self.credential_bindings]

    @property
    def credential_references(self) -> list[str]:
        return [binding.reference for binding in self.credential_bindings]

    @property
    def credential_pins(self) -> dict[str, int]:
        """The pins of its shared credentials, by reference."""
        return {binding.reference: binding.pin for binding in self.credential_bindings if binding.pin}

    @property
    def checkpoints_pin(self) -> int | None:
        return pin_of(self.checkpoint_source_id, is_pinned=self.is_checkpoint_source_pinned)

    @property
    def words(self) -> list[str]:
        return program_words(self.command, self.script, self.args)

    @property
    def main_words(self) -> list[str]:
        """The launcher's words if there is one, since its workers only wait for it."""
        if not self.launcher:
            return self.words
        return program_words(self.launcher["command"], self.launcher.get("script", ""), self.launcher["args"])

    @property
    def program_text(self) -> str:
        return program_text(self.command, self.script, self.args)

    @property
    def launcher_text(self) -> str:
        if not self.launcher:
            return ""
        return program_text(self.launcher["command"], self.launcher.get("script", ""), self.launcher["args"])

    @property
    def runs_jupyter(self) -> bool:
        words = (word for part in self.words for word in part.split())
        return self.tool == JUPYTER or any(os.path.basename(word).startswith(JUPYTER) for word in words)

    @property
    def pip_lines(self) -> list[str]:
        return [self.pip] if isinstance(self.pip, str) else self.pip or []

    @property
    def tensorboard_ids(self) -> list[str]:
        """The workloads, arrays and experiments that a TensorBoard workspace shows. Empty for any other workload."""
        return self.env.get(TENSORBOARD_VARIABLE, "").replace(",", " ").split() if self.is_workspace else []

    @property
    def tool_port(self) -> int | None:
        """Where the portal finds a workspace's web tool, if it has one."""
        if not self.is_workspace:
            return None
        if self.tensorboard_ids:
            return self.port or TENSORBOARD_PORT
        return self.port or (JUPYTER_PORT if self.runs_jupyter else None)

    def is_owned_by(self, principal: Principal) -> bool:
        account = principal.account
        return account is not None and account.pk in (self.requester_id, self.requester.answers_to_id)

    def name_of(self, member: int) -> str:
        """Names a worker or the launcher, for the start of a sentence. The launcher's number follows the workers'."""
        if member == self.workers:
            return "The launcher"
        return f"Worker {member}" if self.workers > 1 or self.launcher else "It"

    @property
    def gpus_per_worker(self) -> int | float:
        return as_gpus(self.gpus * self.gpu_part)

    @property
    def total_gpus(self) -> int | float:
        return as_gpus(self.gpus * self.gpu_part * self.workers)

    @property
    def counted_usage(self) -> float:
        """The GPUs that approval rules and personal limits count for it before it has a pool."""
        return self.counted_gpus if self.usage_gpus is None else self.usage_gpus

    @property
    def is_final(self) -> bool:
        return self.state in FINAL

    @property
    def current_no_progress(self) -> NoProgress | None:
        return None if self.is_final else self.no_progress

    @property
    def log_expiry(self) -> str:
        """The message that is shown in place of expired logs. Empty if there were none, or they are still kept."""
        if not self.logs_expired_at or not self.attempts.exists():
            return ""
        return f"Its logs expired on {self.logs_expired_at:%Y-%m-%d}. This portal keeps them for a limited time."

    @property
    def awaits_decision(self) -> bool:
        return (self.state == State.AWAITING_APPROVAL and not self.is_task) or self.pending_change is not None

    @property
    def has_expired(self) -> bool:
        """Whether the request was rejected because nobody decided it in time."""
        return self.state == State.REJECTED and self.approval_scope_id is not None and self.decided_at is None

    @property
    def shown_state(self) -> str:
        return "expired" if self.has_expired else self.state

    @property
    def approving_scope(self) -> Scope:
        """The scope whose rule asks for approval, or the project itself if it has been moved out of that scope."""
        scope = self.approval_scope
        return scope if scope and scope.pk in self.project.lineage else self.project

    @property
    def is_ending_for_good(self) -> bool:
        return self.ending in (Outcome.CANCELLED, Outcome.REVOKED)
