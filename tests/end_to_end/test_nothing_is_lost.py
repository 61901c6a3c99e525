"""What a workload writes survives its stops, as a researcher meets that. Each test runs locally and on real nodes."""

import json
import shutil
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.agents import contents
from tests.support.cluster import IMAGE
from tests.support.portals import ROOT, Demo
from tests.support.storage import Provisioner, git_server
from tests.support.visitors import person
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow

PATIENCE = 600
HOST = "10.78.0.2"  # this machine, as pods see it
STOPPING = ROOT / "tests" / "programs" / "stopping"
ON_NODES = pytest.param("kubernetes", marks=[pytest.mark.cluster, pytest.mark.nodes])
only_on_nodes = pytest.mark.parametrize("portal", [ON_NODES], indirect=True)


@pytest.fixture(scope="module", params=["local", ON_NODES])
def portal(request, tmp_path_factory):
    folder, is_local = tmp_path_factory.mktemp("portal"), request.param == "local"
    nodes = {"nodes": 2, "node": {"gpus": 16, "cpu": 8, "memory": "16Gi"}}
    pool = {"name": "h100", "min_runtime": 0, "retry_backoff": 0, "grace_period": "2m"}
    site = {
        "pools": [pool | (nodes if is_local else {"selector": {"nvidia.com/gpu.count": "16"}})],
        "departments": [{"name": "research", "quota": {"h100": {"guaranteed": 32}}}],
        "projects": [
            {"name": name, "department": "research", "quota": {"h100": {"guaranteed": guaranteed}}}
            for name, guaranteed in (("llm", 0), ("owners", 32))
        ],
        "people": [{"email": "researcher@test.example", "roles": [{"role": "researcher", "department": "research"}]}],
    }
    (folder / "site.json").write_text(json.dumps(site))
    options = [] if is_local else ["--kubeconfig", request.getfixturevalue("portal_kubeconfig")]
    with Demo(folder, TURNWELL_GIT_IMAGE=IMAGE, TURNWELL_MAX_UPLOAD_SIZE="100Mi") as demo:
        demo.start("--site", folder / "site.json", *options)
        eventually(lambda: demo.admin.get("usage/")["results"][0]["capacity"] == 32)
        demo.cluster = None if is_local else request.getfixturevalue("cluster")
        yield demo


@pytest.fixture(scope="module")
def researcher(portal):
    return person(portal, "researcher@test.example")


def submit(researcher, code=None, gpus=1, **fields):
    resources = {"gpus": gpus, "cpu": "100m", "memory": "300Mi"}
    request = json.dumps({"project": "llm", "image": IMAGE, "resources": resources, **fields})
    sent = researcher.cli("submit", "-f", "-", "--json", *(["--code", code] if code else []), stdin=request)
    return json.loads(sent.stdout)["id"]


def prints(researcher, key, text, query=""):
    eventually(lambda: text in researcher.log(key, query) or researcher.workload(key)["ended_at"], PATIENCE, every=0.5)
    assert text in researcher.log(key, query), researcher.workload(key)["reason"]


def ends(researcher, key, state="succeeded"):
    eventually(lambda: researcher.workload(key)["ended_at"], PATIENCE, every=0.5)
    workload = researcher.workload(key)
    assert workload["state"] == state, workload["reason"] + researcher.log(key, "worker=all")
    return workload


def pause_and_resume(researcher, key):
    researcher.act("pause", key)
    researcher.until(key, "paused", seconds=PATIENCE)
    researcher.act("resume", key)


def downloaded(researcher, key, folder, *path):
    researcher.cli("download", key, *path, "-o", folder)
    return contents(folder)


@contextmanager
def broken_store(portal):
    runs = portal.folder / "data" / "files" / "runs"
    runs.mkdir(parents=True, exist_ok=True)
    away = runs.rename(runs.with_name("away"))
    runs.touch()
    try:
        yield
    finally:
        runs.unlink()
        away.rename(runs)


def test_a_preempted_bash_script_saves_and_resumes(researcher):
    key = submit(researcher, STOPPING, command="bash train.sh $TURNWELL_CHECKPOINT_DIR", env={"SAVE_TAKES": "4"})
    prints(researcher, key, "ready")
    claimant = submit(researcher, project="owners", gpus=16, workers=2, command="true")
    assert [attempt["outcome"] for attempt in ends(researcher, key)["attempts"]] == ["preempted", "succeeded"]
    assert researcher.log(key, "attempt=1") == "ready\nsaved rank 0, 1 signal, loader alive\n"
    assert researcher.log(key) == "resumed|rank 0, 1 signal, loader alive\nthe next command\n"
    ends(researcher, claimant)


