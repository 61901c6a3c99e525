"""The types of event. What stands before the dot is a type's family."""

from collections.abc import Collection

from turnwell.errors import unknown
from workloads.specs.states import State

PREEMPTED = "workload.preempted"
ABOUT_TO_TIME_OUT = "workload.about_to_time_out"
STORAGE_PROBLEM = "workload.storage_problem"
APPROVAL_WANTED = "approval.wanted"
APPROVAL_DECIDED = "approval.decided"
QUOTA_CHANGED = "quota.changed"
QUOTA_REMOVED = "quota.removed"
LOANS = {
    "scheduled": "quota.loan_scheduled",
    "active": "quota.loan_started",
    "ended": "quota.loan_ended",
    "cancelled": "quota.loan_cancelled",
}
BUDGETS = {"low": "budget.low", "spent": "budget.spent"}
TEST = "webhook.test"  # only ever sent to the webhook that is tested

TYPES = (
    *(f"workload.{state}" for state in State),
    PREEMPTED,
    ABOUT_TO_TIME_OUT,
    STORAGE_PROBLEM,
    APPROVAL_WANTED,
    APPROVAL_DECIDED,
    *(f"experiment.{state}" for state in State if state is not State.STARTING),
    QUOTA_CHANGED,
    QUOTA_REMOVED,
    *LOANS.values(),
    *BUDGETS.values(),
)
# A department's quota and budget bind everybody inside it, who may therefore see them.
SEEN_FROM_BELOW = QUOTA_CHANGED, QUOTA_REMOVED, *BUDGETS.values()


def family_of(name: str) -> str:
    return name.partition(".")[0]


def may_quote_a_log(name: str) -> bool:
    """An experiment's reason ends with its first error."""
    return family_of(name) == "experiment"


FAMILIES = tuple(dict.fromkeys(map(family_of, TYPES)))


def checked(names: list[str]) -> list[str]:
    """Types and families, each once and in the usual order."""
    known, asked = (*FAMILIES, *TYPES), [name.lower().removesuffix(".*") for name in names]
    for name in asked:
        if name not in known:
            raise ValueError(unknown("event type", name, known))
    return [name for name in known if name in asked]


def is_among(name: str, wanted: Collection[str]) -> bool:
    """To name none is to want all."""
    return not wanted or name in wanted or family_of(name) in wanted
