import json
import random
from pathlib import Path

import pytest

from quotas.scheduler.shares import compute_fair_shares
from quotas.scheduler.tree import QuotaTreeNode
from tests.support.pools import Bench
from tests.support.worlds import World


def test_every_worked_case_gives_its_result(shared_data):
    cases = [json.loads(line) for line in (Path(shared_data) / "fair_share.jsonl").read_text().splitlines()]
    assert cases
    for case in cases:
        branches = {None: QuotaTreeNode("pool")}
        for queue in case["queues"]:
            quota = (queue[field] for field in ("guaranteed", "limit", "weight", "rank"))
            branch = branches[queue["name"]] = QuotaTreeNode(queue["name"], None, *quota)
            branch.queued = queue["demand"]
            branches[queue["parent"]].children.append(branch)
        compute_fair_shares(branches[None], case["capacity"])
        assert {name: branches[name].share for name in case["expected_share"]} == case["expected_share"], case["name"]


def test_a_limit_below_caps_the_demand_above():
    pool = Bench({"a": 0, "a/one": {"limit": 2}, "b": 0})
    for project in "one", "b":
        for _ in range(16):
            pool.ask(project, 1)
    assert [pool.branch(name).share for name in ("a", "b")] == [2, 14]


@pytest.mark.parametrize(("free", "expected"), [((8, 8), [12, 8, 4, 4]), ((8,), [6, 4, 2, 2]), ((5,), [4, 3, 1, 1])])
def test_guarantees_shrink_in_proportion_at_every_level(free, expected):
    pool = Bench({"a": 12, "a/one": 8, "a/two": 4, "b": 4}, free)
    assert [pool.branch(name).guaranteed for name in ("a", "one", "two", "b")] == expected


def test_shares_give_every_guarantee_pass_no_demand_and_waste_nothing():
    for seed in range(300):
        world, rng = World(seed), random.Random(seed)
        for _ in range(rng.randint(0, 20)):
            world.arrive()
        world.pool.update_shares()
        for parent in world.pool.root, *world.pool.branches.values():
            children = parent.children
            assert all(min(each.guaranteed, each.demand) <= each.share <= each.demand for each in children)
            hungry = [each for each in children if each.weight and each.share < each.demand]
            given = sum(each.share for each in children)
            assert given == parent.share if hungry else given <= parent.share
            assert not any(
                each.rank < other.rank and each.share > each.guaranteed for each in children for other in hungry
            )
