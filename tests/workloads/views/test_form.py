import shlex

import pytest

from turnwell.cli.fields import apply_workload_changes
from turnwell.documents import read_document
from workloads.models import Workload

MPI = {"framework": "mpi", "workers": "2", "launcher_command": 'mpirun -x A="it\'s" x', "launcher_env": "B.c=1e-5"}


def preview(caller, **typed):
    return caller.browser.post("/workloads/new/preview/", {"project": "llm", "kind": "training", **typed})


def test_the_form_says_whether_it_starts_borrows_waits_or_needs_approval(cast, workers):
    for typed, verdict in (
        ({"gpus": "4"}, "Starts now<"),
        ({"gpus": "8"}, "Needs approval"),
        ({"gpus": "8", "project": "vision"}, "Starts now, borrowing"),
        ({"gpus": "9"}, "at most 8 GPUs, not 9"),
        ({"env": "no equals sign"}, "is not like NAME=value"),
    ):
        assert verdict in preview(cast.owner, command="true", **typed).text
    assert not Workload.objects.exists()
    cast.owner.submit(8, project="vision", pool="a40")
    workers.deliver()
    assert ">Waits<" in preview(cast.owner, command="true", project="vision", pool="a40", gpus="1").text


@pytest.mark.parametrize(
    "typed",
    [
        {"environment": "nemo", "preset": "h100-8g", "name": "no: $(x) 'y'", "env": "A=no\nB.c=007\nD="},
        {"command": "sh -c 'echo \"a\"' \\\n  more", "gpus": "2", "cpu": "0.5", "preemptible": "false", "pool": "h100"},
        {
            "environment": "nemo",
            "preset": "h100-8g",
            "gpus": "1",
            "cpu": "1",
            "memory": "1Gi",
            "time_limit": "1h",
            "data_sources": "sets",
            **MPI,
        },
        {
            "kind": "workspace",
            "tool": "jupyter",
            "environment": "nemo",
            "framework": "mpi",
            "data_sources": "sets:/a b",
        },
    ],
)
def test_the_file_and_the_command_that_it_shows_ask_for_what_it_submits(cast, typed):
    cast.admin.apply(data_sources=[{"name": "sets", "size": "1Gi"}])
    shown = preview(cast.owner, **typed).context
    if "END OF FILE" in shown["as_command"]:
        by_command = read_document("".join(shown["as_command"].splitlines(keepends=True)[1:-1]).encode())
    else:
        by_command = apply_workload_changes({}, shlex.split(shown["as_command"].replace("\\\n", ""))[3::2])
    cast.owner.browser.post("/workloads/new/", {"project": "llm", "kind": "training", **typed})
    for document in read_document(shown["as_file"].encode()), by_command:
        cast.owner.expect(201, "POST", "workloads/", document)
    made = [
        each | dict.fromkeys(["id", "created_at", "queued_at", "approval", "tool_url"])
        for each in cast.owner.get("workloads/")["results"]
    ]
    assert made == [made[-1]] * 3


def test_it_starts_short_with_the_last_project_and_hints_from_the_environment_and_preset(cast):
    cast.owner.submit(project="vision")
    page = cast.owner.browser.get("/workloads/new/")
    assert (page.context["form"]["project"].value(), " open>" in page.text.partition("<main")[2]) == ("vision", False)
    hints = preview(cast.owner, environment="nemo", preset="h100-8g").context["form"].hints()
    assert [hints[each] for each in ("image", "command", "gpus", "memory")] == [
        "nvcr.io/nvidia/nemo:25.02",
        "echo default",
        "8",
        "700Gi",
    ]
