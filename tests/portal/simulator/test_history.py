import csv
import re
from collections import Counter
from datetime import datetime, timedelta
from urllib.parse import urlencode

import pytest
from django.utils import timezone

from portal.simulator.descriptions import describe_site_changes
from portal.simulator.figures import compute_figures
from portal.simulator.jobs import read_jobs
from portal.simulator.nodes import read_nodes
from portal.simulator.notes import notes_for_figures
from portal.simulator.omissions import unreplayed_changes
from portal.simulator.replay import run_replay
from portal.simulator.site import build_site
from portal.simulator.usage import RecordedUsage, compare_with_usage
from portal.sitefile.specs import parse_site
from quotas.models import Node
from tenants.models import Account
from tests.support.clock import hours_pass
from tests.support.in_process_cli import run_cli
from tests.support.what_ifs import contended_past
from workloads.models import Attempt, Workload


def test_a_job_is_submitted_when_it_was_let_in_and_not_when_a_change_was_approved(cast, workers):
    cast.admin.apply(projects=[{"name": "llm", "approval": {"above_gpu_hours": 4}}])
    extended, approved = cast.owner.submit(1, time_limit="4h"), cast.owner.submit(1, time_limit="5h")
    workers.until(extended, "running")
    hours_pass(2, Workload.objects.all(), "created_at")
    hours_pass(2, Attempt.objects.all(), "admitted_at")
    cast.owner.expect(200, "PATCH", f"workloads/{extended}/", {"time_limit": "9h"})
    for key in extended, approved:
        cast.lead.act("approve", key)
    workers.until(approved, "running")
    rows = csv.DictReader(cast.admin.call("GET", "history/jobs/?last=3h").getvalue().decode().splitlines())
    hours = {row["id"]: float(row["submit_s"]) / 3600 for row in rows}
    assert hours == pytest.approx({extended: 1, approved: 3}, abs=0.4)


def test_a_task_and_a_step_are_submitted_when_they_joined_the_queue(cast, workers):
    first = cast.owner.submit()
    cast.owner.act("cancel", first)
    cast.owner.submit(after=f"{first}:ended")
    cast.owner.submit(array="0")
    hours_pass(2, Workload.objects.all(), "created_at")
    workers.schedule()
    rows = csv.DictReader(cast.admin.call("GET", "history/jobs/?last=3h").getvalue().decode().splitlines())
    assert [float(row["submit_s"]) / 3600 for row in rows] == pytest.approx([3, 3], abs=0.4)


def ran(cast, workers, gpus, began, ended=None, **fields):
    """Runs a workload, and moves it to between so many hours ago."""
    key = cast.owner.submit(gpus, **{"project": "vision", "pool": "a40"} | fields)
    workers.until(key, "running")
    if ended is not None:
        cast.owner.act("cancel", key)
        workers.until(key, "cancelled")
    attempt, now = Attempt.objects.get(workload__key=key), timezone.now()
    attempt.admitted_at = now - timedelta(hours=began)
    attempt.started_at = attempt.admitted_at + timedelta(minutes=30)  # a slow pull, which Usage charges too
    if ended is not None:
        attempt.ended_at = now - timedelta(hours=ended)
        attempt.gpu_seconds = attempt.charge * (began - ended) * 3600
    attempt.save()
    ran_for = attempt.running_time.total_seconds() if attempt.ended_at else 0
    Workload.objects.filter(key=key).update(created_at=attempt.admitted_at, ran_for=ran_for)
    return key


def replayed(cast, last):
    """The figures of the present site, and the GPU-hours that the Usage report has for the same period."""
    reply = cast.admin.call("GET", f"history/jobs/?last={last}")
    jobs = reply.getvalue()
    result = run_replay(build_site([parse_site(cast.admin.get("history/site/"))]), read_jobs(jobs), 300, int)
    usage = compare_with_usage(result, RecordedUsage.of_history(jobs, reply.headers))
    report = cast.admin.get(f"usage/report/?{urlencode({name: usage[name] for name in ('since', 'until')})}")
    return compute_figures(result) | {"usage": usage, "not_replayed": []}, report["total"]["gpu_hours"]


def test_the_present_side_has_the_gpu_hours_of_usage_also_with_work_from_before_the_period(cast, workers):
    ran(cast, workers, 4, began=40, ended=30)
    ran(cast, workers, 2, began=30, ended=20, time_limit="570m")
    cast.owner.expect(204, "DELETE", f"workloads/{ran(cast, workers, 4, began=5, ended=4)}/")
    ran(cast, workers, 1, began=100)
    figures, reported = replayed(cast, "24h")
    assert (figures["jobs"], figures["timed_out"], figures["max_wait_s"]) == (3, 0, 0)
    assert figures["gpu_hours"] == figures["usage"]["gpu_hours"] == round(reported, 1) == 2 * 4 + 4 + 24
    assert notes_for_figures(figures)[-1].endswith("and so has the replay of the present site.")


def test_a_difference_from_usage_is_given_by_cause(cast, workers):
    ran(cast, workers, 1, began=3, ended=1, resources={"gpus": 1, "cpu": 32})  # which is charged as 4 GPUs
    ran(cast, workers, 3, began=6, ended=1, project="llm", pool="h100")
    cast.admin.apply(projects=[{"name": "llm", "archived": True}])
    figures, reported = replayed(cast, "24h")
    assert (figures["gpu_hours"], figures["usage"]["gpu_hours"], round(reported, 1)) == (2, 23, 23)
    assert (
        "the present site has 2.0. Of the difference, 15.0 are of jobs that the present site could not run; 6.0"
        in (notes_for_figures(figures)[-1])
    )


