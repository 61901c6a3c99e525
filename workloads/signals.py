"""What the apps above are told, inside the transaction that changes it."""

from typing import NamedTuple

from django.dispatch import Signal

from workloads.models import Workload
from workloads.specs.states import Trigger


class Move(NamedTuple):
    workload: Workload
    before: str
    trigger: Trigger
    message: str


moved = Signal()  # with `moves`, `actor` and `preempting`
asked_again = Signal()  # with `workload`, `message` and `actor`: it has been changed or moved, and needs approval
change_decided = Signal()  # with `workload`, `decision`, `message` and `actor`
checkpoints_changed = Signal()  # with `workload`
storage_troubled = Signal()  # with `workload`, `message`, and whether the portal's own store is at fault: `is_sitewide`
launching = Signal()  # with `attempt`, before its launch and outside any transaction. May return `LaunchOverrides`
changed = Signal()  # with `workloads`, whose state has changed or which are being deleted
