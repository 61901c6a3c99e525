"""Keeps real, small workloads going in the example organisation, so that some borrow, wait and are preempted."""

import time
from contextlib import suppress
from typing import NamedTuple

from tenants.auth.principal import Principal
from tenants.models import Account
from turnwell.errors import Refusal
from workloads.models import Workload
from workloads.services.submission import submit

EVERY = 3  # seconds
_PAUSE = 3  # between epochs


class Part(NamedTuple):
    """A workload that is asked for again, `rest` seconds after it has ended."""

    name: str
    person: str
    project: str
    pool: str
    gpus: int
    seconds: int
    rest: int = 0
    first_after: int = 0
    workers: int = 1
    priority: str = "normal"


# Climate borrows what proteins leaves idle, until that comes back for it. The pools of the tutorial keep room.
_PARTS = (
    Part("fold-ensemble", "scientist", "proteins", "a100", 8, 600),
    Part("downscale-eu", "scientist", "climate", "a100", 8, 540),
    Part("rain-nowcast", "student", "climate", "a100", 8, 420),
    Part("thesis-baseline", "student", "courses", "a100", 2, 480),
    Part("ocean-emulator", "scientist", "climate", "a100", 4, 240),
    Part("ice-sheet", "student", "climate", "a100", 8, 300, first_after=3),
    Part("binder-design", "scientist", "proteins", "a100", 8, 45, rest=30, first_after=15),
    Part("fold-large", "scientist", "proteins", "a100", 8, 60, rest=3600, workers=2),  # it needs approval
    Part("asr-finetune", "scientist", "speech", "h100", 4, 450, priority="low"),
    Part("ranker-nightly", "engineer", "ranking", "h100", 4, 510, priority="low"),
)


class DemoLoadGenerator:
    def __init__(self) -> None:
        self.due_at = {part: time.monotonic() + part.first_after for part in _PARTS}

    def keep_examples_going(self) -> None:
        """Whatever somebody has changed in the organisation, a part that is refused is only left out."""
        unfinished, now = set(Workload.objects.unfinished().values_list("name", flat=True)), time.monotonic()
        for part in _PARTS:
            if f"{part.name} (example)" in unfinished:
                self.due_at[part] = now + part.rest
            elif now >= self.due_at[part]:
                with suppress(Refusal):
                    submit(Principal.of(Account.objects.people().fetch(f"{part.person}@demo.example")), _document(part))


def _document(part: Part) -> dict[str, object]:
    return {
        **{field: getattr(part, field) for field in ("project", "pool", "workers", "priority")},
        "name": f"{part.name} (example)",
        "environment": "examples",
        "args": ["--epochs", str(part.seconds // _PAUSE), "--pause", str(_PAUSE)],
        "resources": {"gpus": part.gpus},
        "time_limit": f"{2 * part.seconds}s",
    }
