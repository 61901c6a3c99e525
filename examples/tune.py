"""A script for a search, with nothing but Python: it logs a metric, saves checkpoints and resumes from them."""

import json
import math
import os
import random
import time
from pathlib import Path
from typing import Any

hparams = json.loads(os.environ["TURNWELL_HPARAMS"])
checkpoints = Path(os.environ["TURNWELL_CHECKPOINT_DIR"])

# Made-up points on a wave, to be fitted by a polynomial.
rng = random.Random(0)
points = []
for _ in range(300):
    x = rng.uniform(-1, 1)
    points.append((x, math.sin(3 * x) + rng.gauss(0, 0.1)))
training = points[:200]
held_out = points[200:]


def error(weights: list[float], x: float, y: float) -> float:
    return sum(weight * x**power for power, weight in enumerate(weights)) - y


# Resume from the latest checkpoint, if there is one.
saved = [json.loads(path.read_text()) for path in checkpoints.glob("epoch-*.json")]
state: dict[str, Any] = max(saved, key=lambda checkpoint: checkpoint["epoch"], default={"epoch": 0, "weights": []})
# A checkpoint from another trial can be of another degree, so its weights are padded or cut to fit.
weight_count = hparams["degree"] + 1
weights = (state["weights"] + [0.0] * weight_count)[:weight_count]

for epoch in range(state["epoch"] + 1, hparams["epochs"] + 1):
    for x, y in training:
        step = hparams["rate"] * error(weights, x, y)
        weights = [weight * (1 - hparams["decay"]) - step * x**power for power, weight in enumerate(weights)]
    errors = [error(weights, x, y) for x, y in held_out]
    loss = sum(miss * miss for miss in errors) / len(errors)
    print(f"epoch {epoch}: held-out loss {loss:.4f}")

    # With MLflow's client this would be mlflow.log_metric("loss", loss, step=epoch).
    with open(os.environ["TURNWELL_METRICS_FILE"], "a") as metrics:
        print(json.dumps({"step": epoch, "loss": loss}), file=metrics)
    # The rename says that the checkpoint is complete.
    draft = checkpoints / f"epoch-{epoch}.json.tmp"
    draft.write_text(json.dumps({"epoch": epoch, "weights": weights}))
    draft.rename(draft.with_suffix(""))
    time.sleep(hparams["pause"])
