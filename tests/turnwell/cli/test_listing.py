import json

from click.testing import CliRunner

from tests.support.clock import hours_pass
from tests.support.in_process_cli import run_cli
from tests.support.reported import report
from turnwell.cli import main
from workloads.models import Workload


def test_list_goes_by_date_and_metric_and_says_what_it_left_out(cast, live_server):
    old, better, worse = (report(cast.owner.submit(), val_loss=[loss]) for loss in (0.5, 0.25, 0.75))
    hours_pass(72, Workload.objects.filter(key=old), "created_at")

    def listed(*arguments):
        return run_cli(live_server, cast.owner, "list", *arguments)

    assert listed("--since", "2d", "--ids").split() == [worse, better]
    assert listed("--until", "yesterday", "--ids").split() == [old]
    heading, *rows, note = listed("--metric", "val_loss", "--sort", "val_loss", "--limit", "2").splitlines()
    column = heading.index("LAST val_loss")
    assert [(row.split()[0], row[column:].split()[0]) for row in rows] == [(better, "0.25"), (old, "0.5")]
    assert note == "These are 2 of 3. --limit 0 lists all."
    assert listed("--since", "today", "--ended") == "No workloads match.\n"
    assert listed("--project", "ranking") == "There is no project 'ranking', or you may not see it.\n"


def test_cancel_takes_several_and_a_refusal_holds_up_no_other(cast, live_server):
    first, others, last = cast.owner.submit(), cast.teammate.submit(), cast.owner.submit()
    runner = CliRunner(env={"TURNWELL_URL": live_server.url, "TURNWELL_TOKEN": cast.owner.token})
    result = runner.invoke(main, ["cancel", first, others, "nothing", last, first, "--json"])
    assert [(row["id"], row["state"]) for row in json.loads(result.stdout)] == [
        (first, "cancelled"),
        (last, "cancelled"),
    ]
    assert (result.exit_code, f"{others}: You may not" in result.stderr) == (1, True)
    assert "Refused for 2 of 4 workloads" in result.stderr
    assert runner.invoke(main, ["delete", first, last]).exit_code == 0
    assert [row["id"] for row in cast.owner.get("workloads/")["results"]] == [others]
