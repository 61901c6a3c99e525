import os
import socket
import time

import pytest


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
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def service(name):
    """The address of a service that `bin/services up` started. In CI nothing skips."""
    if value := os.environ.get(f"TURNWELL_TEST_{name}"):
        return value
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"TURNWELL_TEST_{name} is not set; bin/test --all sets it")
    return None
