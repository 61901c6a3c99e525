"""Passes a home folder on to the workspace that runs its owner again.

The successor only borrows the home at launch, since it may still fail to start. The home becomes its own, and a stopped
predecessor is cancelled, once it runs.
"""

from collections.abc import Sequence
from typing import Any

from django.db import transaction

from tenants.auth.principal import Principal
from workloads.lifecycle.stopping import audit_state_change
from workloads.lifecycle.transitions import lock_workload, transition
from workloads.models import Attempt, DataSource, TimelineEntry, Workload
from workloads.signals import Move
from workloads.specs.states import ACTIVE, State, Trigger
from workloads.storage.homes import has_started, is_free_for, predecessors_home


def borrow_home(attempt: Attempt) -> DataSource | None:
    """For the launch of a workspace that has no home of its own."""
    workspace = attempt.workload
    home = predecessors_home(workspace)
    if not home or not home.home_of:
        return None
    with transaction.atomic():
        predecessor = lock_workload(home.home_of)  # so that it is neither resumed nor succeeded by another meanwhile
        home = DataSource.objects.filter(pk=home.pk, home_of=predecessor).first()
        if home and is_free_for(home, workspace) and home.cluster_id == attempt.cluster_id:
            home.home_heir = workspace
            home.save(update_fields=["home_heir"])
            return home
    message = f"It gets a new home folder, since that of {predecessor.key} was in use when it was started."
    TimelineEntry.objects.get_or_create(workload=workspace, kind="note", message=message)
    return None


def transfer_borrowed_homes(moves: Sequence[Move], **_: Any) -> None:
    """Receives `signals.moved`. A borrower that has run keeps the home, and one that has not gives it back."""
    for workspace, before, trigger, _message in moves:
        if not (workspace.is_workspace and workspace.retry_of_id and before in ACTIVE):
            continue
        home = DataSource.objects.filter(home_heir=workspace).first()
        if not home:
            continue
        if trigger is Trigger.START or has_started(workspace):
            _hand_over(home, workspace)
        elif workspace.state not in ACTIVE:
            DataSource.objects.filter(pk=home.pk).update(home_heir=None)


def _hand_over(home: DataSource, successor: Workload) -> None:
    assert home.home_of
    predecessor = lock_workload(home.home_of)
    DataSource.objects.filter(pk=home.pk).update(home_of=successor, home_heir=None)
    TimelineEntry.objects.create(
        workload=successor, kind="note", message=f"It has taken over the home folder of {predecessor.key}."
    )
    message = f"Replaced by {successor.key}, which has its home folder."
    if predecessor.state == State.PAUSED:
        with audit_state_change(Principal.system(), predecessor, "cancel"):
            transition(predecessor, Trigger.CANCEL, message)
    else:
        TimelineEntry.objects.create(workload=predecessor, kind="note", message=message)


settle_borrowed_homes = transfer_borrowed_homes  # MOVED
