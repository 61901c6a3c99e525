import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from tests.support.portals import ROOT, TURNWELL, clean_environment
from turnwell.cli import main

SITE = """
pools:
  - {name: H100, nodes: 1, node: {gpus: 8, cpu: 96, memory: 768Gi}}
  - {name: a40, nodes: 1, node: {gpus: 4}}
departments:
  - {name: research, quota: {h100: {guaranteed: 8}, a40: {guaranteed: 4}}}
projects:
  - {name: llm, department: research, quota: {h100: {guaranteed: 8}, a40: {}}}
  - {name: vision, department: Research, quota: {h100: {}}}
"""
HEADER = "id,project,submit_s,duration_s,workers,gpus"
JOBS = f"{HEADER}\nb,vision,0,1000,1,8\no,llm,400,100,1,8\n"
RUNS = ["b,0,400,H100-1,preempted", "b,500,1400,H100-1,finished", "o,400,500,H100-1,finished"]


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def simulate(jobs=JOBS, *options, site=SITE, status=0):
        Path("site.yaml").write_text(site)
        Path("jobs.csv").write_bytes(jobs if isinstance(jobs, bytes) else jobs.encode())
        arguments = ["simulate", "--site", "site.yaml", "--jobs", "jobs.csv", "--runs", "runs.csv", *options]
        result = CliRunner().invoke(main, arguments, catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return simulate


def runs():
    return Path("runs.csv").read_text().splitlines()[1:]


def test_a_preempted_job_keeps_its_progress_less_the_restart_cost(simulate):
    figures = json.loads(simulate(JOBS, "--json").stdout)
    assert runs() == RUNS
    assert (figures["jobs"], figures["mean_wait_s"], figures["preemptions"]) == (2, 200, 1)
    assert figures["lost_work_percent"] == round(100 * 300 / 1100, 3)
    assert [(each["name"], each["mean_wait_s"]) for each in figures["projects"]] == [("llm", 0), ("vision", 400)]
    table = simulate(JOBS, "--restart-cost", "02:30:00").stdout
    assert runs()[1] == "b,500,1500,H100-1,finished"
    assert ["vision", "1", "2", "8m20s", "8m20s", "1", "40.00%"] in [line.split() for line in table.splitlines()]


def test_the_optional_columns_count(simulate):
    rows = [
        "fixed,llm,0,100,1,4,h100,low,false,",
        "low,llm,0,100,1,4,h100,low,,",
        "spills,llm,1,50.5,1,4,h100 a40,low,yes,",
        "urgent,llm,10,100,1,4,h100,HIGH,1,30",
    ]
    simulate("\n".join([f"{HEADER},pool,priority,preemptible,time_limit_s", *rows]))
    assert runs() == [
        "fixed,0,100,H100-1,finished",
        "low,0,10,H100-1,preempted",
        "low,40,140,H100-1,finished",
        "spills,1,51.5,a40-1,finished",
        "urgent,10,40,H100-1,timed_out",
    ]


def test_the_minimum_runtime_needs_no_other_event_to_take_effect(simulate):
    simulate(JOBS, site=SITE.replace("H100, nodes", "H100, min_runtime: 10m, nodes"))
    assert runs()[2] == "o,600,700,H100-1,finished"


DAY = 86400


def site_with(nodes, **guarantees):
    """One pool of 8-GPU nodes, and a project for each guarantee."""
    projects = [
        {"name": name, "department": "all", "quota": {"gpu": {"guaranteed": gpus}}} for name, gpus in guarantees.items()
    ]
    pool = {"name": "gpu", "nodes": nodes, "node": {"gpus": 8, "cpu": 96, "memory": "768Gi"}}
    department = {"name": "all", "quota": {"gpu": {"guaranteed": 8 * nodes}}}
    return json.dumps({"pools": [pool], "departments": [department], "projects": projects})


def runs_of(prefix):
    return [run for run in runs() if run.startswith(prefix)]


def test_g1_work_that_is_charged_nothing_keeps_no_gpu_from_a_guarantee(simulate):
    rows = [f"busy{n},owner,0,1000,1,7," for n in range(8)] + [f"cpu{n},free,10,{30 * DAY},1,0,11" for n in range(8)]
    jobs = "\n".join([f"{HEADER},cpu", *rows, "one,owner,2000,100,1,8,", "all,owner,3000,100,8,8,"])
    simulate(jobs, site=site_with(8, owner=64, free=0))
    assert {run.split(",")[3] for run in runs_of("cpu") if ",10," in run} == {f"gpu-{n}" for n in range(1, 9)}
    assert [run.split(",")[1:3] for run in runs_of("one") + runs_of("all")] == [["2000", "2100"], ["3000", "3100"]]
    assert sum(run.endswith("finished") for run in runs_of("cpu")) == 8


def test_g1_such_work_is_left_out_if_it_could_not_be_preempted_either(simulate):
    jobs = f"{HEADER},cpu,preemptible\nlarge,free,0,9,1,0,11,no\nsmall,free,0,9,1,0,,no"
    result = simulate(jobs, site=site_with(8, owner=64, free=0))
    assert runs() == ["small,0,9,gpu-1,finished"]
    assert "that is at most 9.6 CPUs and 76.8Gi of memory; this needs 11 CPUs" in result.stderr


def test_g2_one_scattered_job_is_moved_and_both_run(simulate):
    rows = [f"filler{n},a,0,100,1,7" for n in range(4)] + [f"small{n},b,1,{30 * DAY},1,1" for n in range(4)]
    simulate("\n".join([HEADER, *rows, "large,a,1000,500,1,8"]), site=site_with(4, a=28, b=4))
    assert runs_of("large") == ["large,1000,1500,gpu-1,finished"]
    assert runs_of("small0") == ["small0,1,1000,gpu-1,preempted", f"small0,1000,{30 * DAY + 301},gpu-2,finished"]
    assert len(runs_of("small")) == 5


@pytest.mark.parametrize("gpus", [1, 4, 8], ids=["eight at a time", "two at a time", "one at a time"])
def test_g3_a_teammates_job_is_the_next_to_start(simulate, gpus):
    rows = [f"sweep{n},team,{n},14400,1,{gpus},ada@example.org" for n in range(500)]
    rows += [f"quick{day},team,{day * DAY + 14000},600,1,{gpus},Bo" for day in (0, 1)]
    simulate("\n".join([f"{HEADER},person", *rows]), site=site_with(1, team=8))
    starts = sorted((float(run.split(",")[1]), not run.startswith("quick")) for run in runs())
    for submitted in 14000, DAY + 14000:
        assert not next(is_sweep for start, is_sweep in starts if start >= submitted)


def test_g3_a_larger_job_of_a_teammate_waits_only_for_the_jobs_that_were_running(simulate):
    rows = [f"sweep{n},team,{min(n, 8) * 1000},14400,1,2,ada" for n in range(500)] + ["large,team,9000,600,1,8,bo"]
    simulate("\n".join([f"{HEADER},person", *rows]), site=site_with(1, team=8))
    assert runs_of("large") == ["large,17400,18000,gpu-1,finished"]


def test_a_person_is_the_same_however_the_name_is_spelled_and_may_be_left_blank(simulate):
    rows = ["a,team,0,10,1,8,Ada L", "b,team,0,10,1,8,ada  l ", "c,team,1,10,1,8,", "d,team,1,10,1,8"]
    simulate("\n".join([f"{HEADER},person", *rows]), site=site_with(1, team=8))
    assert [run.split(",")[1] for run in runs()] == ["0", "20", "10", "30"]
    assert "Did you mean 'person'?" in simulate(f"{HEADER},persn", status=1).stderr
    assert "control character" in simulate(f"{HEADER},person\na,llm,0,1,1,1,Ada\0", status=1).stderr


def test_g4_the_guarantee_wins_however_often_a_borrowing_gang_is_preempted(simulate):
    rows = [f"short{n},owner,{300 * n},30,1,1" for n in range(1, 51)]
    simulate("\n".join([HEADER, "gang,guest,0,7200,2,8", *rows]), site=site_with(2, owner=16, guest=0))
    assert [run.split(",")[1] for run in runs_of("short")] == [str(300 * n) for n in range(1, 51)]
    assert [run.split(",")[-1] for run in runs_of("gang")] == ["preempted"] * 50 + ["finished"]


def test_a_job_that_is_moved_in_its_second_pool_stays_there(simulate):
    site = SITE.replace("H100, nodes: 1", "H100, nodes: 2").replace("h100: {guaranteed: 8}", "h100: {guaranteed: 16}")
    rows = ["full,llm,0,5000,1,4,a40", "filler,llm,0,10,1,7,h100"]
    rows += [f"guest{n},llm,1,1000,1,1,a40 h100" for n in range(2)] + ["large,llm,20,100,1,8,h100"]
    simulate("\n".join([f"{HEADER},pool", *rows]), site=site)
    assert runs_of("guest0") == ["guest0,1,20,H100-1,preempted", "guest0,20,1020,H100-2,finished"]
    assert runs_of("large") == ["large,20,120,H100-1,finished"]


def test_a_job_that_could_never_run_is_reported_and_left_out(simulate):
    result = simulate(JOBS + "big,llm,0,1,1,9\nwho,lmm,0,1,1,1\nwide,vision,0,1,2,8\n", "--json")
    assert runs() == RUNS
    assert "Left out job who (line 5): Project 'lmm' does not exist. Did you mean 'llm'?" in result.stderr
    assert [job["id"] for job in json.loads(result.stdout)["left_out"]] == ["big", "who", "wide"]


@pytest.mark.parametrize(
    "saved",
    [
        JOBS.replace("\n", "\r\n").encode("utf-8-sig"),
        JOBS.replace(",", "\t").encode("utf-16"),
        JOBS.replace(",", ";").replace("400", "400,0"),
        JOBS.replace("400", "400.000"),
        JOBS.replace(",", ";").replace("400", "400.000").replace("1000", "1000.000"),
        JOBS.replace(",", ";").replace("400", "400,000").replace("1000", "1000,000"),
        JOBS.replace("gpus", "gpus,Remarks").replace(",8\n", ",8,any text\n"),
        JOBS.replace("gpus", "gpus,reason,version").replace(",8\n", ",8,any text,2\n"),
        JOBS.replace("gpus", "gpus, Person").replace("1000,1,8", "1000,1,8,Zoë O'Neil"),
        "sep=;\n" + JOBS.replace(",", ";"),
        "\n,,,\n" + JOBS.replace("\n", ",,\n\n").replace(HEADER, HEADER.upper()).replace("llm", " LLM "),
        'gpus,workers,id,project,duration_s,submit_s\n8.0,1,"o",llm,1e2,400\n8,1,b,vision,1000,0',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(simulate, saved):
    simulate(saved)
    assert runs() == RUNS


@pytest.mark.parametrize(
    ("jobs", "message"),
    [
        ("", "The file is empty."),
        (JOBS.replace("400", "soon"), "Line 3, column 3 (submit_s): 'soon' is not a number of seconds"),
        (JOBS.replace("1000", "nan"), "Line 2, column 4 (duration_s)"),
        (JOBS.replace("1000", "-1"), "Line 2, column 4 (duration_s)"),
        (JOBS.replace("100,1,8", "100,0,8"), "Line 3, column 5 (workers): '0' is not a whole number from 1"),
        (JOBS.replace("100,1,8", "100,1"), "Line 3, column 6 (gpus): this must not be empty."),
        (JOBS.replace("100,1,8", "100,1,8,9"), "Line 3, column 7: the header has only 6 columns."),
        (JOBS.replace("\no,", "\nb,"), "Line 3, column 1 (id): 'b' is already the id on line 2."),
        (JOBS.replace("gpus", "gpu"), "Line 1, column 6: there is no column 'gpu'. Did you mean 'gpus'?"),
        (JOBS.replace(",workers", ""), "Line 1: the header lacks the column workers."),
        (JOBS.replace("llm", '"llm'), "Line 3: this is not CSV"),
        (JOBS.replace(",", ";").replace("1000", "1,000"), "Line 2, column 4 (duration_s): '1,000' could be thousands"),
        (JOBS.replace(",", ";").replace("1000", "21.600"), "Line 2, column 4 (duration_s): '21.600' could be thous"),
        (JOBS.replace(",", "\t").replace("1000", "1.000"), "Line 2, column 4 (duration_s): '1.000' could be thousands"),
        (JOBS.replace(",", ";").replace("1000", "1.000").replace("400", "0,5"), "Line 2, column 4 (duration_s): '1.0"),
        (JOBS.replace("gpus", "gpus,").replace("100,1,8", "100,1,8,9"), "Line 3, column 7: this column has no name"),
        (JOBS.encode() + b"\xff", "Line 4: this is not UTF-8"),
    ],
)
def test_a_broken_jobs_file_is_refused_with_the_line_and_the_column(simulate, jobs, message):
    assert f"jobs.csv: {message}" in simulate(jobs, status=1).stderr
    assert not Path("runs.csv").exists()


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("Research, quota: {h100: {}", "Research, quota: {h100: {guaranteed: 1}", "add up to 9 (llm 8, vision 1)"),
        ("{guaranteed: 8}, a40: {}", "{guaranteed: 8, limit: 4}", "The limit of 4 is under the guarantee of 8."),
        ("{name: research,", "{name: research, parent: research,", "departments.0.parent: The parents make a cycle"),
        ("department: Research", "department: reserch", "Did you mean 'research'?"),
        ("a40: {}", "a4: {}", "projects.0.quota.a4: Pool 'a4' does not exist."),
        (", node: {gpus: 4}", "", "pools.1.node: A replay needs `nodes`, and their size"),
    ],
)
def test_a_broken_site_file_is_refused_with_the_numbers(simulate, old, new, message):
    assert message in simulate(site=SITE.replace(old, new), status=1).stderr


def test_an_input_is_never_overwritten_and_a_bad_path_is_refused_first(simulate):
    assert "would be overwritten" in simulate(JOBS, "--html", "./jobs.csv", status=2).stderr
    assert "its folder does not exist" in simulate(JOBS, "--html", "no/report.html", status=1).stderr
    simulate(JOBS, "--restart-cost", "nan", status=2)
    assert "Write 1800 or 1.8." in simulate(JOBS, "--restart-cost", "1.800", status=2).stderr
    assert Path("jobs.csv").read_text() == JOBS


def test_ids_stay_text_in_the_runs_and_the_report(simulate):
    simulate(JOBS.replace("\nb,", "\n=1+1,") + "<script>x,llm,0,1,1,9", "--html", "report.html")
    assert runs()[0].startswith("'=1+1,")
    assert "<td>&lt;script&gt;x</td>" in Path("report.html").read_text()


def test_rules_that_a_replay_ignores_are_named(simulate):
    site = SITE.replace("name: llm,", "name: llm, title: LLM, budget: {gpu_hours: 1},") + "policy: {gpus_per_person: 1}"
    result = simulate(JOBS, "--json", "--html", "report.html", site=site)
    assert (runs(), json.loads(result.stdout)["not_replayed"]) == (RUNS, ["policy", "projects.llm.budget"])
    for text in result.stderr, Path("report.html").read_text():
        assert "not replayed, and change no figure: policy, projects.llm.budget." in text
    assert simulate(JOBS).stderr == ""


def test_no_jobs_is_no_error(simulate):
    assert "no job to replay" in simulate(HEADER, "--html", "report.html").stdout


@pytest.mark.browser
def test_the_report_draws_its_charts_with_no_network(simulate, chromium, tmp_path):
    simulate(JOBS, "--html", "report.html")
    page, problems = chromium.new_context(offline=True).new_page(), []
    page.on("pageerror", problems.append)
    page.goto((tmp_path / "report.html").as_uri())
    assert [plot.locator("rect").first.is_visible() for plot in page.locator(".plot").all()] == [True] * 3
    assert page.locator("h2").all_inner_texts() == [
        "Conclusion",
        "By project",
        "Mean wait by project",
        "Use of H100",
        "Jobs waiting",
    ]
    assert not problems


@pytest.mark.slow
def test_the_portals_history_is_replayed_under_a_changed_site(demo, tmp_path):
    admin = demo.admin
    quota = {"tiny": {"guaranteed": 1, "limit": 1}}
    admin.apply(
        pools=[{"name": "tiny", "nodes": 1, "node": {"gpus": 2}}],
        departments=[{"name": "lab", "quota": {"tiny": {"guaranteed": 2}}}],
        projects=[{"name": "pilot", "department": "lab", "quota": quota}],
    )
    body = {"project": "pilot", "command": "sleep 2", "resources": {"gpus": 1}}
    for workload in admin.expect(201, "POST", "workloads/bulk/", [body] * 2)["results"]:
        admin.until(workload["id"], "succeeded")
    change = "projects: [{name: PILOT, quota: {tiny: {limit: 2}}}]"
    figures = json.loads(admin.cli("simulate", "--history", "1d", "--site", "-", "--json", stdin=change).stdout)
    assert (figures["jobs"], figures["max_wait_s"]) == (2, 0)
    assert figures["baseline"]["max_wait_s"] >= 2
    assert "-> 0s" in admin.cli("simulate", "--history", "1d", "--site", "-", stdin=change).stdout
    unreplayed = "projects: [{name: pilot, archived: false, budget: {gpu_hours: 1}}]"
    notes = admin.cli("simulate", "--history", "1d", "--site", "-", stdin=unreplayed).stderr
    assert "change no figure: projects.pilot.budget." in notes
    assert "and so has the replay of the present site." in notes
    assert "Add a unit" in admin.cli("simulate", "--history", "30", status=1).stderr
    researcher = admin.service_account("researcher", project="pilot")
    for route in "history/site/", "history/jobs/":
        researcher.expect(403, "GET", route)


def test_the_example_replays_the_same_whatever_the_hash_seed(tmp_path):
    example = ["--site", ROOT / "examples" / "site.yaml", "--jobs", ROOT / "examples" / "jobs.csv"]
    for seed in "12":
        command = [*TURNWELL, "simulate", *example, "--runs", tmp_path / seed]
        subprocess.run(command, env=clean_environment(PYTHONHASHSEED=seed), check=True, capture_output=True)
    assert "preempted" in (tmp_path / "1").read_text()
    assert (tmp_path / "1").read_text() == (tmp_path / "2").read_text()


@pytest.mark.slow
@pytest.mark.exhaustive
def test_the_philly_trace_meets_its_targets(simulate, shared_data):
    philly = Path(shared_data) / "philly"
    result = simulate((philly / "jobs.csv").read_bytes(), "--json", site=(philly / "site.yaml").read_text())
    figures = json.loads(result.stdout)
    assert (figures["jobs"], figures["left_out"]) == (68_503, [])
    targets = {"mean_wait_s": 550, "p95_wait_s": 2700, "large_mean_wait_s": 3000, "lost_work_percent": 0.2}
    assert {key: figures[key] for key, most in targets.items() if figures[key] > most} == {}
    rows = csv.DictReader((philly / "private_waits.csv").read_text().splitlines())
    private = {row["project"]: float(row["mean_wait_s"]) for row in rows}
    assert [each["name"] for each in figures["projects"] if each["mean_wait_s"] > private[each["name"]]] == []

    scorer = [sys.executable, philly.parents[1] / "tools" / "score-replay", "jobs.csv", "runs.csv"]
    scored = json.loads(subprocess.run(scorer, check=True, capture_output=True).stdout)
    assert scored == {key: figures[key] for key in scored}
    scorer = [sys.executable, philly.parents[1] / "tools" / "score-guarantees", "site.yaml", "jobs.csv", "runs.csv"]
    assert json.loads(subprocess.run(scorer, check=True, capture_output=True).stdout)["jobs_late_by_10_min"] == 0
