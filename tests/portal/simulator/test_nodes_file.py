import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from quotas.scheduler import simulation
from turnwell.cli import main

SITE = """
pools:
  - {name: GPU, gpu_sharing: true, topology: [example.org/Rack]}
  - {name: spare, nodes: 1, node: {gpus: 1}}
departments:
  - {name: all, quota: {gpu: {guaranteed: 10}, spare: {}}}
projects:
  - {name: llm, department: all, quota: {gpu: {guaranteed: 10}, spare: {}}}
"""
NODES = """name,pool,gpus,cpu,memory,example.org/Rack
a-1,gpu,2,16,128Gi,a
b-1,gpu,4,32.5,256Gi,b
b-2,gpu,4,32000m,256Gi,b
"""
HEADER = "id,project,submit_s,duration_s,workers,gpus,pool,within"
JOBS = f"{HEADER}\ngang,llm,0,10,2,4,gpu,example.org/Rack\nlarge,llm,20,10,1,2,gpu,\nother,llm,20,10,1,1,spare,\n"
RUNS = ["gang,0,10,b-1 b-2,finished", "large,20,30,a-1,finished", "other,20,30,spare-1,finished"]


@pytest.fixture
def simulate(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def simulate(*options, nodes=NODES, jobs=JOBS, site=SITE, status=0):
        Path("site.yaml").write_text(site)
        Path("jobs.csv").write_text(jobs)
        Path("nodes.csv").write_bytes(nodes if isinstance(nodes, bytes) else nodes.encode())
        files = ["--site", "site.yaml", "--nodes", "nodes.csv", "--jobs", "jobs.csv", "--runs", "runs.csv"]
        result = CliRunner().invoke(main, ["simulate", *files, *options], catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result

    return simulate


def runs():
    return Path("runs.csv").read_text().splitlines()[1:]


@pytest.mark.parametrize(
    "saved",
    [
        NODES,
        NODES.replace("\n", "\r\n").replace("name,pool", "Name, POOL").replace(",gpu,", ",GPU,").encode("utf-8-sig"),
        NODES.replace(",", ";").replace("32.5", "32,5").replace("Rack", "RACK"),
        NODES.replace(",", "\t").replace("16\t128Gi", "\t").encode("utf-16"),
    ],
    ids=["clean", "windows", "semicolons", "tabs and default sizes"],
)
def test_a_pool_has_the_nodes_that_the_file_lists_and_any_other_its_declared_ones(simulate, saved):
    assert simulate(nodes=saved).stderr == ""
    assert runs() == RUNS


def test_a_gang_that_no_domain_holds_is_left_out(simulate):
    jobs = f"{HEADER}\nwide,llm,0,10,5,2,gpu,\nnarrow,llm,0,10,5,2,gpu,example.org/rack"
    assert [job["id"] for job in json.loads(simulate("--json", jobs=jobs).stdout)["left_out"]] == ["narrow"]


def test_a_level_that_no_node_has_a_label_for_is_named(simulate):
    assert "pools.GPU.topology.example.org/rack" in simulate(nodes=NODES.replace("example.org/", "")).stderr


def test_parts_share_a_gpu_and_count_as_their_part(simulate):
    rows = [f"{n},llm,{n},36000,1,{gpus},gpu," for n, gpus in enumerate(["0.25", ".25", "1/4", "25%", "0.25"])]
    figures = json.loads(simulate("--json", "--html", "report.html", jobs="\n".join([HEADER, *rows])).stdout)
    assert [run.split(",")[3] for run in runs()] == ["a-1:0"] * 4 + ["a-1:1"]
    assert figures["gpu_hours"] == 12.5


def test_a_replay_that_puts_off_preemptions_says_so(simulate, monkeypatch):
    site = SITE.replace("gpu_sharing: true", "gpu_sharing: true, min_runtime: 8h")
    assert "put off preemptions" not in simulate(site=site).output
    monkeypatch.setattr(simulation, "_COSTLY_CYCLE_NODES", -1)
    assert "put off preemptions" in simulate(site=site).output


def test_a_part_is_left_out_where_sharing_is_off(simulate):
    assert "Left out job half" in simulate(jobs=f"{HEADER}\nhalf,llm,0,10,1,0.5,spare,").stderr
    assert runs() == []


@pytest.mark.parametrize(("cells", "message"), [("1,1.5", "only one can be split"), ("2,0.5", "is for one worker")])
def test_an_amount_that_no_pool_gives_is_refused(simulate, cells, message):
    error = simulate(jobs=f"{HEADER}\nodd,llm,0,10,{cells}", status=1).stderr
    assert "jobs.csv: Line 2, column 6 (gpus)" in error
    assert message in error


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (NODES.splitlines()[0], "The file lists no node."),
        (NODES.replace("memory", "mem"), "Line 1, column 5: there is no column 'mem'."),
        (NODES.replace("Rack", "Rack,example.org/rack"), "Line 1, column 7 (example.org/rack): this column is given"),
        (NODES.replace("b-2", "b-1"), "Line 4, column 1 (name): 'b-1' is already the name on line 3."),
        (NODES.replace("a-1", "a:1"), "Line 2, column 1 (name): 'a:1' is not a node's name."),
        (NODES.replace("a-1,gpu", "a-1,gpus"), "Line 2, column 2 (pool): Pool 'gpus' does not exist. Did you mean"),
        (NODES.replace("gpu,2", "gpu,0.5"), "Line 2, column 3 (gpus): '0.5' is not a whole number from 0 to 1,024."),
        (NODES.replace("128Gi", "128"), "Line 2, column 5 (memory): '128' is less than the smallest amount"),
    ],
)
def test_a_broken_nodes_file_is_refused_with_the_line_and_the_column(simulate, nodes, message):
    assert f"nodes.csv: {message}" in simulate(nodes=nodes, status=1).stderr


def test_the_nodes_file_is_never_overwritten(simulate):
    assert "would be overwritten" in simulate("--html", "nodes.csv", status=2).stderr
