"""The scheduler's ten promises, over random trees, nodes and histories. TURNWELL_TEST_SEEDS tries more of them."""

import os
import random
from collections import Counter, defaultdict
from dataclasses import replace

import pytest

from quotas.scheduler.admission import schedule
from quotas.scheduler.holds import FIRM_AFTER
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.simulation import SimulatedJob, Simulation
from quotas.scheduler.work import SchedulingRequest
from tests.support.worlds import World

SEEDS = range(int(os.environ.get("TURNWELL_TEST_SEEDS", 120)))


def no_start_overfills_a_node_or_passes_a_limit(step):
    books = step.after
    used, free = books.charged(books.running.values()), books.left(books.running.values())
    for holding in step.decisions.starts.values():
        assert all(books.pool.nodes[name].usable and min(free[name]) >= 0 for name in holding.nodes)
        assert not holding.request.avoid.intersection(holding.nodes)
        assert all(branch.limit is None or used[branch] <= branch.limit for branch in books.chain(holding.request))
        yield any(each.stopping for each in books.running.values())


def a_gang_starts_whole_or_not_at_all(step):
    for work in *step.decisions.starts.values(), *step.after.nominations.values():
        assert len(work.nodes) == work.request.wanted.workers
        yield len(work.nodes) > 1


def work_that_cannot_be_preempted_fits_every_guarantee(step):
    books = step.after
    fixed = books.charged(each for each in books.running.values() if not each.request.preemptible)
    assert all(books.running[key].request.preemptible for key in step.decisions.stops)
    for holding in step.decisions.starts.values():
        if not holding.request.preemptible and holding.size.charge:
            assert all(fixed[branch] <= branch.guaranteed for branch in books.chain(holding.request))
            yield True


def a_branch_within_its_guarantee_loses_nothing(step):
    for claimant, key, books in ((claimant, *each) for claimant, victims in step.moves for each in victims.items()):
        victim, load = books.running[key], books.charged(books.settled())
        assert step.now - victim.started_at >= books.pool.rules.min_runtime
        assert not claimant.guest
        if any(key in hold.backfilled for hold in books.holds.values()):
            continue
        if victim.request.project == claimant.project:
            assert victim.request.priority < claimant.priority
            continue
        assert all(load[branch] > branch.guaranteed for branch in books.apart(victim.request, claimant))
        yield True


def guaranteed_work_starts_once_stopping_borrowers_makes_room(step):
    books = step.after
    load = books.charged(books.settled())
    unheld = books.pool.nodes.keys() - {name for hold in books.holds.values() for name in hold.nodes}
    for request in step.waiting:
        project, charge = books.chain(request)[0], books.pool.shapes.size(request.wanted).charge
        own_hold = any(hold.request.project == request.project for hold in books.holds.values())
        if charge and load[project] + charge <= project.guaranteed and not request.guest and not own_hold:
            for victims in books.borrower_sets(request, step.now) if books.is_allowed(request) else ():
                assert not books.fits(request, books.settled(without=victims), on=unheld), (request, victims)
                yield True


def the_whole_move_succeeds_and_no_victim_could_be_spared(step):
    assert step.decisions.stops.keys() <= {key for _, victims in step.moves for key in victims}
    for claimant, victims in step.moves:
        books = next(iter(victims.values()))
        assert books.fits(claimant, books.settled(without=victims))
        unheld = books.pool.nodes.keys() - {name for hold in books.holds.values() for name in hold.nodes}
        # Its project's own work may have to go so that the claimant has the right to stop the others.
        others = [each for each in victims if books.running[each].request.project != claimant.project]
        for spared in others or victims:
            assert not books.fits(claimant, books.settled(without=set(victims) - {spared}), on=unheld)
        yield len(victims) > 1


def freed_room_is_kept_for_the_claimant(step):
    books = step.after
    assert all(min(room) >= 0 for room in books.left(books.settled()).values())
    assert all(branch.limit is None or used <= branch.limit for branch, used in books.charged(books.settled()).items())
    for key in step.before.nominations:
        # Once it has started it is work like any other, which a stronger right can stop.
        assert (
            key in books.nominations or key in step.decisions.starts or any(key in victims for _, victims in step.moves)
        )
        yield key in step.decisions.starts


