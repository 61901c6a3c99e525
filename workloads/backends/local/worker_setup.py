"""Makes the folders that stand in for a pod's mounts, and builds the configuration of a worker's supervisor."""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

from workloads.backends import frameworks, git
from workloads.backends.agent.code import ARCHIVE_NAME
from workloads.backends.agent.shared_folder import LIVE_FOLDER
from workloads.backends.agent_setup import build_agent_config, storage_variables, working_dir_in_code
from workloads.backends.commands import command_line
from workloads.backends.gpu_limits import limit_wrapper
from workloads.backends.launchers.wrappers import launcher_wrapper, ray_wrapper
from workloads.backends.local.supervisor import ProcessConfig, SupervisorConfig
from workloads.backends.local.volumes import LocalVolumes
from workloads.backends.pip_setup import install_wrapper
from workloads.backends.plans import SLURM, TORCH, AttemptPlan, Repository, data_variable
from workloads.backends.slurm import as_slurm_program, with_slurm_job

# A worker inherits only these variables, so that it gets none of the portal's own settings and secrets.
INHERITED_VARIABLES = ("HOME", "LANG", "LC_ALL", "LOGNAME", "TMPDIR", "TZ", "USER")
REPORTS_FOLDER = "reports"  # in a worker's scratch folder


def set_up_worker(
    plan: AttemptPlan, *, folder: Path, scratch: Path, volumes: LocalVolumes, own_port: int
) -> SupervisorConfig:
    """`scratch` has the same path in every attempt. The attempt needs its `own_port`, since all share one network."""
    member = int(folder.name)
    program = plan.program_of(member)
    is_launcher = member == plan.workers
    storage = plan.inputs.storage

    work_dir = scratch / "work"
    reports_dir = scratch / REPORTS_FOLDER
    state_dir = folder / "agent"
    home_dir = volumes.folder(plan.inputs.home) if plan.inputs.home else scratch / "home"
    run_dir = volumes.folder(storage.volume) / storage.run_folder if storage.volume else None
    checkpoint_dir = run_dir / LIVE_FOLDER if run_dir else scratch / "checkpoints"
    for path in work_dir, reports_dir, state_dir, home_dir if plan.is_workspace else checkpoint_dir:
        path.mkdir(parents=True, exist_ok=True)
    if plan.code:
        with plan.code.open() as archive, (state_dir / ARCHIVE_NAME).open("wb") as copy:
            shutil.copyfileobj(archive, copy)
    top_dir = home_dir if plan.is_workspace and not plan.code else work_dir
    cwd = _working_dir(plan, code_dir=work_dir, default=top_dir)
    agent_config = build_agent_config(
        plan,
        state_dir=str(state_dir),
        reports_dir=str(reports_dir),
        checkpoint_dir=str(checkpoint_dir),
        run_dir=str(run_dir),
        code_dir=str(work_dir),
        inputs_dir=str(scratch / "inputs"),
        working_dir=cwd,
        home_dir=str(home_dir),
    )
    if plan.framework == SLURM:  # each of its nodes needs a name, and all of these lead to this machine
        hosts = [f"127.0.0.{worker + 1}" for worker in range(plan.workers)]
        agent_config = with_slurm_job(agent_config, plan, hosts, own_port, is_on_one_machine=True)
    data_paths, checkouts = _set_up_data_sources(plan, folder, volumes)

    env = _inherited_env() | dict(plan.pod_settings.env)
    env |= frameworks.tool_variables(own_port if plan.port_is_a_default else plan.port)
    if plan.is_workspace:
        env["HOME"] = str(home_dir)
    env |= {data_variable(name): path for name, path in data_paths.items()}
    for name, content in plan.inputs.config_files.items():
        (folder / name).write_text(content)
        env[name] = str(folder / name)
    if plan.framework == TORCH:
        env |= frameworks.torch_variables(plan, "127.0.0.1", own_port)
    elif is_launcher:
        (folder / "hostfile").write_text(f"localhost slots={plan.workers * plan.processes}\n")
        env |= frameworks.mpi_variables(str(folder / "hostfile"))
    env |= {**plan.inputs.env, **plan.inputs.secret_env, **program.env}
    env |= storage_variables(plan, str(checkpoint_dir), agent_config)
    if not is_launcher:
        env |= dict.fromkeys(frameworks.rank_variables(plan), str(member))

    hook = launcher_wrapper(plan, "127.0.0.1", own_port)
    ray = ray_wrapper(plan, "127.0.0.1", own_port, shares_machine=True)
    limit = limit_wrapper(plan, program, str(reports_dir))
    program = replace(program, wrapper=(*limit, *hook, *program.wrapper, *ray))
    command, args = command_line(as_slurm_program(program, agent_config), env, reference=lambda name: env[name])
    argv = [*command, *args]
    if plan.launcher and not is_launcher and os.path.basename(argv[0]) == "sshd":
        argv = ["sleep", str(2**31 - 1)]  # mpirun starts local ranks itself, so the worker only holds their place
    return SupervisorConfig(
        argv=[*install_wrapper(plan, program, str(reports_dir)), *argv],
        cwd=cwd,
        env=env,
        steps=checkouts,
        links={str(top_dir / name): path for name, path in data_paths.items()},
        agent=replace(agent_config, worker=member, token=storage.token).to_json(),
        memory=program.resources.memory,
        disk=program.resources.disk,
        disk_folders=[str(scratch), str(folder / "data")],
    )


def _working_dir(plan: AttemptPlan, *, code_dir: Path, default: Path) -> str:
    relative_dir = working_dir_in_code(plan)
    if relative_dir is not None:
        return str(code_dir / relative_dir)
    # Any other working folder is a path in the image, which this machine need not have.
    return plan.working_dir if os.path.isdir(plan.working_dir) else str(default)


def _inherited_env() -> dict[str, str]:
    env = {name: os.environ[name] for name in INHERITED_VARIABLES if name in os.environ}
    # The portal's own Python comes first, so that `python` works on any machine.
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", os.defpath)])
    return env


def _set_up_data_sources(
    plan: AttemptPlan, folder: Path, volumes: LocalVolumes
) -> tuple[dict[str, str], list[ProcessConfig]]:
    """Returns each data source's path by its name, and the Git checkouts that have to run first."""
    paths = {}
    checkouts = []
    for mount in plan.inputs.mounts:
        if isinstance(mount.source, Repository):
            path = folder / "data" / mount.name
            shutil.rmtree(path, ignore_errors=True)
            path.mkdir(parents=True)
            argv = git.checkout_command(mount.name, mount.source, report_file=str(folder / f"{mount.name}.commit"))
            env = _inherited_env() | git.VARIABLES | git.login_variables(mount.source)
            checkouts.append(ProcessConfig(argv=argv, cwd=str(path), env=env))
        else:
            path = volumes.folder(mount.source)
        paths[mount.name] = str(path)
    return paths, checkouts
