import fcntl
import os
import socket
import tempfile
import time
from contextlib import suppress
from functools import cache

import pytest

_UNTRIED_PORTS = iter(range(20000, 29000))  # below those that the kernel hands out, and torch's 29400 and 29500


def eventually(look, seconds=30, every=0.05):
    """Returns the first true thing that `look` gives. The limit is against hanging, and measures nothing."""
    deadline, failure = time.monotonic() + seconds, None
    while time.monotonic() < deadline:
        try:
            if found := look():
                return found
        except AssertionError as error:
            failure = error
        time.sleep(every)
    raise failure or AssertionError(f"still not so after {seconds} s")


def free_port():
    """Nobody else gets it while this process lasts: not another run of the tests, and not from the kernel."""
    for port in _UNTRIED_PORTS:
        with suppress(OSError), socket.socket() as probe:
            fcntl.lockf(_reservations(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            probe.bind(("127.0.0.1", port))
            return port
    raise AssertionError("no port is left")


@cache
def _reservations():
    """A file whose locked bytes stand for ports."""
    return os.open(f"{tempfile.gettempdir()}/turnwell-test-ports-{os.getuid()}", os.O_CREAT | os.O_WRONLY, 0o600)


def service(name):
    """The address of a service that `bin/services up` started. In CI nothing skips."""
    if value := os.environ.get(f"TURNWELL_TEST_{name}"):
        return value
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"TURNWELL_TEST_{name} is not set; bin/services sets it")
    return None
