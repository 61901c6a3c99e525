"""Pools that remember what each branch has borrowed."""

import csv
import json
from collections import Counter

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from quotas.scheduler.borrowing import UsageSpan, decay_recent_borrowing, update_recent_borrowing
from tests.support.pools import Bench
from turnwell.cli import main

HOUR, DAY = 3600, 86400


def replay(tmp_path, jobs, half_life, guaranteed=0, gpus=8, nodes=2, options=()):
    """Each job is a team, a length, workers and GPUs, and all are there from the start."""
    quota = {"p": {"guaranteed": guaranteed}}
    site = {
        "pools": [{"name": "p", "nodes": nodes, "node": {"gpus": gpus}, "borrowing_half_life": half_life}],
        "departments": [{"name": "default", "quota": {"p": {"guaranteed": 2 * guaranteed}}}],
        "projects": [{"name": name, "quota": quota} for name in "ab"],
    }
    (tmp_path / "site.json").write_text(json.dumps(site))
    rows = (
        f"{team}{index},{team},0,{length},{workers},{each}" for index, (team, length, workers, each) in enumerate(jobs)
    )
    (tmp_path / "jobs.csv").write_text("\n".join(["id,project,submit_s,duration_s,workers,gpus", *rows]))
    files = [
        f"--{name}={tmp_path}/{name}.{kind}" for name, kind in (("site", "json"), ("jobs", "csv"), ("runs", "csv"))
    ]
    done = CliRunner().invoke(main, ["simulate", *files, *options])
    if options:
        return done
    assert done.exit_code == 0, done.output
    return list(csv.DictReader((tmp_path / "runs.csv").read_text().splitlines()))


def part_of_a(runs, days=30):
    """Of the GPU time in the first days, through which both have work waiting."""
    seconds = Counter()
    for run in runs:
        seconds[run["id"][0]] += max(0, min(float(run["end_s"]), days * DAY) - float(run["start_s"]))
    return seconds["a"] / seconds.total()


@pytest.mark.parametrize("guaranteed", [0, 4, 8])
@pytest.mark.parametrize(("of_a", "of_b"), [(6, 6), (12, 2)])
def test_two_equal_teams_with_whole_pool_jobs_take_turns(tmp_path, guaranteed, of_a, of_b):
    jobs = [(team, hours * HOUR, 2, 8) for team, hours in (("a", of_a), ("b", of_b)) for _ in range(35 * 24 // hours)]
    assert part_of_a(replay(tmp_path, jobs, 0, guaranteed)) == 1
    assert 0.45 <= part_of_a(replay(tmp_path, jobs, "3d", guaranteed)) <= 0.55


def test_jobs_that_outlast_the_half_life_are_stopped_for_the_others_turn_once_in_each(tmp_path):
    runs = replay(tmp_path, [(team, 40 * DAY, 2, 8) for team in "ab"], "1d")
    assert 0.45 <= part_of_a(runs) <= 0.55
    turns = [(float(run["end_s"]) - float(run["start_s"])) / DAY for run in runs if run["id"] == "b1"][1:-1]
    assert len(turns) > 30
    assert all(0.9 < turn < 1.1 for turn in turns)


@pytest.mark.parametrize("gpus", [1, 3, 4])
def test_an_odd_gpu_does_not_change_hands_at_every_pass(tmp_path, gpus):
    runs = replay(tmp_path, [(team, 20 * DAY, 1, 1) for team in "ab" for _ in range(gpus)], "1d", gpus=gpus, nodes=1)
    assert 0.45 <= part_of_a(runs, 20) <= 0.55
    assert sum(run["outcome"] == "preempted" and float(run["end_s"]) < 20 * DAY for run in runs) <= 25


def test_a_replay_that_might_never_end_is_refused(tmp_path):
    done = replay(tmp_path, [("a", DAY, 1, 1)], "1h", options=["--restart-cost=4000"])
    assert (done.exit_code, "less than twice the restart cost" in done.output) == (1, True)


@given(
    st.lists(
        st.tuples(st.integers(0, 4), st.integers(0, 16), st.sampled_from([0, 0.5, 1, 3]), st.floats(0, 16)),
        min_size=1,
        max_size=4,
    )
)
def test_borrowing_moves_only_the_surplus(teams):
    def shares(remembering):
        bench = Bench({f"t{n}": {"promised": team[0], "weight": team[2]} for n, team in enumerate(teams)})
        for number, (_, demand, _, recent) in enumerate(teams):
            bench.pool.branches[number].recent_borrowing = recent * remembering
            for _ in range(demand):
                bench.ask(f"t{number}", 1)
        return [bench.branch(f"t{number}").share for number in range(len(teams))]

    before, after = shares(False), shares(True)
    assert sum(after) == sum(before)
    assert all(min(own, demand) <= share <= demand for (own, demand, *_), share in zip(teams, after, strict=True))


def test_catching_up_from_what_ran_equals_having_watched():
    watched, told = (Bench({"lab": 4, "lab/a": 2, "lab/b": 2}, half_life=100) for _ in range(2))
    key = watched.running("a", 8, "n1")
    decay_recent_borrowing(watched.pool, 100)
    assert (watched.branch("a").recent_borrowing, watched.branch("lab").recent_borrowing) == (3, 2)
    watched.running("b", 3, "n2")
    decay_recent_borrowing(watched.pool, 50)
    watched.exit(key)
    decay_recent_borrowing(watched.pool, 70)
    update_recent_borrowing(
        told.pool, 0, 220, [UsageSpan(told.keys["a"], 8, -5, 150), UsageSpan(told.keys["b"], 3, 100, 220)]
    )
    for name in "lab", "a", "b":
        assert told.branch(name).recent_borrowing == pytest.approx(watched.branch(name).recent_borrowing)
