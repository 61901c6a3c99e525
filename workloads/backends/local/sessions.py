"""Commands that run beside a local worker."""

import fcntl
import os
import pty
import selectors
import signal
import struct
import subprocess
import sys
import termios
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from workloads.backends.protocol import STDERR, STDOUT, Rejected

CHUNK = 256 * 1024
# Without a controlling terminal, Ctrl-C reaches nothing. Taking one between fork and exec is unsafe among threads.
_ON_TERMINAL = """
import fcntl, os, sys, termios
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
try:
    os.execvp(sys.argv[1], sys.argv[1:])
except OSError as error:
    sys.exit(f"{sys.argv[1]!r} cannot be run: {error.strerror}")
"""


class Process:
    """A `Session` on this machine."""

    def __init__(self, argv: Sequence[str], cwd: str, env: Mapping[str, str], *, tty: bool = False) -> None:
        self.exit_code: int | None = None
        self.terminal = None
        end = subprocess.PIPE
        if tty:
            near, end = pty.openpty()
            self.terminal = open(near, "r+b", buffering=0)  # noqa: SIM115
            argv = [sys.executable, "-I", "-S", "-c", _ON_TERMINAL, *argv]
        try:
            self.process = subprocess.Popen(
                argv, bufsize=0, cwd=cwd, env=env, stdin=end, stdout=end, stderr=end, start_new_session=True
            )
        except OSError as error:
            raise Rejected(f"{argv[0]!r} cannot be run: {error.strerror}") from None
        finally:
            if tty:
                os.close(end)

    def send(self, data: bytes) -> None:
        target, left = self.terminal or self.process.stdin, memoryview(data)
        assert target
        try:
            while left:
                left = left[target.write(left) :]
        except (OSError, ValueError):
            raise BrokenPipeError from None

    def end_input(self) -> None:
        if self.process.stdin:
            self.process.stdin.close()

    def resize(self, columns: int, rows: int) -> None:
        if self.terminal:
            with suppress(OSError, ValueError):
                fcntl.ioctl(self.terminal, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def output(self) -> Iterator[tuple[int, bytes]]:
        sources = {STDOUT: self.terminal or self.process.stdout, STDERR: self.process.stderr}
        with selectors.DefaultSelector() as selector, suppress(OSError, ValueError):  # as a terminal's end is told
            for channel, source in sources.items():
                if source:
                    selector.register(source, selectors.EVENT_READ, channel)
            # What it has left running in the background may hold its output open.
            while selector.get_map() and ((ready := selector.select(0.5)) or self.process.poll() is None):
                for key, _ in ready:
                    if data := key.fileobj.read(CHUNK):  # type: ignore[union-attr]
                        yield key.data, data
                    else:
                        selector.unregister(key.fileobj)
        code = self.process.wait()
        self.exit_code = code if code >= 0 else 128 - code

    def close(self) -> None:
        """It has a moment to tidy up after the end of its input."""
        self.end_input()
        for number in signal.SIGHUP, signal.SIGKILL:
            try:
                self.process.wait(0.5)
            except subprocess.TimeoutExpired:
                with suppress(ProcessLookupError):
                    os.killpg(self.process.pid, number)
        self.process.wait()
        for file in self.terminal, self.process.stdout, self.process.stderr:
            if file:
                file.close()
