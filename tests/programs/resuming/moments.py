"""Tells the test when to stop the program: between two steps, or with a file of `torch.save` half written.

STOPS has a moment for each attempt that is to be stopped. Nothing here changes what the program computes.
"""

import hashlib
import json
import os
import signal
import time

import torch

STOPS, ATTEMPT = json.loads(os.environ.get("STOPS", "[]")), int(os.environ["TURNWELL_ATTEMPT"])
STOP = STOPS[ATTEMPT - 1] if STOPS[ATTEMPT - 1 :] else {}
_STORED = os.path.join(os.path.dirname(os.environ["TURNWELL_METRICS_FILE"]), "stored.json")
_real_save, _steps, _saves = torch.save, [], []


def _await_sigterm():
    """Returns only in a program that handles it."""
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    print("stop now", flush=True)
    while os.read(reading, 1)[0] != signal.SIGTERM:
        pass


def _save(state, place, *arguments, **options):
    _saves.append(place)
    if STOP.get("save") == len(_saves):
        if isinstance(place, str):
            _real_save(state, place, *arguments, **options)
            with open(place, "r+b") as file:
                file.truncate(int(os.path.getsize(place) * STOP["written"]))
                _await_sigterm()
        else:
            _await_sigterm()
    _real_save(state, place, *arguments, **options)


def step(number):
    _steps.append(number)
    if len(_steps) == 1:
        print(f"first step {number}", flush=True)
    # A real step takes long enough for a save to be stored meanwhile. Here one of them does.
    while STOP and len(_steps) == 6 and not os.path.exists(_STORED):
        time.sleep(0.1)
    if STOP.get("step") == len(_steps):
        _await_sigterm()


def report(model):
    weights = b"".join(tensor.numpy().tobytes() for tensor in model.state_dict().values())
    print(f"weights {hashlib.sha256(weights).hexdigest()}", flush=True)


torch.save = _save
