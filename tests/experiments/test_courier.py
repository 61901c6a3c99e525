"""The real courier, against a real server."""

import json
import os
import threading
from pathlib import Path

import pytest

from tests.support.cast import python
from tests.support.experiments import Inside, create, trials
from tests.support.waiting import eventually, free_port
from workloads.backends import courier
from workloads.models import Checkpoint

pytestmark = pytest.mark.slow


@pytest.fixture
def served(cast, live_server, settings):
    settings.CALLBACK_URL = live_server.url
    return live_server.url


@pytest.fixture
def carrier(cast, workers, served, tmp_path):
    """Makes couriers for one attempt, each with a folder of its own."""
    inside = Inside(workers.until(cast.owner.submit(), "running").key)

    def make(name):
        (folder := tmp_path / name / "checkpoints").mkdir(parents=True)
        where = {courier.CHECKPOINT_DIR: str(folder), courier.METRICS_FILE: str(folder.parent / "metrics")}
        return courier.Courier({courier.URL: served, courier.TOKEN: inside.token, **where}, 0), folder

    make.inside = inside
    return make


def states():
    return {each.name: each.state for each in Checkpoint.objects.filter(is_present=True)}


def test_a_rename_is_complete_at_once_a_quiet_entry_provisional_and_all_comes_back_as_it_was(carrier, monkeypatch):
    monkeypatch.setattr(courier, "QUIET_SPELL", 3600)
    (sender, folder), has_ended = carrier("first"), threading.Event()
    (carrying := threading.Thread(target=sender.run, args=[lambda: not has_ended.is_set()], daemon=True)).start()
    (folder / "plain ü&?.txt").write_text("quiet")
    (folder / "never.tmp").write_text("half")
    (draft := folder / "step-1.tmp" / "deep" / "empty").mkdir(parents=True)
    (draft.parent / "big").write_bytes(bytes(range(256)) * 10_000)
    (draft.parent / "nothing").touch()
    (folder / "step-1.tmp").rename(folder / "step-1")
    (folder / "latest").symlink_to("step-1")
    assert eventually(states) == {"step-1": "complete"}
    monkeypatch.setattr(courier, "QUIET_SPELL", 0)
    eventually(lambda: states() == {"step-1": "complete", "plain ü&?.txt": "provisional", "latest": "provisional"})
    has_ended.set()
    carrying.join()

    receiver, copy = carrier("second")
    assert receiver.restore() == ""
    assert sorted(os.listdir(copy)) == ["latest", "plain ü&?.txt", "step-1"]
    assert (copy / "latest/deep/big").read_bytes() == (folder / "step-1/deep/big").read_bytes()
    assert sorted(os.listdir(copy / "step-1/deep")) == ["big", "empty", "nothing"]
    assert (copy / "plain ü&?.txt").stat().st_mtime_ns == (folder / "plain ü&?.txt").stat().st_mtime_ns
    (copy / "latest").unlink()
    receiver.run(lambda: False)
    assert (Checkpoint.objects.count(), sorted(states()), receiver.notes) == (3, ["plain ü&?.txt", "step-1"], [])


def test_a_metrics_file_is_read_as_people_write_it_and_a_bad_line_is_named(cast, carrier):
    sender, _ = carrier("first")
    lines = ['\ufeff{"step": 5, "loss": 1, "phase": "a"}', "", "loss=2", '{"Step": 6.0, "loss": NaN}', '{"other": 3}']
    Path(sender.metrics).write_text("\r\n".join([*lines, '{"key": "loss", "value": 4, "step": 7}']), newline="")
    sender.run(lambda: False)
    key = carrier.inside.key
    assert cast.owner.get(f"workloads/{key}/curve/?metric=loss") == {"points": [[5, 1], [7, 4]], "not_finite": [6]}
    assert cast.owner.get(f"workloads/{key}/curve/?metric=other")["points"] == [[5, 3]]
    assert any(note.startswith("Line 3 of its metrics file, 'loss=2'") for note in cast.owner.timeline(key))


def test_a_courier_that_cannot_reach_the_portal_gives_up_in_the_end_and_says_so(carrier, monkeypatch):
    monkeypatch.setattr(courier, "PATIENCE", 0)
    sender, folder = carrier("first")
    sender.portal.url = f"http://127.0.0.1:{free_port()}"
    (folder / "model").write_text("x")
    sender.run(lambda: False)
    assert sender.notes[0].startswith("Its last checkpoints could not be stored through http://127.0.0.1")
    assert "could not be fetched" in sender.restore()


