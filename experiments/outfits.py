"""What an attempt starts with: its checkpoints and, for a trial, its hyperparameters and a shell that prepares."""

import json
from random import Random

from django.conf import settings
from django.db.models import Max

from experiments.determined import bridge
from experiments.models import Trial
from experiments.services.checkpoints import fall_back, to_restore
from workloads.backends import courier
from workloads.models import Attempt, Run
from workloads.tracking import Outfit

# A shell that dies of SIGTERM takes the script with it, which then saves nothing. So it waits for the script.
_WAITING = "trap 'exit 143' TERM; eval \"$1\""
# In a pod only the first process gets the signal, so the shell also passes it on.
_PASSING_ON = f"""trap 'trap "" TERM; kill -TERM 0; wait $!; exit 143' TERM; ({_WAITING}) & wait $!"""


def outfit_for(attempt: Attempt) -> Outfit:
    workload = attempt.workload
    run = Run.objects.filter(key=workload.key).first() if attempt.number > 1 or workload.trial else None
    if not run:
        return Outfit()
    fall_back(run)
    restores, steps = bool(to_restore(run)), run.series.aggregate(last=Max("step"))["last"]
    if not workload.trial:
        return Outfit(restores, env={courier.EARLIER_STEPS: str(steps or 0)})
    trial = Trial.objects.select_related("experiment").get(workload=workload)
    seed = Random(f"{trial.experiment.seed}:{trial.number}:trial").getrandbits(31)
    env = {
        "TURNWELL_HPARAMS": trial.values,
        "TURNWELL_EXPERIMENT": trial.experiment.key,
        "TURNWELL_TRIAL": str(trial.number),
        "TURNWELL_TRIAL_SEED": str(seed),
        courier.EARLIER_STEPS: str(steps or trial.step or 0),
    }
    if restores and not trial.parent_id and not run.checkpoints.exists():  # a warm start takes only the weights
        env["DET_STEPS_COMPLETED"] = "0"
    command = bridge.bridged(workload.command)
    if isinstance(trial.experiment.config.entrypoint.command, str) and command[:2] == ["sh", "-c"]:
        command = ["sh", "-c", _WAITING if settings.LOCAL_BACKEND else _PASSING_ON, "sh", command[2]]
    secret = {"DET_EXPERIMENT_CONFIG": json.dumps(bridge.config_for(trial.experiment))}
    return Outfit(restores, (*bridge.PREPARATION, *command), env | bridge.variables_for(trial, attempt, seed), secret)
