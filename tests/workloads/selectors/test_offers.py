import random

from tests.support.clock import hours_pass
from workloads.models import QueueEntry


def test_what_starts_now_is_what_a_dry_run_would_start(cast, workers):
    cast.admin.apply(projects=[{"name": "vision", "policy": {"gpus_per_person": 13}}])
    chance, seen = random.Random(3), set()
    for _ in range(7):
        for offer in cast.owner.get("available/")["results"]:
            asked = {"project": offer["project"], "pool": offer["pool"], "command": "true"}
            seen.add(most := offer["starts_now"])
            is_held = QueueEntry.objects.exclude(
                reservation_kind=""
            ).exists()  # such room may be lent, and is never offered
            for gpus in {most, most + (not is_held)} - {0, 9}:
                forecast = cast.owner.expect(200, "POST", "workloads/dry-run/", asked | {"resources": {"gpus": gpus}})
                assert (forecast["would"] != "wait") == (gpus == most), (offer, forecast)
        caller, project = chance.choice([(cast.owner, "vision"), (cast.owner, "llm"), (cast.outsider, "ranking")])
        caller.submit(chance.choice([3, 4] if project == "llm" else [3, 5, 6]), project=project, pool="h100")
        if QueueEntry.objects.exists():
            hours_pass(1, QueueEntry.objects.all(), "since")
        workers.schedule()
    assert {0, 4, 8} < seen


def test_home_has_my_work_and_what_my_projects_have_left(cast, workers):
    cast.admin.apply(departments=[{"name": "research", "budget": {"gpu_hours": 100}}])
    mine, theirs = cast.owner.submit(3), cast.teammate.submit(2)
    workers.schedule()
    [offer] = cast.teammate.get("available/")["results"]
    assert [offer[each] for each in ("starts_now", "guarantee_left", "limit_left")] == [4, 3, 7]
    assert 99 < offer["budget_left"] <= 100
    page = cast.owner.browser.get("/").text
    assert (mine in page, theirs in page) == (True, False)
    assert 'aria-label="4 GPUs in h100 for llm, borrowing"' in page
    assert "Needs attention" not in page
    assert "What I can start now" not in cast.viewer.browser.get("/").text
