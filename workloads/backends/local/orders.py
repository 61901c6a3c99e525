"""What a supervisor is told, and the folders that stand in for a pod's mounts."""

import os
import shutil
import socket
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from workloads.backends import frameworks, git
from workloads.backends.agent.code import ARCHIVE
from workloads.backends.agent.shared_folder import LIVE_FOLDER
from workloads.backends.agent_setup import build_agent_config, storage_variables, working_dir_in_code
from workloads.backends.commands import command_line
from workloads.backends.local.volumes import LocalVolumes
from workloads.backends.plans import TORCH, AttemptPlan, Repository, data_variable

# All that a worker inherits. The portal's own settings and secrets are not among them.
INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "TMPDIR", "TZ", "USER")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def orders_for(
    plan: AttemptPlan, folder: Path, scratch: Path, volumes: LocalVolumes, spare_port: int
) -> dict[str, Any]:
    """`scratch` has the same path in every attempt. `spare_port` is the attempt's own, as ports are shared."""
    member = int(folder.name)
    program, is_launcher, storage = plan.program_of(member), member == plan.workers, plan.inputs.storage
    work, reports, state = scratch / "work", scratch / "reports", folder / "agent"
    home = volumes.folder(plan.inputs.home) if plan.inputs.home else scratch / "home"
    run_dir = volumes.folder(storage.volume) / storage.run_folder if storage.volume else None
    checkpoints = run_dir / LIVE_FOLDER if run_dir else scratch / "checkpoints"
    for needed in work, reports, state, home if plan.is_workspace else checkpoints:
        needed.mkdir(parents=True, exist_ok=True)
    if plan.code:
        with plan.code.open() as archive, (state / ARCHIVE).open("wb") as copy:
            shutil.copyfileobj(archive, copy)

    top = home if plan.is_workspace and not plan.code else work
    in_code = working_dir_in_code(plan)
    if in_code is not None:
        cwd = str(work / in_code)
    else:  # a working folder is a path in the image, which this machine need not have
        cwd = plan.working_dir if os.path.isdir(plan.working_dir) else str(top)
    config = build_agent_config(
        plan,
        state_dir=str(state),
        reports_dir=str(reports),
        checkpoint_dir=str(checkpoints),
        run_dir=str(run_dir),
        code_dir=str(work),
        working_dir=cwd,
        home_dir=str(home),
    )

    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    # The portal's own Python comes first, so that `python` works on any machine.
    inherited["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    env = inherited | frameworks.tool_variables(spare_port if plan.port_is_a_default else plan.port)
    if plan.is_workspace:
        env["HOME"] = str(home)
    places, steps = _data_sources(plan, folder, volumes, inherited)
    env |= {data_variable(name): place for name, place in places.items()}
    if plan.framework == TORCH:
        env |= frameworks.torch_variables(plan, "127.0.0.1", spare_port)
    elif is_launcher:
        (folder / "hostfile").write_text(f"localhost slots={plan.workers * plan.processes}\n")
        env |= frameworks.mpi_variables(str(folder / "hostfile"))
    env |= {**plan.inputs.env, **plan.inputs.secret_env, **program.env}
    env |= storage_variables(plan, str(checkpoints), config)
    env |= {} if is_launcher else dict.fromkeys(frameworks.rank_variables(plan), folder.name)

    command, args = command_line(program, env, reference=env.__getitem__)
    argv = [*command, *args]
    if plan.launcher and not is_launcher and os.path.basename(argv[0]) == "sshd":
        argv = ["sleep", str(2**31 - 1)]  # mpirun starts local ranks itself, so the worker only holds their place
    return {
        "argv": argv,
        "cwd": cwd,
        "env": env,
        "steps": steps,
        "links": {str(top / name): place for name, place in places.items()},
        "agent": replace(config, worker=member, token=storage.token).to_json(),
        "memory": program.resources.memory,
    }


def _data_sources(
    plan: AttemptPlan, folder: Path, volumes: LocalVolumes, inherited: dict[str, str]
) -> tuple[dict[str, str], list[dict[str, Any]]]:
    """Where each one is, by its name, and the checkouts that have to run first."""
    places, steps = {}, []
    for mount in plan.inputs.mounts:
        if isinstance(mount.source, Repository):
            place = folder / "data" / mount.name
            shutil.rmtree(place, ignore_errors=True)
            place.mkdir(parents=True)
            argv = git.checkout_command(mount.name, mount.source, str(folder / f"{mount.name}.commit"))
            variables = inherited | git.VARIABLES | git.login_variables(mount.source)
            steps.append({"argv": argv, "cwd": str(place), "env": variables})
        else:
            place = volumes.folder(mount.source)
        places[mount.name] = str(place)
    return places, steps
