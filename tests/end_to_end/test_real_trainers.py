"""Real training libraries are stopped at seeded moments, with default settings, and end as if they never had been."""

import json
import os
import random
import re
import subprocess
import zipfile
from functools import cache

import pytest

from tests.support.portals import ROOT, Demo
from tests.support.waiting import eventually, service
from workloads.backends.agent.formats import is_truncated

pytestmark = pytest.mark.research

PATIENCE = 400
QUIET = {"HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def admin(tmp_path_factory):
    folder, quota = tmp_path_factory.mktemp("portal"), {"A40": {"guaranteed": 4}}
    site = {
        "pools": [{"name": "A40", "nodes": 2, "node": {"gpus": 2, "cpu": 8, "memory": "64Gi"}}],
        "departments": [{"name": "research", "quota": quota}],
        "projects": [{"name": "llm", "department": "research", "quota": quota}],
        "environments": [{"name": "torch", "env": {"PATH": f"{service('RESEARCH')}/bin:{os.defpath}", **QUIET}}],
    }
    (folder / "site.json").write_text(json.dumps(site))
    with Demo(folder) as demo:
        yield demo.start("--site", folder / "site.json").admin


def submit(admin, command, gpus=1, **fields):
    request = {"project": "llm", "environment": "torch", "command": command, "resources": {"gpus": gpus}, **fields}
    code = ROOT / "tests" / "programs" / "resuming"
    return json.loads(admin.cli("submit", "-f", "-", "--code", code, "--json", stdin=json.dumps(request)).stdout)["id"]


def stop_once_it_says(admin, key, attempt, text, times=1):
    def has_said():
        workload = admin.workload(key)
        if workload["ended_at"]:
            raise RuntimeError(workload["reason"] + admin.log(key))
        return len(workload["attempts"]) == attempt and admin.log(key).count(text) == times

    eventually(has_said, PATIENCE, every=0.3)
    admin.act("pause", key)
    admin.until(key, "paused", seconds=PATIENCE)
    admin.act("resume", key)


def final_log(admin, key):
    eventually(lambda: admin.workload(key)["ended_at"], PATIENCE, every=0.5)
    assert admin.workload(key)["state"] == "succeeded", admin.log(key)
    return admin.log(key)


@cache
def unstopped_weights(admin, program):
    return re.search(r"weights \w+", final_log(admin, submit(admin, ["python", program])))[0]


@pytest.mark.parametrize("way", ["directly", "under bash"])
@pytest.mark.parametrize("program", ["plain.py", "hugging_face.py", "lit.py"])
def test_a_stopped_trainer_ends_with_the_weights_of_one_that_never_was(admin, program, way):
    dice = random.Random(f"{os.environ.get('TURNWELL_TEST_SEED', 1)} {program} {way}")
    saves_before_step_6 = {"plain.py": 1, "hugging_face.py": 4, "lit.py": 2}[program]
    stops = [
        {"step": dice.randint(7, 20)},
        {"save": saves_before_step_6 + dice.randint(1, 4), "written": dice.random()},
    ]
    dice.shuffle(stops)
    command = ["python", program] if way == "directly" else ["bash", "-c", f"python {program}; echo done"]
    key = submit(admin, command, env={"STOPS": json.dumps(stops)})
    for attempt in 1, 2:
        stop_once_it_says(admin, key, attempt, "stop now")
    assert unstopped_weights(admin, program) in final_log(admin, key), stops
    assert [attempt["outcome"] for attempt in admin.workload(key)["attempts"]] == ["paused", "paused", "succeeded"]
    firsts = [int(re.search(r"first step (\d+)", admin.log(key, f"attempt={number}"))[1]) for number in (1, 2, 3)]
    assert firsts[0] == 0 < firsts[1] < firsts[2]


def test_ranks_under_torchrun_get_sigterm_once_and_keep_their_loaders_while_another_exits(admin):
    key = submit(admin, ["bash", "-c", "torchrun ranks.py; echo done"], gpus=2, framework="torch")
    stop_once_it_says(admin, key, 1, "ready", times=2)
    resumed = sorted(line for line in final_log(admin, key).splitlines() if line.startswith("resumed"))
    assert resumed == [f"resumed rank {rank}: {{'signals': 1, 'loaded': 20}}" for rank in (0, 1)]


def test_lightning_starts_its_own_ranks_on_a_worker_with_two_devices(admin):
    key = submit(admin, ["python", "lit.py"], gpus=2, framework="torch", env={"DEVICES": "2"})
    assert sorted(re.findall(r"rank \d of \d", final_log(admin, key))) == ["rank 0 of 2", "rank 1 of 2"]


def test_a_save_that_an_exception_interrupted_is_told_from_a_whole_one(tmp_path):
    """`torch.save` still ends such a zip properly."""
    script = """
import sys, torch
from unittest.mock import patch
state = {"model": torch.nn.Linear(2, 2), "moments": [torch.ones(2), {"step": torch.Size([1])}], "sparse": {1, 2}}
torch.save(state, "whole.pt")
with patch.object(torch.UntypedStorage, "nbytes", side_effect=[8, 8, SystemExit]):
    torch.save(state, "torn.pt")
"""
    subprocess.run([f"{service('RESEARCH')}/bin/python", "-c", script], cwd=tmp_path, check=True)
    assert zipfile.is_zipfile(tmp_path / "torn.pt")
    with zipfile.ZipFile(tmp_path / "whole.pt") as whole, zipfile.ZipFile(tmp_path / "later.pt", "w") as later:
        for name in set(whole.namelist()) - {"whole/data/2"}:  # as when the exception comes between two tensors
            later.writestr(name, whole.read(name))
    assert [is_truncated(str(tmp_path / f"{name}.pt")) for name in ("whole", "torn", "later")] == [False, True, True]
