"""Dates that pass, on the real clock, while the portal is not running."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.cast import SITE
from tests.support.portals import Demo
from tests.support.visitors import person
from tests.support.waiting import eventually

pytestmark = pytest.mark.exhaustive


def test_a_loan_a_window_and_a_key_keep_their_dates_through_an_outage(tmp_path):
    (tmp_path / "site.yaml").write_text(SITE)
    with Demo(tmp_path) as portal:
        admin = portal.start("--site", "site.yaml").admin
        owner = person(portal, "owner@test.example")
        admin.until(key := owner.submit(), "running", "h100-1")
        provider = {"name": "sso", "domains": "sso.example", "issuer": "https://sso.example", "client_id": "x"}
        admin.apply(access={"keys_lapse_after": "1h"}, providers=[provider])
        moment = datetime.now(UTC) + timedelta(seconds=45)  # four commands must be over by then
        lending = "loan", "create", "vision", "llm", "--pool", "h100"
        admin.cli(*lending, "--gpus", "1", "--ends", moment)
        admin.cli(*lending, "--gpus", "4", "--starts", moment, "--ends", "2999-01-01")
        admin.cli("maintenance", "pause", "--pool", "a40", "--ends", moment)
        admin.cli("maintenance", "drain", "h100-1", "--starts", moment)
        with closing(sqlite3.connect(tmp_path / "data" / "turnwell.sqlite3")) as database, database:
            database.execute(  # in place of a sign-in an hour before
                "INSERT INTO tenants_identity (account_id, issuer, subject, signed_in_at, run_as) "
                "SELECT id, ?, 'u1', ?, '{}' FROM tenants_account WHERE name = 'owner@test.example'",
                (provider["issuer"], str((moment - timedelta(hours=1)).replace(tzinfo=None))),
            )
        portal.processes["demo"].kill()
        portal.processes["demo"].wait()
        time.sleep(max(0, (moment - datetime.now(UTC)).total_seconds()))

        admin = portal.start("--site", "site.yaml").admin
        assert "lapsed" in owner.cli("list", status=1).stderr
        # Half the pool is drained, and so half of llm's 12 is in effect.
        assert "With loans, guarantees are: llm 6, vision 0." in admin.cli("quota").stdout
        nodes = json.loads(admin.cli("nodes", "--json").stdout)
        assert [node["condition"] for node in nodes] == ["ready", "drained", "ready"]
        assert admin.until(key, "running", "h100-2")["attempts"][0]["outcome"] == "drained"
        noted = eventually(lambda: admin.get("audit/?action=loan.end")["results"], every=0.5)
        assert datetime.fromisoformat(noted[0]["new"]["at"]) == moment
        for noun in "loan", "maintenance":
            assert ["active" in line for line in admin.cli(noun, "list").stdout.splitlines()[1:]] == [True, False]
