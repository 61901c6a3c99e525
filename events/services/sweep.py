"""This app's periodic tasks, which the sweep process runs."""

from core.tasks.isolation import run_isolated
from core.tasks.periodic import PeriodicTask
from events.recording.warnings import warn_of_budgets, warn_of_time_limits
from events.services import retention
from events.services.enqueueing import (
    enqueue_deliveries,
    enqueue_invitations,
    enqueue_messages,
    enqueue_publishing,
    enqueue_statements,
)


def sweep_events() -> None:
    run_isolated(enqueue_publishing, enqueue_deliveries, enqueue_messages, enqueue_invitations)


PERIODIC_TASKS = (
    PeriodicTask("sweep_events", sweep_events, interval_seconds=1),
    PeriodicTask("warn_of_time_limits", warn_of_time_limits, interval_seconds=30),
    PeriodicTask("warn_of_budgets", warn_of_budgets, interval_seconds=30),
    PeriodicTask("send_statements", enqueue_statements, interval_seconds=30),
    PeriodicTask("forget_old_events", retention.forget_old_events, interval_seconds=600),
)
