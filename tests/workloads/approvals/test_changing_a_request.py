"""Starting from a template or an earlier workload: what is chosen anew wins, and nothing else changes."""

from datetime import timedelta

import pytest
from django.utils import timezone

from tests.support.forms import send_form, submit_form
from tests.workloads.storage.test_code import send, tar
from workloads.models import CodeArchive, Workload
from workloads.services.code import delete_unused_code
from workloads.services.container_resolver import JUPYTER_LAB, SSHD

FROM_NEMO = {"environment": "nemo", "command": None, "env": {"OWN": "1"}}


@pytest.fixture(autouse=True)
def catalog(cast):
    jax = {"name": "jax", "image": "jax:1", "command": "run jax", "env": {"A": "jax"}}
    cast.admin.apply(
        environments=[jax, {"name": "nemo", "working_dir": "/nemo"}],
        presets=[{"name": "small", "gpus": 1, "cpu": 2}, {"name": "large", "gpus": 4, "memory": "9Gi"}],
    )


def program(workload):
    return [workload[field] for field in ("environment", "image", "command", "env", "working_dir", "name")]


def ways_to_change(cast, key, api_changes, form_changes):
    """By a rerun, by its form, and by both ways from a template that was saved from it."""
    send_form(cast.lead, f"/new/template/?from={key}", name="saved")
    return [
        cast.owner.act("rerun", key, 201, **api_changes),
        submit_form(cast.owner, f"from={key}", **form_changes),
        cast.owner.expect(201, "POST", "workloads/", {"template": "saved", **api_changes}),
        submit_form(cast.owner, "template=saved", **form_changes),
    ]


@pytest.mark.parametrize("history", ["fresh", "rerun before", "from an older release"])
def test_another_environment_brings_its_own_command_and_variables(cast, history):
    key = cast.owner.submit(**FROM_NEMO)
    if history == "rerun before":
        key = cast.owner.act("rerun", key, 201, priority="low")["id"]
    if history == "from an older release":
        Workload.objects.update(filled_in={}, name="run jax")
    for again in ways_to_change(cast, key, {"environment": "jax"}, {"environment": "jax"}):
        assert program(again) == ["jax", "jax:1", ["run", "jax"], {"A": "jax", "OWN": "1"}, "", "run jax"]


def test_another_environment_replaces_the_copy_of_one_that_is_gone(cast):
    key = cast.owner.submit(**FROM_NEMO)
    cast.admin.expect(204, "DELETE", "environments/nemo/")
    assert "nemo, as the earlier workload had it" in cast.owner.browser.get(f"/workloads/new/?from={key}").text
    by_form = submit_form(cast.owner, f"from={key}", environment="jax")
    for again in cast.owner.act("rerun", key, 201, environment="jax"), by_form:
        assert program(again) == ["jax", "jax:1", ["run", "jax"], {"A": "jax", "OWN": "1"}, "", "run jax"]


def test_another_environment_replaces_an_image_and_keeps_ones_own_command(cast):
    key = cast.owner.submit(image="own:1", command="train", name="mine")
    for again in ways_to_change(cast, key, {"environment": "jax"}, {"environment": "jax"}):
        assert program(again) == ["jax", "jax:1", ["train"], {"A": "jax"}, "", "mine"]


def test_another_image_keeps_the_rest_of_the_environment(cast):
    key = cast.owner.submit(**FROM_NEMO)
    variables = {"A": "from-environment", "B": "kept", "OWN": "1"}
    for again in cast.owner.act("rerun", key, 201, image="new"), submit_form(cast.owner, f"from={key}", image="new"):
        assert program(again) == ["", "new", ["echo", "default"], variables, "/nemo", "echo default"]


def test_null_takes_away_what_the_environment_gave(cast):
    again = cast.owner.act("rerun", cast.owner.submit(**FROM_NEMO), 201, env={"B": None}, working_dir=None)
    assert (again["env"], again["working_dir"]) == ({"A": "from-environment", "OWN": "1"}, "")


@pytest.mark.parametrize("before", ["small", {"gpus": 2, "cpu": 3, "memory": "1Gi"}, {"preset": "small", "cpu": 5}])
def test_another_preset_brings_its_own_sizes(cast, before):
    key = cast.owner.submit(resources=before)
    for again in ways_to_change(cast, key, {"resources": "large"}, {"preset": "large"}):
        assert (again["preset"], again["resources"]) == (
            "large",
            {"gpus": 4, "gpu_memory": None, "cpu": None, "memory": "9Gi", "disk": None},
        )


def test_a_size_that_is_typed_after_choosing_a_preset_counts(cast):
    key = cast.owner.submit(2)
    assert submit_form(cast.owner, f"from={key}", preset="large", gpus="3")["resources"]["gpus"] == 3
    typed_again = submit_form(cast.owner, f"from={key}", preset="large", preset_shown="large", gpus="2")
    assert typed_again["resources"]["gpus"] == 2