@pytest.fixture
def half_for_llm(portal):
    def guarantee(project, gpus):
        portal.admin.apply(projects=[{"name": project, "quota": {"h100": {"guaranteed": gpus}}}])

    guarantee("owners", 16)
    guarantee("llm", 16)
    yield
    guarantee("llm", 0)
    guarantee("owners", 32)


@pytest.mark.exhaustive
def test_a_job_that_is_moved_within_its_guarantee_resumes_from_its_checkpoint(researcher, half_for_llm):
    def saving_job():
        key = submit(researcher, STOPPING, command="bash train.sh $TURNWELL_CHECKPOINT_DIR", env={"SAVE_TAKES": "1"})
        prints(researcher, key, "ready")
        return key

    # The filler keeps the second job off the first one's node. Then each node has 15 of its 16 GPUs free.
    first = saving_job()
    filler = submit(researcher, project="owners", gpus=15, command="sleep 999")
    researcher.until(filler, "running", seconds=PATIENCE)
    second = saving_job()
    researcher.act("cancel", filler)
    ends(researcher, filler, "cancelled")
    nodes = {key: researcher.workload(key)["attempts"][0]["nodes"] for key in (first, second)}
    assert nodes[first] != nodes[second]

    [claimant_attempt] = ends(researcher, submit(researcher, project="owners", gpus=16, command="true"))["attempts"]
    moved, unmoved = (first, second) if claimant_attempt["nodes"] == nodes[first] else (second, first)
    workload = ends(researcher, moved)
    stopped, resumed = workload["attempts"]
    assert (stopped["outcome"], workload["moves"], workload["preemptions"]) == ("preempted", 1, 0)
    assert stopped["moved_to"] == resumed["nodes"] == nodes[unmoved]
    assert researcher.log(moved, "attempt=1") == "ready\nsaved rank 0, 1 signal, loader alive\n"
    assert researcher.log(moved) == "resumed|rank 0, 1 signal, loader alive\nthe next command\n"
    assert "Moved: " in researcher.cli("why", moved).stdout
    assert [attempt["outcome"] for attempt in researcher.workload(unmoved)["attempts"]] == [None]
    researcher.act("cancel", unmoved)
    ends(researcher, unmoved, "cancelled")


SHARDED = """
cd "$TURNWELL_CHECKPOINT_DIR"
[ "$TURNWELL_ATTEMPT" = 1 ] || { echo "$PWD" $(cat last/*); exit; }
echo "$PWD"
mkdir -p last
for step in 1 2; do
  until [ $step = 1 ] || [ -e "$TURNWELL_METRICS_FILE.go" ]; do sleep 0.2; done
  echo "$TURNWELL_WORKER:$step" >last/rank-$TURNWELL_WORKER
  echo "wrote $step"
done
sleep 999
"""


@pytest.fixture
def shared_volume(portal):
    provisioner = portal.cluster and Provisioner(portal.cluster)
    options = ["--storage-class", provisioner.name] if provisioner else []
    portal.admin.cli("data", "set", "shelf", "--project", "llm", "--size", "1Gi", *options)
    yield "shelf"
    if provisioner:
        provisioner.closing.set()


@pytest.mark.parametrize("place", ["the portal", "a shared volume"])
def test_a_gang_that_is_stopped_in_the_middle_of_a_save_gets_all_shards_of_the_one_before(researcher, place, request):
    fields = {"checkpoints": request.getfixturevalue("shared_volume")} if place == "a shared volume" else {}
    if fields:  # it is bound by its first pod
        ends(researcher, submit(researcher, command="true", data="shelf"))
        eventually(lambda: researcher.get("data-sources/shelf/")["state"] == "ready", PATIENCE)
    key = submit(researcher, script=SHARDED, workers=2, gpus=9, **fields)

    def has_both_shards():
        found = researcher.get(f"checkpoints/?workload={key}")["results"]
        return found and len(researcher.get(f"checkpoints/{found[0]['id']}/files/")["results"]) == 2

    eventually(has_both_shards, PATIENCE, every=0.5)
    researcher.until(key, "running", seconds=PATIENCE)
    researcher.cli("exec", key, "--worker", 1, "--", "sh", "-c", 'touch "$TURNWELL_METRICS_FILE.go"')
    prints(researcher, key, "wrote 2", "worker=1")
    pause_and_resume(researcher, key)
    ends(researcher, key)
    for worker in 0, 1:
        folder = researcher.log(key, f"attempt=1&worker={worker}").splitlines()[0]
        assert researcher.log(key, f"worker={worker}") == f"{folder} 0:1 1:1\n"
    if fields:
        live = researcher.cli("files", "list", f"shelf:turnwell/llm/{key}/live/last").stdout
        assert "rank-0" in live


