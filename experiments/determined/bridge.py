"""The portal's side: the wrapper, variables and config with which `turnwell_determined.py` runs inside a trial."""

import re
from pathlib import Path
from typing import Any

from experiments.models import Experiment, Trial
from turnwell.experiments.config import secrets_key
from workloads.models import Attempt

_HOOK_SOURCE = Path(__file__).with_name("turnwell_determined.py").read_text()
# Every trial gets the hook, since nothing tells a script that uses the Core API from one that does not.
_WRAPPER_SCRIPT = """\
hook="${TURNWELL_METRICS_FILE%/*}/python"
mkdir -p "$hook" && printf %s "$TURNWELL_DETERMINED_HOOK" >"$hook/turnwell_determined.py" &&
  echo 'import turnwell_determined; turnwell_determined.install()' >"$hook/sitecustomize.py" &&
  export PYTHONPATH="$hook${PYTHONPATH:+:$PYTHONPATH}"
unset TURNWELL_DETERMINED_HOOK
[ ! -f startup-hook.sh ] || exec bash -c 'set -e; . ./startup-hook.sh; exec "$@"' bash "$@"
exec "$@"
"""
WRAPPER_COMMAND = "sh", "-c", _WRAPPER_SCRIPT, "sh"


def replace_launchers(command: list[str]) -> list[str]:
    """Determined's launchers need its master, so ours stands in."""
    if command[:2] == ["sh", "-c"]:
        return [re.sub(r"-m\s+determined\.launch\.(?=\w)", "-m turnwell_determined ", word) for word in command]
    words: list[str] = []
    for word in command:
        launcher = re.fullmatch(r"determined\.launch\.(\w+)", word)
        words += ["turnwell_determined", launcher[1]] if launcher else [word]
    return words


def environment_for(trial: Trial, attempt: Attempt, seed: int) -> dict[str, str]:
    # Determined resumes training from a checkpoint only under the trial id that wrote it, so a clone uses its root's.
    ancestor = trial
    while ancestor.parent:
        ancestor = ancestor.parent
    return {
        "DET_HPARAMS": trial.values,
        "DET_TRIAL_ID": str(ancestor.pk),
        "DET_EXPERIMENT_ID": str(trial.experiment_id),
        "DET_TRIAL_SEED": str(seed),
        "DET_SEGMENT_ENABLED": "false",
        "TURNWELL_DETERMINED_HOOK": _HOOK_SOURCE,
        "TURNWELL_DETERMINED_GPUS": str(attempt.gpus),
        "TURNWELL_DETERMINED_CODE": "sent" if attempt.workload.code and not attempt.workload.working_dir else "",
    }


def determined_config(experiment: Experiment) -> dict[str, Any]:
    """The file as Determined's master would hand it on: in today's spelling, with the defaults filled in."""
    config = experiment.config
    file = config.file
    method = config.method
    unit = method.unit or (method.time_metric if method.time_metric in ("records", "epochs") else "batches")
    searcher: dict[str, Any] = {
        "name": file.searcher.name,
        "metric": method.metric,
        "smaller_is_better": method.smaller_is_better,
    }
    if method.length:
        is_unitless = file.searcher.max_length and not method.unit
        searcher["max_length"] = method.length if is_unitless else {unit: method.length}
    if file.searcher.time_metric:
        searcher |= {"time_metric": method.time_metric, "max_time": method.length}

    def period(length: dict[str, int] | None) -> dict[str, int]:
        if length and "" in length:  # a number without a unit
            length = file.in_batches(length[""])
        return length or {"batches": 0}

    validation = period(file.min_validation_period)
    if method.first_report_progress < method.length and not any(
        validation.values()
    ):  # Determined used to validate at each rung
        validation = {unit: method.first_report_progress}
    optimizations = {
        "aggregation_frequency": 1,
        "average_aggregated_gradients": True,
        "average_training_metrics": True,
        "gradient_compression": False,
    }
    return {
        **file.model_dump(
            include={"description", "labels", "debug", "checkpoint_policy", "perform_initial_validation"}
        ),
        "name": config.name,
        "entrypoint": file.entrypoint,
        "hyperparameters": file.hyperparameters,
        "data": file.data | ({secrets_key(file.data): experiment.secrets()} if experiment.secrets_sealed else {}),
        "searcher": searcher,
        "resources": {"slots_per_trial": config.slots, "native_parallel": False},
        "reproducibility": {"experiment_seed": experiment.seed},
        "min_validation_period": validation,
        "min_checkpoint_period": period(file.min_checkpoint_period),
        "scheduling_unit": file.scheduling_unit or file.batches_per_step,
        "records_per_epoch": file.records_per_epoch or None,
        "optimizations": optimizations | file.optimizations,
        "profiling": {"enabled": False},
    }
