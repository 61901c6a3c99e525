"""Finds or makes a workspace's home volume, and passes it on when the workspace is run again as a new workload.

The successor only borrows the home at launch, since it may still fail to start. Once it runs, the home becomes its own,
and a predecessor that is paused is cancelled.
"""

from collections.abc import Sequence

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from tenants.auth.principal import Principal
from turnwell.quantities import format_file_size
from workloads.backends.agent.config import HOME
from workloads.backends.plans import READ_WRITE_ONCE
from workloads.backends.protocol import Denied, Rejected
from workloads.lifecycle.stopping import audit_state_change
from workloads.lifecycle.transitions import add_timeline_note, lock_workload, transition
from workloads.models import Attempt, DataSource, TimelineEntry, Workload
from workloads.models.workloads import NO_HOME
from workloads.signals import Move
from workloads.specs.states import ACTIVE, State, Trigger
from workloads.storage.homes import has_started, is_free_for, predecessors_home
from workloads.storage.outputs import run_to_restore
from workloads.storage.volume_plans import fields_from_status, volume_manager_for, volume_plan


def get_or_create_home(attempt: Attempt) -> DataSource | None:
    """None if the cluster can give the workspace no volume, or its home is already stored without one."""
    own_home = DataSource.objects.filter(home_of=attempt.workload).first()
    return own_home or borrow_home(attempt) or _create_home(attempt)


def borrow_home(attempt: Attempt) -> DataSource | None:
    """The home of the workspace that this one runs again, if that home is free and in the same cluster."""
    workspace = attempt.workload
    home = predecessors_home(workspace)
    if not home or not home.home_of:
        return None
    with transaction.atomic():
        # The lock keeps the predecessor from being resumed, and another successor from borrowing the home, meanwhile.
        predecessor = lock_workload(home.home_of)
        home = DataSource.objects.filter(pk=home.pk, home_of=predecessor).first()
        if home and is_free_for(home, workspace) and home.cluster_id == attempt.cluster_id:
            home.home_heir = workspace
            home.save(update_fields=["home_heir"])
            return home
    message = f"It gets a new home folder, since that of {predecessor.key} was in use when it was started."
    TimelineEntry.objects.get_or_create(workload=workspace, kind="note", message=message)
    return None


def transfer_borrowed_homes(moves: Sequence[Move], **_: object) -> None:
    """Receives `signals.moved`. A borrower that has run keeps the home, and one that has not gives it back."""
    for move in moves:
        workspace = move.workload
        if not (workspace.is_workspace and workspace.retry_of_id and move.before in ACTIVE):
            continue
        home = DataSource.objects.filter(home_heir=workspace).first()
        if not home:
            continue
        if move.trigger is Trigger.START or has_started(workspace):
            _hand_over(home, workspace)
        elif workspace.state not in ACTIVE:
            DataSource.objects.filter(pk=home.pk).update(home_heir=None)


def _create_home(attempt: Attempt) -> DataSource | None:
    workspace = attempt.workload
    home = DataSource(
        kind=DataSource.Kind.VOLUME,
        home_of=workspace,
        scope=workspace.project,
        made_in=workspace.project,
        cluster=attempt.cluster,
        namespace=attempt.namespace,
        size=attempt.pool.home_size,
        access=READ_WRITE_ONCE,
        storage_class=attempt.pool.home_storage_class,
    )
    home.name = f"home-{home.key}"
    try:
        status = volume_manager_for(home).check(volume_plan(home))
    except (Denied, Rejected) as error:
        _note_missing_volume(workspace, str(error))
        return None
    home.storage_class = str(fields_from_status(status).get("storage_class", ""))
    home.check_at = timezone.now()
    if run_to_restore(workspace, HOME):  # Stored files are restored only to a home that has no volume.
        _note_missing_volume(workspace, "it began without one, and a new one would not have its files")
        return None
    home.save()  # whatever a storage limit has left by now, since its submission found room
    TimelineEntry.objects.filter(workload=workspace, kind=NO_HOME).update(kind="note")
    return home


def _note_missing_volume(workspace: Workload, cause: str) -> None:
    message = (
        f"Its home folder has no volume: {cause}. It is stored as outputs are, up to "
        f"{format_file_size(settings.MAX_OUTPUT_SIZE)}, and comes back when it is resumed or run again."
    )
    TimelineEntry.objects.get_or_create(workload=workspace, kind=NO_HOME, message=message)


def _hand_over(home: DataSource, successor: Workload) -> None:
    assert home.home_of
    predecessor = lock_workload(home.home_of)
    DataSource.objects.filter(pk=home.pk).update(home_of=successor, home_heir=None)
    add_timeline_note(successor, f"It has taken over the home folder of {predecessor.key}.")
    message = f"Replaced by {successor.key}, which has its home folder."
    if predecessor.state == State.PAUSED:
        with audit_state_change(Principal.system(), predecessor, "cancel"):
            transition(predecessor, Trigger.CANCEL, message)
    else:
        add_timeline_note(predecessor, message)
