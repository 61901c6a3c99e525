"""The doctor's checks of the database, the broker and the processes, each against one that is broken."""

import secrets
import threading
from datetime import timedelta

import psycopg
import pytest
import redis
from django.db import connection, connections
from django.db.migrations.recorder import MigrationRecorder
from django.db.utils import ConnectionHandler
from django.utils import timezone

from core.db.leader_election import LeaderElector
from core.tasks.runner import SWEEP
from portal.doctor import broker, database, findings, progress
from portal.doctor.findings import ok
from portal.settings import safety
from portal.tasks import answer_key
from quotas.models import Cluster
from quotas.services.nodes import record_contact
from tests.events.receivers import tls_for
from tests.support.portals import new_database
from tests.support.waiting import free_port, service
from workloads.models import Attempt


def test_a_check_that_hangs_or_crashes_hides_nothing(monkeypatch):
    monkeypatch.setattr(findings, "TIMEOUT_SECONDS", 1)
    released = threading.Event()

    def hangs():
        yield ok("Begun at https://user:hunter2@host/.")
        released.wait()

    def crashes():
        raise KeyError("hunter2")

    found = findings.run_checks({"hangs": hangs, "crashes": crashes, "works": lambda: [ok("Well.")]})
    released.set()
    assert [(each.check, each.status, each.detail) for each in found] == [
        ("hangs", "ok", "Begun at https://host/."),
        ("hangs", "failure", "This check had no answer within 1 seconds."),
        ("crashes", "failure", "This check broke off with KeyError."),
        ("works", "ok", "Well."),
    ]


@pytest.fixture
def examine_database(examine, monkeypatch, django_db_blocker):
    def examine_database(url):
        config = safety.parse_postgres_url(url)
        del config["OPTIONS"]["pool"]

        def check():
            connections["default"] = ConnectionHandler({"default": config})["default"]  # in the check's own thread
            return database.DatabaseCheck().check()

        with django_db_blocker.unblock():
            return examine(check)

    return examine_database


@pytest.mark.postgres
def test_a_database_that_is_missing_read_only_or_short_of_connections(examine_database):
    with new_database() as url, psycopg.connect(url, autocommit=True) as owner:
        assert "Create it" in examine_database(f"{url}_not").saying("does not exist")[1]
        assert examine_database(url).saying("Advisory locks stay")[0] == "ok"
        owner.execute(f"ALTER DATABASE {owner.info.dbname} CONNECTION LIMIT 20")
        owner.execute(f"ALTER DATABASE {owner.info.dbname} SET default_transaction_read_only = on")
        found = examine_database(url)
    assert found.saying("takes no writes")[0] == "failure"
    assert "the database's CONNECTION LIMIT" in found.saying("allows 20 connections")[1]
    assert found.saying("It is empty") == ("failure", "Run `turnwell migrate`.")


@pytest.mark.postgres
def test_two_callers_in_one_session_are_found_out(examine_database, monkeypatch):
    """That is what a pooler in transaction mode makes of them."""
    monkeypatch.setattr(type(connections["default"]), "copy", lambda self: self)
    with new_database() as url:
        assert "session mode" in examine_database(url).saying("Advisory locks do not stay")[1]


@pytest.mark.postgres
def test_missing_indexes_are_mended_by_the_fix_and_migrations_are_counted(cast, examine):
    service("POSTGRES")
    with connection.cursor() as cursor:
        cursor.execute("DROP INDEX workloads_workload_by_text")
        cursor.execute(
            examine(database.DatabaseCheck().check).saying("pg_trgm indexes are missing")[1].partition(": ")[2]
        )
    assert examine(database.DatabaseCheck().check).saying("have their pg_trgm indexes")[0] == "ok"

    rows = MigrationRecorder(connection).migration_qs
    last = rows.filter(app="portal").latest("name")
    rows.filter(pk=last.pk).update(name="9999_later")
    try:
        assert examine(database.DatabaseCheck().check).saying("lacks 1 migration")[0] == "failure"
    finally:
        last.save()


@pytest.mark.postgres
@pytest.mark.parametrize(
    ("options", "address", "words", "status"),
    [
        (["--requirepass", "right"], ":hunter2@{}", "refuses the portal's login", "failure"),
        ([], "{}/99", "no database of that number", "failure"),
        (["--replicaof", "127.0.0.1", free_port()], "{}", "is a replica", "failure"),
        (["--maxmemory", "1"], "{}", "is full", "failure"),
        (["--maxmemory", "1gb", "--maxmemory-policy", "allkeys-lru"], "{}", "Under allkeys-lru", "warning"),
        (["--rename-command", "INFO", ""], "{}", "of an unknown version", "ok"),
    ],
)
def test_a_redis_that_is_unfit(start_redis, examine, settings, options, address, words, status):
    settings.CELERY_BROKER_URL = f"redis://{address.format(f'127.0.0.1:{start_redis(*options)[0]}')}"
    assert examine(broker.check_broker, has_database=False).saying(words)[0] == status


@pytest.mark.postgres
def test_redis_is_used_over_tls_only_with_a_certificate_that_is_trusted(start_redis, examine, settings, tmp_path):
    pem = tls_for("localhost", tmp_path).path
    files = "--tls-cert-file", pem, "--tls-key-file", pem
    _, port = start_redis("--tls-port", "PORT", "--tls-auth-clients", "no", *files)
    for address, words in {
        f"localhost:{port}": "certificate is not trusted",
        f"127.0.0.1:{port}?ssl_ca_certs={pem}": "certificate is not trusted",
        f"localhost:{port}?ssl_ca_certs={pem}": "takes writes",
    }.items():
        settings.CELERY_BROKER_URL = safety.parse_redis_urls(f"rediss://{address}")
        examine(broker.check_broker, has_database=False).saying(words)


@pytest.mark.postgres
def test_no_worker_and_another_installations_worker(cast, start_redis, examine, settings, monkeypatch):
    port, _ = start_redis()
    settings.CELERY_BROKER_URL = f"redis://127.0.0.1:{port}"
    monkeypatch.setattr(broker, "WORKER_SECONDS", 0.2)
    assert "Start `turnwell worker`" in examine(broker.check_broker, has_database=True).saying("1 message waiting")[1]

    monkeypatch.setattr(secrets, "token_hex", lambda size: "known")
    redis.Redis("127.0.0.1", port).set(answer_key("known"), "other")
    assert examine(broker.check_broker, has_database=True).saying("of another installation")[0] == "failure"


def test_a_watcher_that_is_silent_or_shut_out(cast, examine):
    assert not examine(progress.check_watcher).troubles
    Cluster.objects.update(seen_at=timezone.now() - timedelta(minutes=2))
    assert "Start `turnwell watch`" in examine(progress.check_watcher).saying("Nothing has been heard")[1]
    record_contact(Cluster.objects.get(), "pods is forbidden")
    assert examine(progress.check_watcher).saying("pods is forbidden")[0] == "failure"


@pytest.mark.postgres
def test_a_sweep_that_is_missing_or_behind(cast, workers, examine):
    service("POSTGRES")
    assert examine(progress.check_sweep).saying("No process runs it")[0] == "failure"
    cast.owner.submit()
    workers.schedule()
    (lifeline := LeaderElector()).start()
    try:
        lifeline.lead(SWEEP)
        assert not examine(progress.check_sweep).troubles
        Attempt.objects.update(check_at=timezone.now() - timedelta(minutes=2))
        assert examine(progress.check_sweep).saying("late with 1 check")[0] == "failure"
    finally:
        lifeline.stop()
