import codecs
import csv
import json
import subprocess
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.experiments import RANGE, config
from tests.support.portals import ROOT
from turnwell.cli import main
from turnwell.documents import read_document
from turnwell.errors import Invalid
from turnwell.experiments import brackets
from turnwell.experiments.config import ExperimentConfig, apply_changes
from turnwell.experiments.entrypoints import Entrypoint


def preview(*arguments, **fields):
    return ExperimentConfig.parse(config(*arguments, **fields)).preview()


def test_every_public_file_previews_as_its_index_says(shared_data):
    folder = Path(shared_data, "determined")
    rows = list(csv.DictReader((folder / "INDEX.tsv").open(), delimiter="\t"))
    assert len(rows) == 30
    for row in rows:
        done = CliRunner().invoke(main, ["experiment", "preview", str(folder / row["file"]), "--json"])
        if not row["trials"]:
            assert (done.exit_code, "Use adaptive_asha" in done.stderr) == (1, True), row["file"]
            continue
        found = json.loads(done.stdout)
        expected = row["searcher"], int(row["trials"]), int(row["slots_per_trial"]), row["resource_pool"] or None
        assert (found["searcher"], found["trials"], found["slots_per_trial"], found["pool"]) == expected
        assert len(found.get("hyperparameters", [])) == found["trials"] * (row["searcher"] == "grid")
        parsed = ExperimentConfig.parse(read_document((folder / row["file"]).read_bytes(), typed=True))
        assert parsed.entrypoint.is_trial_class == (row["entrypoint_form"] == "trial_class")


def test_every_worked_case_of_determineds_comes_out_the_same(shared_data):
    cases = [json.loads(line) for line in Path(shared_data, "search_cases.jsonl").read_text().splitlines()]
    assert len(cases) == 10
    for case in cases:
        for row in case.get("rows", [case]):
            expected = row["expected"]
            searcher = {"name": "adaptive_asha", **row.get("searcher", {})}
            match case["kind"]:
                case "grid":
                    found = preview("grid", row["hyperparameters"])["hyperparameters"]
                case "asha_rungs":
                    found = brackets.rung_lengths(row["num_rungs"], row["max_time"], row["divisor"])
                case "asha_bracket_trials":
                    found = brackets.trials_per_bracket(row["max_trials"], row["divisor"], row["bracket_rungs"])
                case "asha_brackets":
                    found = [
                        {"num_rungs": len(each.rungs), "max_trials": each.trials, "max_concurrent_trials": each.at_once}
                        for each in ExperimentConfig.parse(config(searcher)).method.brackets
                    ]
                case _:
                    shown = preview(searcher)
                    found = {
                        "bracket_rung_lengths": [each["rungs"] for each in shown["brackets"]],
                        "bracket_trials": [each["trials"] for each in shown["brackets"]],
                        "trials_ending_at": shown["trials_ending_at"],
                    }
            assert found == expected, case["id"]


def test_scalars_are_read_by_yaml_1_2_and_keys_stay_text():
    text = b"1: [1e-5, .5, 010, 0x10, 1_000, no, True, '7', 1.10, 2024-01-01, ~, !!float 3.5, !!str 4]"
    assert read_document(text, typed=True) == {
        "1": [1e-5, 0.5, 10, 16, 1000, "no", True, "7", 1.1, "2024-01-01", None, 3.5, "4"]
    }


