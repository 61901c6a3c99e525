import socket
import subprocess
from contextlib import suppress

import pytest

from portal.doctor.findings import run_checks
from tests.support.waiting import eventually, free_port, service


class Findings(list):
    def saying(self, words):
        """The status and the fix of the one finding with these words."""
        [found] = [each for each in self if words in each.detail] or [None]
        assert found, self
        return found.status, found.fix

    @property
    def troubles(self):
        return [each for each in self if each.status in ("warning", "failure")]


@pytest.fixture
def examine():
    def examine(check, *arguments, **options):
        findings = Findings(run_checks({"check": lambda: check(*arguments, **options)}))
        assert all(each.fix for each in findings.troubles)
        assert "hunter2" not in str(findings)
        return findings

    return examine


@pytest.fixture
def start_redis(tmp_path):
    """Starts one with these options, in which PORT stands for a second port. Gives both ports."""
    servers = []

    def start(*options):
        port, second = free_port(), free_port()
        command = [f"{service('TOOLS')}/redis-server", "--bind", "127.0.0.1", "--port", port, "--save", "", *options]
        command = [str(second if word == "PORT" else word) for word in command]
        servers.append(subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.DEVNULL))

        def answers():
            with suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                return True

        eventually(answers)
        return port, second

    yield start
    for server in servers:
        server.kill()
        server.wait()
