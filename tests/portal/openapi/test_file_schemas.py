from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from portal.openapi.files import file_schema
from portal.sitefile.specs import parse_site
from tests.support.cast import SITE, Caller
from turnwell.documents import read_document
from turnwell.errors import Invalid
from turnwell.experiments.config import ExperimentConfig
from workloads.specs.workloads import WorkloadSpec

EXAMPLES = Path(__file__).parents[3] / "examples"
READERS = {"site": parse_site, "workload": WorkloadSpec.parse, "experiment": ExperimentConfig.parse}
SEARCH = "entrypoint: run\nsearcher: {name: single, metric: loss}\n"


def faults(kind, text):
    """An editor reads numbers as numbers."""
    document = read_document(text.encode(), typed=True)
    return [error.message for error in Draft202012Validator(file_schema(kind)).iter_errors(document)]


def is_accepted(kind, text):
    try:
        return bool(READERS[kind](read_document(text.encode(), typed=kind == "experiment")))
    except Invalid:
        return False


@pytest.mark.parametrize("kind", READERS)
def test_a_schema_is_served_to_anybody_and_describes_every_field(cast, kind):
    Draft202012Validator.check_schema(schema := Caller("").get(f"schemas/{kind}.json"))
    entries = {kind: schema, **schema["$defs"]}
    bare = [
        f"{name}.{field}"
        for name, entry in entries.items()
        for field, shape in entry.get("properties", {}).items()
        if not shape.get("description")
    ]
    assert bare == [], "give these fields a description"


def test_every_example_is_valid_as_its_own_kind_alone():
    files = {path.name: path.read_text() for path in EXAMPLES.glob("*.yaml")} | {"site of the tests": SITE}
    assert len(files) > 6
    for name, text in files.items():
        own = "site" if name.startswith("site") else "experiment" if "searcher:" in text else "workload"
        assert faults(own, text) == [], name
        assert [kind for kind in READERS if not faults(kind, text)] == [own], name


def test_determineds_files_are_valid_where_turnwell_accepts_them(shared_data):
    files = {path.name: path.read_text() for path in Path(shared_data, "determined").glob("*.yaml")}
    accepted = [name for name, text in files.items() if is_accepted("experiment", text)]
    assert len(accepted) > 25
    assert {name: found for name in accepted if (found := faults("experiment", files[name]))} == {}
    assert [name for name in files.keys() - accepted if not faults("experiment", files[name])] == []


@pytest.mark.parametrize(
    ("kind", "right", "wrong"),
    [
        ("site", "pools: [{name: a, node: {cpu: 0.5, memory: 1Gi}}]", "pools: [{name: a, node: {memory: 16}}]"),
        ("site", "pools: [{name: a, idle_timeout: 0}]", "pools: [{name: a, hold_after: 30}]"),
        ("site", "pools: [{name: a, selector: {a/b: 1.10}}]", "pools: [{name: a, selector: {a b: c}}]"),
        ("site", "projects: [{name: 2027, quota: {a: null}}]", "projects: [{title: No name}]"),
        ("site", "projects: [{name: a, budget: {warn_at: 80%}}]", "projects: [{name: a, budget: {period: decade}}]"),
        ("site", "roles: [{name: a, permissions: [approve]}]", "roles: [{name: a, permissions: [manage_site]}]"),
        ("site", "pools:", "pols: []"),
        ("workload", "{project: a, env: {A: 1.10, B: no}}", "{project: a, env: [A=1]}"),
        ("workload", "{project: a, data: [a:/b:ro, {source: c}]}", "{project: a, data: [{path: /b}]}"),
        ("workload", "{project: a, priority: high}", "{project: a, priority: urgent}"),
        ("workload", "project: a", "name: a"),
        (
            "experiment",
            SEARCH + "bind_mounts: []\nresources: {shm_size: 1}",
            SEARCH + "resources: {slots_per_trial: a}",
        ),
        ("experiment", SEARCH.replace("single", "tpe, max_trials: 2"), SEARCH.replace("single", "tpe")),
        ("experiment", SEARCH.replace("single", "single, max_length: {epochs: 2}"), SEARCH.replace("single", "best")),
        (
            "experiment",
            SEARCH + "hyperparameters: {a: {b: {type: int, minval: 1, maxval: 2, note: c}}, d: [1]}",
            SEARCH + "hyperparameters: {a: {b: {type: log, minval: 1, maxval: 2}}}",
        ),
        ("experiment", SEARCH + "environment: {image: {gpu: a}}", SEARCH + "environment: {image: {tpu: a}}"),
        ("experiment", SEARCH + "min_validation_period: 5", SEARCH + "min_validation_period: {hours: 5}"),
    ],
)
def test_a_schema_agrees_with_turnwell(kind, right, wrong):
    assert (is_accepted(kind, right), faults(kind, right)) == (True, [])
    assert (is_accepted(kind, wrong), bool(faults(kind, wrong))) == (False, True)


def test_an_experiment_has_only_those_fields_of_a_workload_that_a_trial_can():
    assert faults("experiment", SEARCH + "turnwell: {priority: low, data: [a], resources: {cpu: 1}}") == []
    assert faults("experiment", SEARCH + "turnwell: {workers: 2}") != []
