"""A workload's states, the table of transitions between them, and the outcomes of attempts."""

from enum import StrEnum

from django.db import models


class State(models.TextChoices):
    AWAITING_APPROVAL = "awaiting_approval"
    REJECTED = "rejected"
    QUEUED = "queued"
    STARTING = "starting"
    RUNNING = "running"
    STOPPING = "stopping"
    PAUSED = "paused"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


STATE_CHOICES = [(state.value, state.value.replace("_", " ").capitalize()) for state in State]


class Trigger(StrEnum):
    """What causes a transition. Each value is also the kind of the timeline entry that the transition leaves."""

    SUBMIT = "submitted"
    REQUEST = "requested"
    APPROVE = "approved"
    REJECT = "rejected"
    REVOKE = "revoked"
    CANCEL = "cancelled"
    ADMIT = "admitted"
    START = "started"
    STOP = "stopping"
    REQUEUE = "requeued"
    SUCCEED = "succeeded"
    FAIL = "failed"
    END_CANCELLED = "stopped"
    END_REVOKED = "withdrawn"
    PAUSE = "paused"
    END_PAUSED = "suspended"
    RESUME = "resumed"


NEW = ""  # the state of a workload that is not saved yet
FINAL = frozenset({State.REJECTED, State.SUCCEEDED, State.FAILED, State.CANCELLED})
UNFINISHED = "unfinished"  # in a filter, every state that is not final
ACTIVE = frozenset({State.STARTING, State.RUNNING, State.STOPPING})  # an attempt holds resources

_WHILE_IDLE = {Trigger.CANCEL: State.CANCELLED, Trigger.REVOKE: State.REJECTED}
_WHILE_ACTIVE = {
    Trigger.CANCEL: State.STOPPING,
    Trigger.REVOKE: State.STOPPING,
    Trigger.PAUSE: State.STOPPING,
    Trigger.REQUEUE: State.QUEUED,
    Trigger.SUCCEED: State.SUCCEEDED,
    Trigger.FAIL: State.FAILED,
}

TRANSITIONS: dict[str, dict[Trigger, State]] = {
    NEW: {Trigger.SUBMIT: State.QUEUED, Trigger.REQUEST: State.AWAITING_APPROVAL},
    State.AWAITING_APPROVAL: {
        Trigger.APPROVE: State.QUEUED,
        Trigger.REJECT: State.REJECTED,
        Trigger.CANCEL: State.CANCELLED,
    },
    State.QUEUED: {
        **_WHILE_IDLE,
        Trigger.ADMIT: State.STARTING,
        Trigger.PAUSE: State.PAUSED,
    },
    State.PAUSED: {**_WHILE_IDLE, Trigger.RESUME: State.QUEUED},
    State.STARTING: {**_WHILE_ACTIVE, Trigger.START: State.RUNNING, Trigger.STOP: State.STOPPING},
    State.RUNNING: {**_WHILE_ACTIVE, Trigger.STOP: State.STOPPING},
    State.STOPPING: {
        **_WHILE_ACTIVE,
        Trigger.END_CANCELLED: State.CANCELLED,
        Trigger.END_REVOKED: State.REJECTED,
        Trigger.END_PAUSED: State.PAUSED,
    },
}


class Outcome(models.TextChoices):
    """How an attempt ended."""

    SUCCEEDED = "succeeded"
    FAILED = "failed"
    OUT_OF_MEMORY = "out_of_memory"
    OUT_OF_DISK = "out_of_disk"
    START_FAILED = "start_failed"
    TIMED_OUT = "timed_out"
    CANCELLED = "cancelled"
    REVOKED = "revoked"
    DELETED = "deleted"
    NODE_LOST = "node_lost"
    EVICTED = "evicted"
    MISPLACED = "misplaced"
    PREEMPTED = "preempted"
    PAUSED = "paused"
    NO_NODE = "no_node"
    QUOTA_FULL = "quota_full"  # a ResourceQuota of its namespace had no room for its pods
    RULES_CHANGED = "rules_changed"  # its namespace refused pods that were sized for its earlier rules
    NO_SHELL = "no_shell"  # its image lacks the shell that adds GKE's GPU driver to its paths, or a sharer's hook
    OVER_BUDGET = "over_budget"
    DRAINED = "drained"
    HUNG = "hung"
    UNSTORED = "unstored"  # its program succeeded, and its files could not all be stored
    CODE_CHANGED = "code_changed"  # somebody pushed while workers or tasks were checking a branch out
    UNRECORDED = "unrecorded"  # it ended after the backup from which the portal was restored


OWN_FAILURES = frozenset({Outcome.FAILED, Outcome.OUT_OF_MEMORY, Outcome.OUT_OF_DISK})  # these spend a restart
# These spend no restart, though a workload fails if they happen too often.
INTERRUPTIONS = frozenset(
    {
        Outcome.NODE_LOST,
        Outcome.EVICTED,
        Outcome.MISPLACED,
        Outcome.CODE_CHANGED,
        Outcome.RULES_CHANGED,
        Outcome.NO_SHELL,
    }
)
# These spend no restart, however often they happen.
DELIBERATE_STOPS = frozenset(
    {
        Outcome.PREEMPTED,
        Outcome.PAUSED,
        Outcome.NO_NODE,
        Outcome.QUOTA_FULL,
        Outcome.OVER_BUDGET,
        Outcome.DRAINED,
        Outcome.UNRECORDED,
    }
)

# After these, the work since the last checkpoint counts as lost. That of a run which somebody stopped, or which reached
# its time limit, does not: it may have done all that it was meant to.
PREEMPTIONS = frozenset({Outcome.PREEMPTED, Outcome.DRAINED})
FAILURES = OWN_FAILURES | INTERRUPTIONS | {Outcome.START_FAILED, Outcome.HUNG, Outcome.NO_NODE, Outcome.QUOTA_FULL}
