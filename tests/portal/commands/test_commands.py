"""The server's commands, as processes."""

import socket
import sys
from itertools import chain

import httpx
import psutil
import pytest
from click.testing import CliRunner
from django.db import OperationalError

from tests.support.portals import Demo, Portal, give_empty_tables, new_database
from tests.support.waiting import eventually, free_port, service
from turnwell.cli import main

PRODUCTION = {
    "TURNWELL_SECRET_KEY": "0123456789abcdef" * 4,
    "TURNWELL_PUBLIC_URL": "https://turnwell.example.com",
    "TURNWELL_DATABASE_URL": f"postgres://user:hunter2@127.0.0.1:{free_port()}/name",
    "TURNWELL_REDIS_URL": "redis://127.0.0.1:1",
    "TURNWELL_KUBECONFIG": __file__,
    "TURNWELL_DATA_DIR": "data",
}

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("name", "value"), [("SECRET_KEY", "hunter2"), ("DATA_DIR", __file__)])
def test_production_refuses_a_bad_setting_by_name(tmp_path, name, value):
    said = Portal(tmp_path, **PRODUCTION | {f"TURNWELL_{name}": value}).run("serve", status=1).stderr
    assert f"TURNWELL_{name} " in said
    assert "hunter2" not in said


def test_a_database_that_is_down_is_one_line(tmp_path):
    said = Portal(tmp_path, **PRODUCTION).run("migrate", status=1).stderr
    assert said.startswith("Error: The database cannot be opened")
    assert "hunter2" not in said


@pytest.mark.parametrize("command", ["migrate", "serve", "worker", "watch", "sweep", "rotate-keys"])
def test_a_database_that_goes_away_during_a_command_is_one_line(command, monkeypatch):
    def fail(*_):
        raise OperationalError("the server closed the connection\n\tThis probably means...")

    monkeypatch.setattr("portal.commands.processes.start_django", fail)
    done = CliRunner().invoke(main, [command])
    assert (done.exit_code, done.stderr) == (
        1,
        "Error: The database cannot be used: the server closed the connection\n",
    )


def test_the_demo_prints_no_token_and_listens_on_loopback_only(demo):
    assert demo.admin.token not in demo.output("demo")
    sockets = psutil.Process(demo.processes["demo"].pid).net_connections()
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} == {"127.0.0.1"}
    assert httpx.get(f"{demo.url}/sign-in/", headers={"Host": "rebound.example"}).status_code == 400


def test_an_oversized_body_is_refused_before_it_is_read(demo):
    with socket.create_connection(("127.0.0.1", demo.port)) as connection:
        connection.sendall(
            b"POST /api/v1/workloads/ HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99999999999\r\n\r\n"
        )
        assert connection.recv(100).startswith(b"HTTP/1.1 413")
    assert demo.admin.http.post("workloads/", content=(b" " * 2**20 for _ in range(9))).status_code == 413


def test_the_demo_says_what_is_in_its_way(demo, tmp_path):
    other = Portal(tmp_path)
    give_empty_tables(tmp_path / "data")
    (tmp_path / "bad.yaml").write_text("projects: [{name: p, department: nope}]")
    for words, arguments in {
        "Another demo is using": ["--data", demo.folder / "data"],
        "Choose another with --port": ["--port", demo.port],
        "projects.0.department: Department 'nope' does not exist": ["--site", "bad.yaml"],
        "is not a kubeconfig": ["--kubeconfig", "bad.yaml"],
    }.items():
        options = {"--port": 0, "--data": "data", arguments[0]: arguments[1]}
        assert words in other.run("demo", *chain(*options.items()), status=1).stderr


def test_work_outlives_a_killed_demo_and_is_requeued_by_a_stopped_one(tmp_path):
    script = f"echo $$; until [ -e {tmp_path}/$0 ]; do sleep 0.05; done"
    with Demo(tmp_path, KUBECONFIG="/never/read") as demo:
        token, link = demo.start().admin.token, demo.link
        keys = {name: demo.admin.submit(command=["sh", "-c", script, name]) for name in ("first", "second")}
        pids = {name: int(eventually(lambda key=key: demo.admin.log(key))) for name, key in keys.items()}

        demo.processes["demo"].kill()
        demo.processes["demo"].wait()
        (tmp_path / "first").touch()
        demo.start()
        assert (demo.admin.token == token, demo.link == link) == (True, False)
        assert len(demo.admin.until(keys["first"], "succeeded")["attempts"]) == 1
        assert psutil.pid_exists(pids["second"])

        demo.stop()
        assert demo.processes["demo"].returncode == 0
        assert not psutil.pid_exists(pids["second"])
        (tmp_path / "second").touch()
        attempts = demo.start().admin.until(keys["second"], "succeeded")["attempts"]
        assert [attempt["outcome"] for attempt in attempts] == ["evicted", "succeeded"]


@pytest.mark.postgres
def test_the_demo_runs_on_postgresql_and_redis_with_a_site_of_ones_own(tmp_path):
    (tmp_path / "site.yaml").write_text("""
        pools: [{name: p, node: {gpus: 1}}]
        departments: [{name: default, quota: {p: {guaranteed: 1}}}]
        projects: [{name: own, quota: {p: {guaranteed: 1}}}]
    """)
    with new_database(has_tables=True) as database:
        with Demo(tmp_path, TURNWELL_DATABASE_URL=database, TURNWELL_REDIS_URL=f"{service('REDIS')}/1") as demo:
            admin = demo.start("--site", "site.yaml").admin
            assert admin.names("projects/") == ["own"]
            admin.until(admin.submit(project="own", command=[sys.executable, "-V"]), "succeeded")
        assert not (tmp_path / "data" / "turnwell.sqlite3").exists()
