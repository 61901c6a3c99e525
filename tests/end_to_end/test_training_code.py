"""Real training code on the CPU: Determined's package, Hugging Face's Trainer and MLflow's client."""

import json
import os
import subprocess
from pathlib import Path

import boto3
import pytest
from playwright.sync_api import expect

from tests.support.browsing import fill, follow, new_page, send_code
from tests.support.portals import ROOT, Demo
from tests.support.waiting import eventually, service

pytestmark = pytest.mark.research

PROGRAMS = ROOT / "tests" / "programs"
PATIENCE = 400
QUIET = {"MLFLOW_DISABLE_TELEMETRY": "true", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}


@pytest.fixture(scope="module")
def bucket(s3):
    client = boto3.client("s3", endpoint_url=s3.endpoint, **{f"aws_{name}": key for name, key in s3.keys.items()})
    client.create_bucket(Bucket="portal")
    return client


@pytest.fixture(scope="module")
def admin(s3, bucket, tmp_path_factory):
    folder, quota = tmp_path_factory.mktemp("portal"), {"A40": {"guaranteed": 4}}
    site = {
        "pools": [{"name": "A40", "nodes": 2, "node": {"gpus": 2, "cpu": 8, "memory": "64Gi"}, "grace_period": "60s"}],
        "departments": [{"name": "research", "quota": quota}],
        "projects": [{"name": "llm", "department": "research", "quota": quota}],
        "environments": [{"name": "default", "env": {"PATH": f"{service('RESEARCH')}/bin:{os.defpath}", **QUIET}}],
    }
    (folder / "site.json").write_text(json.dumps(site))
    where = s3.endpoint.replace("://", "://{access_key_id}:{secret_access_key}@".format(**s3.keys))
    with Demo(folder, TURNWELL_CHECKPOINT_BUCKET=f"{where}/portal/kept") as demo:
        yield demo.start("--site", folder / "site.json").admin


def create(admin, config, program):
    text = config if isinstance(config, str) else json.dumps(config)
    made = admin.cli("experiment", "create", "-", PROGRAMS / program, "--project", "llm", "--json", stdin=text)
    return json.loads(made.stdout)["id"]


@pytest.fixture
def page(chromium, admin):
    link = admin.expect(201, "POST", "people/admin@demo.example/sign-in-link/")["url"]
    yield (page := new_page(chromium, admin.portal, link))
    page.context.close()


def start(page, program, tmp_path, values):
    """In the pages."""
    send_code(page, PROGRAMS / program, tmp_path / "code")
    fill(page, "Start", values)
    page.locator("#status").wait_for()
    return page.url.split("/")[-2]


def trials_of(admin, key):
    return admin.get(f"experiments/{key}/trials/")["results"][::-1]


def succeeds(admin, key):
    eventually(lambda: admin.get(f"experiments/{key}/")["ended_at"], PATIENCE, every=1)
    experiment = admin.get(f"experiments/{key}/")
    assert experiment["best_trial"], experiment["reason"] + admin.log(trials_of(admin, key)[-1]["id"])[-3000:]
    assert experiment["state"] == "succeeded"
    return experiment["best_trial"]


def curve(admin, trial, metric):
    return admin.get(f"workloads/{trial['id']}/curve/?metric={metric}")["points"]


def test_onboarding_step_14_a_keras_trial_class_reports_and_leaves_its_checkpoint_in_the_bucket(
    admin, bucket, shared_data, page, tmp_path
):
    file = Path(shared_data, "determined", "33_single_fashion_mnist.yaml").read_text()
    follow(page, "Experiments", "New experiment", "start from a file")
    key = start(page, "keras_trial", tmp_path, {"The experiment's file": f"{file}\nresources:\n  resource_pool: A40\n"})
    best = succeeds(admin, key)
    expect(page.locator("#curves circle")).to_have_count(1)
    follow(page, "Its checkpoint")
    expect(page.locator("main")).to_contain_text("The portal's bucket")
    assert best["metric"] > 0.8
    assert curve(admin, best, "val_accuracy") == [[9375, best["metric"]]]
    assert len(curve(admin, best, "training/loss")) == 94
    [checkpoint] = admin.get(f"experiments/{key}/checkpoints/")["results"]
    assert (checkpoint["name"], checkpoint["state"], checkpoint["metric"]) == ("step-9375", "complete", best["metric"])
    stored = [
        each["Key"] for each in bucket.list_objects_v2(Bucket="portal", Prefix=f"kept/llm/{best['id']}/")["Contents"]
    ]
    assert {"step-9375/metadata.json", "step-9375/code/model_def.py"} <= {each.split("/", 5)[5] for each in stored}


LINE = {
    "entrypoint": "model_def:LineTrial",
    "hyperparameters": {"global_batch_size": 16, "lr": 0.002},
    "searcher": {"name": "single", "metric": "validation_loss", "max_length": {"batches": 120}},
    "scheduling_unit": 5,
    "reproducibility": {"experiment_seed": 7},
    "max_restarts": 0,
}


