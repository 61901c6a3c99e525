"""Costly input, against real processes that the kernel ends if they take too much memory or CPU time."""

import json
import socket
import subprocess
from functools import partial

import pytest

from tests.support.bombs import BOMBS, BULK, FILES, MIB, Bomb, Target, capped
from tests.support.portals import TURNWELL, clean_environment

pytestmark = pytest.mark.slow

# What a request may add to the server's memory. Its size at rest depends on what earlier tests have made it load.
MAX_GROWTH = 80 * MIB


@pytest.fixture(scope="module")
def capped_demo(demo):
    return Target(demo)


@pytest.fixture
def target(capped_demo):
    capped_demo.forget_peak()
    return capped_demo


@pytest.mark.parametrize("name", BOMBS)
def test_the_server_refuses_it_in_words_and_goes_on(target, name):
    bomb = BOMBS[name]
    target.allow_cpu(15)
    answer = target.http.send(target.request(bomb))
    assert (answer.status_code, bomb.words in answer.text) == (bomb.status, True), answer.text[:500]
    assert target.http.get("/healthz").status_code == 200
    assert target.growth < MAX_GROWTH


def test_many_at_once_stay_under_the_cap(target):
    target.allow_cpu(30)
    assert {answer.status_code for answer in target.send_at_once(BOMBS["240,000 bad variables"], 6)} == {400}
    assert target.growth < MAX_GROWTH


@pytest.mark.parametrize("name", ["240,000 bad variables", "one wide text"])
def test_many_at_once_do_not_add_up(target, name):
    target.allow_cpu(60)
    target.send_at_once(BOMBS[name], 1)
    alone = target.peak
    assert {answer.status_code for answer in target.send_at_once(BOMBS[name], 10)} == {400}
    assert target.peak - alone < 20 * MIB  # one of them takes over 50


def test_a_bulk_of_a_thousand_large_workloads_is_within_every_limit(target):
    target.allow_cpu(60)
    workload = {"project": "llm", "command": "python train.py" + " --option value" * 50, "resources": {"gpus": 1}}
    workload["env"] = {f"NAME_{number}": "value" for number in range(100)}
    body = json.dumps([workload] * 999 + [workload | {"project": "none"}])  # so that the demo does not run them all
    answer = target.http.send(target.request(Bomb(BULK, lambda: body, 400, "")))
    assert list(answer.json()["errors"]) == ["999.project"]
    assert target.growth < MAX_GROWTH


@pytest.mark.parametrize(
    ("command", "name"),
    [
        *(("experiment preview", name) for name in FILES),
        *((command, "aliases of aliases") for command in ("submit -f", "apply -f", "api POST site/ -f")),
    ],
)
def test_the_command_line_refuses_it_in_words(demo, tmp_path, command, name):
    make, words = FILES[name]
    (tmp_path / "file.yaml").write_text(make())
    done = subprocess.run(
        [*TURNWELL, *command.split(), tmp_path / "file.yaml"],
        env=clean_environment(**demo.admin.variables),
        capture_output=True,
        text=True,
        preexec_fn=partial(capped, 15),
    )
    assert (done.returncode, words in done.stderr, len(done.stderr.splitlines())) == (1, True, 1), done.stderr


def test_endless_headers_are_cut_off(target):
    with socket.create_connection(("127.0.0.1", target.http.base_url.port), timeout=30) as caller:
        caller.sendall(b"GET / HTTP/1.1\r\nA: ".ljust(128 * 1024 + 1, b"a"))
        assert b"larger than the limit of 128 KiB" in caller.recv(1000)
    assert target.http.get("/healthz", headers={"A": "a" * 100_000}).status_code == 200