def nothing_idles_while_work_that_fits_waits(step):
    books = step.after
    unheld = books.pool.nodes.keys() - {name for hold in books.holds.values() for name in hold.nodes}
    for request in [*step.waiting, *(claim.request for claim in books.nominations.values())]:
        limited = {branch for branch in books.chain(request) if branch.limit is not None or not request.preemptible}
        quota_is_held = any(limited.intersection(books.chain(hold.request)) for hold in books.holds.values())
        if books.is_allowed(request) and not quota_is_held:
            assert not books.fits(request, books.running.values(), books.settled(without=[request.id]), on=unheld)
            yield True


def the_same_input_gives_the_same_decisions(step):
    assert step.replayed == step.decisions
    yield bool(step.decisions.stops)


PROMISES = [
    no_start_overfills_a_node_or_passes_a_limit,
    a_gang_starts_whole_or_not_at_all,
    work_that_cannot_be_preempted_fits_every_guarantee,
    a_branch_within_its_guarantee_loses_nothing,
    guaranteed_work_starts_once_stopping_borrowers_makes_room,
    the_whole_move_succeeds_and_no_victim_could_be_spared,
    freed_room_is_kept_for_the_claimant,
    nothing_idles_while_work_that_fits_waits,
    the_same_input_gives_the_same_decisions,
]


@pytest.fixture(
    scope="module", params=[0, pytest.param(100, marks=pytest.mark.slow)], ids=["without memory", "with a half-life"]
)
def half_life(request):
    return request.param


@pytest.fixture(scope="module")
def verdicts(half_life):
    """One run through the histories serves all the promises. Each yields True where it was really put to the test."""
    tested, broken = Counter(), defaultdict(list)
    for seed in SEEDS:
        for number, step in enumerate(World(seed, half_life).history()):
            for promise in PROMISES:
                try:
                    tested[promise] += sum(promise(step))
                except AssertionError as error:
                    broken[promise].append((seed, number, error))
    return tested, broken


@pytest.mark.parametrize("promise", PROMISES)
def test_promise(promise, verdicts):
    tested, broken = verdicts
    for seed, number, error in broken[promise]:
        error.add_note(f"Seed {seed}, step {number}. All: {[each[:2] for each in broken[promise][:20]]}")
        raise error
    assert tested[promise] >= 20


def test_with_unchanged_demand_preemption_comes_to_rest(half_life):
    """What has been borrowed stands still here. As that shifts, taking turns is the point."""
    for seed in SEEDS:
        world = World(seed, half_life)
        for _ in world.history(15):
            pass
        moves = []
        for _ in range(50):
            world.now += 100
            world.let_exit(0.7)
            world.pool.watch()
            schedule(world.pool, world.now)
            moves.append(len(world.pool.moves))
        assert not any(moves[35:]), f"seed {seed}: {moves}"


@pytest.mark.slow
def test_work_within_its_share_is_not_starved_by_an_endless_stream_of_smaller_work(half_life):
    tested = 0
    for seed in SEEDS:
        world, rng = World(seed, half_life), random.Random(seed)
        world.rules = replace(world.rules, hold_after=40)
        pool, simulation = world.empty_pool(), Simulation()
        wanted = ResourceRequest(rng.choice([2, 4, 4, 8]), workers=rng.choice([1, 1, 2]))
        large = SchedulingRequest(0, rng.choice(world.projects), wanted, preemptible=rng.random() < 0.7, since=50)
        if not world.could_run(large):
            continue
        simulation.submit([SimulatedJob(large, [pool], 10)])
        kinds = [
            SchedulingRequest(0, project, ResourceRequest(1), preemptible=draw > 0)
            for project in world.projects
            for draw in range(5)
        ]
        kinds = [kind for kind in kinds if world.could_run(kind)]
        for key in range(1, 800):
            simulation.submit(
                [SimulatedJob(rng.choice(kinds)._replace(id=key, since=2 * key), [pool], rng.uniform(20, 100))]
            )
        project, charge, entitled_since = pool.branches[large.project], pool.shapes.size(wanted).charge, 50
        for now in simulation.steps():
            if any(holding.request.id == 0 for holding in simulation.started):
                tested += now > 50
                break
            pool.update_shares()
            if project.share < charge:
                entitled_since = now
            if now > 1000 and project.share < charge:
                break
            # Its hold is due and then firm, the work that was there ends, and the last loan has its minimum runtime.
            assert now - entitled_since < FIRM_AFTER * 40 + 100 + 50 + 100, f"seed {seed}"
    assert tested >= 20
