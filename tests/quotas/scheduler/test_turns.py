import pytest

from quotas.scheduler.fair_order import queue_order
from tests.support.pools import Bench

ADA, BO, CY = 1, 2, 3


def test_priority_comes_first_then_the_person_who_holds_least_then_age():
    pool = Bench({"team": 16})
    pool.running("team", 2, "n1", person=ADA)
    ada = [pool.ask("team", 1, person=ADA) for _ in range(2)]
    bo = [pool.ask("team", 1, person=BO) for _ in range(3)]
    cy = pool.ask("team", 1, person=CY)
    urgent = pool.ask("team", 1, person=ADA, priority=1)
    expected = [urgent, bo[0], cy, bo[1], bo[2], *ada]
    assert queue_order(pool.pool) == expected
    assert list(pool.decide().starts) == expected


def test_what_a_person_holds_in_another_project_does_not_count():
    pool = Bench({"team": 8, "other": 8})
    pool.running("other", 8, "n1", person=ADA)
    first, _ = pool.ask("team", 8, person=ADA), pool.ask("team", 8, person=BO)
    assert list(pool.decide().starts) == [first]


@pytest.mark.parametrize("gpus", [1, 8], ids=["smaller", "alike"])
@pytest.mark.parametrize("preemptible", [True, False])
def test_g3_a_teammate_is_next_even_where_the_long_queue_has_a_hold_and_nobody_holds_anything(gpus, preemptible):
    pool = Bench({"team": 8}, free=(8,))
    for _ in range(20):
        pool.ask("team", 8, person=ADA)
    [running] = pool.decide().starts
    for _ in range(3):
        pool.decide(after=3600)
        assert [hold.request.person for hold in pool.pool.holds.values()] == [ADA]
        quick = pool.ask("team", gpus, person=BO, preemptible=preemptible)
        assert queue_order(pool.pool)[0] == quick
        pool.exit(running)
        assert list(pool.decide(after=1).starts) == [quick]
        pool.exit(quick)
        [running] = pool.decide(after=600).starts


def test_a_teammate_passes_a_hold_only_once():
    pool = Bench({"team": 8}, free=(8,))
    blocker, holder = pool.running("team", 4, "n1", person=ADA, preemptible=False), pool.ask("team", 8, person=ADA)
    pool.decide(after=600)
    first, second = (pool.ask("team", 1, person=BO, preemptible=False) for _ in range(2))
    assert list(pool.decide(after=1).starts) == [first]
    pool.exit(blocker, first)
    assert list(pool.decide(after=1).starts) == [holder]
    assert second in pool.pool.queue


def test_the_projects_hold_goes_to_the_person_whose_turn_it_is():
    pool = Bench({"team": 8}, free=(8,))
    pool.running("team", 8, "n1", person=ADA)
    _, younger = pool.ask("team", 4, person=ADA), pool.ask("team", 4, person=BO)
    pool.decide(after=600)
    assert list(pool.pool.holds) == [younger]


def test_a_teammate_who_needs_more_than_is_held_takes_the_hold_over():
    pool = Bench({"team": 8}, free=(8,))
    pool.running("team", 8, "n1", person=ADA)
    small = pool.ask("team", 2, person=ADA)
    pool.decide(after=600)
    assert list(pool.pool.holds) == [small]
    large = pool.ask("team", 8, person=BO)
    pool.decide(after=600)
    assert list(pool.pool.holds) == [large]


def test_a_start_that_is_taken_back_is_nobodys_turn():
    pool = Bench({"team": 0, "other": 0}, free=(8,))
    pool.pool.last_started[pool.keys["team"], ADA] = -50
    pool.ask("team", 8, person=ADA)
    pool.ask("other", 2), pool.ask("other", 2)
    decisions = pool.decide()
    assert decisions.taken_back
    assert pool.pool.last_started[pool.keys["team"], ADA] == -50
