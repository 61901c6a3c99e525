"""Backups of the tests' own portal, which production's commands make, restore into a new database, and serve."""

import io
import os
import secrets
import subprocess
import tarfile
from unittest.mock import Mock

import httpx
import psycopg
import pytest
from django.core.files.storage import default_storage
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from experiments.controller.garbage_collection import clean_up_run
from portal.backups import files, restoring, tables
from portal.backups.archive import Backup, BackupWriter
from portal.backups.making import make_backup
from portal.backups.restoring import restore_backup
from portal.settings.parsers import parse_bucket_url
from portal.settings.storages import storages_setting
from tenants.models import Secret
from tests.support.cast import python
from tests.support.experiments import Inside, mlflow
from tests.support.portals import Production, RemoteCaller, new_database
from tests.support.waiting import eventually, service
from tests.support.workers import at_once
from turnwell.errors import Refusal
from workloads import logs
from workloads.models import Attempt, Checkpoint, Run, Workload
from workloads.periodic.retention import expire_logs

pytestmark = pytest.mark.postgres

OUTPUT = "größe\t\\N " * 70_000
# Where the last release without backups had got to.
RELEASED = {
    "tenants": "0004_events_and_outbound",
    "quotas": "0004_usage_and_activity",
    "workloads": "0007_attempts_have_owners",
    "experiments": "0001_initial",
    "events": "0001_initial",
    "portal": "0001_kept_replies",
}
# A restore adds to these, notes something in them, or leaves them empty.
ADDED_TO = {"tenants_auditentry", "quotas_window", "quotas_poolchange"}
CHANGED = {
    "tenants_installation": {"production"},
    "quotas_cluster": {"restored_to", "error"},
    "events_feed": {"numbered"},
    "quotas_pool": {"needs_cycle"},
}


@pytest.fixture(autouse=True)
def keys(settings):
    service("POSTGRES")
    settings.SECRET_KEY = secrets.token_hex(32)
    settings.ENCRYPTION_KEYS = [settings.SECRET_KEY]


@pytest.fixture
def alone(monkeypatch):
    """The tests' own pool of connections would count as a running portal."""
    monkeypatch.setattr(restoring, "_count_other_connections", lambda: 0)


FIRST = dict.fromkeys(["workloads", "quotas", "tenants"], "0001_initial")


def some_work(cast, workers):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w") as tar:
        tar.addfile(tarfile.TarInfo("train.py"))
    code = cast.owner.upload("code/?project=llm", archive.getvalue(), "POST").json()["id"]
    script = f"import time; print({OUTPUT[:9]!r} * 70_000, end=''); time.sleep(300)"
    workers.until(key := cast.owner.submit(command=python(script), code=code, name='"it" \\N\\'), "running")
    inside = Inside(key)
    inside.log(1, loss=0.1 + 0.2)
    inside.save("step-1", bytes(range(256)))
    mlflow(inside.token, "PUT", f"mlflow-artifacts/artifacts/0/{key}/artifacts/a b.txt", b"an artifact")
    eventually(lambda: cast.owner.log(key) == OUTPUT)
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")
    workers.look_at_everything()
    cast.admin.expect(201, "POST", "secrets/", {"name": "kept", "value": "open-sesame"})
    return key


def own_database():
    return f"{service('POSTGRES')}/{connection.settings_dict['NAME']}"


def rows_in(url):
    with psycopg.connect(url) as database:
        names = database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
        return {
            name: [row for (row,) in database.execute(f"SELECT to_jsonb(t) FROM {name} t ORDER BY t")]
            for (name,) in names
            if name != "django_migrations"
        }


def shape_of(url):
    with psycopg.connect(url) as database:
        return database.execute(
            "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' UNION ALL "
            "SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint "
            "WHERE connamespace = 'public'::regnamespace ORDER BY 1"
        ).fetchall()


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def production(folder, database, settings):
    folder.mkdir(exist_ok=True)
    (folder / "kubeconfig").touch()
    portal = Production(folder, database, str(folder / "kubeconfig"))
    portal.environment["TURNWELL_SECRET_KEY"] = settings.SECRET_KEY
    return portal


