"""What an app above `workloads` adds to an attempt at launch, such as a trial's hyperparameters."""

from dataclasses import dataclass, field

from workloads.models import Attempt
from workloads.signals import launching


@dataclass(frozen=True)
class LaunchOverrides:
    earlier_steps: int = 0  # Lines of metrics that name no step are counted on from here.
    wrapper: tuple[str, ...] = ()
    command: tuple[str, ...] = ()  # replaces the workload's command
    env: dict[str, str] = field(default_factory=dict)
    secret_env: dict[str, str] = field(default_factory=dict, repr=False)
    masked: tuple[tuple[str, str], ...] = field(default=(), repr=False)  # names and values to mask in the log


def launch_overrides_for(attempt: Attempt) -> LaunchOverrides:
    """The first overrides that a receiver of `launching` returns. They hold secrets, so they are not stored."""
    for _, overrides in launching.send(Attempt, attempt=attempt):
        if isinstance(overrides, LaunchOverrides):
            return overrides
    return LaunchOverrides()
