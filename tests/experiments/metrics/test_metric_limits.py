"""A metric is recorded, or else named on its workload's timeline."""

import json

import pytest

from experiments.metrics import points
from experiments.metrics.metrics_file import parse_metric_lines
from experiments.services import metric_notes, runs
from experiments.specs.metrics import MetricLines
from tests.support.experiments import Inside, create, trials


@pytest.fixture
def inside(cast, workers):
    key = cast.owner.submit()
    workers.schedule()
    return Inside(key)


def append(inside, *lines, first_line=1):
    text = "\n".join(line if isinstance(line, str) else json.dumps(line) for line in lines)
    inside.agent("POST", "metrics/", {"text": text, "first_line": first_line, "timestamp": 1})


def by_file(inside, step, **values):
    append(inside, {"step": step, **values})


def last_values(cast, key):
    return {row["name"]: row["value"] for row in cast.owner.get(f"workloads/{key}/metrics/?limit=1000")["results"]}


def notes(cast, key):
    events = cast.owner.get(f"workloads/{key}/events/?limit=1000")["results"]
    return [event["message"] for event in reversed(events) if event["kind"].startswith("metric-")]


def test_nested_values_are_read_under_dotted_names(cast, inside):
    append(inside, {"step": 3, "loss": 1, "val": {"acc": 0.9, "top": {"5": 0.99}, "step": 7}})
    assert last_values(cast, inside.key) == {"loss": 1, "val.acc": 0.9, "val.top.5": 0.99, "val.step": 7}
    assert cast.owner.get(f"workloads/{inside.key}/curve/?metric=val.acc")["points"] == [[3, 0.9]]
    assert notes(cast, inside.key) == []


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ('"acc": "0.9"', "'acc' in its metrics file was not read: it is text"),
        ('"val": {"acc": [0.1, 0.2]}', "'val.acc' in its metrics file was not read: it is a list"),
        ('"acc": null', "it is null"),
        ('"acc": 1' + "0" * 400, "the number is too large"),
        (f'"{"x" * 251}": 1', "1 to 250 characters"),
        ('"": 1', "1 to 250 characters"),
        ('"a\\u0000": 1', "1 to 250 characters"),
        ('"\\ud800": 1', "1 to 250 characters"),
        ('"val.acc": 1, "val": {"acc": 2}', "has 'val.acc' twice"),
    ],
    ids=["text", "list", "null", "huge", "long name", "no name", "NUL", "surrogate", "twice"],
)
def test_a_value_that_is_not_read_is_named_once_and_costs_no_other(cast, inside, field, said):
    for step in 1, 2:
        append(inside, f'{{"step": {step}, {field}, "loss": {step}}}', first_line=step)
    assert cast.owner.get(f"workloads/{inside.key}/curve/?metric=loss")["points"] == [[1, 1], [2, 2]]
    [note] = notes(cast, inside.key)
    assert said in note


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("loss=2", "it is not like"),
        ("[1, 2]", "it is not like"),
        ('{"step": 1}', "it is not like"),
        ('{"a":' * 5000, "it is not like"),
        ('{"step": 1.5, "loss": 2}', "its step is not a whole number"),
        ('{"step": Infinity, "loss": 2}', "its step is not a whole number"),
        ('{"step": 1, "Step": 2, "loss": 2}', "it has more than one step"),
    ],
    ids=["no JSON", "list", "only a step", "deep", "fraction", "infinite", "two steps"],
)
def test_lines_that_are_not_read_are_counted_and_the_first_is_named(line, said):
    batch, unread = parse_metric_lines(MetricLines(text=f'{line}\n{{"loss": 1}}\n{line}', first_line=10, timestamp=0))
    assert batch == {"loss": [(11, 0, 1.0)]}
    [note] = unread.lines
    assert note.startswith("Line 10 ")
    assert said in note
    assert "first of 2 lines" in note


def test_a_repeated_mistake_does_not_flood_the_timeline_or_hide_another(cast, inside, monkeypatch):
    monkeypatch.setattr(metric_notes, "MAX_NOTES", 2)
    for number in range(1, 6):
        append(inside, "loss=2", first_line=number)
    append(inside, {"phase": "warm-up"})
    beginnings = ["Line 1 of", "Line 2 of", "More line", "A value o"]
    assert [note[:9] for note in notes(cast, inside.key)] == beginnings


@pytest.mark.parametrize("log", [by_file, Inside.log], ids=["metrics file", "MLflow"])
def test_a_name_beyond_the_limit_is_named_and_known_metrics_go_on(cast, inside, monkeypatch, log):
    monkeypatch.setattr(points, "MAX_SERIES", 2)
    log(inside, 1, loss=1)
    log(inside, 2, fits=2, surplus=2, loss=2)
    log(inside, 3, surplus=3)
    log(inside, 4, surplus=4, loss=4)
    assert last_values(cast, inside.key) == {"loss": 4, "fits": 2}
    assert cast.owner.get(f"workloads/{inside.key}/curve/?metric=loss")["points"] == [[1, 1], [2, 2], [4, 4]]
    [note] = notes(cast, inside.key)
    assert note.startswith("Not recorded: 'surplus'.")


def test_the_metric_of_a_search_is_recorded_however_many_names_came_first(cast, workers, monkeypatch):
    monkeypatch.setattr(points, "MAX_SERIES", 1)
    key = create(cast.owner)
    workers.schedule()
    trial = Inside(trials(cast.owner, key)[0]["id"])
    trial.log(1, first=1, second=1)
    trial.log(2, loss=0.5)
    assert last_values(cast, trial.key) == {"first": 1, "loss": 0.5}


def test_too_many_parameters_cost_no_metric_of_their_batch(cast, inside, monkeypatch):
    monkeypatch.setattr(runs, "MAX_LABELS", 0)
    batch = {"params": [{"key": "lr", "value": "1"}], "metrics": [{"key": "loss", "value": 1}]}
    inside.mlflow("POST", "runs/log-batch", 400, **batch)
    assert last_values(cast, inside.key) == {"loss": 1}