def backed_up(**options):
    make_backup(output := io.BytesIO(), **{"with_files": True} | options)
    return Backup(output)


def test_a_restored_backup_opens_whole(cast, workers, settings, tmp_path):
    key = some_work(cast, workers)
    checkpoint = Checkpoint.objects.get().key
    reads = [f"workloads/{key}/{part}" for part in ("", "events/", "metrics/", "curve/?metric=loss")]
    answers = [cast.owner.get(path) for path in reads]
    assert cast.owner.browser.get("/home/").status_code == 200
    before, file = rows_in(own_database()), tmp_path / "backup.tar"
    old = production(tmp_path / "old", own_database(), settings)
    assert "and 6 files" in old.run("backup", file, TURNWELL_DATA_DIR=str(tmp_path)).stderr
    assert file.stat().st_mode & 0o777 == 0o600
    assert [each["new"]["files"] for each in cast.admin.get("audit/?action=backup.create")["results"]] == [6]
    cast.owner.submit()
    lost_cursor = cast.owner.get("events/?cursor=now")["cursor"]

    with new_database(has_tables=True) as database, production(tmp_path / "new", database, settings) as new:
        new.run("migrate")
        piped = subprocess.run(
            [*new.program, "restore", "-"], input=file.read_bytes(), env=new.environment, capture_output=True
        )
        assert (piped.returncode, piped.stdout) == (0, b""), piped.stderr
        assert b"Every pool is paused" in piped.stderr
        after = rows_in(database)
        assert (after.keys(), shape_of(database)) == (before.keys(), shape_of(own_database()))
        assert (len(before["django_session"]), after["django_session"]) == (1, [])
        for name in before.keys() - {"django_session"}:
            same = dict.fromkeys(CHANGED.get(name, ()))
            restored = after[name][: len(before[name])] if name in ADDED_TO else after[name]
            assert not before[name] or [row | same for row in restored] == [row | same for row in before[name]], name
            assert before[name] or name in {*ADDED_TO, *CHANGED} or not after[name], name
        assert "open-sesame" not in str(after)
        assert files_in(new.folder / "data" / "files") == files_in(tmp_path / "files")

        new.spawn("serve", "--port", new.port)
        new.await_health("serve")
        owner = RemoteCaller(new, cast.owner.token)
        assert [owner.get(path) for path in reads] == answers
        assert owner.log(key) == OUTPUT
        assert bytes(range(256)) in owner.call("GET", f"checkpoints/{checkpoint}/download/").content
        assert owner.call("GET", f"runs/{key}/artifact/?path=artifacts/a b.txt").content == b"an artifact"
        link = RemoteCaller(new, cast.admin.token).expect(201, "POST", "people/owner@test.example/sign-in-link/")["url"]
        with httpx.Client(base_url=new.url, follow_redirects=True, timeout=60) as browser:
            browser.get(link)
            assert "at step 1" in browser.get(f"/workloads/{key}/results/").text
            assert "restored from a backup of" in browser.get("/home/").text
        fresh = owner.submit(image="python")
        assert owner.get(f"events/?cursor={lost_cursor}")["results"][-1]["data"]["id"] == fresh
        assert "The database is in use" in new.run("restore", file, "--replace", status=1).stderr


@pytest.mark.exhaustive
def test_a_restore_that_is_refused_or_fails_changes_nothing(cast, workers, settings, alone, monkeypatch):
    key = some_work(cast, workers)
    backup, folder = backed_up(), settings.DATA_DIR / "files"
    whole = files_in(folder)
    cast.owner.submit()
    for path in (folder / "logs").rglob("0-*"):
        path.unlink()
    next(folder.rglob("a b.txt")).write_text("changed")
    before = rows_in(own_database()), files_in(folder)

    with pytest.raises(Refusal, match=r"not empty.*--replace"):
        restore_backup(backup, replace=False, lost_keys=False)
    settings.ENCRYPTION_KEYS = ["another"]
    with pytest.raises(Refusal, match="keys do not open 1 secret"):
        restore_backup(backup, replace=True, lost_keys=False)
    with monkeypatch.context() as full:
        saves = iter([default_storage.save, Mock(side_effect=OSError("the disk is full"))])
        full.setattr(default_storage, "save", lambda *given: next(saves)(*given))
        with pytest.raises(OSError, match="full"):
            restore_backup(backup, replace=True, lost_keys=True)
    assert (rows_in(own_database()), files_in(folder)) == before

    settings.ENCRYPTION_KEYS = ["another", settings.SECRET_KEY]
    restore_backup(backup, replace=True, lost_keys=False)
    assert (Workload.objects.get().key, Secret.objects.get().reveal(), files_in(folder)) == (key, "open-sesame", whole)


