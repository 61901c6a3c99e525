"""The program that replays a what-if. It needs no database and no Django settings.

A replay computes for minutes. In a worker's thread it would hold the interpreter's lock against the scheduling
threads, so it has a process of its own, at a low priority.

Standard input has a `ReplayInput` as one line of JSON, and then the jobs file. Each line of output is a
`ReplayMessage`. Should the worker die, writing the next of those ends this process.
"""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import IO, Any, NotRequired, TypedDict

from portal.simulator.conclusion import ProjectOutcome, compare_projects, conclude_comparison
from portal.simulator.figures import WaitSummary, compute_figures, summary_of
from portal.simulator.jobs import JobRow, read_jobs
from portal.simulator.nodes import read_nodes
from portal.simulator.replay import DEFAULT_RESTART_COST, run_replay
from portal.simulator.site import SimulatedSite, build_site
from portal.sitefile.specs import parse_site
from turnwell.errors import Invalid

_NICENESS = 10
# The cause is not repeated, since it can name quotas that the reader may not see.
_NO_LONGER_FITS = "Quotas were changed while this waited, and its own change no longer fits them. Replay it again."


class ReplayInput(TypedDict):
    present: dict[str, Any]  # a site file
    nodes: str  # a nodes file, for the real nodes' labels. It is empty if no pool has a topology
    changes: dict[str, Any]  # a site file to lay over that
    branch: str  # the label of the department that the what-if is about, or empty for the site
    branch_projects: list[str]  # in lower case


class Answer(TypedDict):
    """`WhatIf.answer` holds this. The totals are those of the what-if's branch."""

    before: WaitSummary
    after: WaitSummary
    left_out: int  # how many of the branch's jobs the present site could not run
    conclusion: str
    projects: list[ProjectOutcome]
    is_approximate: NotRequired[bool]
    # Only those who see the whole site may read these two.
    site_conclusion: str
    other_projects: list[ProjectOutcome]


class ReplayMessage(TypedDict, total=False):
    done: float  # from 0 to 1
    answer: Answer
    error: str


Send = Callable[[ReplayMessage], None]


def replay_input(source: IO[bytes], send: Send) -> None:
    given: ReplayInput = json.loads(source.readline())
    jobs = read_jobs(source.read())
    try:
        present = parse_site(given["present"])
        nodes = read_nodes(given["nodes"].encode(), [pool.name for pool in present.pools]) if given["nodes"] else []
        changes = parse_site(given["changes"])
        sites = build_site([present], real_nodes=nodes), build_site([present, changes], real_nodes=nodes)
    except Invalid:
        send({"error": _NO_LONGER_FITS})
        return
    send({"answer": _compare(sites, jobs, given, send)})


def _compare(sites: tuple[SimulatedSite, SimulatedSite], jobs: list[JobRow], given: ReplayInput, send: Send) -> Answer:
    branch = given["branch"]
    branch_projects = set(given["branch_projects"])
    half_lives = [pool.rules.half_life for pool in sites[0].pools.values() if pool.rules.half_life]
    restart_cost = min([DEFAULT_RESTART_COST, *(half_life / 2 for half_life in half_lives)])  # as `run_replay` needs
    of_site = []
    of_branch = []
    for number, site in enumerate(sites):

        def report_progress(done_jobs: int, done_sites: int = number) -> None:
            send({"done": (done_sites + done_jobs / max(len(jobs), 1)) / len(sites)})

        replay = run_replay(site, jobs, restart_cost, report_progress)
        of_site.append(compute_figures(replay))
        of_branch.append(compute_figures(replay, branch_projects))
    before, after = of_branch
    outcomes = compare_projects(of_site[0], of_site[1])
    return Answer(
        before=summary_of(before),
        after=summary_of(after),
        left_out=len(before["left_out"]),
        conclusion=conclude_comparison(before, after, f"In {branch}" if branch else "With this change"),
        projects=[outcome for outcome in outcomes if outcome["name"].lower() in branch_projects],
        is_approximate=any(figures.get("is_approximate") for figures in of_site),
        site_conclusion=conclude_comparison(of_site[0], of_site[1], "In the whole site") if branch else "",
        other_projects=[outcome for outcome in outcomes if outcome["name"].lower() not in branch_projects],
    )


if __name__ == "__main__":
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    os.nice(_NICENESS)
    replay_input(sys.stdin.buffer, lambda message: print(json.dumps(message), flush=True))
