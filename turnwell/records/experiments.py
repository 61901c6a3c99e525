"""Records of experiments, runs, checkpoints and the model registry."""

from datetime import datetime
from typing import Any

from turnwell.records.base import Record
from turnwell.records.workloads import Work


class Trial(Record):
    id: str
    number: int
    state: str
    reason: str
    hyperparameters: dict[str, Any]
    metric: float | None
    progress: float | None
    parent: int | None


class Experiment(Work):
    searcher: str
    metric: str
    smaller_is_better: bool
    trials: int
    ended_trials: int
    failed_trials: int
    trials_without_result: int
    restarted_trials: int
    first_error: str
    best_trial: Trial | None
    seed: int
    config: dict[str, Any]
    forked_from: str | None


class ExperimentDraft(Record):
    project: str
    trials: int
    max_concurrent_trials: int
    pool: str
    workers: int
    gpus: float
    approval: str
    warnings: list[str]


class Checkpoint(Record):
    id: str
    name: str
    workload: str
    attempt: int
    state: str
    step: int | None
    metric: float | None
    size: int
    written_at: datetime


class Metric(Record):
    name: str
    run: str
    count: int
    step: int
    value: float | str
    expired: bool


class Curve(Record):
    points: list[list[float]]
    not_finite: list[int]


class Model(Record):
    id: str
    name: str
    project: str
    description: str
    latest: int | None
    aliases: dict[str, int]
    changed_at: datetime


class ModelVersion(Record):
    model: str
    version: int
    aliases: list[str]
    description: str
    workload: str
    workload_name: str
    requester: str
    resume_from: str | None
    experiment: str | None
    trial: int | None
    checkpoint: str | None
    checkpoint_name: str | None
    step: int | None
    code: str | None
    image: str
    command: list[str]
    script: str
    args: list[str]
    env: dict[str, str]
    launcher: dict[str, Any] | None
    data_sources: list[str]
    gpus: float
    workers: int
    hyperparameters: dict[str, Any]
    metrics: dict[str, Any]
    creator: str
    created_at: datetime


class CheckpointFile(Record):
    path: str
    size: int
    link: str


class Run(Record):
    id: str
    name: str
    workload: str
    project: str
    logged_models: list[dict[str, Any]]
    created_at: datetime


class WholeRun(Run):
    parameters: dict[str, str]
    tags: dict[str, str]


class ComparedWorkload(Record):
    id: str
    name: str
    state: str


class ComparedInput(Record):
    kind: str
    name: str
    values: list[str | None]


class MetricResult(Record):
    last: float | str
    step: int
    best: float | None
    lowest: float | None
    highest: float | None


class ComparedMetric(Record):
    name: str
    goal: str | None
    values: list[MetricResult | None]


class Comparison(Record):
    """Every list of `values` is in the order of `workloads`."""

    workloads: list[ComparedWorkload]
    differences: list[ComparedInput]
    metrics: list[ComparedMetric]
    warnings: list[str]
