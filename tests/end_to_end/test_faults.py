"""A production portal whose parts die, against the real control plane. What ran is taken from the kubelets' own record.

TURNWELL_TEST_WORKLOADS=2000 is the full run, TURNWELL_TEST_SEED another one, and TURNWELL_TEST_OUTAGE=600 waits out
the ten minutes.
"""

import os
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import datetime
from itertools import pairwise
from math import inf
from random import Random

import httpx
import pytest

from tests.support.cable import DEAF, REFUSED, SILENT, Cable
from tests.support.cluster import IMAGE
from tests.support.kubelets import Kubelets
from tests.support.own_postgres import OwnPostgres
from tests.support.portals import Production
from tests.support.waiting import eventually, free_port

pytestmark = [pytest.mark.exhaustive, pytest.mark.postgres, pytest.mark.cluster]

WORKLOADS = int(os.environ.get("TURNWELL_TEST_WORKLOADS", 100))
SEED = os.environ.get("TURNWELL_TEST_SEED", "1")
OUTAGE = float(os.environ.get("TURNWELL_TEST_OUTAGE", 0))

NODES, PER_SECOND = 6, 2.5
DEPARTMENTS = {"north": ("a", "b"), "south": ("c", "d")}
PROJECT, DEPARTMENT = {"guaranteed": 12, "limit": 36}, {"guaranteed": 24, "limit": 44}


class Site:
    def __init__(self, endings, folder, cluster, pretend, kubeconfig):
        self.cluster = cluster
        self.postgres = endings.enter_context(OwnPostgres())
        self.cable = endings.enter_context(Cable(kubeconfig, folder))
        self.portal = portal = Production(folder, self.postgres.url, self.cable.kubeconfig)
        self.replicas, self.revived, self.reviving = [], Counter(), threading.Lock()
        endings.enter_context(portal)
        endings.callback(self.kill_all)
        self.admin = portal.start().admin
        self.replicas += portal.processes.items()
        self.installation = portal.installation()
        endings.callback(cluster.clear, self.installation)
        self.kubelets = endings.enter_context(Kubelets(pretend, self.installation, NODES))
        self.admin.apply(
            pools=[{"name": "h100", "selector": pretend.selector, "retry_backoff": 0, "set_aside_after": 0}],
            departments=[{"name": name, "quota": {"h100": DEPARTMENT}} for name in DEPARTMENTS],
            projects=[
                {"name": name, "department": department, "quota": {"h100": PROJECT}}
                for department, names in DEPARTMENTS.items()
                for name in names
            ],
        )
        eventually(lambda: self.admin.get("usage/")["results"][0]["capacity"] == 8 * NODES)

    def spawn(self, name):
        where = ("--port", self.portal.port) if name == "serve" else ()
        self.replicas.append((name, self.portal.spawn(name, *where, "--monitor-port", free_port())))

    def revive(self):
        """As Kubernetes would. A process may end by itself only when it finds no database as it starts."""
        with self.reviving:
            for name, process in list(self.replicas):
                if process.poll() is not None:
                    self.revived[name] += 1
                    output = self.portal.output(name)
                    if output.count("Error: The database cannot be") < self.revived[name]:
                        raise RuntimeError(f"{name} has died by itself: {output}")
                    self.replicas.remove((name, process))
                    self.spawn(name)

    def kill(self, name, random=None):
        """One of its replicas, or without `random` all."""
        with self.reviving:
            own = [each for each in self.replicas if each[0] == name]
            for replica in [random.choice(own)] if random else own:
                self.replicas.remove(replica)
                replica[1].kill()
                replica[1].wait()

    def kill_all(self):
        for name in self.portal.processes:
            self.kill(name)

    def insist(self, method, path, body=None, key=None):
        """As a client does that tries again until it has an answer."""

        def ask():
            self.revive()
            with suppress(httpx.TransportError):
                reply = self.admin.call(method, path, body, {"Idempotency-Key": key} if key else None)
                if reply.status_code != 503:
                    return [reply]
            return None

        return eventually(ask, 300, every=0.5)[0]

    def workloads(self):
        rows, path = [], "workloads/?limit=200"
        while path:
            page = self.insist("GET", path).json()
            rows, path = rows + page["results"], page["next"]
        return {row["id"]: row for row in rows}

    def leftovers(self):
        paths = "/apis/batch/v1/jobs", "/api/v1/pods", "/api/v1/secrets", "/api/v1/services"
        own = f"turnwell/installation={self.installation}"
        return [each["metadata"]["name"] for path in paths for each in self.cluster.api.items(path, labelSelector=own)]


