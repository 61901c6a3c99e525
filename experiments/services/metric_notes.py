"""Says on a workload's timeline which of its metrics were not recorded."""

from collections.abc import Sequence

from experiments.metrics.metrics_file import UnreadMetrics
from experiments.metrics.points import MAX_SERIES
from turnwell.errors import quoted
from workloads.models import TimelineEntry, Workload

# A program tends to repeat its mistake at every step. The limit is per kind, so none crowds out another.
MAX_NOTES = 20
_NAMES_SHOWN = 5


def report_unread_metrics(workload: Workload, unread: UnreadMetrics) -> None:
    _add_timeline_entries(
        workload,
        kind="metric-line",
        messages=unread.lines,
        overflow="More lines of its metrics file were not read. They are not listed here.",
    )
    _add_timeline_entries(
        workload,
        kind="metric-value",
        messages=unread.values,
        overflow="More values in its metrics file were not read. They are not listed here.",
    )


def report_surplus_metrics(workload: Workload, names: Sequence[str]) -> None:
    """`names` are the new metrics that their run had no room for."""
    if not names:
        return
    listed = ", ".join(map(quoted, names[:_NAMES_SHOWN]))
    if len(names) > _NAMES_SHOWN:
        listed += f" and {len(names) - _NAMES_SHOWN:,} more"
    message = (
        f"Not recorded: {listed}. A run can have {MAX_SERIES:,} metrics, and those that it has go on. "
        "Give a step in place of a new name."
    )
    overflow = "More metrics with new names were not recorded. They are not listed here."
    _add_timeline_entries(workload, kind="metric-limit", messages=[message], overflow=overflow)


def _add_timeline_entries(workload: Workload, *, kind: str, messages: Sequence[str], overflow: str) -> None:
    """Adds each message once, and `overflow` in place of all that exceed the allowance."""
    if not messages:
        return
    known = set(workload.events.filter(kind=kind).values_list("message", flat=True))
    if overflow in known:
        return
    new = [message for message in dict.fromkeys(messages) if message not in known]
    room = max(0, MAX_NOTES - len(known))
    if len(new) > room:
        new = [*new[:room], overflow]
    TimelineEntry.objects.bulk_create(TimelineEntry(workload=workload, kind=kind, message=message) for message in new)
