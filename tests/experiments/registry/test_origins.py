"""Deleting a workload says all that goes, and a model version keeps its whole origin."""

import time
from html import unescape

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from experiments.models import Version
from tests.support.experiments import Inside, create, mlflow
from tests.workloads.selectors.test_dependents import cancel_experiment

ALL_THAT_GOES = "logs, metrics, checkpoints, artifacts and outputs"


def register(cast, key, name):
    [checkpoint] = [row for row in cast.owner.get(f"checkpoints/?workload={key}")["results"] if row["name"] == name]
    return cast.owner.expect(201, "POST", f"checkpoints/{checkpoint['id']}/register/", {"model": "wave"})


def end(cast, workers, key):
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")


@pytest.fixture
def trained(cast, workers):
    """A running workload that has reported three steps, and saved the second."""
    cast.admin.apply(data_sources=[{"name": "corpus", "size": "1Gi"}])
    key = cast.owner.submit(name="tuning", env={"LR": "<0.1>"}, args=["1"], data="corpus")
    inside = Inside(workers.until(key, "running").key)
    for step in 1, 2, 3:
        inside.log(step, loss=1 / step, accuracy=step / 10)
    inside.save("step-2")
    return inside


def test_a_version_keeps_its_whole_origin_after_its_workload_is_deleted(cast, workers, trained):
    registered = register(cast, trained.key, "step-2")
    end(cast, workers, trained.key)
    cast.owner.expect(204, "DELETE", f"workloads/{trained.key}/")
    workers.look_at_everything()
    version = cast.viewer.get("models/wave/versions/1/")
    assert version == registered
    origin = {"workload": trained.key, "workload_name": "tuning", "requester": "owner@test.example", "gpus": 1}
    origin |= {"checkpoint_name": "step-2", "step": 2, "metrics": {"loss": 0.5, "accuracy": 0.2}}
    origin |= {"env": {"LR": "<0.1>"}, "args": ["1"], "data_sources": ["corpus"]}
    assert {field: version[field] for field in origin} == origin
    page = cast.viewer.browser.get("/models/wave/").text
    for shown in trained.key, "step-2", "<dt>Step</dt><dd>2<", "LR=&lt;0.1&gt;", "loss = 0.5", "corpus":
        assert shown in page


def test_a_checkpoint_without_a_step_has_the_metrics_of_its_time(cast, trained):
    trained.save("final")
    later = {"key": "loss", "value": 9, "step": 4, "timestamp": (time.time_ns() // 10**6) + 3_600_000}
    trained.mlflow("POST", "runs/log-batch", metrics=[later])
    version = register(cast, trained.key, "final")
    assert (version["step"], version["metrics"]) == (3, {"loss": 1 / 3, "accuracy": 0.3})


def test_a_version_of_artifacts_has_every_metric_and_the_launchers_variables(cast, workers):
    key = cast.owner.submit(framework="mpi", launcher={"command": "mpirun train", "env": {"SEED": "7"}})
    workers.schedule()
    inside, metrics = Inside(key), {f"m{number}": number for number in range(60)}
    inside.log(5, **metrics)
    mlflow(inside.token, "PUT", f"mlflow-artifacts/artifacts/0/{key}/artifacts/weights", b"1")
    inside.mlflow("POST", "model-versions/create", name="wave", source=f"runs:/{key}/weights")
    end(cast, workers, key)
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    version = cast.owner.get("models/wave/versions/1/")
    assert (version["step"], version["metrics"], version["launcher"]["env"]) == (5, metrics, {"SEED": "7"})
    assert "SEED=7" in cast.owner.browser.get("/models/wave/").text


@pytest.mark.exhaustive
def test_a_version_from_before_the_upgrade_gets_its_origin(cast, workers, trained):
    registered = register(cast, trained.key, "step-2")
    end(cast, workers, trained.key)
    Version.objects.update(metrics={})  # as the release before stored it
    MigrationExecutor(connection).migrate([("experiments", "0004_failure_counts")])
    call_command("migrate", verbosity=0)
    assert cast.owner.get("models/wave/versions/1/") == registered


def test_the_question_before_a_deletion_names_all_that_goes(cast, workers, trained):
    workspace = workers.until(cast.owner.submit(kind="workspace"), "running").key
    for key in trained.key, workspace:
        end(cast, workers, key)
    cancel_experiment(cast, search := create(cast.owner))
    browser = cast.owner.browser
    pages = [browser.get(f"/workloads/{key}/") for key in (trained.key, workspace)]
    pages += [
        browser.get(f"/experiments/{search}/"),
        browser.post("/workloads/bulk/", {"action": "delete", "ticked": trained.key}),
        browser.post("/experiments/bulk/", {"action": "delete", "ticked": search}),
    ]
    texts = [unescape(page.text) for page in pages]
    assert all(ALL_THAT_GOES in text and "model versions stay" in text for text in texts)
    assert "Its checkpoints hold 7" in texts[0]
    assert ["its home folder with all the files" in text for text in texts[:2]] == [False, True]