def test_a_full_store_is_said_at_once_and_storing_takes_none_of_the_grace_period(portal, researcher):
    script = """
    cd "$TURNWELL_CHECKPOINT_DIR"
    [ "$TURNWELL_ATTEMPT" = 1 ] || { wc -c step-1; wc -c step-2; exit; }
    trap 'truncate -s 3000000 step-2.tmp; mv step-2.tmp step-2; exit' TERM
    echo 1 >step-1.tmp; mv step-1.tmp step-1
    sleep 999 & wait
    """
    with broken_store(portal):
        key = submit(researcher, script=script, grace_period="10s" if portal.cluster else "2s")
        [warning] = eventually(lambda: researcher.workload(key)["warnings"], PATIENCE, every=0.5)
        assert warning.startswith("Its files cannot be stored")
        assert "tried again until 15 minutes after" in warning
        assert warning in researcher.cli("why", key).stdout
        for told in researcher, portal.admin:
            eventually(lambda told=told: any(warning in row["detail"] for row in told.get("notifications/")["results"]))
        researcher.act("pause", key)
        grace_is_over = time.monotonic() + (12 if portal.cluster else 3)
        eventually(lambda: time.monotonic() > grace_is_over)
        assert researcher.workload(key)["state"] == "stopping"
    assert researcher.until(key, "paused", seconds=PATIENCE)["warnings"] == []
    researcher.act("resume", key)
    ends(researcher, key)
    assert researcher.log(key).split() == ["2", "step-1", "3000000", "step-2"]


def test_a_program_that_succeeds_without_all_its_files_stored_is_no_success(researcher):
    key = submit(researcher, script='truncate -s 101M "$TURNWELL_CHECKPOINT_DIR/model.bin"')
    workload = ends(researcher, key, "failed")
    assert "finished with exit code 0. Its checkpoints were not all stored: model.bin" in workload["reason"]
    assert [attempt["outcome"] for attempt in workload["attempts"]] == ["unstored"]


COUNTING = """
mkdir -p results .venv
echo "run" >>results/log.txt
echo "$TURNWELL_WORKLOAD" >.venv/junk
[ ! -e obsolete.txt ] || { rm obsolete.txt; echo changed >settings.txt; }
echo "run $(wc -l <results/log.txt) with" $(ls) $(cat settings.txt "$TURNWELL_CHECKPOINT_DIR"/* 2>/dev/null)
if [ "$(wc -l <results/log.txt)" = 1 ]; then
  cd "$TURNWELL_CHECKPOINT_DIR"
  trap 'echo kept >first.tmp; mv first.tmp first; exit' TERM
  echo ready
  sleep 999
fi
exit "${1:-0}"
"""


def test_outputs_come_back_after_a_pause_pass_along_resumed_work_and_can_be_downloaded(researcher, tmp_path):
    (code := tmp_path / "code").mkdir()
    for name, text in {"run.sh": COUNTING, "obsolete.txt": "old", "settings.txt": "first"}.items():
        (code / name).write_text(text)
    key = submit(researcher, code, command="bash run.sh 3")
    prints(researcher, key, "ready")
    pause_and_resume(researcher, key)
    ends(researcher, key, "failed")
    assert researcher.log(key) == "run 2 with results run.sh settings.txt changed kept\n"
    assert "left out of its outputs: .venv." in " ".join(researcher.timeline(key))

    second = json.loads(researcher.cli("retry", key, "--resume", "--json").stdout)["id"]
    ends(researcher, second, "failed")
    (code / "settings.txt").write_text("mended\n")
    (code / "obsolete.txt").unlink()
    again = "rerun", second, "--resume", "--json", "--code", code, "--set", "command=bash run.sh"
    third = json.loads(researcher.cli(*again).stdout)["id"]
    ends(researcher, third)
    assert researcher.log(third) == "run 4 with results run.sh settings.txt mended kept\n"
    assert downloaded(researcher, third, tmp_path / "all") == {"results/log.txt": b"run\n" * 4}
    assert downloaded(researcher, key, tmp_path / "one", "results/log.txt") == {"results/log.txt": b"run\n" * 2}
    assert "exists, and differs" in researcher.cli("download", third, "-o", tmp_path / "one", status=1).stderr
    assert "Did you mean 'results'" in researcher.cli("download", third, "result", status=1).stderr
    assert [line.split()[-1] for line in researcher.cli("outputs", key).stdout.splitlines()[1:]] == [
        "results/log.txt",
        "settings.txt",
    ]


