import json

import pytest

from tests.support.cast import SLEEP, python
from tests.support.workers import at_once
from turnwell.documents import read_document
from workloads.models import Workload

REQUEST = {"project": "llm", "command": SLEEP}


@pytest.mark.parametrize(
    ("change", "field", "words"),
    [
        ({"project": "lmm"}, "project", "Did you mean 'llm'?"),
        ({"project": None}, "project", "required"),
        ({"pool": "h10"}, "pool", "Pool 'h10' does not exist. Did you mean 'h100'?"),
        ({"pool": "a40"}, "pool", "no quota in a40. Its pools: h100."),
        ({"comand": "x"}, "comand", "Did you mean 'command'?"),
        ({"resources": {"gpu": 1}}, "resources.gpu", "Did you mean 'gpus'?"),
        ({"resources": "h100-8"}, "resources", "Did you mean 'h100-8g'?"),
        ({"resources": {"gpus": 9}}, "resources.gpus", "at most 8 GPUs, not 9"),
        ({"resources": {"gpus": 1.5}}, "resources.gpus", "Ask for 1 or 2"),
        ({"resources": {"gpus": True}}, "resources.gpus", "whole number"),
        ({"resources": {"cpu": 97}}, "resources.cpu", "at most 96 CPUs"),
        ({"resources": {"memory": "1Ti"}}, "resources.memory", "at most 768Gi"),
        ({"resources": {"memory": "16g"}}, "resources.memory", "Did you mean 16Gi or 16GB?"),
        ({"resources": {"gpus": 8}, "workers": 2}, "resources.gpus", "llm has a limit of 12"),
        ({"resources": {"gpus": 8}, "workers": 3}, "workers", "holds 2 workers"),
        ({"resources": {"gpus": 3}, "workers": 3, "preemptible": False}, "preemptible", "guaranteed 8"),
        ({"environment": "nemoo"}, "environment", "Did you mean 'nemo'?"),
        ({"environment": "nemo", "image": "x"}, "image", "not both"),
        ({"image": "two words"}, "image", "is not an image"),
        ({"command": None}, "command", "Give a command"),
        ({"command": "echo 'open"}, "command", "no closing quotation"),
        ({"command": ["a\0b"]}, "command.0", "NUL"),
        ({"name": "two\nlines"}, "name", "one line"),
        ({"time_limit": "soon"}, "time_limit", "Write it like"),
        ({"priority": "urgent"}, "priority", "'low', 'normal' or 'high'"),
        ({"framework": "mpi"}, "launcher.command", "MPI needs a launcher"),
        ({"env": {"A": 1.10}}, "env.A", "quotes"),
        ({"env": {"1A": "x"}}, "env.1A", "variable's name"),
        ({"env": {"TURNWELL_ATTEMPT": "7"}}, "env", "set by Turnwell"),
    ],
)
def test_a_bad_request_names_the_field_and_what_would_work(cast, change, field, words):
    assert words in cast.owner.expect(400, "POST", "workloads/", REQUEST | change)["errors"][field][0]
    assert not Workload.objects.exists()


def test_q5_nobody_chooses_which_gpus_a_container_sees(cast):
    env = {"env": {"NVIDIA_VISIBLE_DEVICES": "all"}}
    assert "cannot be set" in cast.owner.expect(400, "POST", "workloads/", REQUEST | env)["errors"]["env"][0]
    assert "cannot be set" in cast.admin.expect(400, "PATCH", "environments/nemo/", env)["errors"]["env"][0]


def test_i3_text_survives_import_export_and_import_again(cast, workers):
    typed = {"A": "y", "B": "no", "C": "010", "D": "1.10", "E": "1e-5", "F": "True", "G": "0x1F", "H": "2026-01-02"}
    lines = "".join(f"\n    {name}: {value}" for name, value in typed.items())
    cast.admin.apply(**read_document(f"environments:\n- name: exact\n  env:{lines}".encode()))
    exported = {"name": "again", "env": cast.admin.get("environments/exact/")["env"]}
    cast.admin.apply(**read_document(json.dumps({"environments": [exported]}).encode()))

    key = cast.owner.submit(environment="again", command=python("import json, os; print(json.dumps(dict(os.environ)))"))
    workers.until(key, "succeeded")
    assert json.loads(cast.owner.log(key)).items() >= typed.items()


