"""Files of every size and name reach every kind of store, and only what is superseded leaves it."""

import os
import random
import shutil
import time
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest

from tests.support.agents import contents, untarred
from tests.support.experiments import Inside, create, trials
from tests.support.waiting import free_port
from workloads.backends.agent import agent
from workloads.backends.agent.config import OUTPUTS, OutputFolder
from workloads.backends.agent.manifest import MAX_ENTRIES
from workloads.backends.agent.portal_client import TransferError
from workloads.backends.agent.transfers import Transfers
from workloads.models import Run, StoredObject, Workload
from workloads.storage import objects
from workloads.storage.files.buckets import Bucket
from workloads.storage.stores import RunFiles

pytestmark = pytest.mark.slow

LATIN_1 = os.fsdecode(b"caf\xe9")


@pytest.fixture
def bucket(s3, settings):
    where = {"bucket": f"b{random.randrange(10**9)}", "prefix": "runs", "endpoint": s3.endpoint, "region": ""}
    settings.CHECKPOINT_BUCKET = where | s3.keys
    RunFiles(Run(place="bucket", folder="any")).store.make()


@pytest.fixture(params=["folder", pytest.param("bucket", marks=pytest.mark.s3), "volume"])
def store(request, stage, cast, workers, monkeypatch):
    monkeypatch.setattr(objects, "PART_SIZE", 20 * 2**20)
    if request.param == "bucket":
        request.getfixturevalue("bucket")
    if request.param == "volume":  # one that only one node can mount, so that it is written through the portal
        cast.admin.apply(data_sources=[{"name": "shelf", "project": "llm", "size": "1Gi", "access": "ReadWriteOnce"}])
        workers.deliver()
        return stage.submit(checkpoints="shelf")
    return stage.submit()


def stored_sizes(stage):
    return sorted(size for _, size in RunFiles(Run.objects.get(key=stage.key)).walk("saves"))


def requests_of(worker, monkeypatch):
    """The methods and addresses of the requests that carry files' bytes."""
    seen, request = [], worker.agent.portal.request

    def noting(method, url, *rest):
        if method == "PUT" or "objects/" in url or "X-Amz" in url:
            seen.append((method, urlsplit(url).netloc))
        return request(method, url, *rest)

    monkeypatch.setattr(worker.agent.portal, "request", noting)
    return seen


def test_many_small_files_a_large_one_and_any_name_come_back_and_download(store):
    dice = random.Random(1)
    files = {f"step-1/shards/{number}": dice.randbytes(number % 900) for number in range(300)}
    files |= {
        "step-1/large": dice.randbytes(45 * 2**20),
        f"step-1/{LATIN_1}/{LATIN_1}.txt": b"1",
        "step-1/a\nb\\": b"2",
    }
    store.worker().save(files)
    assert len(stored_sizes(store)) == 2
    assert store.restored() == files
    assert store.download("step-1") == files


@pytest.mark.exhaustive
def test_a_checkpoint_of_20001_files_takes_a_few_requests(stage, monkeypatch):
    worker = stage.worker()
    seen = requests_of(worker, monkeypatch)
    files = {f"step-1/{number // 100}/{number}": b"%d" % number for number in range(20_001)}
    worker.save(files)
    assert len(seen) < 10
    assert stage.restored() == files


def test_a_folder_with_very_many_entries_is_one_checkpoint(stage):
    files = {f"tile{number}.png": b"x" for number in range(MAX_ENTRIES + 1)}
    stage.worker().save(files)
    [name] = stage.checkpoints()
    assert stage.download(name) == stage.restored() == files


def test_only_what_changed_is_sent_again_and_what_it_replaced_is_erased(store, workers, monkeypatch):
    worker = store.worker()
    worker.write({"data": bytes(1000), "result": b"1"}, worker.work).look()
    seen = requests_of(worker, monkeypatch)
    worker.write({"result": b"22"}, worker.work).look()
    workers.look_at_everything()
    assert (len(seen), stored_sizes(store)) == (1, [2, 1000])
    resumed = store.next_attempt().worker()
    seen = requests_of(resumed, monkeypatch)
    (resumed.work / "result").unlink()
    resumed.look()
    workers.look_at_everything()
    assert (seen, stored_sizes(store)) == ([], [1000])


def test_an_upload_that_breaks_off_goes_on_with_the_parts_that_are_missing(stage, monkeypatch):
    monkeypatch.setattr(objects, "PART_SIZE", 5 * 2**20)
    worker, sent = stage.worker(), []
    put = worker.agent.transfers.put

    def put_but_the_last_part_once(url, path, number, *rest):
        sent.append(number)
        if sent.count(3) == 1 and number == 3:
            raise TransferError("the connection broke")
        return put(url, path, number, *rest)

    monkeypatch.setattr(worker.agent.transfers, "put", put_but_the_last_part_once)
    files = {"model": random.Random(1).randbytes(12 * 2**20)}
    with suppress(TransferError):
        worker.save(files)
    worker.look()
    assert sorted(sent) == [1, 2, 3, 3]
    assert stage.restored() == files