def test_an_image_without_python_keeps_its_checkpoints_and_the_outputs_that_it_names(researcher, tmp_path):
    script = """
    mkdir -p results; echo "$TURNWELL_ATTEMPT" | tee -a results/attempts >>"$TURNWELL_CHECKPOINT_DIR/attempts"
    echo ready $(cat results/attempts "$TURNWELL_CHECKPOINT_DIR/attempts")
    [ "$TURNWELL_ATTEMPT" != 1 ] || sleep 999
    """
    key = submit(researcher, image="test.local/busybox:1", script=script, outputs="results")
    prints(researcher, key, "ready")
    pause_and_resume(researcher, key)
    ends(researcher, key)
    assert researcher.log(key) == "ready 1 2 1 2\n"
    assert downloaded(researcher, key, tmp_path) == {"results/attempts": b"1\n2\n"}


def test_a_workspace_keeps_its_code_folder_and_its_home_through_a_stop(portal, researcher, tmp_path):
    for name in "edited", "deleted":
        (tmp_path / name).write_text("sent\n")
    key = submit(researcher, tmp_path, project="owners", kind="workspace", command="sleep 999")
    researcher.until(key, "running", seconds=PATIENCE)
    edit = "echo new | tee edited ~/note; rm deleted; mkdir .venv; echo package >.venv/lib"
    researcher.cli("exec", key, "--", "sh", "-c", edit)
    pause_and_resume(researcher, key)
    researcher.until(key, "running", seconds=PATIENCE)
    found = researcher.cli("exec", key, "--", "sh", "-c", "ls; cat edited ~/note .venv/lib").stdout
    assert found.split() == ["edited", "new", "new", "package"]
    portal.admin.expect(403, "GET", f"workloads/{key}/outputs/")
    researcher.act("cancel", key)
    ends(researcher, key, "cancelled")


def test_a_branch_stays_at_the_commit_of_the_first_start(portal, researcher, tmp_path):
    def git(*words):
        who = "-c", "user.name=Test", "-c", "user.email=test@test.example"
        return subprocess.check_output(["git", *who, *words], cwd=tmp_path / "repository", text=True).strip()

    with git_server(tmp_path, HOST if portal.cluster else "127.0.0.1") as repository:
        login = "--server", repository, "--username", "reader", "--site"
        portal.admin.cli("credential", "set", "git", "--kind", "git", *login, stdin="open-sesame")
        source = "--repository", repository, "--credential", "git", "--revision", "main"
        portal.admin.cli("data", "set", "repo", "--kind", "git", *source)
        script = 'cat "$TURNWELL_DATA_REPO/hello.txt"; [ "$TURNWELL_ATTEMPT" != 1 ] || sleep 999'
        key, first = submit(researcher, script=script, data="repo"), git("rev-parse", "HEAD")
        prints(researcher, key, "from git")
        Path(tmp_path, "repository", "hello.txt").write_text("pushed\n")
        git("commit", "-am", "Push")
        pause_and_resume(researcher, key)
        assert ends(researcher, key)["commits"] == {"repo": first}
        assert researcher.log(key) == "from git\n"
        assert first in researcher.cli("show", key).stdout


@only_on_nodes
def test_ranks_under_mpirun_get_sigterm_once_in_their_own_pods_and_save(researcher, tmp_path):
    shutil.copy(STOPPING / "train.py", tmp_path)
    text = (tmp_path / "train.py").read_text().replace("rank = ", "from mpi4py import MPI\nrank = ", 1)
    (tmp_path / "train.py").write_text(text)
    launcher = {"command": "mpirun --bind-to none python3 train.py", "resources": {"cpu": "100m", "memory": "300Mi"}}
    fields = {"framework": "mpi", "workers": 2, "gpus": 9, "processes": 1, "env": {"SAVE_TAKES": "10"}}
    key = submit(researcher, tmp_path, launcher=launcher, **fields)
    eventually(lambda: researcher.log(key).count("ready") == 2, PATIENCE, every=1)
    pause_and_resume(researcher, key)
    ends(researcher, key)
    assert researcher.log(key).count("resumed|rank 0, 1 signal, loader alive|rank 1, 1 signal, loader alive") == 2