@pytest.fixture
def site(tmp_path, cluster, pretend, portal_kubeconfig):
    with ExitStack() as endings:
        yield Site(endings, tmp_path, cluster, pretend, portal_kubeconfig)


def request(project, gpus, seconds, exit_code=0, **more):
    env = {"RUNS_FOR": str(seconds), "EXITS_WITH": str(exit_code)}
    return {"project": project, "image": IMAGE, "env": env, "resources": {"gpus": gpus}, **more}


def wait_for_runs(site, keys, is_so):
    def look():
        site.revive()
        return is_so([run for key in keys for run in site.kubelets.runs_of(key)])

    eventually(look, 300, every=0.2)


def are_live(count):
    return lambda runs: sum(run.ended == inf for run in runs) == count


def fragment(site, submit):
    """Leaves guaranteed work on every node, and then asks for whole nodes, so that some of that work is moved.

    Random requests may never come to that either, since there are nearly always borrowers to stop instead.
    """

    def finish(keys, leaving):
        site.kubelets.finished.update(keys)
        eventually(lambda: site.insist("GET", "usage/").json()["results"][0]["used"] == leaving, 300, every=0.5)

    small, fillers = [], []
    for number in range(NODES):  # Each filler leaves its node no room for the next small job.
        small.append(submit(request("a", 1, 9999, name=f"small{number}")))
        wait_for_runs(site, small, are_live(len(small)))
        fillers.append(submit(request("bc"[number % 2], 7, 9999, name=f"filler{number}")))
        wait_for_runs(site, fillers, are_live(len(fillers)))
    finish(fillers, leaving=NODES)
    whole = [submit(request(project, 8, 9999, name=f"whole-{project}")) for project in "bcd"]
    wait_for_runs(site, small + whole, are_live(len(small + whole)))
    finish(small + whole, leaving=0)


def contest(site, submit):
    """One department asks for more than its limits and borrows, and the other takes its share back and does the same.

    Random requests may never come to that: on a slow machine every project has a backlog, and so nobody borrows.
    """

    def rush(first, second):
        projects = [first] * 5 + [second] * 2
        return [submit(request(project, 8, 9999, name=f"{project}{n}")) for n, project in enumerate(projects)]

    def is_at_its_limit(runs):
        return sum(run.gpus for run in runs if run.ended == inf) + 8 > DEPARTMENT["limit"]

    wait_for_runs(site, north := rush(*DEPARTMENTS["north"]), is_at_its_limit)
    south = rush(*DEPARTMENTS["south"])
    wait_for_runs(site, north, lambda runs: any(run.was_stopped for run in runs))
    site.kubelets.finished.update(north)
    wait_for_runs(site, south, is_at_its_limit)
    site.kubelets.finished.update(south)


