import random
from collections import Counter

import pytest

from tenants.models import Scope
from tests.portal.storage.jobs import GIB, make_volume, set_limit, used
from tests.support.in_process_cli import run_cli
from workloads.models import ArtifactFile, Checkpoint, DataSource, ProjectStorage, Run, RunSize, StoredObject
from workloads.models.storage_totals import bytes_within, refresh_storage_totals
from workloads.selectors.storage_report import storage_report
from workloads.storage import cleanup
from workloads.storage.sizes import UnmeasuredRuns
from workloads.storage.stores import RunFiles


def test_each_byte_counts_once_and_a_deletion_frees_its_room_at_once(cast, jobs, monkeypatch):
    key = jobs.start()
    first = jobs.save(key, "step-1", 1000)
    jobs.save(key, "step-2", 200, shares=first)
    jobs.save(key, "results", 30, folder="outputs")
    jobs.log_artifact(key, "plot", 9)
    jobs.log_artifact(key, "plot", 4)
    make_volume(cast.lead, "store", "1Gi")
    jobs.workers.deliver()
    jobs.save(jobs.start(checkpoints="store"), "step-1", 5000)
    llm = Scope.objects.get(name="llm")
    DataSource.objects.create(name="adopted", kind="volume", claim="old", size=GIB, scope=llm)
    by_kind = {"volumes": GIB, "homes": 0, "checkpoints": 1200, "outputs": 30, "artifacts": 4}
    assert cast.owner.get("storage/?project=llm")["by_kind"] == by_kind

    jobs.finish(key)
    monkeypatch.setattr(cleanup, "may_erase", lambda: False)  # as during a backup
    for name, left in ("step-1", 1234), ("step-2", 34):
        cast.owner.expect(204, "DELETE", f"checkpoints/{Checkpoint.objects.get(run__key=key, name=name).key}/")
        assert used(cast.owner) == GIB + left
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    assert used(cast.owner) == GIB


def test_what_an_earlier_release_stored_is_found(cast, jobs):
    key = jobs.start()
    jobs.log_artifact(key, "plots/loss", 7)
    run = Run.objects.get()
    checkpoint = run.checkpoints.create(name="old", attempt=1, is_complete=True, written_at=run.created_at)
    checkpoint.parts.create(run=run, name="old", attempt=1, worker=0, files=[{"path": "old", "size": 100}])
    for model in ArtifactFile, RunSize, ProjectStorage:
        model.objects.all().delete()
    UnmeasuredRuns().schedule()
    jobs.clean_up()
    assert used(cast.owner) == 107


def test_a_reader_sees_their_own_projects_and_the_limits_over_them(cast, jobs, live_server):
    set_limit(cast, "10Gi", "departments/research")
    make_volume(cast.owner, "unseen", "8Gi", project="vision")
    key = jobs.start(cast.teammate, name="<b>big</b>")
    jobs.save(key, "step-1", 2048)
    report = cast.teammate.get("storage/?department=research")
    assert (report["used"], report["is_partial"]) == (2048, True)
    assert [(limit["used"], limit["state"]) for limit in report["limits"]] == [(8 * GIB + 2048, "low")]
    assert report["people"] == [{"name": "teammate@test.example", "used": 2048}]
    assert [thing["url"] for thing in report["largest"]] == [f"/workloads/{key}/"]
    for query in "", "?department=research", "?project=llm":
        page = cast.teammate.browser.get(f"/storage/{query}").content.decode()
        assert "&lt;b&gt;big" in page
        assert not any(hidden in page for hidden in ("unseen", "vision", "owner@"))
    assert cast.teammate.browser.get("/storage/?project=vision").status_code == 404
    assert cast.owner.get("storage/")["largest"][0]["url"] == "/data-sources/project.vision.unseen/delete/"
    printed = run_cli(live_server, cast.head, "storage", "--department", "research")
    assert "uses 8 GiB of its storage limit of 10 GiB" in printed
    assert "volume vision.unseen" in printed


def _recount():
    """(scope, person, kind, size) of the objects that clean-ups have left, the artifacts on disk, and the volumes."""
    for stored in StoredObject.objects.select_related("run__workload__project"):
        workload = stored.run.workload
        yield workload.project, workload.requester.name, stored.kind, stored.size
    for run in Run.objects.select_related("workload__project"):
        for _, size in RunFiles(run).walk("artifacts"):
            yield run.workload.project, run.workload.requester.name, "artifacts", size
    for volume in DataSource.objects.all():
        yield volume.scope, volume.owner.name, "volumes", volume.size


