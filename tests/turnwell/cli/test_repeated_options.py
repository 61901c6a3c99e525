"""What is given twice on a command line all counts, or is refused."""

import click
import pytest
from click.testing import CliRunner

from turnwell.cli import main
from turnwell.cli.fields import apply_workload_changes
from turnwell.experiments.config import ExperimentConfig


@pytest.fixture(autouse=True)
def no_login(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("TURNWELL_URL", raising=False)
    (tmp_path / "a").write_text("{}")


def commands_below(group, path=()):
    yield path, group
    for name, command in getattr(group, "commands", {}).items():
        yield from commands_below(command, (*path, name))


def test_every_option_that_takes_one_value_is_refused_twice():
    checked = 0
    for path, command in commands_below(main):
        for option in command.params:
            if isinstance(option, click.Option) and not (option.is_flag or option.multiple):
                with pytest.raises(click.UsageError, match=f"{max(option.opts, key=len)} is given 2 times"):
                    command.make_context(" ".join(path), [option.opts[0], "a", option.opts[-1], "b"])
                checked += 1
    assert checked > 300


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("run -f README.md --file=README.md", "--file is given 2 times"),
        ("role grant researcher --email a@test.example --email b@test.example", "--email is given 2 times"),
        ("role revoke researcher --email a@test.example --service-account b", "not both"),
        ("--profile a list --profile b", "--profile is given twice"),
        ("data set x --read-only --writable", "--read-only or --writable"),
        ("data set x --label a=1 --label a=2", "a is given twice"),
        ("api GET workloads/?state=queued state=failed", "state is given twice"),
        ("preset set x gpus=1 GPUS=2", "gpus is set twice"),
        ("experiment preview a --set searcher.name=grid --set searcher={}", "searcher is set twice"),
        ("submit --set data=a --set data=b", "as a list"),
        ("submit --template a --set template=b", "template is set twice"),
        ("run -e A=1 -e A=2 true", "env.A is set twice"),
        ("run --gpus 1 --set resources.gpus=2 true", "resources.gpus is set twice"),
        ("run --data a --set data=b true", "--set data would replace"),
        ("run --set script=false true", "--set script would replace"),
    ],
)
def test_what_would_silently_replace_an_earlier_value_is_refused(line, said):
    done = CliRunner().invoke(main, line.split())
    assert (done.exit_code, said in done.output) == (2, True), done.output


def test_a_setting_replaces_what_the_file_has_in_its_place():
    file = {"Image": "a", "script": "b", "resources": {"gpus": 8, "cpu": 90}, "env": {"image": "x"}}
    changes = ["environment=e", "command=c", "resources.cpu=2", "resources.preset=small", "env.environment=y"]
    assert apply_workload_changes(file, changes) == {
        "environment": "e",
        "command": "c",
        "resources": {"preset": "small", "cpu": "2"},
        "env": {"image": "x", "environment": "y"},
    }


@pytest.mark.parametrize(
    ("searcher", "value", "named"),
    [
        ("grid", [0.1, 0.01], "hyperparameters.lr is a list"),
        ("random", {"inner": [0.1, 0.01]}, "hyperparameters.lr.inner is a list"),
        ("grid", {"type": "const", "val": [0.1, 0.01]}, None),
        ("grid", {"type": "categorical", "vals": [[1, 2], [3]]}, None),
        ("single", [0.1, 0.01], None),
    ],
)
def test_a_plain_list_in_a_search_is_named_as_a_constant(searcher, value, named):
    search = {"name": searcher, "metric": "loss"} | ({"max_trials": 2} if searcher == "random" else {})
    document = {"entrypoint": "run", "searcher": search, "hyperparameters": {"lr": value}}
    assert [warning.partition(",")[0] for warning in ExperimentConfig.parse(document).warnings] == (
        [named] if named else []
    )