def requests(random, count):
    """One project after another has a rush, in which it borrows what the next one then wants back."""
    projects = [name for names in DEPARTMENTS.values() for name in names]
    for number in range(count):
        project = projects[number // 25 % 4] if random.random() < 0.7 else random.choice(projects)
        more = random.choices(
            [{}, {"workers": 2}, {"priority": "high"}, {"preemptible": False}, {"exit_code": 3, "max_restarts": 1}],
            [14, 2, 2, 1, 1],
        )[0]
        gpus = random.choice([1, 1, 2, 2, 4, 4, 8])
        yield request(project, gpus, random.uniform(1, 6), name=f"w{number}", **more), random.random() < 0.04


def wreak(site, random, enough):
    """Every kind of fault once, in some order, and so on until there have been `enough`."""

    def kill(name):
        site.kill(name, random)
        site.spawn(name)

    def cut(fault):
        site.cable.cut(fault)
        time.sleep(random.uniform(1, 8))
        site.cable.mend()

    faults = [
        *((kill, name) for name in site.portal.processes),
        *((cut, fault) for fault in (REFUSED, SILENT, DEAF)),
        *((site.postgres.restart, mode) for mode in ("fast", "immediate")),
        (site.portal.redis.empty,),
        (site.portal.redis.restart,),
    ]
    done = Counter()
    while not (done and enough.is_set()):
        for act, *arguments in random.sample(faults, len(faults)):
            time.sleep(random.uniform(0.5, 2 if not done or WORKLOADS < 500 else 12))
            act(*arguments)
            done[" ".join([act.__qualname__.rpartition(">.")[2], *arguments])] += 1
    return done


def peak(spans):
    """The most GPUs at any one time, of (from, until, GPUs)."""
    level = most = 0
    for _, change in sorted(step for began, ended, gpus in spans for step in ((began, gpus), (ended, -gpus))):
        most = max(most, level := level + change)
    return most


def seconds(moment):
    return datetime.fromisoformat(moment).timestamp()


def test_nothing_is_lost_doubled_or_left_over_while_parts_die(site):
    for name in site.portal.processes.keys() - {"serve"}:
        site.spawn(name)
    accepted, cancelled, sent, began = [], set(), threading.Event(), time.monotonic()

    def submit(body):
        reply = site.insist("POST", "workloads/", body, key=body["name"])
        assert reply.status_code == 201, reply.text
        accepted.append((reply.json()["id"], body))
        return reply.json()["id"]

    def send(number, asked):
        body, is_cancelled = asked
        time.sleep(max(0, opened + number / PER_SECOND - time.monotonic()))
        key = submit(body)
        if is_cancelled:
            cancelled.add(key)
            time.sleep(number % 3)
            assert site.insist("POST", f"workloads/{key}/cancel/").status_code in (200, 409)

    with ThreadPoolExecutor(9) as threads:
        havoc = threads.submit(wreak, site, Random(SEED), sent)
        try:
            fragment(site, submit)
            contest(site, submit)
            opened, left = time.monotonic(), WORKLOADS - len(accepted)
            list(threads.map(send, range(left), requests(Random(SEED), left)))
        finally:
            sent.set()
        faults = havoc.result()

    def has_all_ended():
        assert site.insist("GET", "workloads/?state=unfinished&limit=3").json()["results"] == []
        assert site.leftovers() == []
        return True

    eventually(has_all_ended, 300 + WORKLOADS, every=2)
    workloads, runs = site.workloads(), list(site.kubelets.runs.values())
    attempts = {f"{key}-{each['number']}": each for key, row in workloads.items() for each in row["attempts"]}
    outcomes = Counter("moved" if each["moved_to"] else each["outcome"] for each in attempts.values())
    print(f"{time.monotonic() - began:.0f} s; {len(runs)} pods; attempts: {dict(outcomes)}; faults: {dict(faults)}")

    # No accepted request is lost, and each has come to the end that its program chose.
    assert sorted(workloads) == sorted(key for key, _ in accepted)
    assert len(workloads) == WORKLOADS
    for key, body in accepted:
        end = "succeeded" if body["env"]["EXITS_WITH"] == "0" else "failed"
        assert workloads[key]["state"] in (end, "cancelled" if key in cancelled else end), workloads[key]
    assert outcomes["preempted"]

    # Work was moved, and ran again. What was moved in a quiet pool got the room that was kept for it.
    assert outcomes["moved"] >= 3
    assert sum(row["moves"] for row in workloads.values()) == outcomes["moved"]
    for key, row in workloads.items():
        assert key in cancelled or not row["attempts"][-1]["moved_to"], row
        for attempt, next_attempt in pairwise(row["attempts"]):
            if attempt["moved_to"] and row["name"].startswith("small"):
                assert next_attempt["nodes"] == attempt["moved_to"]
                assert f"{key}-{next_attempt['number']}" in {run.attempt for run in runs}

    # No attempt ran twice, or beside another of its workload.
    assert [member for member, count in Counter(run.member for run in runs).items() if count > 1] == []
    by_attempt = defaultdict(list)
    for run in runs:
        by_attempt[run.attempt].append(run)
    assert by_attempt.keys() <= attempts.keys()
    for key, attempt in attempts.items():
        own, workload = by_attempt[key], workloads[key.rpartition("-")[0]]
        if attempt["outcome"] == "succeeded":
            assert [run.exit_code for run in own] == [0] * workload["workers"]
            assert site.admin.log(workload["id"]) == f"{key}\n"
        for run in own:  # it was charged all the while, to the second that Kubernetes tells
            assert seconds(attempt["admitted_at"]) <= run.began
            assert run.ended < seconds(attempt["ended_at"]) + 1.5
            assert run.node in attempt["nodes"]
    for key in workloads:
        own = [by_attempt[f"{key}-{each['number']}"] for each in workloads[key]["attempts"]]
        assert peak((min(r.began for r in pods), max(r.ended for r in pods), 1) for pods in own if pods) <= 1

    # No limit was ever passed: by what ran, or by what was admitted.
    def held_by(projects):
        ran = [(run.began, run.ended, run.gpus) for run in runs if workloads[run.workload]["project"] in projects]
        own = [each for row in workloads.values() if row["project"] in projects for each in row["attempts"]]
        return max(peak(ran), peak((seconds(a["admitted_at"]), seconds(a["ended_at"]), a["charge"]) for a in own))

    for projects in DEPARTMENTS.values():
        assert DEPARTMENT["guaranteed"] < held_by(projects) <= DEPARTMENT["limit"]
        assert max(held_by([project]) for project in projects) <= PROJECT["limit"]
    for node in {run.node for run in runs}:
        assert peak((run.began, run.ended, run.gpus) for run in runs if run.node == node) <= 8

    # Usage equals the attempts.
    charged = sum(
        each["charge"] * (seconds(each["ended_at"]) - seconds(each["admitted_at"])) for each in attempts.values()
    )
    assert site.admin.get("usage/report/")["total"]["gpu_hours"] == pytest.approx(charged / 3600, abs=0.001)
    [pool] = site.admin.get("usage/")["results"]
    assert (pool["used"], pool["queued"], pool["free"]) == (0, 0, 8 * NODES)

    # No room is still kept for a move, in the database or in a worker's memory: every node can be had whole.
    with site.postgres.connect() as database:
        assert database.execute("SELECT count(*) FROM workloads_queueentry").fetchone() == (0,)
    whole = [submit(request("ac"[number % 2], 8, 9999, name=f"last{number}")) for number in range(NODES)]
    wait_for_runs(site, whole, are_live(NODES))


def test_a_portal_that_was_down_has_disturbed_nothing_and_records_what_ended(site):
    admin, kubelets = site.admin, site.kubelets

    def submit(*arguments, **more):
        return admin.expect(201, "POST", "workloads/", request(*arguments, **more))["id"]

    going_on = [submit("a", 8, 9999, workers=2), submit("a", 8, 9999, time_limit="1h")]
    good, bad = submit("a", 4, 9999, time_limit="5m"), submit("a", 8, 9999, exit_code=3)
    for key in *going_on, good, bad:
        admin.until(key, "running")
    admin.until(waiting := submit("a", 8, 1), "queued", "limit")
    site.kill_all()
    went_down, before = time.time(), {uid: pod["metadata"]["resourceVersion"] for uid, pod in kubelets.pods.items()}
    for run in (ending := [*kubelets.runs_of(good), *kubelets.runs_of(bad)]):
        run.due = went_down + 1
    time.sleep(max(OUTAGE, 5))
    if not OUTAGE:  # what ten minutes would have done to the times that the portal goes by
        with site.postgres.connect() as database:
            database.execute("UPDATE quotas_cluster SET seen_at = seen_at - interval '10 min'")
            earlier = ", ".join(f"{at} = {at} - interval '10 min'" for at in ("admitted_at", "launched_at", "check_at"))
            database.execute(f"UPDATE workloads_attempt SET {earlier}")

    for name in list(site.portal.processes):
        site.spawn(name)
    site.insist("GET", "usage/")
    for run, state, exit_code in zip(ending, ("succeeded", "failed"), (0, 3), strict=True):
        [attempt] = admin.until(run.workload, state, seconds=120)["attempts"]
        assert attempt["exit_code"] == exit_code
        assert seconds(attempt["ended_at"]) == pytest.approx(run.ended, abs=1.5)  # and not when it was found out
        assert admin.log(run.workload) == f"{run.attempt}\n"
    admin.until(waiting, "succeeded")
    for key in going_on:
        assert [each["ended_at"] for each in admin.until(key, "running")["attempts"]] == [None]
        for run in kubelets.runs_of(key):
            uid = run.pod["metadata"]["uid"]
            assert kubelets.pods[uid]["metadata"]["resourceVersion"] == before[uid]
    assert admin.used("a") == 24