def test_a_launcher_follows_its_new_environment(cast):
    key = cast.owner.submit(framework="mpi", launcher={"environment": "nemo"})
    for again in ways_to_change(cast, key, {"launcher": {"environment": "jax"}}, {"launcher_environment": "jax"}):
        assert again["launcher"] == {"image": "jax:1", "command": ["run", "jax"], "env": {"A": "jax"}, "resources": {}}


def test_what_followed_from_a_changed_field_is_worked_out_again(cast):
    key = cast.owner.submit(project="vision", command="python train.py", resources={"gpus": 1, "cpu": 80})
    again = cast.owner.act("rerun", key, 201, command="python eval.py", resources={"cpu": 1}, kind="workspace")
    assert (again["name"], again["pools"], again["preemptible"]) == ("python eval.py", ["h100", "a40"], False)


def test_jupyterlab_runs_although_the_environment_has_a_command(cast):
    workspace = {"kind": "workspace", "tool": "jupyter"}
    made = [
        cast.owner.workload(cast.owner.submit(**FROM_NEMO, **workspace)),
        submit_form(cast.owner, project="llm", kind="workspace", environment="nemo"),
        cast.owner.act("rerun", cast.owner.submit(**FROM_NEMO), 201, **workspace),
    ]
    assert [workload["command"] for workload in made] == [JUPYTER_LAB] * 3
    assert cast.owner.act("rerun", made[0]["id"], 201, tool=None, environment="jax")["command"] == ["run", "jax"]


@pytest.mark.parametrize(
    ("environment", "asked", "runs"),
    [
        ({"command": "/opt/jupyter lab -y"}, {"kind": "workspace", "tool": "jupyter"}, ["/opt/jupyter", "lab", "-y"]),
        ({"command": "python train.py"}, {"framework": "mpi", "launcher": {"command": "mpirun x"}}, SSHD),
        ({"command": "sshd -D"}, {"framework": "mpi", "launcher": {"command": "mpirun x"}}, ["sshd", "-D"]),
        ({"command": "wait", "use": "distributed"}, {"framework": "mpi", "launcher": {"command": "x"}}, ["wait"]),
    ],
)
def test_an_environments_command_serves_a_tool_or_mpi_only_if_it_was_made_for_that(cast, environment, asked, runs):
    cast.admin.apply(environments=[{"name": "nemo", **environment}])
    key = cast.owner.submit(**FROM_NEMO, **asked)
    assert cast.owner.workload(key)["command"] == cast.owner.act("rerun", key, 201)["command"] == runs


def test_a_saved_template_keeps_its_code_from_expiring(cast, workers):
    key = cast.owner.submit(command="sh run.sh", code=send(cast.owner, tar(("run.sh", b"echo kept"))).json()["id"])
    send_form(cast.lead, f"/new/template/?from={key}", name="saved")
    cast.owner.act("cancel", key)
    cast.owner.expect(204, "DELETE", f"workloads/{key}/")
    CodeArchive.objects.update(created_at=timezone.now() - timedelta(days=2))
    delete_unused_code()
    again = submit_form(cast.teammate, "template=saved")["id"]
    workers.until(again, "succeeded")
    assert cast.teammate.log(again) == "kept\n"
    moved = cast.admin.expect(400, "PATCH", "templates/llm.saved/", {"project": "vision"})
    assert "Code stays in its project" in moved["errors"]["workload.code"][0]


@pytest.mark.parametrize(
    ("workload", "field"),
    [
        ({"environment": "gone"}, "environment"),
        ({"resources": "smal"}, "preset"),
        ({"checkpoints": "gone"}, "checkpoints"),
        ({"project": "ranking"}, "project"),
        ({"pool": "gone"}, "pool"),
        ({"data": "gone"}, "data_sources"),
        ({"credentials": "gone"}, "credentials"),
        ({"framework": "mpi", "launcher": {"command": "x", "environment": "gone"}}, "launcher_environment"),
        ({"framework": "mpi", "launcher": {"command": "x", "resources": "gone"}}, "launcher_preset"),
    ],
)
def test_a_template_that_names_something_missing_is_refused(cast, workload, field):
    cast.admin.apply(templates=[{"name": "old", "workload": {"project": "llm", "command": "true", **workload}}])
    answer = send_form(cast.owner, "/workloads/new/?template=old")
    assert "does not exist" in answer.context["form"].errors[field][0]
    cast.owner.expect(400, "POST", "workloads/", {"template": "old"})
    assert not Workload.objects.exists()


def test_a_rerun_refuses_a_template_that_it_would_hide(cast):
    cast.admin.apply(templates=[{"name": "big", "workload": {"resources": "large"}}])
    assert "submit that" in cast.owner.act("rerun", cast.owner.submit(), 400, template="big")["errors"]["template"][0]


def test_whoever_repeats_anothers_shared_workload_is_told_who_gets_in(cast):
    again = cast.teammate.act("rerun", cast.owner.submit(share="project"), 201)
    assert again["share"] == ["project"]
    assert "It is shared with project" in again["warnings"][0]
