"""A workspace's home moves only when its successor starts."""

import pytest

from quotas.models import Node
from tests.support.cast import SLEEP
from workloads.execution.homes import borrow_home
from workloads.models import Attempt, DataSource


@pytest.fixture
def stopped(cast, workers):
    """A stopped workspace, with a file in its home."""
    key = cast.owner.submit(kind="workspace")
    workers.until(key, "running")
    cast.owner.act("pause", key)
    workers.until(key, "paused")
    [home] = cast.owner.names("data-sources/")
    cast.owner.upload(f"data-sources/{home}/file/?path=notes", b"a week's work")
    return key


def rerun(cast, key, **changes):
    return cast.owner.act("rerun", key, 201, **changes)["id"]


def owner_of_the_notes(cast):
    [owner] = [
        home["home_of"]
        for home in cast.owner.get("data-sources/")["results"]
        if "notes" in cast.owner.names(f"data-sources/{home['name']}/files/")
    ]
    return owner


def rejected(cast, workers, key):
    again = rerun(cast, key, resources={"gpus": 8})
    cast.lead.act("reject", again)
    return again


def cancelled_in_the_queue(cast, workers, key):
    again = rerun(cast, key)
    cast.owner.act("cancel", again)
    return again


def failed_to_start(cast, workers, key):
    again = rerun(cast, key, command=["no-such-program"])
    assert not workers.until(again, "failed").attempts.get().started_at
    return again


@pytest.mark.parametrize("never_runs", [rejected, cancelled_in_the_queue, failed_to_start])
def test_a_request_that_never_runs_takes_nothing_from_the_stopped_workspace(cast, workers, stopped, never_runs):
    cast.owner.expect(204, "DELETE", f"workloads/{never_runs(cast, workers, stopped)}/")
    workers.deliver()
    assert (cast.owner.workload(stopped)["state"], owner_of_the_notes(cast)) == ("paused", stopped)
    cast.owner.act("resume", stopped)
    workers.until(stopped, "running")
    assert DataSource.objects.count() == 1


@pytest.mark.parametrize("never_runs", [rejected, failed_to_start])
def test_the_home_passes_over_a_request_that_never_ran(cast, workers, stopped, never_runs):
    third = rerun(cast, never_runs(cast, workers, stopped), resources={"gpus": 1}, command=SLEEP)
    assert "Takes over that of" in cast.owner.browser.get(f"/workloads/{third}/").text
    assert owner_of_the_notes(cast) == stopped
    workers.until(third, "running")
    workers.until(stopped, "cancelled", f"Replaced by {third}")
    assert (owner_of_the_notes(cast), DataSource.objects.count()) == (third, 1)


def test_a_workspace_whose_home_a_request_waits_for_is_not_deleted(cast, stopped):
    cast.owner.act("cancel", stopped)
    again = rerun(cast, stopped)
    assert again in cast.owner.expect(409, "DELETE", f"workloads/{stopped}/")["detail"]


def test_a_workspace_that_is_resumed_first_keeps_its_home(cast, workers, stopped):
    again = rerun(cast, stopped, resources={"gpus": 5})
    cast.owner.act("resume", stopped)
    workers.until(stopped, "running")
    cast.lead.act("approve", again)
    workers.until(again, "running")
    assert (cast.owner.workload(stopped)["state"], owner_of_the_notes(cast)) == ("running", stopped)
    assert any("It gets a new home folder" in message for message in cast.owner.timeline(again))


def test_a_home_that_is_being_launched_with_serves_nobody_else(cast, workers, stopped):
    first, second = rerun(cast, stopped), rerun(cast, stopped)
    workers.schedule()
    assert borrow_home(Attempt.objects.get(workload__key=first))
    assert not borrow_home(Attempt.objects.get(workload__key=second))
    assert first in cast.owner.act("resume", stopped, 409)["detail"]
    for key in first, second:
        workers.until(key, "running")
    assert (owner_of_the_notes(cast), DataSource.objects.count()) == (first, 2)


def test_a_successor_is_placed_where_the_home_can_be_reached(cast, workers, stopped):
    for name, zone in ("h100-1", "a"), ("h100-2", "b"):
        Node.objects.filter(name=name).update(labels={"zone": zone})
    DataSource.objects.update(terms=[{"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}])
    again = rerun(cast, stopped)
    workers.schedule()
    assert cast.owner.workload(again)["attempts"][0]["nodes"] == ["h100-2"]


def test_somebody_elses_rerun_gets_a_home_of_its_own(cast, workers, stopped):
    workers.until(cast.teammate.act("rerun", stopped, 201)["id"], "running")
    assert (cast.owner.workload(stopped)["state"], owner_of_the_notes(cast)) == ("paused", stopped)
