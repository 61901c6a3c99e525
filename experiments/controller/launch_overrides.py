"""What an attempt starts with: the step that it has reached and, for a trial, its hyperparameters and a wrapper."""

import json
from collections.abc import Iterator
from random import Random

from django.db.models import Max

from experiments.determined import bridge
from experiments.models import Trial
from workloads.lifecycle.launch_overrides import LaunchOverrides
from workloads.models import Attempt, Run


def launch_overrides_for(attempt: Attempt, **_: object) -> LaunchOverrides:
    """Receives `workloads.signals.launching`."""
    workload = attempt.workload
    run = Run.objects.filter(key=workload.key).first() if attempt.number > 1 or workload.is_trial else None
    if not run:
        return LaunchOverrides()
    last_step = run.series.aggregate(last=Max("step"))["last"]
    if not workload.is_trial:
        return LaunchOverrides(earlier_steps=last_step or 0)
    trial = Trial.objects.select_related("experiment").get(workload=workload)
    seed = Random(f"{trial.experiment.seed}:{trial.number}:trial").getrandbits(31)
    env = {
        "TURNWELL_HPARAMS": trial.values,
        "TURNWELL_EXPERIMENT": trial.experiment.key,
        "TURNWELL_TRIAL": str(trial.number),
        "TURNWELL_TRIAL_SEED": str(seed),
    }
    if run.inherited.exists() and not trial.parent_id and not run.checkpoints.exists():
        env["DET_STEPS_COMPLETED"] = "0"  # a warm start takes only the weights
    return LaunchOverrides(
        earlier_steps=last_step or trial.step or 0,
        wrapper=bridge.WRAPPER_COMMAND,
        command=tuple(bridge.replace_launchers(workload.command)),
        env=env | bridge.environment_for(trial, attempt, seed),
        secret_env={"DET_EXPERIMENT_CONFIG": json.dumps(bridge.determined_config(trial.experiment))},
        masked=tuple(_strings_in(trial.experiment.secrets())),
    )


def _strings_in(value: object, name: str = "") -> Iterator[tuple[str, str]]:
    """Yields every string in a nested value, after the key that it is under."""
    if isinstance(value, str):
        yield name, value
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _strings_in(inner, key)
    elif isinstance(value, list):
        for inner in value:
            yield from _strings_in(inner, name)
