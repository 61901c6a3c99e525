"""The cluster is ahead of a restored database. The control plane is real, and the test plays the kubelet."""

import io
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from portal.backups import restoring
from portal.backups.archive import Backup
from portal.backups.making import make_backup
from quotas.models import Cluster, Node
from quotas.services.nodes import record_contact
from tests.support.cluster import GPU, IMAGE
from tests.support.waiting import eventually, service
from tests.support.workers import stop_watching
from workloads.backends.kubernetes.backend import KubernetesBackend
from workloads.backends.protocol import Unreachable
from workloads.lifecycle.dispatch import backend_of, plan_of
from workloads.models import Attempt, UnknownJob
from workloads.periodic.garbage_collection import collect_garbage
from workloads.periodic.watcher import Watcher
from workloads.services.unknown_jobs import follow_unknown_jobs

pytestmark = pytest.mark.cluster


@pytest.fixture
def scene(cast, workers, cluster, pretend, on_kubernetes, monkeypatch, request):
    service("POSTGRES")
    monkeypatch.setattr(restoring, "_count_other_connections", lambda: 0)  # the tests' own pool
    node = pretend.add()
    eventually(lambda: Node.objects.filter(name=node, taints=[], ready=True).exists())

    def submit(gpus=1, **fields):
        return cast.owner.submit(gpus, image=IMAGE, **fields)

    def run(key):
        workers.until(key, "starting")
        pretend.run(pretend.bound_pod(key))
        workers.until(key, "running")
        return key

    def let_go(key):
        def look():
            workers.look_at_everything()
            for pod in cluster.pods(key):
                if pod["metadata"].get("deletionTimestamp") and not pod["metadata"].get("finalizers"):
                    pretend.let_go(pod)
            return not cluster.jobs(key) and not cluster.pods(key)

        eventually(look, 60, every=0.2)

    def succeed(key):
        pretend.end(pretend.bound_pod(key), 0, "Completed")
        workers.until(key, "succeeded")
        let_go(key)

    def held():
        return Node.objects.get(name=node).foreign.get(GPU, 0)

    def restore(backup):
        """With the watcher stopped meanwhile, as the command demands."""
        stop_watching(on_kubernetes)
        restoring.restore_backup(backup, replace=True, lost_keys=False)
        (watcher := Watcher()).start()
        request.addfinalizer(watcher.stop)
        watcher.wait_for_first_contact(30)

    return SimpleNamespace(
        node=node, submit=submit, run=run, let_go=let_go, succeed=succeed, held=held, restore=restore
    )


def unknown(cast):
    return {job["name"].split("-", 2)[2]: job for job in cast.admin.get("unknown-jobs/")["results"]}


