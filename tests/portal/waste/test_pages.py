"""The pages, files and commands of waste and demand, and the click that tries more GPUs."""

import csv
import io
from datetime import UTC, datetime, timedelta

import pytest
from django.utils import timezone

from portal.models import WhatIf
from portal.whatif.specs import last_quarter
from quotas.models import Pool
from tests.support.clock import Clock
from tests.support.history import ran
from tests.support.in_process_cli import run_cli
from tests.support.what_ifs import contended_past, replay_in_process
from workloads.models import Workload
from workloads.periodic.supply_history import record_supply


def failed_run(name="=past", **fields):
    end = timezone.now() - timedelta(hours=1)
    times = {"saved_until": end - timedelta(hours=1), "waited": 1800}
    attempt = ran(end - timedelta(hours=3), end, 2, outcome="failed", busy=0.75, price=4, **times, **fields)
    Workload.objects.filter(pk=attempt.workload_id).update(name=name)
    return attempt.workload


def test_each_row_leads_on_to_its_workloads_and_hides_those_of_others(cast):
    own = failed_run()
    failed_run("secret", project="ranking")
    record_supply()
    for address in "/usage/waste/?by=department", "/usage/demand/?by=department":
        for _ in "department", "project", "person", "workload":
            page = cast.viewer.browser.get(address)
            assert "secret" not in page.text
            assert "ranking" not in page.text
            [(_, address)] = page.context["rows"]
        assert address == own.url
    assert "Replay" not in page.text
    assert cast.viewer.browser.get("/usage/waste/?since=2030-01-02&until=2030-01-01").status_code == 400


def test_csv_leaves_what_is_unknown_empty_and_has_no_formula(cast):
    failed_run()
    [row] = csv.DictReader(io.StringIO(cast.owner.browser.get("/usage/waste/export/?by=workload").text))
    columns = "title", "idle_gpu_hours", "failed_gpu_hours", "failed_cost", "unused_gpu_hours"
    assert [row[column] for column in columns] == ["'=past", "1", "2", "8", ""]
    steps = list(csv.DictReader(io.StringIO(cast.owner.browser.get("/usage/demand/export/").text)))
    assert (len(steps), {step["supply_gpus"] for step in steps}) == (30, {""})


@pytest.mark.slow
def test_the_commands_print_tables_and_csv(cast, live_server):
    failed_run()
    waste = run_cli(live_server, cast.owner, "waste")
    assert waste.splitlines()[1].split()[:5] == ["llm", "6.0", "1.0", "0.0", "2.0"]
    assert "Guarantees are not on record yet." in waste
    assert "h100" in run_cli(live_server, cast.owner, "demand")
    assert "owner@test.example  1.0" in run_cli(live_server, cast.owner, "demand", "--by", "person")
    assert run_cli(live_server, cast.owner, "demand", "--by", "project", "--csv").splitlines()[1].endswith(",1,1,0,")
    assert "pool,since" in run_cli(live_server, cast.owner, "demand", "--csv")
    assert "idle_gpu_hours" in run_cli(live_server, cast.owner, "waste", "--csv")


def test_one_click_adds_whole_nodes_that_the_quotas_let_work_use_and_leads_with_the_waits(cast):
    contended_past()
    assert "more GPUs in h100 have done to the waits of the last 90 days?" in " ".join(
        cast.head.browser.get("/usage/demand/").text.split()
    )
    refused = cast.admin.browser.post("/usage/demand/what-if/", {"pool": "h100", "more_gpus": "many"})
    assert (refused.status_code, 'value="many"' in refused.text) == (400, True)
    address = cast.admin.browser.post("/usage/demand/what-if/", {"pool": "h100", "more_gpus": "30"}).url
    key = WhatIf.objects.get().pk
    replay_in_process(key)
    assert cast.admin.get(f"what-ifs/{key}/")["changes"] == ["Pool h100: nodes from 2 to 6 (32 more GPUs)"]
    # With today's limit of 16 for research, its jobs would still have waited.
    assert '"conclusion">The mean wait would have fallen from 1h to 0s.' in cast.admin.browser.get(address).text
    assert cast.admin.browser.get(f"/new/what-if/?like={key}").context["form"]["scale_quotas"].value() == "true"
    for pool in {"name": "h100"}, {"name": "h100", "nodes": 3, "more_gpus": 8}:
        assert "either" in cast.admin.expect(400, "POST", "what-ifs/", {"pools": [pool]})["detail"]


@pytest.mark.parametrize(
    ("today", "since", "until"),
    [("2027-01-01", "2026-10-01", "2027-01-01"), ("2027-06-30", "2027-01-01", "2027-04-01")],
)
def test_last_quarter_is_that_of_the_calendar_for_a_pool_that_is_old_enough(monkeypatch, today, since, until):
    Clock(monkeypatch, f"{today}T09:00Z")
    span = last_quarter([Pool(created_at=datetime(2020, 1, 1, tzinfo=UTC))]).span
    assert (span.since.date().isoformat(), span.until.date().isoformat()) == (since, until)