@pytest.mark.parametrize(
    "resave",
    [
        lambda data: codecs.BOM_UTF8 + data.replace(b"\n", b"\r\n"),
        lambda data: data.decode().encode("utf-16"),
        lambda data: b"---\n\n" + data.replace(b"\n", b"  \n\n").rstrip(),
        lambda data: data.replace(b"searcher:", b"Searcher:").replace(b"adaptive_asha", b"Adaptive_ASHA"),
        lambda data: data.replace(b"type: log", b"Type: LOG").replace(b"max_trials: 24", b'MAX_TRIALS: "24"'),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(resave):
    data = (ROOT / "examples" / "tune.yaml").read_bytes()
    clean, other = (ExperimentConfig.parse(read_document(each, typed=True)) for each in (data, resave(data)))
    assert (other.space, other.method, other.warnings) == (clean.space, clean.method, [])


def test_halves_round_away_from_zero_and_lists_and_empty_groups_are_constants():
    space = {"a": {"type": "int", "minval": -5, "maxval": 5, "count": 5}, "b": [1, 2], "c": {}}
    assert preview("grid", space)["hyperparameters"] == [{"a": a, "b": [1, 2], "c": {}} for a in (-5, -3, 0, 3, 5)]


WIDE = {name: {"type": "double", "minval": 0, "maxval": 1, "count": 10**6} for name in "abcdefgh"}


@pytest.mark.parametrize(
    ("searcher", "space", "said"),
    [
        ("single", {"x": {"type": "double", "minval": 1, "maxval": 1}}, "x.minval: 1 is not below maxval"),
        ("single", {"g": {"x": {"type": "int", "minval": 0.5, "maxval": 3}}}, "g.x: The ends of an int range"),
        ("single", {"x": {"type": "log", "minval": -3, "maxval": 1}}, "x.base: A log hyperparameter needs this"),
        ("single", {"x": {"type": "log", "base": 10, "minval": 1, "maxval": 999}}, "are exponents"),
        ("single", {"x": {"type": "uniform"}}, "Choose from: const, categorical"),
        ("single", {"x": {"type": "categorical", "vals": []}}, "x.vals: This must not be empty"),
        ("single", {"x": float("nan")}, "hyperparameters.x: JSON has no infinity"),
        ("single", {"x": "\0"}, "hyperparameters.x: This holds a NUL"),
        ("grid", RANGE, "hyperparameters.x.count: A grid needs"),
        ("grid", WIDE, "the limit is 20,000"),
        ("random", RANGE, "searcher.max_trials: The searcher random needs this"),
        ({"name": "adaptive_asha", "max_trials": 4}, RANGE, "searcher.max_time"),
        ({"name": "adaptive_asha", "max_trials": 4, "max_time": 4, "divisor": 1}, RANGE, "searcher.divisor"),
        ({"name": "single", "max_length": {"weeks": 1}}, RANGE, "one of batches, records and epochs"),
        ("annealing", RANGE, "Choose from: single, random, grid"),
    ],
)
def test_what_makes_no_sense_is_refused_by_name(searcher, space, said):
    with pytest.raises(Invalid) as refusal:
        preview(searcher, space)
    assert said in refusal.value.detail


def test_every_key_that_is_not_acted_on_is_named():
    warnings = preview(
        {"name": "single", "max_trials": 3, "smaler_is_better": False},
        {"x": {"type": "log", "base": 10, "minval": 1e-5, "maxval": 0.1, "cuont": 2}},
        bind_mounts=[{"host_path": "/"}],
        environment={"pod_spec": {"spec": {"hostNetwork": True}}, "image": {"cpu": "x"}},
        resources={"priority": 1, "max_slots": 1},
        checkpoint_policy="all",
    )["warnings"]
    named = [
        "bind_mounts",
        "checkpoint_policy",
        "environment.image",
        "environment.pod_spec",
        "hyperparameters.x",
        "hyperparameters.x.cuont",
    ]
    named += ["resources.priority", "searcher.max_trials", "searcher.smaler_is_better"]
    assert sorted(warning.split()[0] for warning in warnings) == named
    assert "Did you mean 'smaller_is_better'?" in " ".join(warnings)


@settings(max_examples=30)
@given(st.text(st.sampled_from("a '\"$`\\;{}*\n"), max_size=8))
def test_a_value_stays_one_word_whatever_quotes_are_around_its_place(value):
    argv = Entrypoint("""printf '%s|' {{g.v}} "<{{g.v}}>" '<{{ g.v }}>' \\"{{n}}""").argv(
        {"g": {"v": value}, "n": 1e-5}
    )
    assert subprocess.run(argv, capture_output=True, text=True).stdout == f'{value}|<{value}>|<{value}>|"1e-05|'


@pytest.mark.parametrize("name", ["y", "x.momentum"])
def test_a_placeholder_must_have_a_value_in_every_trial(name):
    space = {"x": {"type": "categorical", "vals": [{"name": "a", "momentum": 1}] * 9 + [{"name": "b"}]}}
    assert preview("grid", space, entrypoint="train {{x.name}}")["trials"] == 10
    with pytest.raises(Invalid, match="is not a value of every trial"):
        preview("grid", space, entrypoint=f"train {{{{{name}}}}}")


def test_a_change_keeps_its_neighbours_and_replaces_a_length_or_a_range_whole():
    before = config({"name": "single", "max_length": {"epochs": 1}}, {"epochs": 1, "y": 2, **RANGE})
    space = {"epochs": 5, "y": None, "x": {"type": "const", "val": 1}}
    after = apply_changes(before, {"hyperparameters": space, "Searcher": {"max_length": {"batches": 9}}})
    assert after == config({"name": "single", "max_length": {"batches": 9}}, {"epochs": 5, "x": space["x"]})
    assert apply_changes(before, {"hyperparameters": {"epochs": 3}})["hyperparameters"]["y"] == 2


_SCALARS = (
    st.none() | st.booleans() | st.integers(-2, 5) | st.floats() | st.sampled_from(["", "x", "int", "grid", "pbt"])
)
_KEYS = "type minval maxval count base vals val name metric max_trials max_length batches image gpu divisor max_time x"
_ANYTHING = st.recursive(
    _SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner),
    max_leaves=8,
)


@given(st.sampled_from(["hyperparameters", "searcher", "environment", "entrypoint", "resources", "labels"]), _ANYTHING)
def test_anything_is_either_previewed_or_refused(field, value):
    try:
        found = ExperimentConfig.parse(config() | {field: value}).preview()
    except Invalid as refusal:
        found = refusal.errors
    assert json.dumps(found, allow_nan=False) != "{}"