@pytest.mark.exhaustive
def test_nothing_is_deleted_unasked_placed_on_top_or_run_twice_in_silence(
    cast, workers, cluster, pretend, scene, monkeypatch
):
    submit, run = scene.submit, scene.run
    goes_on, ended, followed = [run(submit()) for _ in range(3)]
    admitted, admitted_and_gone = submit(), submit()
    workers.schedule()
    queued, queued_and_gone, asking = submit(), submit(), submit(5)
    make_backup(file := io.BytesIO(), with_files=True)

    # What the backup knows nothing of.
    for key in admitted, admitted_and_gone, queued, queued_and_gone:
        run(key)
    for key in ended, admitted_and_gone, queued_and_gone:
        scene.succeed(key)
    cast.owner.act("pause", followed)
    scene.let_go(followed)
    workers.until(followed, "paused")
    cast.owner.act("resume", followed)
    run(followed)
    new = run(submit(3, project="vision", pool="h100"))

    def jobs():
        keys = goes_on, ended, followed, admitted, admitted_and_gone, queued, queued_and_gone, new
        return {job["metadata"]["uid"] for key in keys for job in cluster.jobs(key)}

    before = jobs()
    assert len(before) == 5
    scene.restore(backup := Backup(file))

    # Until the sweep has seen the cluster, nothing is touched, whatever the watcher says.
    record_contact(Cluster.objects.get())
    with monkeypatch.context() as cut_off:
        cut_off.setattr(KubernetesBackend, "attempt_keys", Mock(side_effect=Unreachable("it is away")))
        follow_unknown_jobs()
    workers.until(ended, "running", "yet to be compared with the restored database")
    assert jobs() == before

    follow_unknown_jobs()
    workers.sweep()
    for key in goes_on, admitted:
        workers.until(key, "running", f"Running on {scene.node}")
    for key, fate in (ended, "has ended since"), (admitted_and_gone, "may have run"), (followed, "has been followed"):
        workload = workers.until(key, "paused", f"Attempt 1 {fate}")
        [attempt] = workload.attempts.all()
        assert workload.reason.startswith("The portal was restored from a backup of")
        assert (attempt.outcome, attempt.ended_at, workload.failed_on) == ("unrecorded", backup.manifest.made_at, [])
    workers.until(queued, "paused", "The cluster has a Job of it")
    workers.until(queued_and_gone, "queued", "paused until further notice")
    for key in queued_and_gone, asking:
        assert any("If it has run since, that is not on record" in each for each in cast.owner.timeline(key))
    assert {key: (job["workload"], job["state"], job["gpus"], job["nodes"]) for key, job in unknown(cast).items()} == {
        f"{followed}-2": (followed, "running", 1, [scene.node]),
        f"{queued}-1": (queued, "running", 1, [scene.node]),
        f"{new}-1": (None, "running", 3, [scene.node]),
    }
    told = "Cluster default has 3 Jobs of which the portal has no record, holding 5 GPUs."
    for caller, is_told in (cast.admin, True), (cast.head, False):
        assert (told in [each["detail"] for each in caller.get("attention/")["results"]]) == is_told
    for key in followed, queued:
        assert "an administrator has deleted that Job" in cast.owner.act("resume", key, 409)["detail"]
    collect_garbage()
    workers.look_at_everything()
    assert jobs() == before

    # Of the node's 8 GPUs, 2 are known work's and 5 the unknown Jobs'.
    for window in cast.admin.get("maintenance/")["results"]:
        cast.admin.expect(200, "POST", f"maintenance/{window['id']}/end/")
    run(queued_and_gone)
    cast.owner.act("resume", ended)
    workers.until(ended, "queued", "free")
    assert not cluster.jobs(ended)

    cast.admin.expect(204, "DELETE", f"unknown-jobs/{unknown(cast)[f'{queued}-1']['id']}/")
    [entry] = cast.admin.get("audit/?action=unknown-job.delete")["results"]
    assert (entry["actor"], entry["target"].endswith(f"{queued}-1")) == ("admin@test.example", True)
    assert (unknown(cast)[f"{queued}-1"]["state"], scene.held()) == ("stopping", 5)
    scene.let_go(queued)
    follow_unknown_jobs()
    run(ended)
    assert [attempt["number"] for attempt in cast.owner.workload(ended)["attempts"]] == [1, 2]
    assert cast.owner.act("resume", queued)["state"] == "queued"

    pretend.end(pretend.bound_pod(new), 0, "Completed")
    follow_unknown_jobs()
    assert (unknown(cast)[f"{new}-1"]["state"], scene.held(), len(cluster.jobs(new))) == ("succeeded", 1, 1)
    scene.succeed(goes_on)


def test_the_sweep_finds_one_without_a_restore_and_its_room_is_counted_once(cast, workers, cluster, pretend, scene):
    """As after a restore by PostgreSQL's own means. The Job is that of a request which was approved afterwards."""
    known, asking = scene.run(scene.submit(2)), scene.submit(5)
    attempt = Attempt.objects.get()
    attempt.key, attempt.workload.key = f"{asking}-1", asking
    backend_of(attempt.cluster).launch(plan_of(attempt))
    pretend.bound_pod(asking)
    collect_garbage()
    assert (list(unknown(cast)), scene.held()) == ([f"{asking}-1"], 2)

    cluster.kubectl("label", "node", scene.node, "changed=yes")
    eventually(lambda: "changed" in Node.objects.get(name=scene.node).labels)
    cast.admin.apply(pools=[{"name": "h100", "title": "Regrouped"}])
    follow_unknown_jobs()
    assert scene.held() == 2
    assert cast.lead.act("approve", asking)["state"] == "paused"

    page = cast.admin.browser.get("/unknown-jobs/").text
    job = UnknownJob.objects.get()
    assert job.name in page
    assert cast.admin.browser.post(f"/unknown-jobs/{job.pk}/delete/").status_code == 302
    scene.let_go(asking)
    follow_unknown_jobs()
    assert (unknown(cast), scene.held(), len(cluster.jobs(known))) == ({}, 0, 1)
