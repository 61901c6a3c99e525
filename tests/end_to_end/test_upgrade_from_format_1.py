"""The release of storage format 1 runs from its own commit and stores real work. Then today's code takes over."""

import json
import secrets
import sys
from itertools import product

import psycopg
import pytest

from tests.support.agents import contents, untarred
from tests.support.portals import TURNWELL, Demo, Portal, new_database
from tests.support.release import check_out_release
from tests.support.waiting import eventually, service

pytestmark = [pytest.mark.slow, pytest.mark.postgres]

QUOTA = {"h100": {"guaranteed": 8}}
SITE = {
    "pools": [{"name": "h100", "nodes": 1, "node": {"gpus": 8, "cpu": 8, "memory": "16Gi"}}],
    "departments": [{"name": "research", "quota": QUOTA}],
    "projects": [{"name": "llm", "department": "research", "quota": QUOTA}],
    "data_sources": [{"name": "shelf", "project": "llm", "size": "1Gi"}],
}
FINISHING = """
import json, os, urllib.request
folder, env = os.environ["TURNWELL_CHECKPOINT_DIR"], os.environ
os.makedirs(f"{folder}/step-1/empty")
open(f"{folder}/step-1/model", "w").write("weights")
os.symlink("step-1", f"{folder}/latest")
open(env["TURNWELL_METRICS_FILE"], "w").write('{"step": 1, "loss": 0.5}\\n')
address = f"{env['MLFLOW_TRACKING_URI']}/api/2.0/mlflow-artifacts/artifacts/0/{env['MLFLOW_RUN_ID']}/artifacts/plot"
login = {"Authorization": f"Bearer {env['MLFLOW_TRACKING_TOKEN']}"}
urllib.request.urlopen(urllib.request.Request(address, b"a plot", login, method="PUT"))
print("größe " * 100_000)
"""
# Each worker writes its own shard, and a file that it never writes again.
RESUMING = """
cd "$TURNWELL_CHECKPOINT_DIR"
echo found $(cat last/* 2>/dev/null)
mkdir -p last
[ "$TURNWELL_ATTEMPT" != 1 ] || echo "config" >last/config
echo "$TURNWELL_WORKER:$TURNWELL_ATTEMPT" >last/rank-$TURNWELL_WORKER
echo ready
[ "$TURNWELL_ATTEMPT" != 1 ] || exec sleep 999
"""


@pytest.fixture
def release(tmp_path):
    return str(check_out_release(tmp_path / "release"))


def download(admin, route):
    return admin.call("GET", route).raise_for_status().content


def test_what_format_1_stored_opens_its_paused_work_resumes_and_its_running_work_holds_up_migrate(release, tmp_path):
    (tmp_path / "site.json").write_text(json.dumps(SITE))
    with new_database() as database:
        own = {"TURNWELL_DATABASE_URL": database}
        with Demo(tmp_path, [sys.executable, "-P", "-m", "turnwell"], PYTHONPATH=release, **own) as old:
            admin = old.start("--site", tmp_path / "site.json").admin
            assert "/outputs/" not in admin.call("GET", "schema/").text
            finished = admin.submit(command=[sys.executable, "-c", FINISHING])
            places = {"workers": 2}, {"checkpoints": "shelf"}
            stopped = [admin.submit(command=["sh", "-c", RESUMING], **fields) for fields in places]
            admin.until(finished, "succeeded")
            checkpoints = {row["name"]: row for row in admin.get(f"checkpoints/?workload={finished}")["results"]}
            admin.expect(201, "POST", f"checkpoints/{checkpoints['step-1']['id']}/register/", {"model": "net"})
            for key, workers in zip(stopped, (2, 1), strict=True):
                eventually(lambda key=key, count=workers: admin.log(key, "worker=all").count("ready") == count)

            production = {
                "TURNWELL_SECRET_KEY": secrets.token_hex(32),
                "TURNWELL_PUBLIC_URL": old.url,
                "TURNWELL_REDIS_URL": service("REDIS"),
                "TURNWELL_KUBECONFIG": service("KUBECONFIG"),
                "TURNWELL_DATA_DIR": str(tmp_path / "data"),
            }
            refusal = Portal(tmp_path, TURNWELL, **production, **own).run("migrate", status=1).stderr
            assert "Nothing was migrated. 2 training workloads started under the last release" in refusal
            for command in (line.split() for line in refusal.splitlines() if line.startswith("    turnwell")):
                admin.cli(*command[1:])
            for key in stopped:
                admin.until(key, "paused")

        with Demo(tmp_path, **own) as new:
            admin = new.start().admin
            assert admin.log(finished) == "größe " * 100_000 + "\n"
            assert admin.get(f"checkpoints/?workload={finished}")["results"] == list(checkpoints.values())
            for name in checkpoints:
                files = untarred(download(admin, f"checkpoints/{checkpoints[name]['id']}/download/"))
                assert files == {f"{name}/model": b"weights"}
            assert download(admin, f"runs/{finished}/artifact/?path=artifacts/plot") == b"a plot"
            assert admin.get(f"workloads/{finished}/curve/?metric=loss")["points"] == [[1, 0.5]]
            admin.cli("model", "download", "net@1", "-o", tmp_path / "model")
            assert contents(tmp_path / "model") == {"net-1/model": b"weights"}

            for key, shards in zip(stopped, (["0", "1"], ["0"]), strict=True):
                admin.act("resume", key)
                admin.until(key, "succeeded")
                assert admin.log(key).splitlines()[0].split()[:3] == ["found", "config", "0:1"]
                [last] = eventually(
                    lambda key=key: (rows := admin.get(f"checkpoints/?workload={key}")["results"])[1:] == [] and rows
                )
                saved = {f"last/rank-{shard}": f"{shard}:2\n".encode() for shard in shards}
                assert untarred(download(admin, f"checkpoints/{last['id']}/download/")) == saved | {
                    "last/config": b"config\n"
                }


