"""Asking for a workload that carries on from another."""

import pytest

from tests.support.cast import SLEEP
from tests.support.experiments import Inside
from tests.support.html import compact
from workloads.models import Workload


@pytest.fixture
def saved(cast, workers):
    """A workload that has saved a checkpoint, and ended."""
    key = cast.owner.submit()
    workers.until(key, "running")
    Inside(key).save("step-10")
    cast.owner.act("cancel", key)
    workers.until(key, "cancelled")
    return key


def cancelled(caller, **fields):
    key = caller.submit(**fields)
    caller.act("cancel", key)
    return key


def refusal(caller, key, project="llm"):
    body = {"project": project, "command": SLEEP, "resume_from": key}
    return caller.expect(400, "POST", "workloads/", body)["errors"]["resume_from"][0]


@pytest.mark.parametrize("action", ["retry", "rerun"])
def test_a_repeat_says_whether_it_carries_on_or_starts_from_the_beginning(cast, saved, action):
    afresh = cast.owner.act(action, saved, 201)
    [warning] = afresh["warnings"]
    assert afresh["resume_from"] is None
    assert "from the beginning" in warning
    assert "--resume" in warning
    assert warning in cast.owner.timeline(afresh["id"])
    assert "from the beginning" in cast.owner.browser.get(f"/workloads/{afresh['id']}/").text

    resumed = cast.teammate.act(action, saved, 201, resume=True)
    assert (resumed["resume_from"], resumed["warnings"]) == (saved, [])
    assert f"checkpoints and outputs of {saved}" in cast.owner.browser.get(f"/workloads/{resumed['id']}/").text


def test_a_retry_of_work_without_checkpoints_has_no_warning(cast):
    assert cast.owner.act("retry", cancelled(cast.owner), 201)["warnings"] == []


def test_carrying_on_is_one_tick_on_the_pages(cast, saved):
    browser = cast.owner.browser
    form = {"project": "llm", "kind": "training", "command": "true", "time_limit": "8h"}
    for page, target, fields in (
        (f"/workloads/{saved}/", f"/workloads/{saved}/retry/", {}),
        (f"/workloads/new/?from={saved}", f"/workloads/new/?from={saved}", form),
    ):
        assert 'type="checkbox" name="resume"' in compact(browser.get(page).text)
        browser.post(target, fields)
        assert Workload.objects.latest("pk").resume_from is None
        browser.post(target, fields | {"resume": "on"})
        assert Workload.objects.latest("pk").resume_from.key == saved


def test_only_an_ended_workload_of_the_project_whose_files_one_may_read_can_be_resumed(cast):
    assert "is queued, so its files can still change" in refusal(cast.owner, cast.owner.submit())
    elsewhere = cancelled(cast.owner, project="vision")
    assert "is in project vision" in refusal(cast.owner, elsewhere)
    assert "There is no workload" in refusal(cast.teammate, elsewhere)
    assert "private to owner@" in refusal(cast.teammate, cancelled(cast.owner, kind="workspace"))
    assert "not a workload's id" in refusal(cast.owner, "my-run")
    deleted = cancelled(cast.owner)
    cast.owner.expect(204, "DELETE", f"workloads/{deleted}/")
    assert "it was deleted" in refusal(cast.owner, deleted)


def test_resume_and_another_resume_from_are_refused_together(cast):
    first, second = cancelled(cast.owner), cancelled(cast.owner)
    assert "one of the two" in cast.owner.act("rerun", first, 400, resume=True, resume_from=second)["detail"]
