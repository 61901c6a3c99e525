import csv
import io
import json
import math
import re

import pytest

from tests.support.experiments import create, trials
from tests.support.in_process_cli import run_cli
from tests.support.queries import noted_queries
from tests.support.reported import report
from workloads.models import Run, Workload


@pytest.fixture
def runs(cast):
    first = cast.owner.submit(command="python t.py --lr 0.1 --shift=-0.5 --fast", env={"SEED": "1", "SAME": "x"})
    second = cast.owner.submit(2, command="python t.py --shift -1 --lr 0.01", env={"SEED": "=1+1", "SAME": "x"})
    report(first, {"lr": "0.1", "depth": "3"}, loss=[0.9, 0.2, 0.3], val_acc=[0.5, 0.75, 0.7], speed=[3, 1, 2])
    report(second, {"lr": "0.01", "depth": "3"}, loss=[0.8, 0.5, math.nan])
    return first, second


def compared(caller, *keys, query=""):
    return caller.get(f"comparison/?workloads={','.join(keys)}{query}")


def differences(caller, *keys):
    return {(row["kind"], row["name"]): row["values"] for row in compared(caller, *keys)["differences"]}


def test_only_what_differs_is_listed_with_the_last_and_best_values(cast, runs):
    found = differences(cast.viewer, *runs)
    assert {name for kind, name in found if kind == "setting"} - {"cpu", "memory"} == {"gpus"}
    assert {key: values for key, values in found.items() if key[0] != "setting"} == {
        ("parameter", "lr"): ["0.1", "0.01"],
        ("argument", "--shift"): ["-0.5", "-1"],
        ("argument", "--fast"): ["(given)", None],
        ("variable", "SEED"): ["1", "=1+1"],
    }
    loss, accuracy, speed = compared(cast.viewer, *runs)["metrics"]
    assert [(value["last"], value["best"]) for value in loss["values"]] == [(0.3, 0.2), ("NaN", 0.5)]
    assert accuracy["values"] == [{"last": 0.7, "step": 3, "best": 0.75, "lowest": 0.5, "highest": 0.75}, None]
    assert (speed["goal"], speed["values"][0]["best"], speed["values"][0]["lowest"]) == (None, None, 1)
    assert compared(cast.viewer, *runs, query="&metric=SPE")["metrics"][0]["name"] == "speed"


def test_scripts_are_compared_by_their_own_lines_and_runs_by_the_earliest(cast):
    keys = [cast.owner.submit(command=None, script=f"cd work\npython t.py {rate}\necho done") for rate in (1, 2)]
    assert differences(cast.owner, *keys) == {("setting", "script"): ["python t.py 1", "python t.py 2"]}
    report(keys[0], loss=[1])
    report(keys[0], run=Run.objects.create(workload=Workload.objects.get(key=keys[0]), name="later"), loss=[2], f1=[3])
    assert [metric["values"][0]["last"] for metric in compared(cast.owner, *keys)["metrics"]] == [1, 3]


def test_hidden_variables_are_neither_shown_nor_compared(cast):
    roles = [{"role": "viewer", "department": "research"}, {"role": "researcher", "project": "ranking"}]
    cast.admin.apply(people=[{"email": "outsider@test.example", "roles": roles}])
    hidden = cast.owner.submit(env={"KEY": "hunter2", "ONLY": "private"})
    for guess in "hunter2", "wrong":
        own = cast.outsider.submit(project="ranking", env={"KEY": guess})
        found = differences(cast.outsider, hidden, own)
        assert {name: found[kind, name] for kind, name in found if kind == "variable"} == {"ONLY": ["********", None]}
        page = cast.outsider.browser.get(f"/compare/?workloads={hidden},{own}").text
        assert ("KEY" in page, "private" in page, "Some variables are not compared" in page) == (False, False, True)


def test_csv_has_a_row_for_each_workload_and_no_formula(cast, runs, live_server):
    query = f"?workloads={','.join(runs)}"
    text = cast.owner.download(f"comparison/export/{query}").decode()
    first, second = csv.DictReader(io.StringIO(text))
    wanted = "id", "lr", "shift", "SEED", "loss", "loss (best)", "speed (highest)"
    assert [first[name] for name in wanted] == [runs[0], "0.1", "-0.5", "1", "0.3", "0.2", "3.0"]
    assert [second[name] for name in wanted] == [runs[1], "0.01", "-1", "'=1+1", "NaN", "0.5", ""]
    assert b"".join(cast.owner.browser.get(f"/compare/export/{query}").streaming_content).decode() == text
    assert run_cli(live_server, cast.owner, "compare", *runs, "--csv").splitlines() == text.splitlines()
    heading, row, _ = run_cli(live_server, cast.owner, "compare", *runs).splitlines()
    assert (row[heading.index("loss (best)") :].split()[0], row.split()[0]) == ("0.2", runs[0])
    assert json.loads(run_cli(live_server, cast.owner, "compare", *runs, "--json")) == compared(cast.owner, *runs)


def test_the_page_draws_one_chart_and_outlasts_a_missing_workload(cast, runs):
    unseen = cast.outsider.submit(project="ranking")
    page = cast.viewer.browser.get(f"/compare/?workloads={runs[0]},{unseen},{runs[1].upper()},{runs[0]}")
    assert [line.label for line in page.context["chart"].lines] == [
        f"python t.py ({runs[0]}), lr 0.1",
        f"python t.py ({runs[1]}), lr 0.01",
    ]
    assert (page.context["chart"].title, "or you may not see it" in page.text) == ("loss", True)
    assert page.text.count("★") == 1
    assert unseen in cast.viewer.expect(404, "GET", f"comparison/?workloads={runs[0]},{unseen}")["detail"]
    assert "Tick workloads in" in cast.viewer.browser.get("/compare/").text
    too_many = ",".join(map(str, range(101)))
    assert "At most 100" in cast.viewer.expect(400, "GET", f"comparison/?workloads={too_many}")["detail"]


def test_trials_are_compared_by_their_searchs_goal(cast, workers):
    space = {"rate": {"type": "categorical", "vals": [1, 2]}}
    key = create(cast.owner, {"name": "grid", "metric": "margin", "smaller_is_better": False}, space)
    workers.deliver()
    for trial in trials(cast.owner, key):
        report(trial["id"], loss=[1], margin=[1, 2 + trial["number"], 2])
    comparison = cast.viewer.browser.get(f"/experiments/{key}/compare/?trial=1&trial=2").context["comparison"]
    assert [(row.name, sorted(row.values)) for row in comparison.differences] == [("rate", ["1", "2"])]
    assert [(metric.name, metric.winning_value) for metric in comparison.metrics] == [("margin", 4), ("loss", None)]


def test_queries_do_not_grow_with_the_workloads(cast, runs):
    more = [report(cast.owner.submit(), {"lr": "1"}, loss=[1, 2]) for _ in range(3)]
    counts = []
    for keys in runs, runs, [*runs, *more]:
        with noted_queries() as queries:
            assert cast.owner.browser.get(f"/compare/?workloads={','.join(keys)}").status_code == 200
        counts.append(sum("tenants_installation" not in query for query in queries))
    assert counts[1] == counts[2]


def test_a_column_has_the_colour_of_its_curve(cast, runs):
    without_curve = cast.owner.submit()
    page = cast.owner.browser.get(f"/compare/?workloads={without_curve},{','.join(runs)}").text
    assert re.findall(r'<th scope="col"\s+class="(.*?)"', page) == ["", "colour-0", "colour-1"]
