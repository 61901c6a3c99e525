"""Keeps real, small workloads going in the example organisation, so that some borrow, wait and are preempted."""

import time
from contextlib import suppress
from typing import NamedTuple

from core.tasks.periodic import PeriodicTask
from tenants.auth.principal import Principal
from tenants.models import Account
from turnwell.errors import Refusal
from workloads.models import Workload
from workloads.services.submission import submit

_EPOCH_SECONDS = 3


class ExampleWorkload(NamedTuple):
    """A workload that is submitted again, `rest_seconds` after it has ended."""

    name: str
    person: str
    project: str
    pool: str
    gpus: float
    seconds: int
    rest_seconds: int = 0
    delay_seconds: int = 0  # before its first submission
    workers: int = 1
    priority: str = "normal"
    within: str | None = None

    @property
    def workload_name(self) -> str:
        return f"{self.name} (example)"

    def document(self) -> dict[str, object]:
        return {
            "name": self.workload_name,
            "project": self.project,
            "pool": self.pool,
            "workers": self.workers,
            "within": self.within,
            "priority": self.priority,
            "environment": "examples",
            "args": ["--epochs", str(self.seconds // _EPOCH_SECONDS), "--pause", str(_EPOCH_SECONDS)],
            "resources": {"gpus": self.gpus},
            "time_limit": f"{2 * self.seconds}s",
        }


# Climate borrows the GPUs that proteins leaves idle, until proteins reclaims them. The tutorial's pools keep some room.
_EXAMPLES = (
    ExampleWorkload("fold-ensemble", "scientist", "proteins", "a100", gpus=8, seconds=600),
    ExampleWorkload("downscale-eu", "scientist", "climate", "a100", gpus=8, seconds=540),
    ExampleWorkload("rain-nowcast", "student", "climate", "a100", gpus=8, seconds=420),
    ExampleWorkload("thesis-baseline", "student", "courses", "a100", gpus=2, seconds=480),
    ExampleWorkload("ocean-emulator", "scientist", "climate", "a100", gpus=4, seconds=240),
    ExampleWorkload("ice-sheet", "student", "climate", "a100", gpus=8, seconds=300, delay_seconds=3),
    ExampleWorkload(
        "binder-design", "scientist", "proteins", "a100", gpus=8, seconds=45, rest_seconds=30, delay_seconds=15
    ),
    # This one is large enough to need approval.
    ExampleWorkload("fold-large", "scientist", "proteins", "a100", gpus=8, seconds=60, rest_seconds=3600, workers=2),
    ExampleWorkload("asr-finetune", "scientist", "speech", "h100", gpus=4, seconds=450, priority="low"),
    ExampleWorkload("ranker-nightly", "engineer", "ranking", "h100", gpus=4, seconds=510, priority="low"),
    # A gang keeps to one rack, beside parts that share GPUs.
    ExampleWorkload("storm-tracker", "scientist", "climate", "l40s", gpus=4, seconds=570, workers=2, within="rack"),
    ExampleWorkload("homework-4", "student", "courses", "l40s", gpus=0.25, seconds=390),
    ExampleWorkload("lab-exercise", "student", "courses", "l40s", gpus=0.5, seconds=465),
    ExampleWorkload("plot-anomalies", "student", "climate", "l40s", gpus=0.25, seconds=435),
)


class DemoLoadGenerator:
    def __init__(self) -> None:
        self._due_at = {example: time.monotonic() + example.delay_seconds for example in _EXAMPLES}

    def submit_due_examples(self) -> None:
        unfinished = set(Workload.objects.unfinished().values_list("name", flat=True))
        now = time.monotonic()
        for example in _EXAMPLES:
            if example.workload_name in unfinished:
                self._due_at[example] = now + example.rest_seconds
            elif now >= self._due_at[example]:
                with suppress(Refusal):  # somebody may have changed the example organisation
                    person = Account.objects.people().fetch(f"{example.person}@demo.example")
                    submit(Principal.of(person), example.document())


def periodic_task() -> PeriodicTask:
    return PeriodicTask("keep_examples_going", DemoLoadGenerator().submit_due_examples, interval_seconds=3)
