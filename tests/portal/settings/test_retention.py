"""What expires, what stays, and what people are told."""

import subprocess
import sys
from datetime import timedelta
from unittest.mock import Mock

import pytest
from django.core.files.storage import default_storage
from django.db import connection
from django.test.utils import CaptureQueriesContext

from events import models as feed
from events.services.publishing import publish_events
from events.services.retention import forget_old_events
from experiments.controller.garbage_collection import clean_up_run
from experiments.metrics import retention as metric_expiry
from experiments.metrics.retention import expire_metrics
from experiments.models import Chunk
from portal.server.periodic_tasks import PERIODIC_TASKS
from tenants.models import AuditEntry
from tests.support.cast import python
from tests.support.clock import hours_pass
from tests.support.experiments import Inside, create, mlflow, trials
from tests.support.portals import ROOT, clean_environment
from workloads import logs
from workloads.models import Attempt, Checkpoint, Run, TimelineEntry, Workload
from workloads.periodic import retention
from workloads.periodic.retention import expire_logs, expire_timelines

LOUD = python(f"print('x' * {2 * logs.PART_BYTES + 10})")
EXPIRING = expire_logs, expire_metrics, expire_timelines


@pytest.fixture
def for_90_days(settings):
    settings.KEEP_LOGS = settings.KEEP_METRICS = settings.KEEP_TIMELINES = timedelta(days=90)


def days_pass(days, *keys):
    hours_pass(24 * days, Workload.objects.filter(key__in=keys), "ended_at")


def expire():
    for chore in EXPIRING:
        chore()


def finished(cast, workers, command=LOUD):
    workers.until(key := cast.owner.submit(command=command), "succeeded")
    workers.look_at_everything()
    return key


def with_a_curve(cast, workers, key=None):
    key = key or cast.owner.submit()
    workers.until(key, "running")
    inside = Inside(key)
    for step in 1, 2, 3:
        inside.log(step, loss=step / 4)
        inside.save(f"step-{step}")
    return key


def cancel(cast, workers, key):
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")
    workers.look_at_everything()


def log_files(settings):
    return sorted(path.name for path in (settings.DATA_DIR / "files" / "logs").rglob("*"))


def settings_with(value):
    code = "import portal.settings.retention as r; print(r.KEEP_LOGS, r.KEEP_METRICS, r.KEEP_TIMELINES, r.KEEP_FEED)"
    variables = {f"TURNWELL_KEEP_{kind}": value for kind in ("LOGS", "METRICS", "EVENTS")}
    done = subprocess.run(
        [sys.executable, "-c", code], env=clean_environment(**variables), cwd=ROOT, capture_output=True, text=True
    )
    return (done.stdout or done.stderr).splitlines()[-1].replace(", 0:00:00", "")


def test_the_settings_take_a_length_of_time_or_forever():
    assert settings_with("") == "None None None 30 days"
    assert settings_with("90d") == "90 days 90 days 90 days 90 days"
    assert settings_with("Forever") == "None None None None"
    assert "TURNWELL_KEEP_LOGS is not valid. It needs a length of time such as 90d" in settings_with("90")


def test_by_default_nothing_of_a_workload_expires(cast, workers):
    loud, measured = finished(cast, workers), with_a_curve(cast, workers)
    cancel(cast, workers, measured)
    days_pass(3000, loud, measured)
    timeline = cast.owner.timeline(loud)
    assert set(EXPIRING) <= {task.function for task in PERIODIC_TASKS}
    expire()
    assert len(cast.owner.log(loud)) == 2 * logs.PART_BYTES + 11
    assert len(cast.owner.get(f"workloads/{measured}/curve/?metric=loss")["points"]) == 3
    assert cast.owner.timeline(loud) == timeline


