"""Saves the runs, metrics and labels that a workload reports. The caller checks its token, and nothing is audited."""

from collections.abc import Mapping, Sequence

from django.db import transaction

from experiments.metrics import points
from experiments.metrics.metrics_file import UnreadMetrics
from experiments.models import Label
from experiments.services.enqueueing import enqueue_experiments
from experiments.services.metric_notes import report_surplus_metrics, report_unread_metrics
from turnwell.errors import Invalid
from workloads.models import Run, Workload
from workloads.storage.runs import get_or_create_run, run_folder_for

MAX_RUNS = 1000  # of one workload
MAX_LABELS = 10_000  # of one run


def add_run(workload: Workload, name: str) -> Run:
    first = get_or_create_run(workload)
    count = workload.runs.count()
    if count >= MAX_RUNS:
        raise Invalid.at("", f"A workload can have {MAX_RUNS:,} runs. For more, make it an experiment.")
    name = name or f"{workload.name} ({count + 1})"
    run = Run(workload=workload, name=name, place=first.place, source=first.source)
    run.folder = run_folder_for(workload, run.key, run.place)
    run.save()
    return run


def log_metrics(run: Run, batch: Mapping[str, Sequence[points.Point]], unread: UnreadMetrics | None = None) -> None:
    """Refuses nothing. What is left out, here or by the parser, is named on the workload's timeline."""
    workload = run.workload
    if unread:
        report_unread_metrics(workload, unread)
    if not batch:
        return
    watched = workload.group.watched_metrics if workload.group else []
    surplus = points.record_points(run, batch, essential=watched)
    report_surplus_metrics(workload, surplus)
    if workload.experiment_key and batch.keys() & watched:
        enqueue_experiments([workload.experiment_key])


@transaction.atomic
def set_labels(run: Run, kind: Label.Kind, values: Mapping[str, str]) -> None:
    """The last value wins, even for a parameter, since a restarted script often logs a new path or time."""
    if values:
        labels = [Label(run=run, kind=kind, key=key, value=value) for key, value in sorted(values.items())]
        Label.objects.bulk_create(
            labels, update_conflicts=True, unique_fields=["run", "kind", "key"], update_fields=["value"]
        )
        if run.labels.count() > MAX_LABELS:
            raise Invalid.at("", f"A run can have {MAX_LABELS:,} parameters and tags.")