def test_a_pytorch_trial_class_that_is_stopped_midway_ends_as_an_undisturbed_one(admin):
    calm, disturbed = create(admin, LINE, "torch_trial"), create(admin, LINE | {"data": {"pause": 0.5}}, "torch_trial")
    [trial] = trials_of(admin, disturbed)
    reported = f"workloads/{trial['id']}/metrics/"
    eventually(lambda: admin.get(reported)["results"] or admin.workload(trial["id"])["ended_at"], PATIENCE, every=0.5)
    admin.cli("experiment", "pause", disturbed)
    assert admin.until(trial["id"], "paused", seconds=PATIENCE)["attempts"][0]["exit_code"] == 143
    [saved] = admin.get(f"checkpoints/?workload={trial['id']}")["results"]
    assert 0 < saved["step"] < 120
    admin.cli("experiment", "resume", disturbed)
    assert succeeds(admin, disturbed)["metric"] == succeeds(admin, calm)["metric"]
    assert curve(admin, trial, "training/loss") == curve(admin, trials_of(admin, calm)[0], "training/loss")


def test_a_trial_class_under_the_torch_launcher_becomes_a_gang_and_validates_at_the_rungs(admin):
    config = LINE | {
        "entrypoint": ["python3", "-m", "determined.launch.torch_distributed", "--trial", "model_def:LineTrial"],
        "resources": {"slots_per_trial": 4},
        "searcher": LINE["searcher"] | {"name": "async_halving", "num_rungs": 2, "max_trials": 1},
        "turnwell": {"processes": 1},
    }
    best = succeeds(admin, create(admin, config, "torch_trial"))
    assert len(admin.workload(best["id"])["attempts"][0]["nodes"]) == 2
    assert [step for step, _ in curve(admin, best, "validation_loss")] == [30, 60, 90, 120]
    assert (best["state"], best["progress"]) == ("completed", 120)


def test_a_core_api_script_goes_on_after_a_crash_and_gets_its_secrets(admin):
    config = {
        "entrypoint": "python3 train.py",
        "hyperparameters": {"scale": 8},
        "data": {"secrets": {"key": "hunter2"}},
        "searcher": {"name": "single", "metric": "error", "max_length": 4},
    }
    key = create(admin, config, "core_api")
    best = succeeds(admin, key)
    assert "from 2 with {'key': '*******'} hooked" in admin.log(best["id"])
    assert "backwards 2retnuh" in admin.log(best["id"])
    assert curve(admin, best, "error") == [[1, 8], [2, 4], [3, 8 / 3], [4, 2]]
    assert "hunter2" not in json.dumps([admin.get(f"experiments/{key}/"), admin.workload(best["id"])])


def test_onboarding_step_15_a_trainer_script_is_searched_and_its_best_checkpoint_registered(admin, page, tmp_path):
    options = "--max_steps 60 --eval_strategy steps --eval_steps 20 --save_steps 20 --report_to mlflow"
    search = {
        "Command": f"python finetune.py --output_dir $TURNWELL_CHECKPOINT_DIR --learning_rate {{{{lr}}}} {options}",
        "Hyperparameters": "lr: {type: categorical, vals: [1e-7, 1e-2]}",
        "Searcher": "grid",
        "Metric": "eval_loss",
    }
    follow(page, "Experiments", "New experiment")
    key = start(page, "hugging_face", tmp_path, search)
    best = succeeds(admin, key)
    assert best["hyperparameters"] == {"lr": 1e-2}
    losses = curve(admin, best, "eval_loss")
    assert [step for step, _ in losses] == [20, 40, 60]
    page.reload()
    follow(page, "Its checkpoint")
    fill(page, "Register", {"Model": "from-the-page"})
    expect(page.get_by_text("lr = 0.01")).to_be_visible()
    version = json.loads(admin.cli("model", "register", "tiny-bert", key, "--alias", "best", "--json").stdout)
    assert (version["workload"], version["metrics"]["eval_loss"]) == (best["id"], min(loss for _, loss in losses))
    assert version["metrics"]["epoch"] > 0  # it has the other metrics of its step too
    admin.cli("model", "download", "tiny-bert@best", "-o", tmp_path)
    admin.cli("model", "download", "tiny-bert@best", "--code", "-o", tmp_path)
    state = json.loads((tmp_path / "tiny-bert-1" / "trainer_state.json").read_text())
    assert state["log_history"][-1]["eval_loss"] == best["metric"]
    assert (tmp_path / "tiny-bert-1" / "model.safetensors").stat().st_size > 10_000
    assert (tmp_path / "finetune.py").read_text() == (PROGRAMS / "hugging_face" / "finetune.py").read_text()


def test_mlflows_client_logs_with_no_set_up_and_a_person_finds_it_all_again(admin, tmp_path):
    request = json.dumps({"project": "llm", "environment": "default", "command": "python track.py"})
    key = json.loads(
        admin.cli("submit", "-f", "-", "--code", PROGRAMS / "mlflow_client", "--json", stdin=request).stdout
    )["id"]
    eventually(lambda: admin.workload(key)["ended_at"], PATIENCE, every=1)
    assert admin.workload(key)["state"] == "succeeded", admin.log(key)
    env = os.environ | QUIET | {"MLFLOW_TRACKING_URI": admin.portal.url, "MLFLOW_TRACKING_TOKEN": admin.token}
    query = [f"{service('RESEARCH')}/bin/python", PROGRAMS / "mlflow_client" / "query.py"]
    done = subprocess.run(query, env=env, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout.splitlines()[-1]) == {
        "run": ["first", "FINISHED", 151, "<b>kept as text</b>", 1],
        "history": ["3.0", "2.0", "nan", "1.0"],
        "artifacts": ["deep/er"],
        "files": {"empty": "", "a b%ü.txt": "odd name"},
        "children": ["fold"],
        "experiments": True,
        "versions": ["2", "1"],
        "aliases": {"champion": "2"},
        "prediction": 42,
    }