class History:
    def __init__(self, cast, jobs, seed):
        self.cast = cast
        self.jobs = jobs
        self.chance = random.Random(seed)
        self.running = []
        self.ended = []
        self.last_objects = {}

    def step(self):
        steps = [self.start, self.volume, self.move, self.drop_cache, self.delete_checkpoint, self.register]
        if self.running:
            steps += [self.save] * 5 + [self.outputs, self.artifact, self.finish, self.hand_over]
        if self.ended:
            steps += [self.delete] * 2
        self.chance.choice(steps)()
        self.jobs.clean_up()

    def start(self):
        if len(self.running) < 3:
            caller, project = self.chance.choice([(self.cast.owner, "vision"), (self.cast.teammate, "llm")])
            self.running.append(self.jobs.start(caller, project=project, pool="h100"))

    def save(self):
        key = self.chance.choice(self.running)
        name, removed = self.chance.sample(["step-1", "step-2", "step-3"], 2)
        last = self.last_objects.get(key)
        shares = last if last and StoredObject.objects.filter(path=last["path"]).exists() else None
        removed = [removed] * self.chance.randrange(2)
        self.last_objects[key] = self.jobs.save(key, name, self._size(), shares=shares, removed=removed)

    def outputs(self):
        self.jobs.save(self.chance.choice(self.running), "results", self._size(), folder="outputs")

    def artifact(self):
        self.jobs.log_artifact(self.chance.choice(self.running), self.chance.choice("ab"), self._size())

    def finish(self):
        self.ended.append(self.running.pop(0))
        self.jobs.finish(self.ended[-1])

    def delete(self):
        self.cast.admin.expect(204, "DELETE", f"workloads/{self.ended.pop()}/")

    def delete_checkpoint(self):
        checkpoint = Checkpoint.objects.filter(versions=None, run__key__in=self.ended).order_by("pk").first()
        if checkpoint:
            self.cast.admin.expect(204, "DELETE", f"checkpoints/{checkpoint.key}/")

    def register(self):
        checkpoint = Checkpoint.objects.filter(versions=None, run__workload__deleted_at=None).order_by("pk").last()
        if checkpoint:
            self.cast.admin.expect(201, "POST", f"checkpoints/{checkpoint.key}/register/", {"model": "net"})

    def hand_over(self):
        self.cast.admin.expect(200, "POST", "people/teammate@test.example/hand-over/", {"to": "lead@test.example"})

    def volume(self):
        name = self.chance.choice("xy")
        if DataSource.objects.filter(name=name).exists():
            self.cast.owner.expect(204, "DELETE", f"data-sources/{name}/?erase=true")
        else:
            make_volume(self.cast.owner, name, f"{self.chance.randint(1, 9)}Gi")

    def move(self):
        self.cast.admin.expect(200, "PATCH", "projects/llm/", {"department": self.chance.choice(["research", "lab"])})

    def drop_cache(self):
        self.chance.choice([ProjectStorage.objects.all().delete, refresh_storage_totals])()

    def _size(self):
        return self.chance.randint(1, 5000)


@pytest.mark.parametrize(
    ("seed", "steps"),
    [
        pytest.param(0, 15, marks=pytest.mark.slow),
        *(pytest.param(seed, 70, marks=pytest.mark.exhaustive) for seed in (1, 2)),
    ],
)
def test_the_figures_equal_a_recount_after_any_history(cast, jobs, seed, steps):
    lab = {"name": "lab", "parent": "research", "quota": {"h100": {"guaranteed": 8}}}
    llm = {"name": "llm", "department": "lab", "quota": {"h100": {"guaranteed": 0}}}
    cast.admin.apply(departments=[{"name": "research", "storage_limit": "1Ti"}, lab], projects=[llm])
    history = History(cast, jobs, seed)
    history.start()
    principal = cast.admin.principal
    for _ in range(steps):
        history.step()
        scope = history.chance.choice(list(Scope.objects.exclude(name__in=["product", "ranking"]).order_by("pk")))
        by_kind = Counter()
        by_person = Counter()
        for holder, person, kind, size in _recount():
            if scope.pk in holder.lineage:
                by_kind[kind] += size
                by_person[person] += size
        report = storage_report(principal, scope)
        assert Counter(report.by_kind) == by_kind
        assert {person.name: person.used for person in report.people} == by_person
        assert report.used == bytes_within([scope])[scope.pk] == by_kind.total()
        assert sum(thing.size for thing in report.largest) == report.used
        assert scope.kind == "project" or sum(child.used for child in report.children) == report.used
    assert RunSize.objects.exists()
