import io
import json
import logging
import re
from contextlib import suppress

import psycopg
import pytest
from django.db import OperationalError, transaction
from django.test import Client

from core.db.lock_session import SessionLost
from core.log_context import log_fields
from portal.monitoring import logs
from portal.monitoring.logs import OutageFilter
from portal.monitoring.metrics import REQUESTS
from tests.support.portals import Portal
from workloads.lifecycle.transitions import transition
from workloads.models import Workload
from workloads.specs.states import Trigger

logger = logging.getLogger("turnwell.tests")


@pytest.fixture
def written():
    handler = logging.StreamHandler(io.StringIO())
    handler.setFormatter(logs.JsonFormatter())
    handler.addFilter(logs.OutageFilter())
    level = (ours := logging.getLogger("turnwell")).level
    ours.addHandler(handler)
    ours.setLevel(logging.INFO)
    yield lambda: [json.loads(line) for line in handler.stream.getvalue().splitlines()]
    ours.removeHandler(handler)
    ours.setLevel(level)


def fail(cause):
    try:
        with log_fields(workload="abc", attempt=2):
            raise OperationalError(*cause.args) from cause
    except OperationalError:
        logger.exception("It failed.")


def test_text_is_as_plain_as_ever_and_ends_in_the_ids():
    record = logging.makeLogRecord({"name": "portal", "levelname": "WARNING", "msg": "Hello."})
    assert re.fullmatch(r"[\d-]+ [\d:,]+ WARNING portal: Hello\.", logs.TextFormatter().format(record))
    with log_fields(request="12ab"), log_fields(workload="abc"):
        assert logs.TextFormatter().format(record).endswith("Hello. [request=12ab workload=abc]")


def test_an_error_that_is_logged_further_out_keeps_its_workload_and_its_traceback(written):
    fail(psycopg.errors.DeadlockDetected("deadlock\ndetected"))
    [line] = written()
    assert (line["level"], line["workload"], line["attempt"]) == ("ERROR", "abc", 2)
    assert "DeadlockDetected" in line["traceback"]


def test_an_outage_gets_one_line_now_and_then(written, monkeypatch):
    for _ in range(50):
        fail(psycopg.errors.AdminShutdown("terminating connection\nand more"))
    monkeypatch.setattr(logs, "REPEAT_SECONDS", 0)
    fail(psycopg.OperationalError("connection refused"))
    assert [(line["level"], line["message"], "traceback" in line) for line in written()] == [
        ("WARNING", "It failed. The database is away: terminating connection", False),
        ("WARNING", "It failed. The database is away: connection refused (49 like it were left out)", False),
    ]


def test_a_change_that_is_rolled_back_is_not_logged(cast, written):
    key = cast.owner.submit()
    with suppress(ZeroDivisionError), transaction.atomic():
        transition(Workload.objects.get(), Trigger.CANCEL, "Never mind.")
        raise ZeroDivisionError
    assert [(line["workload"], line["state"]) for line in written() if "state" in line] == [(key, "queued")]


def test_nothing_that_a_caller_makes_up_is_in_a_line_or_a_label(cast, written):
    key = cast.owner.submit()
    cast.owner.workload(key)
    cast.owner.call("GET", "workloads/made-up/?made-up")
    cast.owner.browser.post("/workloads/made-up/cancel/")
    Client().generic("MADE-UP", "/made-up/")
    assert [(line["method"], line["route"], line["status"], line.get("workload")) for line in written()[-4:]] == [
        ("GET", "/api/v1/workloads/<id>/", 200, key),
        ("GET", "/api/v1/workloads/<id>/", 404, None),
        ("POST", "/workloads/<key>/<action>/", 404, None),
        ("other", "other", 405, None),
    ]
    assert "made-up" not in f"{written()} {list(REQUESTS.collect())}".lower()


@pytest.mark.parametrize(("name", "needs"), [("LOG_FORMAT", "text or json"), ("LOG_LEVEL", "debug, info")])
def test_an_unknown_setting_is_refused_by_name(tmp_path, name, needs):
    said = Portal(tmp_path).run("sweep", status=1, **{f"TURNWELL_{name}": "loud"}).stderr
    assert f"TURNWELL_{name} is not valid. It needs {needs}" in said


def test_losing_the_locks_session_is_an_outage_and_gets_no_traceback():
    error = SessionLost("It was lost.")
    record = logging.LogRecord("task", logging.ERROR, "task.py", 1, "It failed.", (), (SessionLost, error, None))
    assert OutageFilter().filter(record)
    assert (record.exc_info, record.getMessage()) == (None, "It failed. The database is away: It was lost.")