def quota(guaranteed, limit=None):
    return {"quota": {"h100": {"guaranteed": guaranteed, "limit": limit}}}


def bills(admin):
    """Each breakdown of the months in which the work ran, with the figures that both releases have."""
    figures = "gpu_hours", "cpu_hours", "cost", "attempts", "preemptions"
    found = {}
    for month, by in product(["2025-01", "2025-02"], ["department", "project", "person", "pool"]):
        report = admin.get(f"usage/report/?month={month}&by={by}")
        for row in [*report["rows"], report["total"]]:
            found |= {(month, by, row.get("name"), report["currency"], name): row[name] for name in figures}
    return found


def guarantees(admin):
    return {
        (pool["pool"], row["name"]): (row["guaranteed"] + row.get("temporary", 0), row["limit"])
        for pool in admin.get("usage/")["results"]
        for row in pool["branches"]
    }


@pytest.mark.exhaustive
def test_totals_and_temporary_quota_are_the_same_after_the_upgrade_and_then_stay_put(release, tmp_path):
    node = {"nodes": 8, "node": {"gpus": 8, "cpu": 8, "memory": "16Gi"}}
    site = {
        "currency": "EUR",
        "pools": [{"name": "h100", **node}, {"name": "a40", **node}],
        "departments": [
            {"name": "research", **quota(16), "policy": {"gpus_per_person": 64}},
            {"name": "product", **quota(8)},
        ],
        "projects": [{"name": name, "department": "research", **quota(8, 12)} for name in ("alpha", "beta")],
        "people": [{"email": "head@test.example", "roles": [{"role": "department-admin", "department": "research"}]}],
    }
    (tmp_path / "site.json").write_text(json.dumps(site))
    with new_database() as database, psycopg.connect(database, autocommit=True) as rows:
        own = {"TURNWELL_DATABASE_URL": database}
        with Demo(tmp_path, [sys.executable, "-P", "-m", "turnwell"], PYTHONPATH=release, **own) as old:
            admin = old.start("--site", tmp_path / "site.json").admin
            for price, project in zip([None, 2, 3.5], ["alpha", "beta", "alpha"], strict=True):
                admin.expect(200, "PATCH", "prices/", {"prices": {"h100": price}})
                admin.until(admin.submit(project=project, command=["true"]), "succeeded")
            rows.execute(
                "UPDATE workloads_attempt SET admitted_at = timestamptz '2025-01-20Z' + id * interval '1 day', "
                "ended_at = '2025-02-10Z', gpu_seconds = charge * (21 - id) * 86400"
            )
            standing = guarantees(admin)
            for pool, more in ("h100", 8), ("a40", 4):
                body = {"department": "research", "pool": pool, "more": more, "until": "2999-01-01"}
                key = admin.expect(201, "POST", "quota-requests/", body | {"justification": "A deadline"})["id"]
                rows.execute(  # nobody decides their own
                    "UPDATE quotas_quotarequest SET requester_id = "
                    "(SELECT id FROM tenants_account WHERE name = 'head@test.example')"
                )
                admin.expect(200, "POST", f"quota-requests/{key}/approve/")
            passed_on = {"h100": {"guaranteed": 16, "limit": 18}, "a40": {"guaranteed": 3}}
            admin.expect(200, "PATCH", "projects/alpha/", {"quota": passed_on})
            billed = bills(admin)
            granted = guarantees(admin)
            assert billed["2025-02", "pool", "h100", "EUR", "cost"] == pytest.approx(9 * 24 * (2 + 2 + 3.5))

        with Demo(tmp_path, **own) as new:
            admin = new.start().admin
            assert (bills(admin), guarantees(admin)) == (pytest.approx(billed), granted)
            prices = admin.get("prices/history/?ordering=starts_at")["results"]
            assert [row["price"] for row in prices] == [2, 2, 3.5]
            assert rows.execute("SELECT field FROM quotas_rulebound").fetchall() == [("policy_gpus_per_person",)]
            for row in admin.get("temporary-quotas/")["results"]:
                if row["department"]:
                    admin.expect(200, "POST", f"temporary-quotas/{row['id']}/end/")
            assert guarantees(admin) == standing
            admin.expect(200, "PATCH", "projects/alpha/", {"department": "product"})
            admin.expect(200, "PATCH", "prices/", {"currency": "USD", "prices": {"h100": 9, "a40": 1}})
            assert bills(admin) == pytest.approx(billed)