def test_only_changes_that_a_replay_ignores_are_named(cast):
    cast.admin.apply(policy={"max_time_limit": "2d"}, projects=[{"name": "vision", "budget": {"gpu_hours": 10}}])
    present = parse_site(cast.admin.get("history/site/"))
    same = {
        "policy": {"max_time_limit": "48h"},
        "pools": [{"name": "H100", "nodes": 9, "grace_period": "5s"}],
        "projects": [{"name": "llm", "approval": {"above_gpus": 4}, "budget": None, "quota": {"h100": {"limit": 9}}}],
    }
    assert unreplayed_changes(parse_site(same), present) == []
    changed = {
        "policy": {"gpus_per_person": 1},
        "pools": [{"name": "h100", "grace_period": "1m"}],
        "presets": [{"name": "big", "gpus": 8}],
        "projects": [{"name": "llm", "policy": {"max_time_limit": "1h"}}, {"name": "vision", "budget": None}],
    }
    assert unreplayed_changes(parse_site(changed), present) == [
        "policy",
        "pools.h100.grace_period",
        "presets",
        "projects.llm.policy",
        "projects.vision.budget",
    ]


def test_a_job_carries_the_person_who_answers_for_it(cast, workers):
    own, automated = cast.owner.submit(1), cast.owner.submit(1)
    person = Workload.objects.get(key=own).requester
    robot = Account.objects.create(kind=Account.Kind.SERVICE, name="robot", answers_to=person)
    for key in own, automated:
        workers.until(key, "running")
    Workload.objects.filter(key=automated).update(requester=robot)
    jobs = read_jobs(cast.admin.call("GET", "history/jobs/?last=1h").getvalue())
    assert {job.id: job.person for job in jobs} == {own: person.name, automated: person.name}


def test_the_report_of_a_replayed_history_names_the_change_and_the_dates_and_concludes(cast, live_server, tmp_path):
    contended_past()
    changes = tmp_path / "more.yaml"
    changes.write_text("pools: [{name: H100, nodes: 6}]\nprojects: [{name: Vision, quota: {h100: {limit: 4}}}]")
    report = tmp_path / "report.html"
    arguments = "simulate", "--history", "1d", "--site", str(changes), "--html", str(report)
    for text in run_cli(live_server, cast.admin, *arguments), report.read_text():
        since, until = re.search(r"The work from (.{16}) to (.{16}) UTC is replayed", text).groups()
        assert datetime.fromisoformat(until) - datetime.fromisoformat(since) == timedelta(days=1)
        assert "Pool h100: nodes from 2 to 6" in text
        assert "Project vision in h100: limit from none to 4" in text
        assert "and vision would have lost (2 of its jobs could not have run)." in text


def test_only_what_differs_from_the_present_site_is_described(cast):
    changes = {
        "pools": [{"name": "h100", "nodes": 2, "node": {"gpus": 4, "memory": "768Gi"}, "min_runtime": "10m"}],
        "departments": [{"name": "product", "quota": {"a40": {"limit": 2}, "h100": {"guaranteed": 4, "weight": 1}}}],
        "projects": [
            {"name": "llm", "department": "RESEARCH", "archived": True},
            {"name": "vision", "quota": {"a40": None}},
            {"name": "speech", "department": "product"},
        ],
    }
    assert describe_site_changes(parse_site(changes), parse_site(cast.admin.get("history/site/"))) == [
        "Pool h100: node.gpus from 8 to 4, min_runtime from 0s to 10m",
        "Department product in a40: a new quota, guaranteed 0, limit 2",
        "Project llm: archived from false to true",
        "Project vision in a40: no quota any more",
        "Project speech: new, department from none to product",
    ]


def test_a_history_is_replayed_with_its_parts_and_in_the_real_nodes_racks(cast, workers, live_server, tmp_path):
    cast.admin.apply(pools=[{"name": "h100", "gpu_sharing": True, "topology": ["rack"]}])
    Node.objects.filter(pool__name="h100").update(labels={"rack": "east"})
    in_h100 = {"project": "llm", "pool": "h100"}
    part = ran(cast, workers, 0.25, began=8, ended=4, **in_h100)
    gang = ran(cast, workers, 1, began=3, ended=1, **in_h100)
    Workload.objects.filter(key=gang).update(gpus=6, workers=2, within="rack")
    runs = tmp_path / "runs.csv"
    run_cli(live_server, cast.admin, "simulate", "--history", "1d", "--runs", str(runs))
    assert {row["id"]: row["nodes"] for row in csv.DictReader(runs.read_text().splitlines())} == {
        part: "h100-1:0",
        gang: "h100-1 h100-2",
    }

    nodes = tmp_path / "nodes.csv"
    nodes.write_bytes(cast.admin.call("GET", "history/nodes/").getvalue().replace(b"east", b"west", 1))
    text = run_cli(live_server, cast.admin, "simulate", "--history", "1d", "--nodes", str(nodes))
    assert "Pool h100: 2 nodes from the nodes file, with 16 GPUs" in text
    assert "1 of its jobs could not have run" in text


def test_nodes_that_a_change_adds_are_in_new_racks_like_the_real_ones():
    site = parse_site({"pools": [{"name": "gpu", "nodes": 5, "node": {"gpus": 8}, "topology": ["rack"]}]})
    real_nodes = read_nodes(b"name,pool,gpus,cpu,memory,rack\na,gpu,8,,,r1\nb,gpu,8,,,r1", ["gpu"])
    nodes = build_site([site], real_nodes=real_nodes).pools["gpu"].nodes.values()
    assert list(Counter(node.domains for node in nodes).values()) == [2, 2, 1]
