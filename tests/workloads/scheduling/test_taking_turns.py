from quotas.models import Pool
from tests.support.clock import hours_pass
from workloads.models import Attempt, Borrowing
from workloads.periodic import sweep


def of_late(cast):
    [pool] = (each for each in cast.admin.get("usage/")["results"] if each["pool"] == "h100")
    return next(row["borrowed_of_late"] for row in pool["branches"] if row["name"] == "llm")


def test_a_team_that_has_had_the_whole_pool_for_a_half_life_gives_way(cast, workers):
    free = {"h100": {"guaranteed": 0, "limit": None}}
    cast.admin.apply(
        pools=[{"name": "h100", "borrowing_half_life": "10h"}],
        departments=[{"name": "research", "quota": free}],
        projects=[{"name": name, "quota": free, "approval": None} for name in ("llm", "vision")],
    )
    hours_pass(100, Pool.objects.all(), "created_at")
    first = cast.owner.submit(8, workers=2)
    workers.until(first, "running")
    second = cast.owner.submit(8, workers=2, project="vision", pool="h100")
    hours_pass(5, Attempt.objects.all(), "admitted_at")
    workers.sweep()
    workers.until(second, "queued", "would pass its share of 15")
    assert of_late(cast) == 4.69
    sweep.enforce_deadlines()
    assert of_late(cast) == 4.69

    hours_pass(5, Borrowing.objects.all(), "at")
    hours_pass(5, Attempt.objects.all(), "admitted_at")
    assert of_late(cast) == 8
    workers.sweep()
    workers.until(second, "running")
    workers.until(first, "queued", "Of late it has borrowed 8.0 on average.")