@pytest.mark.s3
def test_a_buckets_bytes_bypass_the_portal_unless_the_pod_cannot_reach_the_bucket(stage, bucket, s3, monkeypatch):
    monkeypatch.setattr(objects, "PART_SIZE", 5 * 2**20)
    files = {"step-1": random.Random(1).randbytes(11 * 2**20)}
    worker = stage.worker()
    seen = requests_of(worker, monkeypatch)
    worker.save(files)
    shutil.rmtree(worker.checkpoints)
    worker.checkpoints.mkdir()
    assert (worker.agent.restore(), contents(worker.checkpoints)) == ("", files)
    assert set(seen) == {(method, urlsplit(s3.endpoint).netloc) for method in ("PUT", "GET")}

    nowhere = f"http://127.0.0.1:{free_port()}/"
    monkeypatch.setattr(Bucket, "_presign", lambda *_, **__: nowhere)
    files["step-2"] = random.Random(2).randbytes(11 * 2**20)
    stage.worker().save({"step-2": files["step-2"]})
    assert stage.restored() == files


def test_deleting_a_workload_erases_all_that_its_agents_stored(store, cast, workers):
    worker = store.worker()
    worker.write({"result": b"1"}, worker.work).save({"step-1": b"1"})
    files = RunFiles(Run.objects.get())
    cast.owner.act("cancel", store.key)
    workers.until(store.key, "cancelled")
    cast.owner.expect(204, "DELETE", f"workloads/{store.key}/")
    workers.look_at_everything()
    assert (list(files.walk("saves")), StoredObject.objects.count(), Run.objects.count()) == ([], 0, 0)


def test_a_checkpoint_that_is_a_link_downloads_and_registers_as_what_it_points_to(stage, cast):
    worker = stage.worker().write({"step-1/model": b"1", "step-2/model": b"2", "export/config": b"c"})
    (worker.checkpoints / "latest").symlink_to("step-2")
    (worker.checkpoints / "best").symlink_to(worker.checkpoints / "step-1")
    (worker.checkpoints / "export/model").symlink_to("../latest/model")
    (worker.checkpoints / "elsewhere").symlink_to("/etc")
    worker.look()
    assert (stage.download("latest"), stage.download("best")) == ({"latest/model": b"2"}, {"best/model": b"1"})
    assert stage.download("export") == {"export/config": b"c", "export/model": b"2"}
    found = stage.checkpoints()
    refusal = cast.owner.expect(404, "GET", f"checkpoints/{found['elsewhere']['id']}/download/")
    assert "is a link to '/etc'" in refusal["detail"]
    version = cast.owner.expect(201, "POST", f"checkpoints/{found['latest']['id']}/register/", {"model": "net"})
    assert version["checkpoint"] == found["step-2"]["id"]


SHARDED = [*(f"model-0000{number}-of-00003.safetensors" for number in (1, 2, 3)), "model.safetensors.index.json"]


@pytest.mark.parametrize(
    ("written", "erased"),
    [
        ([*SHARDED, "checkpoint-200"], []),
        (["checkpoint-100", "checkpoint-200", *SHARDED], ["checkpoint-100"]),
        (["rank_0.pt", "rank_1.pt", "fold-1", "fold-2", "resnet18", "resnet50"], []),
        (
            ["ckpt-1.index", "ckpt-1.data-00000", "ckpt-2.index", "ckpt-2.data-00000"],
            ["ckpt-1.index", "ckpt-1.data-00000"],
        ),
        (["actor-step5", "critic-step5", "actor-step9"], []),
        (["checkpoint-100", "opt-100.pt", "checkpoint-200", "opt-200.pt"], []),
        (["pretrain-step90", "tune-step1", "tune-step2"], ["tune-step1"]),
    ],
)
def test_retention_erases_only_whole_steps_that_a_later_step_supersedes(cast, workers, written, erased):
    [trial] = trials(cast.owner, key := create(cast.owner))
    inside = Inside(workers.until(trial["id"], "running").key)
    inside.log(3, loss=1)
    for name in written:
        inside.save(name)
    cast.owner.expect(200, "POST", f"experiments/{key}/cancel/")
    workers.until(inside.key, "cancelled")
    workers.look_at_everything()
    assert set(written) - set(cast.owner.names(f"checkpoints/?workload={inside.key}")) == set(erased)


def test_retention_keeps_the_step_that_a_link_points_to(cast, workers):
    [trial] = trials(cast.owner, key := create(cast.owner))
    inside = Inside(workers.until(trial["id"], "running").key)
    for step in 1, 2, 3:
        inside.save(f"step-{step}")
    inside.commit("best", [{"path": "best", "link": "step-1"}])
    cast.owner.expect(200, "POST", f"experiments/{key}/cancel/")
    workers.until(inside.key, "cancelled")
    workers.look_at_everything()
    assert cast.owner.names(f"checkpoints/?workload={inside.key}") == ["best", "step-1", "step-3"]


