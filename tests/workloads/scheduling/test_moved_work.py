"""What people are shown and told of a workload that is moved."""

from html import unescape

from tests.support.html import compact
from tests.support.in_process_cli import run_cli
from tests.support.scattering import scatter
from workloads.models import Attempt


def test_a_moved_workload_says_so_everywhere_and_is_never_called_preempted(cast, workers, backend, live_server):
    scatter(cast, workers, backend)
    cast.owner.submit(8)
    workers.deliver()
    attempt = Attempt.objects.get(outcome="preempted")
    key = attempt.workload.key
    owner = cast.owner if attempt.project.name == "vision" else cast.outsider
    assert owner.workload(key)["reason"].startswith("Moved: work within a guarantee needs")
    backend.settle(workers)

    workload = owner.workload(key)
    first, second = workload["attempts"]
    [node] = second["nodes"]
    assert (workload["state"], workload["moves"], workload["preemptions"]) == ("running", 1, 0)
    assert (first["outcome"], first["moved_to"], second["moved_to"]) == ("preempted", [node], None)
    assert not any("back in the queue" in message for message in owner.timeline(key))

    page = compact(unescape(owner.browser.get(f"/workloads/{key}/").text))
    assert f"</time>.</span> {first['reason']}</p>" in page
    assert f'<span class="badge moved">Moved</span><small>to {node}</small>' in page
    assert "<b>1</b> move<" in page
    shown = run_cli(live_server, owner, "show", key)
    assert f"moved to {node}" in shown
    why = run_cli(live_server, owner, "why", key)
    assert first["reason"] in why
    assert "could be moved to other nodes" in why
    assert not any(word in text.lower() for word in ("preempted", "preemption") for text in (page, shown, why))

    workers.send()
    [event] = owner.get("events/?type=workload.moved,workload.preempted")["results"]
    assert (event["type"], event["data"]["moved_to"]) == ("workload.moved", [node])
    [notification] = [row for row in owner.get("notifications/")["results"] if row["kind"] != "started"]
    assert notification["kind"] == "moved"
    assert notification["detail"] == f"Workload secret plan is being moved. {first['reason']}"
    assert cast.admin.get("usage/report/")["total"]["preemptions"] == 0


def test_a_workload_that_succeeds_before_it_can_be_moved_was_not_moved(cast, workers, backend):
    scatter(cast, workers, backend)
    cast.owner.submit(8)
    workers.schedule()
    attempt = Attempt.objects.get(outcome="preempted")
    backend.end(attempt, exit_code=0)
    workload = cast.admin.workload(attempt.workload.key)
    assert (workload["state"], workload["moves"], workload["attempts"][0]["moved_to"]) == ("succeeded", 0, None)
