import math
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from experiments.controller.reconciler import reconcile_experiment
from experiments.metrics.curves import Curve
from experiments.models import Experiment
from experiments.views.charts import Line, build_chart
from tests.support.experiments import Inside, create, trials
from tests.support.queries import noted_queries

FORM = {
    "project": "llm",
    "entrypoint": "train --lr {{lr}}",
    "hyperparameters": "lr: {type: log, base: 10, minval: -4, maxval: -1}\r\neps: 1e-8",
    "searcher": "random",
    "metric": "loss",
    "goal": "false",
    "max_trials": "3",
    "max_time": "left over from another searcher",
    "more": "max_restarts: 0",
    "csrfmiddlewaretoken": "a" * 64,
}


def test_the_form_previews_keeps_what_was_typed_and_starts_one_experiment_for_a_double_click(cast):
    browser = cast.owner.browser
    assert "3 trials of 1 GPU each in pool h100" in browser.post("/experiments/new/", FORM | {"dry_run": ""}).text
    for field, typed, said in [
        ("hyperparameters", "lr: {type: int, minval: 9, maxval: 1}", "hyperparameters.lr.minval: 9 is not below"),
        ("slots", "11", "cannot be shared out evenly"),
        ("more", "turnwell: {time_limit: soon}", "turnwell.time_limit"),
    ]:
        page = browser.post("/experiments/new/", FORM | {field: typed})
        assert (page.status_code, typed in page.text) == (400, True)
        assert said in re.search(f'id="id_{field}_error">([^<]*)', page.text)[1]
    assert not Experiment.objects.exists()
    first, second = (browser.post("/experiments/new/", FORM)["Location"] for _ in range(2))
    assert first == second
    experiment = Experiment.objects.get()
    assert (experiment.warnings, experiment.smaller_is_better, experiment.document["hyperparameters"]["eps"]) == (
        [],
        False,
        1e-8,
    )
    text = browser.get(f"{experiment.url}fork/").context["form"]["config"].value().replace("'3'", "2")
    browser.post(f"{experiment.url}fork/", {"project": "vision", "config": text})
    assert Experiment.objects.get(forked_from=experiment).size == 2


def test_trials_sort_by_any_column_and_what_users_wrote_stays_text(cast, workers):
    space = {"<i>": {"type": "categorical", "vals": [10, "<script>", 9]}}
    key = create(cast.owner, "grid", space, name="<script>")
    workers.deliver()
    for trial, loss in zip(trials(cast.owner, key), (0.2, 0.1), strict=False):
        Inside(trial["id"]).log(1, **{"loss": loss, "<script>": 1})
        Inside(trial["id"]).save("<script>")
    workers.deliver()

    def order(query):
        return "".join(
            re.findall(r'id="trial-(\d)"', cast.viewer.browser.get(f"/experiments/{key}/?sort={query}").text)
        )

    assert [order(each) for each in ("", "-metric", "value-0", "-number", "nonsense")] == [
        "213",
        "123",
        "132",
        "321",
        "213",
    ]
    first = trials(cast.owner, key)[0]["id"]
    for path in (
        "experiments/",
        f"experiments/{key}/",
        f"experiments/{key}/compare/?trial=1&trial=x",
        f"workloads/{first}/results/",
    ):
        page = cast.viewer.browser.get(f"/{path}").text
        assert ("<script>" in page, "<i>" in page, "&lt;script&gt;" in page) == (False, False, True)
    assert cast.viewer.browser.get(f"/experiments/{key}/").text.count('<polyline class="reach"') == 4


@pytest.mark.parametrize(
    "path", ["/experiments/", "/experiments/{}/", "/api/v1/experiments/", "/api/v1/experiments/{}/trials/"]
)
def test_queries_do_not_grow_with_rows(cast, path):
    counts, headers = [], {"Authorization": f"Bearer {cast.owner.token}"}
    for size in 2, 2, 12:
        key = create(cast.owner, {"name": "random", "max_trials": size}, project="vision")
        reconcile_experiment(Experiment.objects.get(key=key).pk)
        with noted_queries() as queries:
            assert cast.owner.browser.get(path.format(key), headers=headers).status_code == 200
        counts.append(sum("tenants_installation" not in each for each in queries))
    assert counts[1] == counts[2]


@given(
    st.lists(st.tuples(st.integers(-(10**18), 10**18), st.floats(allow_nan=False, allow_infinity=False)), min_size=1),
    st.booleans(),
)
def test_any_finite_curve_can_be_drawn(points, is_log):
    chart = build_chart("any", [(Line("run"), Curve(sorted(points), []))], is_log=is_log)
    places = [float(each) for each in re.split("[ ,]", chart.lines[0].points)]
    assert all(math.isfinite(place) and -1 <= place <= 101 for place in places)
    assert len(chart.y_ticks) + len(chart.x_ticks) <= 20
