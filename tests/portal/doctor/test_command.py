"""`turnwell doctor` as a process."""

import json
import secrets

import psycopg
import pytest

from tests.support.portals import Portal, Production, new_database
from tests.support.waiting import eventually, free_port

pytestmark = pytest.mark.slow


def examined(portal, status, **variables):
    done = portal.run("doctor", "--json", status=status, TURNWELL_CALLBACK_URL="none", **variables)
    assert ("hunter2" in done.stdout, done.stderr) == (False, "")
    report = json.loads(done.stdout)
    assert report["healthy"] is (status == 0)
    return {f"{each['check']}: {each['detail']}": each["status"] for each in report["findings"]}


def failed(findings):
    return [said for said, status in findings.items() if status == "failure"]


def test_with_everything_broken_each_fault_is_named_with_its_fix(tmp_path):
    nowhere = f"hunter2@127.0.0.1:{free_port()}"
    (tmp_path / "kubeconfig").write_text("token: hunter2")
    variables = {
        "SECRET_KEY": "hunter2",
        "MAX_LOG_SIZE": "plenty",
        "PUBLIC_URL": f"http://127.0.0.1:{free_port()}",
        "DATABASE_URL": f"postgres://user:{nowhere}/name",
        "REDIS_URL": f"redis://:{nowhere}",
        "SMTP_URL": f"smtp://user:{nowhere}",
        "EMAIL_FROM": "portal@test.example",
        "FILES_BUCKET": f"http://id:{nowhere}/files",
        "CHECKPOINTS_BUCKET": "hunter2",
        "KUBECONFIG": "kubeconfig",
        "DATA_DIR": "kubeconfig/data",
    }
    portal = Portal(tmp_path, **{f"TURNWELL_{name}": value for name, value in variables.items()})
    done = portal.run("doctor", status=1)
    lines = done.stdout.splitlines()
    failures = [number for number, line in enumerate(lines) if line.startswith("failure")]
    checks = [lines[number].removeprefix("failure").partition(":")[0].strip() for number in failures]
    assert checks == ["settings", "settings", "database", "broker", "cluster", "folders", "files bucket", "mail"]
    assert all(lines[number + 1].lstrip().startswith("Fix: ") for number in failures)
    assert "Did you mean TURNWELL_CHECKPOINT_BUCKET?" in done.stdout
    assert "skipped  secrets: This needs the database and TURNWELL_SECRET_KEY." in lines
    assert ("hunter2" in done.stdout, "broke off" in done.stdout, done.stderr) == (False, False, "")


@pytest.mark.postgres
@pytest.mark.cluster
@pytest.mark.exhaustive
def test_from_an_empty_database_to_a_healthy_portal(tmp_path, portal_kubeconfig):
    with new_database() as database, Production(tmp_path, database, portal_kubeconfig) as portal:
        findings = examined(portal, 1)
        assert failed(findings) == ["database: It is empty."]
        assert any("has every permission" in said for said in findings)

        portal.start()
        with psycopg.connect(database, autocommit=True) as rows:
            eventually(lambda: rows.execute("SELECT seen_at FROM quotas_cluster").fetchone()[0])
        portal.admin.expect(201, "POST", "secrets/", {"name": "kept", "value": "hunter2"})
        findings = examined(portal, 0)
        well = {said.partition(":")[0] for said, status in findings.items() if status == "ok"}
        assert well >= {"database", "broker", "watcher", "sweep", "cluster default", "secrets", "public address"}
        assert any(said.startswith("broker: A worker has carried out a task") for said in findings)

        # In a worker's pod, whose account has fewer permissions, and with the wrong key.
        own = portal.containers["worker"].variables["TURNWELL_KUBECONFIG"]
        findings = examined(portal, 1, TURNWELL_SECRET_KEY=secrets.token_hex(32), TURNWELL_KUBECONFIG=own)
        [undecryptable] = failed(findings)
        assert undecryptable.startswith("secrets: No key decrypts")
        assert "1 secret" in undecryptable
        assert any("is the account of one process" in said for said in findings)
