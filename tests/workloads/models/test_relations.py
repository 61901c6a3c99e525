import hashlib
import json

import pytest
from django.core.management import call_command
from django.db import connection
from django.db.migrations.executor import MigrationExecutor
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from quotas.models import Pool
from tenants.models import Account, Scope
from workloads.models import Credential, DataSource, Workload
from workloads.models.relations import DELETED_PIN
from workloads.models.spec_columns import SPEC_COLUMNS
from workloads.specs.workloads import PartialWorkload

TABLES = "poolchoice", "datamount", "credentialbinding", "sharee", "workloadgroup"
RELATED = {"data": ["files"], "credentials": ["hf"], "share": ["teammate@test.example"]}


@pytest.fixture
def equipped(cast):
    source = DataSource.objects.create(name="files", kind="nfs", state="ready", scope=Scope.objects.get(name="llm"))
    secret = {"name": "hf", "project": "llm", "kind": "env", "values": {"HF_TOKEN": "x"}}
    cast.lead.expect(201, "POST", "credentials/", secret)
    return source, Credential.objects.get()


def queries_of(action):
    with CaptureQueriesContext(connection) as captured:
        action()
    return [query["sql"] or "" for query in captured]


def test_an_ordinary_workload_touches_no_table_of_relations(cast):
    queries = queries_of(lambda: (cast.owner.submit(pool="h100"), cast.owner.get("workloads/")))
    assert not [sql for sql in queries for table in TABLES if f"workloads_{table}" in sql]


def test_a_workloads_address_is_its_route():
    assert Workload(key="w1x2y3").url == reverse("workload", args=["w1x2y3"])


def test_a_list_reads_each_relation_once(cast, equipped):
    counts = []
    for _ in range(2):
        cast.owner.submit(**RELATED)
        cast.owner.submit(**RELATED)
        counts.append(sum(table in sql for sql in queries_of(lambda: cast.owner.get("workloads/")) for table in TABLES))
    assert counts[0] == counts[1] > 0


def test_a_workload_still_names_what_has_been_deleted(cast, equipped):
    key = cast.owner.submit(**RELATED)
    before = cast.owner.act("cancel", key)
    for row in equipped:
        row.delete()
    assert cast.owner.get(f"workloads/{key}/") == before
    workload = Workload.objects.get(key=key)
    assert (workload.mounts[0].pin, workload.credential_pins) == (DELETED_PIN, {"shared.hf": DELETED_PIN})


def test_a_response_has_every_column_that_the_spec_declares(cast):
    shown = cast.owner.get(f"workloads/{cast.owner.submit(no_output_timeout='90m')}/")
    assert SPEC_COLUMNS.keys() <= shown.keys() & PartialWorkload.model_fields.keys()
    assert shown["no_output_timeout"] == cast.owner.get(f"workloads/{shown['id']}/document/")["no_output_timeout"]


@pytest.mark.exhaustive
def test_relations_that_were_stored_as_json_are_carried_over(cast, equipped):
    source, credential = equipped
    keys = [cast.owner.submit(pool="h100") for _ in range(4)]
    own_pool = Pool.objects.get(name="h100").pk
    other_pool = Pool.objects.create(name="other", cluster=Pool.objects.get(pk=own_pool).cluster).pk
    teammate = Account.objects.get(name="teammate@test.example").pk
    before = [("workloads", "0024_rename_models")]
    old = MigrationExecutor(connection).migrate(before).apps.get_model("workloads", "Workload").objects
    trial = {"experiment": "abcdefghij", "trials": 6, "at_once": 2, "watched": ["loss"]}
    mount = {"source": "files", "path": "/a", "read_only": True}
    old.filter(key=keys[0]).update(
        pool_ids=[other_pool, own_pool],
        data=[mount | {"id": source.pk}, {"source": "gone", "id": 999, "path": "/b", "read_only": False}],
        credentials=["mine", "hf", "gone"],
        chosen_credentials=["personal.mine", "shared.hf", "shared.gone"],
        checkpoints="files",
        pins={"checkpoints": source.pk, "credentials": {"shared.hf": credential.pk, "shared.gone": 999}},
        shared_with=[teammate, 999],
        trial=trial,
    )
    old.filter(key=keys[1]).update(data=[mount], credentials=["hf"], checkpoints="files", trial=trial)
    old.filter(key=keys[2]).update(checkpoints="gone", pins={"checkpoints": 999})
    call_command("migrate", verbosity=0)

    for _ in range(2):
        full, unpinned, lost, plain = (Workload.objects.get(key=key) for key in keys)
        assert (full.pool_ids, full.shared_with, full.checkpoints_pin) == (
            [other_pool, own_pool],
            [teammate],
            source.pk,
        )
        mounts = [(mount.name, mount.pin, mount.path, mount.read_only) for mount in (*full.mounts, *unpinned.mounts)]
        assert mounts == [
            ("files", source.pk, "/a", True),
            ("gone", DELETED_PIN, "/b", False),
            ("files", None, "/a", True),
        ]
        assert full.credential_references == ["personal.mine", "shared.hf", "shared.gone"]
        assert full.credential_pins == {"shared.hf": credential.pk, "shared.gone": DELETED_PIN}
        assert (unpinned.credentials, unpinned.credential_pins, unpinned.checkpoints_pin) == (["hf"], {}, None)
        group = unpinned.group
        assert (group.key, group.size, group.parallelism, group.watched_metrics) == tuple(trial.values())
        assert (full.group, lost.checkpoints_pin) == (group, DELETED_PIN)
        assert (plain.pool_ids, plain.has_pool_choices, plain.mounts, plain.is_trial) == ([own_pool], False, [], False)
        MigrationExecutor(connection).migrate(before)  # going back loses nothing either
        call_command("migrate", verbosity=0)


@pytest.mark.exhaustive
def test_the_idempotency_key_of_an_earlier_submission_still_holds(cast):
    request = {"project": "llm", "command": "true"}
    workload = Workload.objects.get(key=cast.owner.expect(201, "POST", "workloads/", request)["id"])
    apps = MigrationExecutor(connection).migrate([("workloads", "0026_fill_relations")]).apps
    digest = hashlib.sha256(json.dumps({"": request}, sort_keys=True).encode()).hexdigest()
    submissions = apps.get_model("workloads", "Submission").objects
    submissions.create(account_id=workload.requester_id, key="k", digest=digest, workload_ids=[workload.pk])
    call_command("migrate", verbosity=0)
    assert cast.owner.expect(201, "POST", "workloads/", request, {"Idempotency-Key": "k"})["id"] == workload.key
    cast.owner.expect(409, "POST", "workloads/", request | {"name": "other"}, {"Idempotency-Key": "k"})