@pytest.mark.exhaustive
@pytest.mark.parametrize("state", [RELEASED, FIRST])
def test_a_backup_of_an_earlier_release_is_migrated_forward(cast, workers, alone, state):
    workers.until(key := cast.owner.submit(command=python(f"print('x' * {logs.PART_BYTES})")), "succeeded")
    log, project = cast.owner.log(key), Attempt.objects.get().project_id
    try:
        MigrationExecutor(connection).migrate(list(state.items()))
        backup = backed_up()
        assert dict(backup.manifest.migrations).items() >= state.items()
        default_storage.delete(f"logs/{key}-1/0-000000")
        restore_backup(backup, replace=True, lost_keys=False)
        assert not (executor := MigrationExecutor(connection)).migration_plan(executor.loader.graph.leaf_nodes())
    finally:
        call_command("migrate", verbosity=0)
    assert (cast.owner.log(key), Attempt.objects.get().project_id) == (log, project)
    assert cast.owner.workload(key)["state"] == "succeeded"
    assert cast.owner.submit()


def test_a_backup_is_one_moment_whatever_is_done_meanwhile(cast, workers, settings, monkeypatch):
    key = some_work(cast, workers)
    whole, counts = files_in(settings.DATA_DIR / "files"), {k: len(v) for k, v in rows_in(own_database()).items()}
    run, add = Run.objects.get(), BackupWriter.add_bytes

    def meanwhile():
        cast.owner.submit()
        cast.owner.expect(204, "DELETE", f"workloads/{key}/")
        clean_up_run(run.pk)

    def after_the_manifest(writer, name, data):
        add(writer, name, data)
        if name == "manifest.json":
            at_once(meanwhile)

    monkeypatch.setattr(BackupWriter, "add_bytes", after_the_manifest)
    monkeypatch.setattr(tables, "PART_BYTES", 100)
    backup = backed_up()
    assert backup.ending.rows == counts
    assert {path: content.read() for path, content in backup.members_in("files")} == whole

    expire_logs()
    clean_up_run(run.pk)
    assert [path.partition("/")[0] for path in files_in(settings.DATA_DIR / "files")] == ["code"]


def test_files_can_be_left_out_and_those_that_are_missing_are_counted(cast, workers):
    key = some_work(cast, workers)
    bare = backed_up(with_files=False)
    assert (bare.manifest.has_files, list(bare.members_in("files"))) == (False, [])
    default_storage.delete(f"logs/{key}-1/0-000001")
    ending = backed_up().ending
    assert (ending.files, ending.missing_files) == (5, 1)


@pytest.mark.s3
def test_logs_and_code_go_from_a_folder_into_a_bucket_and_back(cast, workers, settings, s3, tmp_path):
    key = some_work(cast, workers)
    backup, whole = backed_up(), files_in(tmp_path / "files")
    login = "{access_key_id}:{secret_access_key}@".format(**s3.keys)
    where = parse_bucket_url(f"{s3.endpoint.replace('//', f'//{login}')}/backed-up-{os.getpid()}/files")
    settings.DATA_DIR = tmp_path / "scratch"
    settings.STORAGES = storages_setting(settings.DATA_DIR, where)
    default_storage.bucket.create()
    files.FileRestorer(backup).add_missing()
    assert {path.partition("/")[0] for path in files_in(settings.DATA_DIR / "files")} == {"runs"}
    assert cast.owner.log(key) == OUTPUT
    assert {path: content.read() for path, content in backed_up().members_in("files")} == whole
