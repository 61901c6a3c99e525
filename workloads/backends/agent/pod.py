"""The agent's entry point in a pod. It shares the pod's process namespace, and so sees the program's processes."""

import os
import signal
import socket
import threading
import time
from contextlib import suppress
from dataclasses import replace

from workloads.backends.agent.agent import Agent
from workloads.backends.agent.code import unpack_code
from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.hook import answer_calls
from workloads.backends.agent.portal import TransferError
from workloads.backends.agent.processes import Process, read_processes, read_status
from workloads.backends.agent.reporting import FinalReport

CONFIG_VARIABLE, TOKEN_VARIABLE, WORKER_VARIABLE = "TURNWELL_AGENT_CONFIG", "TURNWELL_AGENT_TOKEN", "TURNWELL_WORKER"
_ASK_EVERY = 1  # these are seconds
_PATIENCE_WITHOUT_PORTAL = 20


class Container:
    """The program's container. Its processes are the others that have the folder for reports mounted."""

    def __init__(self, agent: Agent) -> None:
        self.agent = agent
        self.began = self.asked_at = time.monotonic()
        self.first: Process | None = None

    def pids(self) -> list[int]:
        others = (int(name) for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid())
        return [pid for pid in others if self._is_inside(pid)]

    def is_running(self) -> bool:
        return bool(self.first and self.first.is_alive) or bool(self.pids())

    def await_start(self) -> Process | None:
        """None if the program has ended already, or is stopped before it starts."""
        while True:
            has_started = self._has_started()
            processes = read_processes(self.pids())
            if processes and not processes[0].name.startswith("runc:"):  # the runtime, still setting it up
                self.first = processes[0]
                return self.first
            if not processes and (has_started or self.agent.stop_wanted.is_set()):
                return None
            time.sleep(0.05)

    def _has_started(self) -> bool:
        now = time.monotonic()
        if now - self.asked_at < _ASK_EVERY:
            return False
        self.asked_at = now
        if self.agent.config.url:
            with suppress(TransferError):
                return self.agent.portal.call("GET", "status/")["has_started"]
        return now - self.began > _PATIENCE_WITHOUT_PORTAL

    def _is_inside(self, pid: int) -> bool:
        with suppress(OSError), open(f"/proc/{pid}/mountinfo", errors="replace") as mounts:
            return f" {self.agent.config.reports_dir} " in mounts.read()
        return False


def main(job: str, hook: socket.socket | None) -> int:
    os.umask(0)  # the program may run as another user
    config = AgentConfig.from_json(os.environ[CONFIG_VARIABLE])
    config = replace(config, token=os.environ.get(TOKEN_VARIABLE, ""), worker=int(os.environ[WORKER_VARIABLE]))
    if job == "run":
        _terminate_with(_run(Agent(config), hook).to_json())
        return 0
    failure = unpack_code(config, links={}) if job == "unpack" else Agent(config).restore()
    _terminate_with(failure)
    return int(bool(failure))


def _run(agent: Agent, hook: socket.socket | None) -> FinalReport:
    signal.signal(signal.SIGTERM, lambda *_: threading.Thread(target=agent.stop_wanted.set).start())
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])  # the bootstrap has held it back until now
    if hook:
        threading.Thread(target=_answer_hook, args=[hook, agent.has_ended], daemon=True).start()
    container = Container(agent)
    first = container.await_start()
    if first:
        with suppress(OSError):
            _become_user_of(first, agent.config)
    needs_working_folder = any(not folder.path for folder in agent.config.outputs)
    agent.make_savers(_enter_working_folder(agent, first) if first and needs_working_folder else "")
    return agent.run(container)


def _answer_hook(server: socket.socket, has_ended: threading.Event) -> None:
    has_ended.wait()
    answer_calls(server)


def _become_user_of(process: Process, config: AgentConfig) -> None:
    """An image may name a user of its own. Only that user can see which files the program has open."""
    status = read_status(process.pid)
    uid, gid = int(status["Uid"].split()[0]), int(status["Gid"].split()[0])
    if os.getuid() or not uid:
        return
    own_folders = config.state_dir, config.code_dir, "" if config.run_dir else config.checkpoint_dir
    for top in filter(None, [*own_folders, *(folder.path for folder in config.outputs)]):
        _give_away(top, uid, gid)
    os.setgroups([int(group) for group in status["Groups"].split()])
    os.setgid(gid)
    os.setuid(uid)


def _give_away(top: str, uid: int, gid: int) -> None:
    """Only its owner can set a file's mode or time, as `shutil.copy` does when it overwrites one."""
    for folder, folders, files in os.walk(top):
        for name in [*folders, *files]:
            with suppress(OSError):
                os.lchown(f"{folder}/{name}", uid, gid)


def _enter_working_folder(agent: Agent, first: Process) -> str:
    """The program's command waits for this. An open folder stays readable after its container has ended."""
    while first.is_alive and not first.is_stopped:
        time.sleep(0.01)
    try:
        root = f"/proc/self/fd/{os.open(f'/proc/{first.pid}/cwd', os.O_RDONLY | os.O_DIRECTORY)}"
    except OSError as error:
        root, cause = "", f"its working folder cannot be opened: {str(error.strerror).lower()}"
    else:
        cause = agent.restore_working_folder(root)
    if cause:  # it would run for nothing, or without what it had written before
        agent.failures.append(f"Its outputs cannot be kept, so it was not started: {cause}.")
        first.send(signal.SIGKILL)
        return ""
    first.send(signal.SIGCONT)
    return root


def _terminate_with(message: str) -> None:
    with suppress(OSError), open("/dev/termination-log", "w", errors="replace") as log:
        log.write(message)
