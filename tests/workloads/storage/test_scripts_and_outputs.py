"""The `script` and `outputs` fields, as far as a request carries them."""

import pytest

from workloads.execution.bad_nodes import script_of
from workloads.models import Workload

SCRIPT = '#!/bin/bash\npip install -r requirements.txt\npython src/train.py "$@" | tee log\necho <done>\n'


def refusal(caller, **fields):
    return caller.expect(400, "POST", "workloads/", {"project": "llm", **fields})["errors"]


def test_a_script_takes_the_place_of_the_environments_command(cast):
    key = cast.owner.submit(environment="nemo", command=None, script=SCRIPT.replace("\n", "\r\n"), args="--lr 1")
    shown = cast.owner.workload(key)
    assert (shown["script"], shown["command"], shown["args"]) == (SCRIPT, [], ["--lr", "1"])
    assert shown["name"] == "python train.py"
    assert script_of(Workload.objects.get()) == "train.py"
    assert "echo &lt;done&gt;\n# with the arguments: --lr 1" in cast.owner.browser.get(f"/workloads/{key}/").text


def test_a_script_beside_a_command_is_refused(cast):
    assert "not both" in refusal(cast.owner, command="true", script="true")["script"][0]
    launcher = {"command": "mpirun a", "script": "mpirun b"}
    assert "not both" in refusal(cast.owner, framework="mpi", launcher=launcher)["launcher.script"][0]


def test_a_script_and_a_command_replace_each_other_in_a_rerun(cast):
    scripted = cast.owner.act("rerun", cast.owner.submit(), 201, script="a && b")
    assert (scripted["script"], scripted["command"]) == ("a && b", [])
    plain = cast.owner.act("rerun", scripted["id"], 201, command="c")
    assert (plain["script"], plain["command"]) == ("", ["c"])


def test_a_launcher_can_have_a_script(cast):
    key = cast.owner.submit(framework="mpi", launcher={"environment": "nemo", "script": "cd x\nmpirun a.py"})
    launcher = cast.owner.act("rerun", key, 201)["launcher"]
    assert (launcher["script"], launcher.get("command")) == ("cd x\nmpirun a.py", None)


@pytest.mark.parametrize(
    ("script", "port"), [("pip install x\njupyter lab --port 9000", 9000), ("# jupyter\nsh", None)]
)
def test_a_workspace_whose_script_starts_jupyter_has_a_web_tool(cast, script, port):
    assert cast.owner.workload(cast.owner.submit(kind="workspace", command=None, script=script))["port"] == port


@pytest.mark.parametrize(
    ("asked", "kept"), [(None, None), ([], []), ("results/", ["results/"]), (["a b", "**/*.pt"], ["a b", "**/*.pt"])]
)
def test_outputs_are_kept_through_a_rerun(cast, asked, kept):
    key = cast.owner.submit(outputs=asked)
    assert cast.owner.workload(key)["outputs"] == cast.owner.act("rerun", key, 201)["outputs"] == kept


@pytest.mark.parametrize("pattern", ["/etc/x", "../x", "a/../../x", "~/x", "$TURNWELL_CHECKPOINT_DIR/x"])
def test_outputs_outside_the_working_folder_are_refused(cast, pattern):
    assert "not inside the working folder" in refusal(cast.owner, command="true", outputs=pattern)["outputs.0"][0]
