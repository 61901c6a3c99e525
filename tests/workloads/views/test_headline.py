"""What a workload's page, the API and the CLI say is happening, and what its timeline keeps."""

from html import unescape

import pytest
from django.utils.html import strip_tags

from tests.support.in_process_cli import run_cli
from tests.support.memory_backend import MemoryBackend
from workloads.backends.protocol import FailureReason, Phase, WorkerStatus
from workloads.models import Attempt
from workloads.selectors import usage


@pytest.fixture
def backend(monkeypatch):
    return MemoryBackend(monkeypatch.setattr)


def headline(caller, key):
    """The API's reason and advice, which the page must have too."""
    workload = caller.workload(key)
    page = " ".join(unescape(strip_tags(caller.browser.get(f"/workloads/{key}/").text)).split())
    assert f"{workload['state'].capitalize()} {workload['reason']}" in page
    assert workload["advice"] in page
    return workload["reason"], workload["advice"]


def test_a_borrower_says_so_and_then_that_it_was_preempted(cast, workers, backend, live_server, monkeypatch):
    older = cast.outsider.submit(2, project="ranking")
    backend.settle(workers)
    assert "project-quota" not in cast.outsider.browser.get(f"/workloads/{older}/").text
    key = cast.outsider.submit(8, project="ranking")
    backend.settle(workers)
    reason, advice = headline(cast.outsider, key)
    assert reason.endswith("It borrows 6 GPUs beyond the 4 guaranteed to ranking, so it can be preempted.")
    assert "stop other work of ranking, or ask for more quota" in advice
    assert "borrows" not in headline(cast.outsider, older)[0]
    assert 'id="project-quota" href="/projects/ranking/"' in cast.outsider.browser.get(f"/workloads/{key}/").text
    with monkeypatch.context() as large_site:
        large_site.setattr(usage, "LARGE_SITE_THRESHOLD", 0)
        usage.refresh_pool_summaries()
        assert cast.outsider.workload(key)["reason"] == reason

    cast.outsider.act("cancel", older)
    backend.settle(workers)
    claimants = [cast.owner.submit(4) for _ in range(3)]
    backend.settle(workers)
    reason, advice = headline(cast.outsider, key)
    assert reason.startswith("Preempted: ranking was using 8 h100 GPUs")
    assert "It is back in the queue." in reason
    assert reason.endswith("so it waits for other work to end. To start sooner, ask for more quota.")
    for command in "show", "why":
        printed = run_cli(live_server, cast.outsider, command, key)
        assert (reason in printed, advice in printed) == (True, True)
    assert sum("Preempted:" in message for message in cast.outsider.timeline(key)) == 1
    assert "borrows" not in cast.owner.workload(claimants[0])["reason"]

    for claimant in claimants:
        cast.owner.act("cancel", claimant)
    backend.settle(workers)
    assert "Attempt 1 was preempted. It borrows 4 GPUs" in headline(cast.outsider, key)[0]


def test_every_state_has_its_advice(cast, workers, backend):
    def advice():
        return cast.owner.workload(key)["advice"]

    key = cast.owner.submit(8, time_limit="1h", preemptible=False)
    assert advice().startswith("Ask somebody who can decide it.")
    cast.lead.act("approve", key)
    assert advice().endswith("Work that is smaller or is preemptible often starts sooner.")
    workers.deliver()
    assert advice().endswith("Its log appears once it runs.")
    backend.settle(workers)
    assert "change its time limit" in advice()
    cast.owner.act("pause", key)
    assert "stays paused" in advice()
    backend.settle(workers)
    assert advice().startswith("Resume it")
    cast.owner.act("resume", key)
    assert cast.owner.workload(key)["reason"] == "Waiting for the scheduler."
    backend.settle(workers)
    backend.end(Attempt.objects.get(ended_at=None), 137, failure_reason=FailureReason.OUT_OF_MEMORY)
    assert headline(cast.owner, key)[1].startswith("Run it again with more memory")
    assert 'id="advice"' not in cast.viewer.browser.get(f"/workloads/{key}/").text


def test_a_wait_for_quota_says_what_would_end_it(cast, workers, backend):
    cast.admin.apply(projects=[{"name": "vision", "quota": {"h100": {"guaranteed": 4, "limit": 6}}}])
    in_vision = {"project": "vision", "pool": "h100"}
    cast.owner.submit(4, preemptible=False, **in_vision)
    backend.settle(workers)
    over_limit, fixed = cast.owner.submit(4, **in_vision), cast.owner.submit(1, preemptible=False, **in_vision)
    workers.deliver()
    assert cast.owner.workload(over_limit)["reason"].endswith("stop some of that work, or ask for more quota.")
    assert cast.owner.workload(fixed)["reason"].endswith("stop some of that work, or make this preemptible.")


def test_the_timeline_has_a_gangs_failure_and_a_revocation_once(cast, workers, backend):
    gang = cast.owner.submit(1, workers=2)
    revoked = cast.owner.submit(8)
    cast.lead.act("approve", revoked)
    backend.settle(workers)
    attempt = Attempt.objects.get(workload__key=gang)
    backend.statuses[attempt.key][1] = WorkerStatus(Phase.ENDED, exit_code=3, started_at=attempt.started_at)
    workers.look_at_everything()
    cast.lead.act("revoke", revoked)
    backend.settle(workers)
    assert cast.owner.timeline(gang)[-2:] == [
        "Worker 1 failed with exit code 3.",
        "It has stopped, and has failed. Its log may say why.",
    ]
    assert cast.owner.workload(gang)["reason"] == "Worker 1 failed with exit code 3. Its log may say why."
    assert cast.owner.timeline(revoked)[-2:] == [
        "Approval revoked by lead@test.example.",
        "It has stopped, and is rejected.",
    ]
