"""Stops a program so that its trainer gets SIGTERM once, and has the whole grace period to save.

Signalling the first process would end a shell, and with it the container. Signalling the process group would end the
data loader's workers, and the trainer would raise before it saves. So there are two rounds:

1. The outermost processes that handle SIGTERM get it, wherever they are below shells and launchers. The shells above
   them are frozen, so that they do not go on to their next command.
2. Once those have exited, whatever is left gets SIGTERM from the top down. At the deadline everything gets SIGKILL.
"""

import os
import time
from collections.abc import Callable, Iterable
from signal import SIGBUS, SIGCONT, SIGKILL, SIGQUIT, SIGSTOP, SIGTERM

from workloads.backends.agent.processes import Process, read_processes

SHELLS = {"sh", "bash", "dash", "ash", "zsh", "ksh"}
# These would pass the signal to a whole process group, or follow it with SIGKILL long before the grace period ends.
_LAUNCHERS = {
    *("torchrun", "torch.distributed.run", "torch.distributed.launch", "accelerate", "accelerate.commands.launch"),
    *("deepspeed", "deepspeed.launcher.launch", "horovodrun", "timeout", "tini", "dumb-init", "sshd", "sshd-session"),
    *("mpirun", "mpiexec", "orterun", "orted", "prterun", "prte", "prted", "hydra_pmi_proxy"),
}
_REMOTE_SHELLS = {"ssh", "pdsh"}
_POLL = 0.05  # these are seconds
_RANK_POLL = 0.002
_LAST_WORDS = 2


class Stopper:
    def __init__(self, list_pids: Callable[[], Iterable[int]], grace_period: float) -> None:
        self.list_pids = list_pids
        self.deadline = time.monotonic() + grace_period
        self.signalled: set[tuple[int, int]] = set()
        self.frozen: list[Process] = []
        self.was_handled = False

    def stop(self, before_ending: Callable[[], None]) -> bool:
        """Returns whether the program handled the signal and exited in time.

        `before_ending` is called just before a signal that may end a process in the middle of a write.
        """
        self._signal_handlers()
        before_ending()
        self._signal_the_rest()
        left = read_processes(self.list_pids())
        if left:
            before_ending()
        for process in left:
            process.send(SIGKILL)
        return self.was_handled and not left

    def _signal_handlers(self) -> None:
        processes = read_processes(self.list_pids())
        handlers, remote_shells, wrappers = _classify(processes)
        launchers = [process for process in wrappers if _is_launcher(process)]
        self.frozen = [process for process in wrappers if _is_shell(process)]
        for shell in self.frozen:
            shell.send(SIGSTOP)
        for handler in handlers:
            self._terminate(handler)
        if launchers and len(handlers) > 1:
            # When one rank exits, its launcher would signal or kill the ranks that are still saving.
            self._wait_until(lambda: any(handler.is_exiting for handler in handlers), every=_RANK_POLL)
            for launcher in launchers:
                launcher.send(SIGSTOP)
        # Ranks in other pods are signalled by their own agents.
        self._wait_until(lambda: not any(process.is_alive for process in [*handlers, *remote_shells]))
        if wrappers:
            self._let_output_drain(launchers)

    def _let_output_drain(self, launchers: list[Process]) -> None:
        """mpirun and `| tee` still have the trainer's last lines to pass on."""
        for launcher in launchers:
            launcher.send(SIGCONT)
        time.sleep(2 * _POLL)
        until = time.monotonic() + _LAST_WORDS
        self._wait_until(lambda: time.monotonic() > until or not any(launcher.is_alive for launcher in launchers))

    def _signal_the_rest(self) -> None:
        while time.monotonic() < self.deadline and (pids := set(self.list_pids())):
            processes = read_processes(pids)
            while self.frozen:
                self._terminate_with_foreground(self.frozen.pop(), processes)
            for process in processes:
                if process.parent not in pids:
                    self._terminate_with_foreground(process, processes)
            time.sleep(_POLL)

    def _terminate_with_foreground(self, process: Process, processes: list[Process]) -> None:
        """A shell runs its trap only after its foreground command. It starts background ones with SIGQUIT ignored."""
        if self._terminate(process) and _is_shell(process):
            for child in processes:
                if child.parent == process.pid and not child.ignores(SIGQUIT):
                    self._terminate_with_foreground(child, processes)

    def _terminate(self, process: Process) -> bool:
        if (process.pid, process.started) in self.signalled:
            return False
        self.signalled.add((process.pid, process.started))
        self.was_handled |= process.catches(SIGTERM) and not _is_launcher(process) and not _is_shell(process)
        process.send(SIGTERM)
        process.send(SIGCONT)
        return True

    def _wait_until(self, condition: Callable[[], bool], every: float = _POLL) -> None:
        while time.monotonic() < self.deadline and not condition():
            time.sleep(every)


def _classify(processes: list[Process]) -> tuple[list[Process], list[Process], list[Process]]:
    """The outermost handlers, the ssh clients of launchers, and the processes above either."""
    by_pid = {process.pid: process for process in processes}
    handlers, remote_shells, wrappers = [], [], {}
    for process in processes:
        above: list[Process] = []
        while parent := by_pid.get((above[-1] if above else process).parent):
            above.append(parent)
        if any(_is_handler(parent, by_pid) for parent in above):
            continue
        if _program_of(process) in _REMOTE_SHELLS and any(map(_is_launcher, above)):
            remote_shells.append(process)
        elif _is_handler(process, by_pid):
            handlers.append(process)
        else:
            continue
        wrappers.update({parent.pid: parent for parent in above})
    return handlers, remote_shells, list(wrappers.values())


def _is_handler(process: Process, by_pid: dict[int, Process]) -> bool:
    if not process.catches(SIGTERM) or _is_shell(process) or _is_launcher(process):
        return False
    # PyTorch's loader workers catch SIGTERM only to die of it. Before version 2.4 they have no name of their own.
    parent = by_pid.get(process.parent)
    is_loader_fork = parent is not None and parent.argv == process.argv and process.catches(SIGBUS)
    return process.name != "pt_data_worker" and not is_loader_fork


def _is_shell(process: Process) -> bool:
    return _program_of(process) in SHELLS


def _is_launcher(process: Process) -> bool:
    program = _program_of(process)
    return program in _LAUNCHERS or program.partition(".")[0] in ("mpirun", "mpiexec")  # such as mpirun.openmpi


def _program_of(process: Process) -> str:
    """For Python, the script or module. sshd replaces its arguments with a title, such as `sshd: root@notty`."""
    program = os.path.basename(process.argv[0].partition(": ")[0]).lstrip("-")
    if not program.startswith("python") or "-c" in process.argv[1:3]:
        return program
    return next((os.path.basename(word) for word in process.argv[1:] if not word.startswith("-")), program)
