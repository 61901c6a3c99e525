import os
import pty
import subprocess

from tests.support.portals import TURNWELL


def start_on_a_terminal(demo, *arguments, program=TURNWELL, **variables):
    """Returns the process once it has asked or has ended, the keyboard, and what it has shown."""
    keyboard, terminal = pty.openpty()
    variables = demo.environment | demo.admin.variables | {"CI": "", **variables}
    process = subprocess.Popen([*program, *arguments], env=variables, stdin=terminal, stdout=terminal, stderr=terminal)
    os.close(terminal)
    shown = b""
    try:
        while b"[y/N]" not in shown:
            shown += os.read(keyboard, 10_000)
    except OSError:  # the process has closed its terminal
        pass
    return process, keyboard, shown.decode()


def answered(demo, answer, *arguments, **variables):
    """Runs a command on a terminal. Returns its exit status, and what it showed before the answer."""
    process, keyboard, shown = start_on_a_terminal(demo, *arguments, **variables)
    if "[y/N]" in shown:
        os.write(keyboard, f"{answer}\n".encode())
    status = process.wait()
    os.close(keyboard)
    return status, shown


def typed_into_a_shell(demo, line):
    """A shell with job control runs the line, as for a person. Returns what was shown; a question is declined."""
    shell = "setsid", "--wait", "--ctty", "bash", "--norc", "-i", "-c"
    return answered(demo, "n", f"{line}; exit", program=shell)[1]
