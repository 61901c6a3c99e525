from quotas.scheduler.admission import PreemptionCause
from quotas.scheduler.reasons import preemption_reason
from tests.support.pools import Bench


def stopped(pool, **options):
    return sorted(pool.decide(**options).stops)


def test_the_owner_stops_the_borrower_that_loses_least_and_starts_when_it_has_gone():
    pool = Bench({"llm": 8, "vision": 8})
    _, young = pool.running("vision", 8, "n1", age=5000), pool.running("vision", 8, "n2", age=60)
    key = pool.ask("llm", 8)
    decisions = pool.decide()
    assert (list(decisions.stops), decisions.starts) == ([young], {})
    assert preemption_reason(pool.pool, pool.pool.running[young], decisions.stops[young]) == (
        "Preempted: vision was using 16 h100 GPUs on a guarantee of 8, and another project needs its own back."
    )
    assert pool.reason(key) == "Room for 8 GPUs is kept for it on n2. It starts when 1 workload there has stopped."
    pool.exit(young)
    assert list(pool.decide().starts) == [key]


def test_the_worked_example_in_the_docs():
    pool = Bench({"llm": 8, "vision": 4, "speech": 0})

    def after_asking(project, count):
        keys = [pool.ask(project, 2) for _ in range(count)]
        pool.exit(*(stops := pool.decide(after=1).stops))
        assert not pool.decide().stops
        branches = [pool.branch(name) for name in ("llm", "vision", "speech")]
        assert [branch.used for branch in branches] == [branch.share for branch in branches]
        return keys, (len(stops), [branch.share for branch in branches])

    assert after_asking("vision", 8)[1] == (0, [0, 16, 0])
    assert after_asking("speech", 4)[1] == (3, [0, 10, 6])
    owners, outcome = after_asking("llm", 4)
    assert outcome == (4, [8, 6, 2])
    pool.exit(*owners)
    assert after_asking("llm", 0)[1] == (0, [0, 10, 6])


def test_victims_are_taken_from_one_node_not_from_wherever_they_are_youngest():
    pool = Bench({"llm": 8, "vision": 0})
    cheap = [pool.running("vision", 4, "n1", age=10), pool.running("vision", 4, "n1", age=500)]
    pool.running("vision", 4, "n2", age=20), pool.running("vision", 4, "n2", age=9000)
    pool.ask("llm", 8)
    assert stopped(pool) == cheap


def test_a_project_loses_no_more_once_it_is_down_to_its_guarantee():
    pool = Bench({"llm": 8, "vision": 8})
    for node in "n1", "n2":
        pool.running("vision", 4, node), pool.running("vision", 1, node)
    pool.ask("llm", 8)
    assert len(stopped(pool)) == 2  # 10 less 1 is still above 8, so the larger can go too
    pool = Bench({"llm": 8, "vision": 8})
    for node in ["n1"] * 5 + ["n2"] * 5:
        pool.running("vision", 1, node)
    key = pool.ask("llm", 8)
    causes = [stop.cause for stop in pool.decide().stops.values()]
    assert causes == [PreemptionCause.GUARANTEE] * 2 + [PreemptionCause.MOVE] * 3
    assert (pool.branch("vision").load, pool.pool.nominations[key].nodes) == (8, ("n1",))


def test_borrowers_above_their_share_go_first():
    pool = Bench({"llm": 4, "heavy": {"weight": 10}, "light": 0})
    pool.running("heavy", 8, "n1", age=1)
    above, _ = pool.running("light", 4, "n2", age=8000), pool.running("light", 4, "n2", age=9000)
    pool.ask("llm", 4)
    assert stopped(pool) == [above]


def test_a_claimant_within_its_share_stops_only_those_above_theirs():
    pool = Bench({"llm": 0, "vision": 0})
    for node in ["n1", "n2"] * 2:
        pool.running("vision", 4, node)
    for _ in range(4):
        pool.ask("llm", 4)
    stops = pool.decide().stops
    assert [stop.cause for stop in stops.values()] == [PreemptionCause.SHARE] * 2
    pool.exit(*stops)
    assert not pool.decide().stops
    assert (pool.branch("llm").used, pool.branch("vision").used) == (8, 8)


