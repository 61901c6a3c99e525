"""Whole searches by the command line, with the example script, in a real portal."""

import json
import os
import signal

import pytest

from tests.support.portals import ROOT, Demo
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

EXAMPLES = ROOT / "examples"
SITE = {
    "pools": [{"name": "small", "nodes": 1, "node": {"gpus": 4}}],
    "departments": [{"name": "research", "quota": {"small": {"guaranteed": 4}}}],
    "projects": [
        {"name": name, "department": "research", "quota": {"small": {"guaranteed": gpus}}}
        for name, gpus in (("borrower", 0), ("owner", 4))
    ],
}


@pytest.fixture(scope="module")
def portal(tmp_path_factory):
    (site := (folder := tmp_path_factory.mktemp("portal")) / "site.json").write_text(json.dumps(SITE))
    with Demo(folder) as demo:
        yield demo.start("--site", site)


def create(portal, *changes, wait=False):
    options = [word for change in changes for word in ("--set", change)] + ["--wait"] * wait
    made = portal.admin.cli(
        "experiment", "create", EXAMPLES / "tune.yaml", EXAMPLES, "--project", "borrower", "--json", *options
    )
    return json.loads(made.stdout)


def waiting_after(epoch, gate):
    """In place of its pauses the script waits there for a file, so that it cannot outrun a slow portal."""
    wait = f'while epoch == {epoch} and not os.path.exists("{gate}"): time.sleep(0.05)'
    return "entrypoint=" + json.dumps(f"sed 's|time.sleep(.*|{wait}|' tune.py | python3 -")


def listed(portal, *command):
    return json.loads(portal.admin.cli(*command, "--json").stdout)


@pytest.mark.exhaustive
def test_a_trial_that_is_preempted_and_one_whose_portal_is_killed_end_like_an_undisturbed_one(portal, tmp_path):
    admin = portal.admin

    def under_way():
        key = create(portal, "searcher.name=single", waiting_after(1, tmp_path / "go"))["id"]
        trial = admin.get(f"experiments/{key}/trials/")["results"][0]["id"]
        eventually(lambda: admin.get(f"checkpoints/?workload={trial}")["results"], 60)
        return key, trial

    def result(key):
        best = listed(portal, "experiment", "wait", key)["best_trial"]
        admin.cli("checkpoint", "download", key, "-o", tmp_path / key)
        saved = {path.name: path.read_text() for path in (tmp_path / key).iterdir()}
        return best["metric"], listed(portal, "metrics", best["id"], "loss")["points"], saved

    calm = result(create(portal, "searcher.name=single", "hyperparameters.pause=0")["id"])
    assert len(calm[1]) == 16

    key, trial = under_way()
    admin.submit(4, project="owner", command="true")
    assert result(key) == calm
    assert [attempt["outcome"] for attempt in admin.workload(trial)["attempts"]] == ["preempted", "succeeded"]
    assert "epoch 1:" not in admin.log(trial)

    key, trial = under_way()
    os.kill(portal.processes["demo"].pid, signal.SIGKILL)
    (tmp_path / "go").touch()
    [log] = (portal.folder / "data" / "running").glob(f"{trial}-1/0/log")
    eventually(lambda: "epoch 16:" in log.read_text(), 60)  # it finishes with nobody there to take its reports
    portal.start()
    assert result(key) == calm
    assert len(admin.workload(trial)["attempts"]) == 1


def test_population_based_training_clones_and_the_registry_hands_the_best_out(portal, tmp_path):
    functions = (
        "replace_function: {truncate_fraction: 0.5}, explore_function: {resample_probability: 0, perturb_factor: 0.2}"
    )
    searcher = f"searcher={{name: pbt, population_size: 2, num_rounds: 2, length_per_round: 3, {functions}}}"
    made = create(portal, searcher, "hyperparameters.epochs=6", waiting_after(3, tmp_path / "never"), wait=True)
    trials = {each["number"]: each for each in listed(portal, "experiment", "trials", made["id"])}
    assert sorted((each["state"], each["progress"] == 6) for each in trials.values()) == [("completed", True)] * 2 + [
        ("stopped", False)
    ]
    assert trials[trials[3]["parent"]]["state"] == "completed"
    assert portal.admin.log(trials[3]["id"]).startswith("epoch 4:")
    assert made["best_trial"] == next(iter(trials.values()))

    admin = portal.admin
    admin.cli("model", "register", "wave", made["id"])
    admin.cli("model", "alias", "wave@1", "live")
    assert listed(portal, "model", "show", "wave@live")["hyperparameters"] == made["best_trial"]["hyperparameters"]
    admin.cli("model", "download", "borrower.wave", "-o", tmp_path)
    assert "exists already" in admin.cli("model", "download", "wave", "-o", tmp_path, status=1).stderr
    assert [path.parent.name for path in tmp_path.rglob("*.json")] == ["wave-1"]
    for command in (
        ("experiment", "list"),
        ("experiment", "show", made["id"]),
        ("model", "list", "wave"),
        ("checkpoint", "list", made["id"]),
    ):
        assert made["id"] in (shown := admin.cli(*command).stdout) or made["best_trial"]["id"] in shown
    failing = admin.cli(
        "experiment", "fork", made["id"], "--set", "entrypoint=exit 3", "--set", "max_restarts=0", "--wait", status=1
    )
    assert "failed with exit code 3" in failing.stdout