def test_old_logs_and_timelines_go_and_say_so_while_usage_and_the_audit_log_stay(cast, workers, settings, for_90_days):
    old, recent, never_ran = finished(cast, workers), finished(cast, workers), cast.owner.submit(8)
    paused = cast.owner.submit(command=python("import time; print('so far'); time.sleep(300)"))
    workers.until(paused, "running")
    cast.owner.act("pause", paused)
    workers.until(paused, "paused")
    cast.owner.act("cancel", never_ran)
    days_pass(91, old, never_ran)
    days_pass(89, recent)
    hours_pass(24 * 500, Workload.objects.filter(key=paused), "created_at")
    [usage], audited = cast.admin.get("usage/report/")["rows"], AuditEntry.objects.count()
    untouched = [(cast.owner.log(key), cast.owner.timeline(key)) for key in (recent, paused)]
    expire()
    expire()

    assert log_files(settings) == sorted([f"{recent}-1", "0-000000", "0-000001", "0-000002", f"{paused}-1", "0-000000"])
    assert "Its logs expired on" in cast.owner.expect(410, "GET", f"workloads/{old}/logs/")["detail"]
    [said] = cast.owner.timeline(old)
    page = cast.owner.browser.get(f"/workloads/{old}/").text
    assert "Its timeline has expired" in said
    assert said in page
    assert "Its logs expired on" in page
    assert cast.owner.log(never_ran) == ""
    assert [(cast.owner.log(key), cast.owner.timeline(key)) for key in (recent, paused)] == untouched
    summed = {name: pytest.approx(value, rel=1e-9) for name, value in usage.items() if isinstance(value, float)}
    assert cast.admin.get("usage/report/")["rows"] == [usage | summed]  # the database adds in any order
    assert AuditEntry.objects.count() == audited
    assert cast.owner.workload(old)["attempts"][0]["exit_code"] == 0


def test_the_sweep_erases_a_deleted_workloads_log_if_the_web_server_dies_first(cast, workers, settings, monkeypatch):
    key = finished(cast, workers)
    monkeypatch.setattr(logs, "discard_logs", Mock())
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    expire_logs()
    assert log_files(settings) == []
    assert bytes(Attempt.objects.get().logs.get().tail) == b""


def test_a_log_that_may_still_be_copied_does_not_expire(cast, workers, for_90_days):
    days_pass(91, key := finished(cast, workers))
    Attempt.objects.update(check_at=Attempt.objects.get().ended_at)
    expire_logs()
    assert cast.owner.log(key)


def test_files_that_a_killed_run_left_are_erased_by_the_next(cast, workers, settings, for_90_days, monkeypatch):
    days_pass(91, key := finished(cast, workers))
    with monkeypatch.context() as faulty:
        faulty.setattr(default_storage, "delete", Mock(side_effect=OSError))
        with pytest.raises(OSError):  # noqa: PT011
            expire_logs()
    cast.owner.expect(410, "GET", f"workloads/{key}/logs/")
    assert len(log_files(settings)) == 4
    settings.KEEP_LOGS = None
    expire_logs()
    assert log_files(settings) == []


def test_a_run_is_bounded_and_reads_nothing_that_has_expired(cast, workers, for_90_days, monkeypatch):
    keys = [cast.owner.submit(8) for _ in range(5)]
    for key in keys:
        cast.owner.act("cancel", key)
    days_pass(91, *keys)
    monkeypatch.setattr(retention, "BATCH_SIZE", 2)
    monkeypatch.setattr(retention, "RUN_SECONDS", 0)
    for expired in 2, 4, 5:
        expire_timelines()
        assert TimelineEntry.objects.filter(kind="expired").count() == expired
    with CaptureQueriesContext(connection) as queries:
        expire_timelines()
    [query] = [each["sql"] for each in queries if "advisory" not in each["sql"]]
    if connection.vendor == "postgresql":
        with connection.cursor() as cursor:
            cursor.execute("BEGIN; SET LOCAL enable_seqscan = off; SET LOCAL enable_sort = off")
            cursor.execute("DROP INDEX workloads_by_end")  # with five rows, every index on `ended_at` costs the same
            cursor.execute(f"EXPLAIN {query}")
            plan = str(cursor.fetchall())
            cursor.execute("ROLLBACK")
        assert "events_to_expire" in plan