def test_a_department_gets_its_gpus_back_before_its_projects_take_from_each_other():
    pool = Bench({"research": 12, "research/llm": 8, "research/vision": 4, "product": 4})
    pool.running("vision", 4, "n1", age=1), pool.running("vision", 4, "n1", age=1)
    outside, _ = pool.running("product", 4, "n2", age=8000), pool.running("product", 4, "n2", age=9000)
    pool.ask("llm", 4)
    assert stopped(pool) == [outside]


def test_a_project_that_borrows_inside_its_departments_guarantee_is_safe_from_outsiders():
    pool = Bench({"research": 8, "research/llm": 8, "research/vision": 0, "product": 8, "other": 0})
    pool.running("vision", 8, "n1", age=1)
    borrower = pool.running("other", 8, "n2", age=9000)
    pool.ask("product", 8)
    assert stopped(pool) == [borrower]


def test_a_sibling_is_stopped_to_get_under_the_departments_limit_though_nodes_are_free():
    pool = Bench({"research": {"promised": 8, "limit": 8}, "research/llm": 8, "research/vision": 0})
    borrower, key = pool.running("vision", 8, "n1"), pool.ask("llm", 8)
    assert stopped(pool) == [borrower]
    assert not pool.decide().starts
    pool.exit(borrower)
    assert list(pool.decide().starts) == [key]


def test_priority_counts_strictly_and_only_inside_a_project():
    pool = Bench({"llm": 8, "vision": 8})
    pool.running("vision", 8, "n1", priority=0)
    own = pool.running("llm", 8, "n2", priority=1)
    pool.ask("llm", 8, priority=1)
    assert not stopped(pool)
    pool.ask("llm", 8, priority=2)
    assert {key: stop.cause for key, stop in pool.decide().stops.items()} == {own: PreemptionCause.PRIORITY}


def test_urgent_work_can_stop_its_own_projects_and_a_borrower_in_one_move():
    pool = Bench({"llm": 8, "vision": 0}, free=(8,))
    both = [pool.running("llm", 4, "n1", priority=0), pool.running("vision", 4, "n1")]
    pool.ask("llm", 8, priority=1)
    assert stopped(pool) == both


def test_a_gang_clears_all_its_nodes_or_none():
    pool = Bench({"llm": 16, "vision": 0, "fixed": 8}, free=(8, 8, 8))
    pool.running("fixed", 1, "n1", preemptible=False)
    pinned = pool.running("fixed", 1, "n2", preemptible=False)
    victims = [pool.running("vision", 4, "n2", "n3"), pool.running("vision", 4, "n3")]
    pool.ask("llm", 8, workers=2)
    assert not stopped(pool)
    pool.exit(pinned)
    assert stopped(pool) == victims


def test_a_fresh_attempt_is_safe_for_the_minimum_runtime():
    pool = Bench({"llm": 8, "vision": 0}, free=(8,), min_runtime=300)
    borrower, key = pool.running("vision", 8, "n1"), pool.ask("llm", 8)
    assert not stopped(pool, after=299)
    assert "have not yet run for 5m" in pool.reason(key)
    assert stopped(pool, after=1) == [borrower]


def test_work_that_is_charged_nothing_stops_no_other_project():
    pool = Bench({"llm": 8, "vision": 0}, free=(8,))
    pool.running("vision", 8, "n1", cpu=96_000)
    pool.ask("llm", 0)
    assert not stopped(pool)


def test_work_of_a_project_that_has_lost_its_quota_is_all_borrowed():
    pool = Bench({"llm": 8}, free=(8,))
    pool.keys["gone"] = 99
    stray = pool.running("gone", 8, "n1")
    pool.ask("llm", 1)
    assert stopped(pool) == [stray]


def test_a_nominated_request_takes_the_room_that_a_later_one_leaves_by_starting_elsewhere():
    bench = Bench({"llm": 22, "other": 0}, free=(8, 8, 6))
    for gpus, node in (8, "n1"), (4, "n2"):
        bench.pool.stop(bench.pool.running[bench.running("other", gpus, node)], 0)
    first = bench.ask("llm", 4, avoid=frozenset({"n3"}))
    later = bench.ask("llm", 6)
    bench.pool.add_nomination(first, ("n1",))
    bench.pool.add_nomination(later, ("n2",))
    assert {key: work.nodes for key, work in bench.decide().starts.items()} == {first: ("n2",), later: ("n3",)}