def outputs(stage):
    return untarred(stage.owner.download(f"workloads/{stage.key}/outputs/download/"))


def test_outputs_leave_out_caches_environments_and_what_passes_the_limit_and_say_so(stage):
    worker = stage.worker(max_output_size=100)
    files = {"results/m.json": b"{}", "big.bin": bytes(101), "__pycache__/a.pyc": b"x", "node_modules/a/b.js": b"x"}
    report = worker.write(files | {"myenv/pyvenv.cfg": b"x", "a/.cache/b": b"x"}, worker.work).finish()
    assert outputs(stage) == {"results/m.json": b"{}"}
    assert "so these are left out: big.bin" in report.omission
    assert "left out of its outputs: a/.cache, myenv, node_modules." in stage.timeline() + "".join(report.notes)


def test_named_outputs_override_the_exclusions_and_the_limit(stage, tmp_path):
    folder = OutputFolder(OUTPUTS, str(tmp_path / "work"), ["*.bin", "./.venv/", "runs/**/*.json", "reslts"])
    worker = stage.worker(max_output_size=1, outputs=[folder])
    kept = {"big.bin": bytes(101), ".venv/lib/a": b"x", "runs/a.json": b"1", "runs/b/c/d.json": b"2"}
    report = worker.write(kept | {"deep/big.bin": b"x", "runs/b/e.txt": b"x"}, tmp_path / "work").finish()
    assert outputs(stage) == kept
    assert "Nothing matched these `outputs`: reslts." in stage.timeline() + "".join(report.notes)


def test_workers_that_write_one_path_all_keep_their_files(stage):
    stage.submit(workers=2)
    for number in range(2):
        worker = stage.worker(
            number, outputs=[OutputFolder(OUTPUTS, str(stage.folder / f"work-{number}"))], restores=False
        )
        worker.write({"result": b"%d" % number, f"own-{number}": b"x"}, stage.folder / f"work-{number}").look()
    assert outputs(stage) == {"result": b"0", "worker-1/result": b"1", "own-0": b"x", "own-1": b"x"}
    assert contents(stage.next_attempt().worker(1).work) == {"result": b"1", "own-0": b"x", "own-1": b"x"}


def test_a_download_that_breaks_off_is_fetched_again_whole(stage, monkeypatch):
    worker, files = stage.worker(), {"table.parquet": random.Random(1).randbytes(6 * 2**20)}
    worker.write(files, worker.work).look()
    get, failures = Transfers.get, [TransferError("the connection broke")]

    def get_at_the_second_try(*arguments):
        if failures:
            raise failures.pop()
        get(*arguments)

    monkeypatch.setattr(Transfers, "get", get_at_the_second_try)
    assert contents(stage.worker(upload_timeout=60).work) == files


@pytest.mark.parametrize("outage", ["unmounted", "a link to nowhere"])
def test_a_start_waits_for_a_store_that_is_away_and_says_so(stage, cast, settings, monkeypatch, outage):
    stage.worker().save({"model.pt": b"1"})
    stage.next_attempt()
    root, away, warnings = settings.DATA_DIR / "files/runs", settings.DATA_DIR / "away", []
    root.rename(away)
    root.mkdir() if outage == "unmounted" else root.symlink_to("nowhere")

    def mend_once_it_is_said(seconds):
        if problem := Workload.objects.get(key=stage.key).storage_problem:
            warnings.append(problem)
            root.rmdir() if outage == "unmounted" else root.unlink()
            away.rename(root)

    monkeypatch.setattr(agent, "time", SimpleNamespace(monotonic=time.monotonic, sleep=mend_once_it_is_said))
    assert contents(stage.worker(upload_timeout=60).checkpoints) == {"model.pt": b"1"}
    assert [warning.partition(":")[0] for warning in warnings] == ["Its stored files cannot be fetched"]


def test_a_checkpoint_that_is_a_link_to_somewhere_else_is_remarked_on(stage, tmp_path):
    worker = stage.worker().write({"step-1": b"1"})
    (worker.checkpoints / "latest").symlink_to("step-1")
    (worker.checkpoints / "final").symlink_to(tmp_path / "scratch")
    worker.finish()
    worker.agent.reporter.send()
    assert f"final in its checkpoints' folder is a link to {tmp_path}/scratch" in stage.timeline()
    assert "latest" not in stage.timeline()


def test_a_workspaces_files_do_not_reach_somebody_else_through_work_that_resumed_from_it(stage, cast, workers):
    worker = stage.submit(kind="workspace").worker()
    worker.write({"private": b"x"}, worker.work).look()
    for fields in {}, {"resume_from": stage.key}:
        if fields:
            assert contents(stage.submit(**fields).worker().work) == {"private": b"x"}
        cast.owner.act("cancel", stage.key)
        workers.until(stage.key, "cancelled")
    stage.owner = cast.teammate
    assert contents(stage.submit(resume_from=stage.key).worker().work) == {}
