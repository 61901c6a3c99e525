import os

import pytest

from tests.support.portals import ROOT
from tests.support.terminals import start_on_a_terminal
from turnwell import Client
from turnwell.errors import Conflict

pytestmark = pytest.mark.slow


def test_the_client_approves_only_what_was_read(demo):
    researcher = demo.admin.service_account("researcher", project="llm")
    theirs = Client(demo.url, researcher.token).workloads
    approver = Client(demo.url, demo.admin.token).workloads
    read = theirs.submit(ROOT / "examples" / "needs-approval.yaml", time_limit="1h")

    process, keyboard, shown = start_on_a_terminal(demo, "approve", read.id)
    assert "time limit 1h, priority normal" in shown
    theirs.update(read.id, time_limit="2h")  # while the question is on the screen
    os.write(keyboard, b"y\n")
    assert process.wait() == 1
    os.close(keyboard)

    with pytest.raises(Conflict, match="changed since you read it"):
        approver.approve(read)
    revision = approver.get(read.id).revision
    assert f"--revision {revision}" in demo.admin.cli("approve", read.id, status=1).stderr
    demo.admin.cli("approve", read.id, "--revision", revision)
    assert theirs.cancel(read.id).approval.decided_by
