"""What a supervisor is told, and the folders that stand in for a pod's mounts."""

import os
import shutil
import socket
import sys
import tarfile
from pathlib import Path
from typing import Any

from workloads.backends import courier, frameworks, git
from workloads.backends.local.volumes import LocalVolumes
from workloads.backends.plans import TORCH, Plan, Repository, data_variable

# All that a worker inherits. The portal's own settings and secrets are not among them.
INHERITED = ("HOME", "LANG", "LC_ALL", "LOGNAME", "TMPDIR", "TZ", "USER")


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def orders_for(plan: Plan, folder: Path, volumes: LocalVolumes, spare_port: int) -> dict[str, Any]:
    """`spare_port` is the attempt's own, since all workloads share this machine's ports."""
    member, work = int(folder.name), folder / "work"
    program, is_launcher = plan.program_of(member), member == plan.workers
    work.mkdir(parents=True, exist_ok=True)
    inherited = {name: os.environ[name] for name in INHERITED if name in os.environ}
    # The portal's own Python comes first, so that `python` works on any machine.
    inherited["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    port = spare_port if plan.port_is_a_default else plan.port
    env = inherited | frameworks.tool_variables(port)
    home = volumes.folder(plan.supplies.home) if plan.supplies.home else None
    cwd = home if home and not plan.code else work
    if home:
        env["HOME"] = str(home)
    if plan.code:
        with plan.code.open() as file, tarfile.open(fileobj=file, mode="r|gz") as archive:
            archive.extraction_filter = getattr(tarfile, "data_filter", None)  # it was checked when it was sent
            archive.extractall(work)

    steps = []
    for mount in plan.supplies.mounts:
        if isinstance(mount.source, Repository):
            shutil.rmtree(place := folder / "data" / mount.name, ignore_errors=True)
            place.mkdir(parents=True)
            variables = inherited | git.VARIABLES | git.login_variables(mount.source)
            steps.append({"argv": git.checkout_command(mount.source), "cwd": str(place), "env": variables})
        else:
            place = volumes.folder(mount.source)
        env[data_variable(mount.name)] = str(place)
        if (link := cwd / mount.name).is_symlink():
            link.unlink()
        if not link.exists():
            link.symlink_to(place)

    argv = [*program.command, *program.args]
    if plan.framework == TORCH:
        env |= frameworks.torch_variables(plan, "127.0.0.1", spare_port)
    elif is_launcher:
        (folder / "hostfile").write_text(f"localhost slots={plan.workers * plan.processes}\n")
        env |= frameworks.mpi_variables(str(folder / "hostfile"))
    elif plan.launcher and os.path.basename(argv[0]) == "sshd":
        argv = ["sleep", str(2**31 - 1)]  # mpirun starts local ranks itself, so the worker only holds their place
    env |= {**plan.supplies.env, **plan.supplies.secret_env, **program.env}
    if reporting := plan.supplies.reporting:
        (folder / "checkpoints").mkdir(exist_ok=True)
        env |= {
            courier.CHECKPOINT_DIR: str(folder / "checkpoints"),
            courier.METRICS_FILE: str(folder / "metrics.jsonl"),
        }
    env |= {} if is_launcher else dict.fromkeys(frameworks.rank_variables(plan), folder.name)
    # A working folder is a path in the image, which this machine need not have.
    start_in = plan.working_dir if os.path.isdir(plan.working_dir) else str(cwd)
    limits = {"memory": program.resources.memory, "grace_period": plan.grace_period}
    carrying = {"worker": member, "restores": reporting.restores} if reporting and reporting.has_courier else None
    return {"argv": argv, "cwd": start_in, "env": env, "steps": steps, "courier": carrying, **limits}
