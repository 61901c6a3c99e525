"""The agent as it runs beside a program, against a real server."""

import json
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.cast import python
from tests.support.experiments import Inside, create, trials
from tests.support.waiting import eventually, free_port
from workloads.backends.agent import review
from workloads.backends.agent.metrics import MetricsFollower
from workloads.models import Checkpoint

pytestmark = pytest.mark.slow


def states():
    return {each.name: each.state for each in Checkpoint.objects.filter(is_present=True)}


def test_a_rename_is_complete_at_once_a_quiet_entry_provisional_and_all_comes_back_as_it_was(stage, monkeypatch):
    monkeypatch.setattr(review, "QUIET_SECONDS", 3600)
    sender, has_ended = stage.worker(), threading.Event()
    folder, program = sender.checkpoints, SimpleNamespace(pids=list, is_running=lambda: not has_ended.is_set())
    (carrying := threading.Thread(target=sender.finish, args=[program], daemon=True)).start()
    (folder / "plain ü&?.txt").write_text("quiet")
    (folder / "never.tmp").write_text("half")
    (draft := folder / "step-1.tmp" / "deep" / "empty").mkdir(parents=True)
    (draft.parent / "big").write_bytes(bytes(range(256)) * 300_000)
    (draft.parent / "nothing").touch()
    (folder / "step-1.tmp").rename(folder / "step-1")
    (folder / "latest").symlink_to("step-1")
    assert eventually(states) == {"step-1": "complete"}
    monkeypatch.setattr(review, "QUIET_SECONDS", 0)
    eventually(lambda: states() == {"step-1": "complete", "plain ü&?.txt": "provisional", "latest": "provisional"})
    has_ended.set()
    carrying.join()

    receiver = stage.worker()
    copy = receiver.checkpoints
    assert receiver.failure == ""
    assert sorted(os.listdir(copy)) == ["latest", "plain ü&?.txt", "step-1"]
    assert (copy / "latest/deep/big").read_bytes() == (folder / "step-1/deep/big").read_bytes()
    assert sorted(os.listdir(copy / "step-1/deep")) == ["big", "empty", "nothing"]
    assert (copy / "plain ü&?.txt").stat().st_mtime_ns == (folder / "plain ü&?.txt").stat().st_mtime_ns
    (copy / "latest").unlink()
    report = receiver.finish()
    assert (Checkpoint.objects.count(), sorted(states())) == (3, ["plain ü&?.txt", "step-1"])
    assert (report.failure, report.notes) == ("", [])


def test_a_metrics_file_is_read_as_people_write_it_and_a_bad_line_is_named(cast, stage):
    sender = stage.worker()
    lines = ['\ufeff{"step": 5, "loss": 1, "phase": "a"}', "", "loss=2", '{"Step": 6.0, "loss": NaN}', '{"other": 3}']
    text = "\r\n".join([*lines, '{"key": "loss", "value": 4, "step": 7}'])
    Path(sender.agent.config.metrics_file).write_text(text, newline="")
    sender.finish()
    key = stage.key
    assert cast.owner.get(f"workloads/{key}/curve/?metric=loss") == {"points": [[5, 1], [7, 4]], "not_finite": [6]}
    assert cast.owner.get(f"workloads/{key}/curve/?metric=other")["points"] == [[5, 3]]
    assert any(note.startswith("Line 3 of its metrics file, 'loss=2'") for note in cast.owner.timeline(key))


@pytest.mark.parametrize(
    "version",
    [
        lambda losses: json.dumps({"loss": losses[-1]}) + "\n",
        lambda losses: json.dumps({"loss": losses[-1]}),
        lambda losses: json.dumps({"loss": losses[-1]}, indent=2),
        lambda losses: "".join(json.dumps({"loss": loss}) + "\n" for loss in losses),
    ],
    ids=["one line", "no line end", "indented", "all lines again"],
)
def test_every_version_of_a_rewritten_metrics_file_is_read_once(cast, stage, version):
    agent, losses = stage.worker().agent, [0.5, 0.25, 0.75, 0.125]
    follower, file = (
        MetricsFollower(agent.config, agent.portal, agent.reporter.add_note),
        Path(agent.config.metrics_file),
    )
    for count in range(1, len(losses) + 1):
        text = version(losses[:count])
        for written in "", text[:5], text:  # the agent may look at any point of the rewrite
            file.write_text(written)
            follower.send(is_last=False)
    follower.send(is_last=True)
    points = cast.owner.get(f"workloads/{stage.key}/curve/?metric=loss")["points"]
    assert points == [[step, loss] for step, loss in enumerate(losses, start=1)]
    assert "was not read" not in stage.timeline()


def test_an_agent_that_cannot_reach_the_portal_gives_up_in_the_end_and_says_so(stage):
    sender = stage.worker()
    sender.agent.portal.url = nowhere = f"http://127.0.0.1:{free_port()}"
    sender.write({"model": b"x"})
    assert sender.finish().failure.startswith(f"Its checkpoints were not all stored: {nowhere} cannot be reached")
    assert "could not be fetched" in sender.agent.restore()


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


def test_a_checkpoint_that_is_refused_does_not_cost_the_one_before_it(stage):
    sender = stage.worker(max_file_size=1).save({"step-1": b"1"})
    (sender.checkpoints / "step-1").rename(sender.checkpoints / "step-2")
    failure = sender.write({"step-2": b"too large"}).finish().failure
    assert Inside(stage.key).restorable() == ["step-1"]
    assert "step-2 is not stored, since it is larger than the limit" in failure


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


def test_a_gang_on_a_shared_volume_fails_when_its_first_worker_does(cast, workers, served):
    cast.admin.apply(data_sources=[{"name": "shelf", "project": "llm", "size": "1Gi"}])
    workers.deliver()
    script = '[ "$TURNWELL_WORKER" != 0 ] || exit 3; sleep 300'
    key = cast.owner.submit(command=["sh", "-c", script], workers=2, checkpoints="shelf")
    assert workers.until(key, "failed").reason.startswith("Worker 0 failed with exit code 3.")
