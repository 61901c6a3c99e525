"""Production's three processes on PostgreSQL and Redis, with a cluster that never answers."""

import json

import psycopg
import pytest

from tests.events.receivers import Receiver, mail_server
from tests.support.portals import ROOT, Production, new_database
from tests.support.waiting import eventually, free_port

pytestmark = [pytest.mark.slow, pytest.mark.postgres]

NO_CLUSTER = {
    "current-context": "none",
    "contexts": [{"name": "none", "context": {"cluster": "none", "user": "none"}}],
    "clusters": [{"name": "none", "cluster": {"server": "http://127.0.0.1:1"}}],
    "users": [{"name": "none", "user": {"token": "none"}}],
}


@pytest.mark.exhaustive
def test_nothing_is_lost_when_the_worker_is_killed_or_the_receiver_is_down(tmp_path):
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(NO_CLUSTER))
    with (
        new_database(has_tables=True) as database,
        mail_server() as box,
        Production(tmp_path, database, str(kubeconfig)) as portal,
    ):
        portal.environment |= {
            "PYTHONPATH": str(ROOT),
            "TURNWELL_SMTP_URL": f"smtp://127.0.0.1:{box.port}",
            "TURNWELL_EMAIL_FROM": "Turnwell <turnwell@test.example>",
        }
        admin, port = portal.start().admin, free_port()
        admin.apply(
            outbound={"allow": [f"127.0.0.1:{port}"]},
            pools=[{"name": "h100"}],
            departments=[{"name": "research", "quota": {"h100": {}}}],
        )
        hook = {"name": "own", "url": f"http://127.0.0.1:{port}/hunter2"}
        secret = admin.expect(201, "POST", "webhooks/", hook)["secret"]
        cursor, head = (
            admin.get("events/?cursor=now")["cursor"],
            admin.service_account("department-admin", department="research"),
        )

        def ask():
            more = {"department": "research", "pool": "h100", "more": 1, "justification": "Why not"}
            head.expect(201, "POST", "quota-requests/", more)

        ask()
        eventually(lambda: "refused the connection" in admin.get("webhooks/own/")["error"])
        mail = eventually(lambda: box.mails)[0]
        assert (mail.to, mail.message["From"]) == (["admin@test.example"], "Turnwell <turnwell@test.example>")
        ask()
        with Receiver(port) as receiver:
            receiver.answer = receiver.hang
            eventually(lambda: receiver.calls)
            portal.processes["worker"].kill()
            portal.processes["worker"].wait()
            ask()
            receiver.answer, cut_short = 200, receiver.calls.pop()
            with psycopg.connect(database) as connection:  # in place of waiting for what the dead worker had
                connection.execute("UPDATE events_webhook SET leased_until = now(), check_at = now()")
                connection.execute("UPDATE events_feed SET check_at = now()")
            portal.spawn("worker")
            eventually(lambda: len(admin.get("webhooks/own/deliveries/?state=succeeded")["results"]) == 3, 90)
            arrived = sorted(receiver.verified(secret), key=lambda event: event["timestamp"])
        assert arrived == admin.get(f"events/?cursor={cursor}")["results"]
        assert cut_short.headers["webhook-id"] in [event["id"] for event in arrived]
        assert not any("hunter2" in portal.output(name) for name in portal.processes)