def test_any_workload_finds_its_folder_again_after_a_crash_and_exit_0_completes_it(cast, workers, served):
    script = """
import os, sys
with open(os.path.join(os.environ["TURNWELL_CHECKPOINT_DIR"], "attempts"), "a+") as file:
    file.write(os.environ["TURNWELL_ATTEMPT"])
    file.seek(0)
    print(file.read())
sys.exit(os.environ["TURNWELL_ATTEMPT"] != "3")
"""
    key = cast.owner.submit(command=python(script), max_restarts=2)
    workers.until(key, "succeeded")
    workers.look_at_everything()
    assert cast.owner.log(key) == "123\n"
    assert [each["state"] for each in cast.owner.get(f"checkpoints/?workload={key}")["results"]] == ["complete"]


def test_a_torn_checkpoint_gives_way_to_the_one_before_once_an_attempt_has_failed_on_it(cast, workers, served):
    script = """
cd "$TURNWELL_CHECKPOINT_DIR"; echo '{"loss": 1}' >>"$TURNWELL_METRICS_FILE"
case $TURNWELL_ATTEMPT in
  1) echo whole >model; exit 1 ;;
  2) echo torn >model; kill -9 $$ ;;
  *) grep whole model ;;
esac
"""
    key = cast.owner.submit(command=["sh", "-c", script], max_restarts=3)
    assert workers.until(key, "succeeded").attempts.count() == 4
    assert [step for step, _ in cast.owner.get(f"workloads/{key}/curve/?metric=loss")["points"]] == [1, 2, 3, 4]


def test_a_checkpoint_that_is_refused_does_not_cost_the_one_before_it(carrier, settings):
    sender, folder = carrier("first")
    (folder / "step-1").write_text("1")
    sender.run(lambda: False)
    settings.MAX_UPLOAD_SIZE = 1
    (folder / "step-1").rename(folder / "step-2")
    (folder / "step-2").write_text("too large")
    sender.run(lambda: False)
    assert (carrier.inside.restorable(), sender.notes[0][:32]) == (["step-1"], "Checkpoint step-2 was not stored")


def test_a_stop_reaches_a_script_behind_a_shell_and_what_it_saves_then_is_kept(cast, workers, served):
    script = """
import os, signal, sys, time
def save(*_):
    time.sleep(0.3)
    open(os.environ["TURNWELL_CHECKPOINT_DIR"] + "/last", "w").write("words")
    sys.exit()
signal.signal(signal.SIGTERM, save)
print("ready", flush=True)
time.sleep(300)
"""
    key = create(cast.owner, hyperparameters={"script": script}, entrypoint="cd . && python -c {{script}}; echo never")
    [trial] = trials(cast.owner, key)
    workers.until(trial["id"], "running")
    eventually(lambda: cast.owner.log(trial["id"]))
    cast.owner.expect(200, "POST", f"experiments/{key}/pause/")
    workers.until(trial["id"], "paused")
    assert (states(), cast.owner.log(trial["id"])) == ({"last": "provisional"}, "ready\n")


def test_a_workload_with_an_mlflow_server_of_its_own_is_sent_no_token(cast, workers):
    script = python("import json, os; print(json.dumps(sorted(name for name in os.environ if 'MLFLOW' in name)))")
    own, usual = (cast.owner.submit(command=script, env=env) for env in ({"MLFLOW_TRACKING_URI": "file:x"}, {}))
    for key in own, usual:
        workers.until(key, "succeeded")
    assert json.loads(cast.owner.log(own)) == ["MLFLOW_TRACKING_URI"]
    assert {"MLFLOW_TRACKING_URI", "MLFLOW_TRACKING_TOKEN", "MLFLOW_RUN_ID"} < set(json.loads(cast.owner.log(usual)))


def test_submission_says_so_where_nothing_durable_can_be_reached(cast, settings):
    assert cast.owner.workload(cast.owner.submit())["warnings"] == []
    settings.CALLBACK_URL = ""
    assert "no durable storage" in cast.owner.workload(cast.owner.submit())["warnings"][0]
    assert "no durable storage" in cast.owner.get(f"experiments/{create(cast.owner)}/")["warnings"][0]