@pytest.mark.slow
def test_curves_go_and_last_values_and_registered_models_stay(cast, workers, for_90_days, monkeypatch):
    plain, registered = with_a_curve(cast, workers), with_a_curve(cast, workers)
    Inside(plain).log(7, accuracy=0.5)
    checkpoint = Checkpoint.objects.filter(run__key=registered).first().key
    cast.owner.expect(201, "POST", f"checkpoints/{checkpoint}/register/", {"model": "net"})
    for key in plain, registered:
        cancel(cast, workers, key)
    days_pass(91, plain, registered)
    monkeypatch.setattr(metric_expiry, "CHUNKS", 1)
    expire_metrics()

    assert set(Chunk.objects.values_list("series__run__key", flat=True)) == {registered}
    last = [
        (each["name"], each["value"], each["expired"])
        for each in cast.owner.get(f"workloads/{plain}/metrics/")["results"]
    ]
    assert last == [("accuracy", 0.5, True), ("loss", 0.75, True)]
    said = "The curve of 'loss' has expired. Its last value is kept: 0.75 at step 3."
    assert cast.owner.expect(410, "GET", f"workloads/{plain}/curve/?metric=loss")["detail"] == said
    history = {"run_id": plain, "metric_key": "loss"}
    assert mlflow(cast.owner.token, "GET", "metrics/get-history", history, 410)["message"] == said
    page = cast.owner.browser.get(f"/workloads/{plain}/results/").text
    assert page.count("Its curve has expired") == 2
    assert "<b>0.75</b> at step 3" in page
    assert len(cast.owner.get(f"workloads/{registered}/curve/?metric=loss")["points"]) == 3

    cast.owner.expect(204, "DELETE", "models/net/")
    expire_metrics()
    assert not Chunk.objects.exists()


@pytest.mark.slow
def test_a_search_keeps_its_points_until_it_ends_and_its_best_checkpoint_afterwards(cast, workers, for_90_days):
    search = create(cast.owner, {"name": "random", "max_trials": 2})
    workers.look_at_everything()
    first = with_a_curve(cast, workers, trials(cast.owner, search)[0]["id"])
    cancel(cast, workers, first)
    days_pass(91, first)
    expire_metrics()
    assert len(cast.owner.get(f"workloads/{first}/curve/?metric=loss")["points"]) == 3

    cast.owner.expect(200, "POST", f"experiments/{search}/cancel/")
    workers.until(trials(cast.owner, search)[1]["id"], "cancelled")
    workers.look_at_everything()
    best = cast.owner.get(f"experiments/{search}/best-checkpoint/")
    assert (best["name"], best["metric"]) == ("step-1", 0.25)
    expire_metrics()
    clean_up_run(Run.objects.get(key=first).pk)
    assert not Chunk.objects.exists()
    assert cast.owner.get(f"experiments/{search}/best-checkpoint/") == best
    for page in "", "compare/":
        assert "The curves of 1 trial have expired" in cast.owner.browser.get(f"/experiments/{search}/{page}").text


@pytest.mark.parametrize(("days", "is_kept"), [(7, False), (90, True), (None, True)])
def test_the_feed_is_kept_for_as_long_as_the_setting_says(cast, workers, settings, days, is_kept):
    settings.KEEP_FEED = days and timedelta(days=days)
    cursor = cast.owner.get("events/?cursor=now")["cursor"]
    cast.owner.submit(8)
    publish_events()
    hours_pass(24 * (40 if is_kept else 8), feed.Event.objects.all(), "at")
    forget_old_events()
    answer = cast.owner.expect(200 if is_kept else 410, "GET", f"events/?cursor={cursor}")
    assert answer["results"] if is_kept else "Events are kept for 7 days" in answer["detail"]