def test_an_environment_and_a_preset_are_copied_in(cast):
    key = cast.owner.submit(environment="NEMO", command=None, args="-b 1G", env={"A": "own"}, resources="h100-8g")
    cast.admin.expect(200, "PATCH", "environments/nemo/", {"image": "other"})
    cast.admin.expect(204, "DELETE", "presets/h100-8g/")
    cast.owner.act("cancel", key)
    for workload in cast.owner.workload(key), cast.owner.act("retry", key, 201):
        assert workload["image"] == "nvcr.io/nvidia/nemo:25.02"
        assert (workload["command"], workload["args"]) == (["echo", "default"], ["-b", "1G"])
        assert workload["env"] == {"A": "own", "B": "kept"}
        assert workload["resources"] == {"gpus": 8, "gpu_memory": None, "cpu": "90", "memory": "700Gi", "disk": None}


def test_an_environment_serves_only_its_scope_and_its_uses(cast):
    cast.lead.expect(201, "POST", "environments/", {"name": "lab", "project": "llm", "use": "workspace", "port": 8888})
    cast.lead.expect(403, "POST", "environments/", {"name": "everyone"})
    cast.lead.expect(403, "PATCH", "environments/site.nemo/", {"project": "llm"})
    lab = REQUEST | {"environment": "lab"}
    assert "for workspace use" in cast.owner.expect(400, "POST", "workloads/", lab)["detail"]
    assert "for project llm" in cast.owner.expect(400, "POST", "workloads/", lab | {"project": "vision"})["detail"]
    assert cast.owner.expect(201, "POST", "workloads/", lab | {"kind": "workspace"})["preemptible"] is False


def test_pools_that_could_never_run_it_are_left_out(cast):
    key = cast.owner.submit(project="vision", pool=["a40", "h100"], resources={"gpus": 1, "cpu": 80})
    assert cast.owner.workload(key)["pools"] == ["h100"]


def test_on_kubernetes_an_image_is_needed_and_a_command_is_not(cast, settings):
    settings.LOCAL_BACKEND = False
    assert "such as nemo" in cast.owner.expect(400, "POST", "workloads/", REQUEST)["errors"]["image"][0]
    cast.owner.submit(image="debian", command=None)


def test_a_viewer_may_not_submit(cast):
    assert "researcher" in cast.viewer.expect(403, "POST", "workloads/", REQUEST)["detail"]


def test_an_idempotency_key_belongs_to_its_caller_and_its_body(cast):
    key = {"Idempotency-Key": "k"}
    made = at_once(*[lambda: cast.owner.expect(201, "POST", "workloads/", REQUEST, key)["id"]] * 4)
    assert len(set(made)) == 1
    cast.owner.expect(409, "POST", "workloads/", REQUEST | {"name": "other"}, key)
    assert cast.teammate.expect(201, "POST", "workloads/", REQUEST, key)["id"] not in made
    assert Workload.objects.count() == 2


def test_bulk_is_all_or_nothing(cast):
    problem = cast.owner.expect(400, "POST", "workloads/bulk/", [REQUEST, REQUEST | {"pool": "x"}, 5])
    assert list(problem["errors"]) == ["1.pool", "2"]
    for body in [], [REQUEST] * 1001, REQUEST:
        cast.owner.expect(400, "POST", "workloads/bulk/", body)
    assert not Workload.objects.exists()

    names = [str(number) for number in range(1000)]
    results = cast.owner.expect(201, "POST", "workloads/bulk/", [REQUEST | {"name": name} for name in names])["results"]
    assert [workload["name"] for workload in results] == names


def test_a_list_is_paged_and_filtered(cast):
    keys = [cast.owner.submit(name=f"run {number}") for number in range(3)]
    cast.owner.act("cancel", keys[0])
    first = cast.owner.get("workloads/?limit=2")
    second = cast.owner.get(first["next"].partition("/api/v1/")[2])
    assert [workload["id"] for workload in first["results"] + second["results"]] == keys[::-1]
    assert second["next"] is None
    assert cast.owner.names("workloads/?state=cancelled&project=LLM") == ["run 0"]
    assert cast.owner.names("workloads/?q=N%201") == ["run 1"]
    for query in "state=done", "stat=queued", "cursor=x", "cursor=cD14", "q=%00":
        cast.owner.expect(400, "GET", f"workloads/?{query}")
