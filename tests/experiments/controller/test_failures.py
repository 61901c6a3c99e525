"""Every summary of an experiment counts its failures and shows its first error."""

import json

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from tests.experiments.controller.test_life import running, until
from tests.support.cast import python
from tests.support.experiments import config, create

GRID = {"x": {"type": "categorical", "vals": [1, 2, 3, 4]}}
ERROR = "ModuleNotFoundError: No module named 'torhc'"
# Waits for the test, and then fails unless it is the last of the grid's trials.
GATED = """
import os, sys, time
while not os.path.exists(sys.argv[1]):
    time.sleep(0.02)
if os.environ["TURNWELL_TRIAL"] != "4":
    import torhc
"""


def summaries(cast, key):
    """By where each is shown."""
    [listed] = cast.owner.get("experiments/")["results"]
    pages = {"list": "/experiments/", "page": f"/experiments/{key}/"}
    found = {name: cast.owner.browser.get(path).text.replace("&#x27;", "'") for name, path in pages.items()}
    return found | {"API": cast.owner.get(f"experiments/{key}/")["reason"], "API's list": listed["reason"]}


def notifications(cast, workers):
    workers.send()
    return [row["detail"] for row in cast.owner.get("notifications/")["results"] if row["kind"] == "failed"]


def test_a_grid_in_which_three_of_four_trials_fail_says_so_everywhere(cast, workers, tmp_path):
    key = create(cast.owner, "grid", GRID, entrypoint=[*python(GATED), str(tmp_path / "go")])
    running(cast, workers, key)[-1].log(1, loss=0.5)
    (tmp_path / "go").touch()
    experiment = until(cast, workers, key, "succeeded", failed_trials=3, restarted_trials=0)
    assert experiment["first_error"].endswith(f"It failed with exit code 1. Its log says: {ERROR}")
    [notification] = notifications(cast, workers)
    [event] = cast.owner.get("events/?type=experiment.succeeded")["results"]
    assert event["data"]["failed_trials"] == 3
    for place, text in (
        summaries(cast, key) | {"notification": notification, "event": event["data"]["reason"]}
    ).items():
        assert "3 of 4 trials failed." in text, place
        assert ERROR in text, place


def test_trials_that_crash_at_once_are_not_said_to_wait_for_their_turn(cast, workers):
    cast.admin.apply(pools=[{"name": "h100", "retry_backoff": "10m"}])
    key = create(cast.owner, {"name": "random", "max_trials": 2}, entrypoint=python("import torhc"), max_restarts=5)
    until(cast, workers, key, "running", restarted_trials=2, failed_trials=0)
    for place, text in (summaries(cast, key) | {"home": cast.owner.browser.get("/home/").text}).items():
        assert "2 of 2 trials had to be restarted after a crash." in text, place
        assert "ModuleNotFoundError" in text, place
        assert "waiting for their turn" not in text, place
    cast.owner.expect(200, "POST", f"experiments/{key}/pause/")
    assert ERROR in until(cast, workers, key, "paused")["reason"]


@pytest.mark.parametrize(
    ("values", "said"), [({"val_loss": 1}, "They reported val_loss."), ({"loss": "NaN"}, "none ended with a finite")]
)
def test_no_result_is_no_success(cast, workers, tmp_path, values, said):
    key = create(cast.owner, entrypoint=f"until test -e {tmp_path}/go; do sleep 0.02; done")
    running(cast, workers, key)[0].log(1, **values)
    (tmp_path / "go").touch()
    reason = until(cast, workers, key, "failed", trials_without_result=1, first_error="")["reason"]
    assert said in reason
    assert "1 of 1 trial ended without a finite loss." in reason
    assert [said in detail for detail in notifications(cast, workers)] == [True]


def test_a_crash_from_which_a_trial_recovers_is_no_failure(cast, workers, tmp_path):
    script = f'test "$TURNWELL_ATTEMPT" = 2 || exit 1; until test -e {tmp_path}/go; do sleep 0.02; done'
    key = create(cast.owner, entrypoint=script, max_restarts=1)
    until(cast, workers, key, "running", restarted_trials=1)
    running(cast, workers, key)[0].log(1, loss=1)
    (tmp_path / "go").touch()
    experiment = until(cast, workers, key, "succeeded", restarted_trials=0, failed_trials=0, first_error="")
    assert (experiment["reason"], notifications(cast, workers)) == ("The best loss is 1, of trial 1.", [])


def test_a_cancelled_experiment_keeps_its_failures_and_a_log_stays_text(cast, workers):
    script = r"""test "$TURNWELL_TRIAL" = 1 || exec sleep 300; printf '\033[31m<b>bad\0 input\033[0m\n\n'; exit 3"""
    key = create(cast.owner, {"name": "random", "max_trials": 2}, entrypoint=script)
    until(cast, workers, key, "running", failed_trials=1)
    cast.owner.expect(200, "POST", f"experiments/{key}/cancel/")
    reason = until(cast, workers, key, "cancelled")["reason"]
    assert reason.endswith("First error: Trial 1: It failed with exit code 3. Its log says: <b>bad input")
    assert "&lt;b&gt;bad input" in cast.owner.browser.get(f"/experiments/{key}/").text


def test_a_trial_that_runs_out_of_time_gives_the_first_error(cast, workers):
    key = create(cast.owner, turnwell={"time_limit": "1s"})
    experiment = until(cast, workers, key, "failed", failed_trials=1)
    assert experiment["reason"].startswith("No trial succeeded. 1 of 1 trial failed. First error: Trial 1: ")
    assert "time limit" in experiment["first_error"]


@pytest.mark.exhaustive
def test_the_failures_of_an_experiment_that_ended_before_the_upgrade_are_counted(cast, workers):
    key = create(cast.owner, {"name": "random", "max_trials": 2}, entrypoint='exit "$((TURNWELL_TRIAL - 1))"')
    until(cast, workers, key, "failed")
    MigrationExecutor(connection).migrate([("experiments", "0003_runs_belong_to_workloads")])
    call_command("migrate", verbosity=0)
    experiment = until(cast, workers, key, "failed", failed_trials=1, trials_without_result=1)
    assert experiment["first_error"].startswith("Trial 2: It failed with exit code 1.")


@pytest.mark.slow
def test_the_cli_exits_1_without_a_result_and_shows_the_failures(demo):
    researcher = demo.admin.service_account("researcher", project="llm")
    file = config({"name": "random", "max_trials": 2}, entrypoint='echo no data; exit "$((TURNWELL_TRIAL - 1))"')
    ended = researcher.cli("experiment", "create", "-", "--project", "llm", "--wait", stdin=json.dumps(file), status=1)
    key = ended.stdout.split()[0]
    others = [researcher.cli("experiment", "wait", key, status=1), researcher.cli("experiment", "show", key)]
    for done in ended, *others, researcher.cli("experiment", "list"):
        assert "1 of 2 trials failed." in done.stdout
        assert "Its log says: no data" in done.stdout
