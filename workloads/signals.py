"""The signals by which the apps above learn of changes. All but `launching` are sent in the change's transaction."""

from typing import NamedTuple

from django.dispatch import Signal

from workloads.models import Workload
from workloads.specs.states import Trigger


class Move(NamedTuple):
    """One workload's change of state. `before` is the state that it left."""

    workload: Workload
    before: str
    trigger: Trigger
    message: str


moved = Signal()  # with `moves`, `actor` and `preempting`
asked_again = Signal()  # with `workload`, `message` and `actor`: a change to the workload needs approval
change_decided = Signal()  # with `workload`, `decision`, `message` and `actor`
stopped_by_other = Signal()  # with `workload`, `message`, and `actor`, which is empty for the portal itself
checkpoints_changed = Signal()  # with `workload`
storage_troubled = Signal()  # with `workload`, `message`, and whether the portal's own store is at fault: `is_sitewide`
progress_stalled = Signal()  # with `workload`, which has just been given a `no_progress`
guarantees_unkept = Signal()  # with `episodes`, the `UnkeptGuarantee`s that have just begun
launching = Signal()  # with `attempt`, before its launch and outside any transaction. May return `LaunchOverrides`
changed = Signal()  # with `workloads`, whose state has changed or which are being deleted
