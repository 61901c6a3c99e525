"""This app's periodic tasks, with their intervals in seconds. A task's function name is a metric label."""

from core.tasks.isolation import run_each_isolated
from events.recording.warnings import warn_of_budgets, warn_of_time_limits
from events.services import retention
from events.services.enqueueing import enqueue_deliveries, enqueue_messages, enqueue_publishing


def sweep_events() -> None:
    run_each_isolated(enqueue_publishing, enqueue_deliveries, enqueue_messages)


PERIODIC_TASKS = (
    (sweep_events, 1),
    (warn_of_time_limits, 30),
    (warn_of_budgets, 30),
    (retention.forget_old_events, 600),
)

from events.services.retention import forget_old_events as forget_old_events  # noqa: E402  # MOVED
