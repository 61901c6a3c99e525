"""The scheduler's eleven promises, over random trees, nodes and histories.

TURNWELL_TEST_SEEDS tries more of them. It is a number, or a range: `2,10000,5` gives pools that share GPUs,
`1,10000,8` pools with a topology, and `1,10000,16` pools with both.
"""

import os
import random
from collections import Counter, defaultdict
from dataclasses import replace
from itertools import combinations, groupby

import pytest

from quotas.scheduler.admission import PreemptionCause, schedule
from quotas.scheduler.holds import FIRM_AFTER
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.simulation import SimulatedJob, Simulation
from quotas.scheduler.work import SchedulingRequest
from tests.support.domains import allowed_sets, domain_key, least_span, span
from tests.support.sharers import as_one_request, gpu_of, hundredths, in_groups
from tests.support.worlds import World

SEEDS = range(*map(int, os.environ.get("TURNWELL_TEST_SEEDS", "100").split(",")))


def no_start_overfills_a_node_or_passes_a_limit(step):
    books = step.after
    used, free = books.charged(books.running.values()), books.left(books.running.values())
    for holding in step.decisions.starts.values():
        assert all(books.pool.nodes[name].usable and min(free[name].amounts) >= 0 for name in holding.nodes)
        assert not holding.request.avoid.intersection(holding.nodes)
        assert all(branch.limit is None or used[branch] <= branch.limit for branch in books.chain(holding.request))
        yield any(each.stopping for each in books.running.values())


def no_gpu_is_overfilled_or_shared_across_projects(step):
    books = step.after
    work = [*books.running.values(), *books.settled()]
    assert all(one.size.is_part == bool(gpu_of(one)) for one in work)
    gpus = set(filter(None, map(gpu_of, work)))
    assert len({(node, index) for _, node, index in gpus}) == len(gpus)
    for moment in books.running.values(), books.settled():
        for group in in_groups(moment):
            assert hundredths(group) <= 100
            yield len(group) > 1


def a_project_is_charged_the_gpus_that_its_work_touches(step):
    books = step.after
    used, load = books.charged(books.running.values()), books.charged(books.settled())
    fixed = books.charged(
        one for one in (*books.running.values(), *books.nominations.values()) if not one.request.preemptible
    )
    for branch in books.pool.branches.values():
        assert (branch.used, branch.load, branch.unpreemptible) == (used[branch], load[branch], fixed[branch])
    free, free_later = books.left(books.running.values()), books.left(books.settled())
    assert all(
        (node.free, node.free_later) == (free[name], free_later[name]) for name, node in books.pool.nodes.items()
    )
    yield any(map(gpu_of, books.running.values()))


def a_gang_starts_whole_or_not_at_all(step):
    for work in *step.decisions.starts.values(), *step.after.nominations.values():
        assert len(work.nodes) == work.request.wanted.workers
        yield len(work.nodes) > 1


def a_gang_with_within_gets_room_in_one_domain_only(step):
    books = step.after
    for work in *step.decisions.starts.values(), *books.nominations.values(), *books.holds.values(), *books.moving:
        assert any(names.issuperset(work.nodes) for names in allowed_sets(books.pool, work.request)), work
        yield bool(work.request.wanted.within)


def a_gang_spans_as_few_domains_as_it_can(step):
    """Held room is a last resort, and pinned work may not use all the room that there is."""
    for request, books in step.starts:
        work = step.decisions.starts.get(request.id)
        if not (work and books.pool.topology) or books.holds or work.size.is_part or is_pinned(books, request):
            continue
        if any(request.id in plan.victims for plan in step.plans):  # the same cycle has put it somewhere else
            continue
        rooms = books.left(books.running.values()), books.left(books.settled())
        nodes = [node for node in books.pool.nodes.values() if node.usable and node.name not in request.avoid]
        slots = {node: min(work.size.per_worker.copies_in(room[node.name]) for room in rooms) for node in nodes}
        spans = [
            least_span({node: count for node, count in slots.items() if node.name in names}, work.size.workers)
            for names in allowed_sets(books.pool, request)
        ]
        assert span(map(books.pool.nodes.get, work.nodes)) == min(filter(None, spans)), work
        yield work.size.workers > 1


def neighbouring_ranks_share_their_domains(step):
    pool = step.after.pool
    for work in step.decisions.starts.values():
        for depth in range(1, len(pool.rules.topology) + 1):
            keys = [domain_key(pool.nodes[name], depth) for name in work.nodes]
            assert len(list(groupby(keys))) == len(set(keys)), work
            yield len(set(keys)) > 1


def work_that_cannot_be_preempted_fits_every_guarantee(step):
    books = step.after
    fixed = books.charged(each for each in books.running.values() if not each.request.preemptible)
    assert all(books.running[key].request.preemptible for key in step.decisions.stops)
    for holding in step.decisions.starts.values():
        if not holding.request.preemptible and holding.size.charge:
            assert all(fixed[branch] <= branch.guaranteed for branch in books.chain(holding.request))
            yield True


def fits_guarantee(books, request, joins=False):
    project, size = books.chain(request)[0], books.pool.shapes.size(request.wanted)
    load = books.charged(books.settled())[project] + (0 if joins and size.is_part else size.charge)
    return size.charge and not request.guest and load <= project.guaranteed


def may_stop(books, work, now):
    return work.request.preemptible and now - work.started_at >= books.pool.rules.min_runtime


def may_move(books, work, now):
    moves = work.request.moves
    return may_stop(books, work, now) and (not moves or now - work.started_at >= 3600 * 2 ** (moves - 1))


def stoppable_sets(books, request, now):
    """The largest sets of borrowers that guaranteed work could stop, each with all the work that is charged nothing."""
    uncharged = {work.request.id for work in books.staying if not work.size.charge and may_stop(books, work, now)}
    largest = []
    for victims in sorted(books.borrower_sets(request, now), key=len, reverse=True):
        if not any(victims <= other for other in largest):
            largest.append(victims)
    return [victims | uncharged for victims in largest]


def one_of_each_kind(requests):
    return {(one.project, one.wanted, one.preemptible, one.avoid, one.guest): one for one in requests}.values()


def owed_requests(step, joins=False):
    """The waiting requests that have a guarantee behind them, and no hold of their own project before them."""
    books = step.after
    with_hold = {hold.request.project for hold in books.holds.values()}
    for request in one_of_each_kind(step.waiting):
        if (
            request.project not in with_hold
            and fits_guarantee(books, request, joins)
            and (joins or books.is_allowed_alone(request))
        ):
            yield request


def a_branch_within_its_guarantee_loses_nothing(step):
    victims = [(plan, key, books) for plan in step.plans for key, books in plan.victims.items()]
    for plan, key, books in victims:
        victim = books.running[key]
        if gpu_of(victim):  # the sharers of a GPU are stopped as one
            books = next(at for other, at in plan.victims.items() if gpu_of(at.running[other]) == gpu_of(victim))
        load = books.charged(books.settled())
        assert may_stop(books, victim, step.now)
        assert not plan.claimant.guest
        if key in plan.destinations or any(key in hold.backfilled for hold in books.holds.values()):
            continue
        if not victim.size.charge and fits_guarantee(plan.books, plan.claimant, plan.joins):
            continue
        if victim.request.project == plan.claimant.project:
            assert victim.request.priority < plan.claimant.priority
            continue
        assert all(load[branch] > branch.guaranteed for branch in books.apart(victim.request, plan.claimant))
        yield True


def moved_work_has_room_kept_for_it(step):
    for key, stop in step.decisions.stops.items():
        assert bool(step.after.running[key].moves_to) == (stop.cause is PreemptionCause.MOVE)
    for work in step.after.moving:
        assert len(work.nodes) == work.request.wanted.workers
        assert all(step.after.pool.nodes[name].usable and name not in work.request.avoid for name in work.nodes)
        yield True


def guaranteed_work_starts_once_stopping_borrowers_makes_room(step):
    books = step.after
    for request in owed_requests(step):
        for victims in stoppable_sets(books, request, step.now):
            assert not books.fits_alone(request, books.settled(without=victims), on=books.unheld()), (request, victims)
            yield True
    for request in owed_requests(step, joins=True):
        for victims in stoppable_sets(books, request, step.now) if request.wanted.gpu_part < 100 else ():
            beside = books.settled(without=victims)
            assert not books.joins(request, beside, on=books.unheld(), at_no_charge=True), (request, victims)


def guaranteed_work_starts_once_moving_other_work_makes_room(step):
    """The search for moves is not exhaustive, so this tries only the plans that move one or two workloads."""
    books = step.after
    for request in owed_requests(step):
        for victims in stoppable_sets(books, request, step.now):
            if not books.is_within_limits(request, books.settled(without=victims)):
                continue
            free = {work.request.id for work in books.staying if may_move(books, work, step.now)} - victims
            movable = [group for group in in_groups(books.settled()) if all(one.request.id in free for one in group)]
            for chosen in *combinations(movable, 1), *combinations(movable, 2):
                beside = books.settled(without=victims | {work.request.id for group in chosen for work in group})
                moved = list(map(as_one_request, chosen))
                assert not books.packs([request, *moved], beside, on=books.unheld()), (request, victims, moved)
                yield True


def moving_is_the_last_resort_and_only_for_guaranteed_work(step):
    for plan in step.plans:
        books = plan.books
        moved = [books.running[key] for key in plan.destinations]
        if moved:
            assert fits_guarantee(books, plan.claimant, plan.joins)
            assert all(may_move(books, work, step.now) for work in moved)
        if any(work.size.charge for work in moved):
            for victims in stoppable_sets(books, plan.claimant, step.now):
                assert not books.fits(plan.claimant, books.settled(without=victims), on=books.unheld())
            yield True


def the_whole_plan_succeeds_and_no_victim_could_be_spared(step):
    assert step.decisions.stops.keys() <= {key for plan in step.plans for key in plan.victims}
    for plan in step.plans:
        books, claimant, victims = plan.books, plan.claimant, set(plan.victims)
        moved = {key: place for key, place in plan.destinations.items() if books.running[key].size.charge}

        def beside(gone, books=books, moved=moved):
            arrivals = [
                replace(books.running[key], nodes=nodes, gpu_index=index)
                for key, (nodes, index) in moved.items()
                if key in gone
            ]
            return [*books.settled(without=gone), *arrivals]

        assert books.fits(claimant, beside(victims), on=plan.nodes)
        if is_pinned(books, claimant):  # it may not use all the room that there is
            continue
        # Beyond its guarantee, work near the claimant may have to go so that it has the right to stop the farthest.
        distances = {key: len(books.apart(claimant, books.running[key].request)) for key in victims}
        farthest = [key for key in victims if distances[key] == max(distances.values())]
        for spared in victims if fits_guarantee(books, claimant) else farthest:
            gpu = spared in moved and gpu_of(books.running[spared])  # sharers move only together
            work = beside({key for key in victims if key != spared and gpu_of(books.running[key]) != (gpu or False)})
            has_room_for_moved_work = all(min(room.amounts) >= 0 for room in books.left(work).values())
            assert not (has_room_for_moved_work and books.fits(claimant, work, on=books.unheld())), (claimant, spared)
        yield len(victims) > 1


def is_pinned(books, request):
    return not request.preemptible and not books.pool.shapes.size(request.wanted).charge


def uncharged_work_that_cannot_be_preempted_strands_no_gpu(step):
    for work in step.decisions.starts.values():
        if is_pinned(step.after, work.request):
            assert all(min(step.after.spare()[name].amounts) >= 0 for name in work.nodes)
            yield True


def freed_room_is_kept_for_the_claimant(step):
    books = step.after
    assert all(min(room.amounts) >= 0 for room in books.left(books.settled()).values())
    assert all(branch.limit is None or used <= branch.limit for branch, used in books.charged(books.settled()).items())
    for key in step.before.nominations:
        # Once it has started it is work like any other, which a stronger right can stop.
        assert (
            key in books.nominations or key in step.decisions.starts or any(key in plan.victims for plan in step.plans)
        )
        yield key in step.decisions.starts


def could_start(books, request, now):
    """Whether quota and room that nobody holds would let it start at once."""
    limited = {branch for branch in books.chain(request) if branch.limit is not None or not request.preemptible}
    if any(limited.intersection(books.chain(hold.request)) for hold in books.holds.values()):
        return False
    firm_before = now - FIRM_AFTER * books.pool.rules.hold_after  # a firm hold keeps part of its project's share too
    holders = [hold.request for hold in books.holds.values() if hold.request is not request]
    if any(holder.project == request.project and holder.since <= firm_before for holder in holders):
        return False
    unheld = books.unheld()
    if is_pinned(books, request):  # on an idle node there is no doubt about what it would strand
        total, spare = books.pool.shapes.size(request.wanted).total, books.spare()
        busy = {name for work in books.settled() if work.size.charge for name in work.nodes}
        unheld = {name for name in unheld - busy if total.fits_in(spare[name])}
    moments = books.running.values(), books.settled(without=[request.id])
    return books.is_allowed(request) and books.fits(request, *moments, on=unheld)


def nothing_idles_while_work_that_fits_waits(step):
    books = step.after
    for request in [*one_of_each_kind(step.waiting), *(claim.request for claim in books.nominations.values())]:
        assert not could_start(books, request, step.now), request
        yield True


def people_of_one_project_take_turns(step):
    for started, books in step.starts:
        for passed in books.waiting:
            if (passed.project, passed.priority, passed.guest) != (started.project, started.priority, started.guest):
                continue
            if passed.person == started.person:
                continue
            if books.turn(passed) > books.turn(started):
                yield passed.id < started.id
                continue
            if fits_guarantee(books, started, joins=True) and not fits_guarantee(books, passed):
                continue
            assert not could_start(books, passed, step.now), (started, passed)
            hold = next((hold for hold in books.holds.values() if hold.request.project == started.project), None)
            has_had_turn = hold and (hold.request.person == passed.person or books.turn(passed)[1] >= hold.granted_at)
            is_alike = passed._replace(id=started.id, person=started.person, since=started.since) == started
            assert has_had_turn or not is_alike, (started, passed)


def the_same_input_gives_the_same_decisions(step):
    assert step.replayed == step.decisions
    yield bool(step.decisions.stops)


PROMISES = [
    no_start_overfills_a_node_or_passes_a_limit,
    no_gpu_is_overfilled_or_shared_across_projects,
    a_project_is_charged_the_gpus_that_its_work_touches,
    a_gang_starts_whole_or_not_at_all,
    a_gang_with_within_gets_room_in_one_domain_only,
    a_gang_spans_as_few_domains_as_it_can,
    neighbouring_ranks_share_their_domains,
    work_that_cannot_be_preempted_fits_every_guarantee,
    a_branch_within_its_guarantee_loses_nothing,
    guaranteed_work_starts_once_stopping_borrowers_makes_room,
    guaranteed_work_starts_once_moving_other_work_makes_room,
    moving_is_the_last_resort_and_only_for_guaranteed_work,
    moved_work_has_room_kept_for_it,
    uncharged_work_that_cannot_be_preempted_strands_no_gpu,
    the_whole_plan_succeeds_and_no_victim_could_be_spared,
    freed_room_is_kept_for_the_claimant,
    nothing_idles_while_work_that_fits_waits,
    the_same_input_gives_the_same_decisions,
    people_of_one_project_take_turns,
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
            running = step.after.running.values()
            tested["parts in racks"] += any(map(gpu_of, running)) and any(one.request.wanted.within for one in running)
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


def test_the_histories_run_parts_beside_gangs_with_within(verdicts):
    tested, _ = verdicts
    assert tested["parts in racks"] >= 20


def test_with_unchanged_demand_preemption_comes_to_rest(half_life):
    """What has been borrowed stands still here. As that shifts, taking turns is the point."""
    for seed in SEEDS:
        world = World(seed, half_life)
        for _ in world.history(15):
            pass
        moves = []
        for number in range(50):
            world.now += 86_400 if number == 15 else 100  # a day, after which moved work may be moved again
            world.let_exit(0.7)
            world.pool.watch()
            schedule(world.pool, world.now)
            moves.append(len(world.pool.plans))
        assert not any(moves[35:]), f"seed {seed}: {moves}"


@pytest.mark.slow
def test_work_within_its_share_is_not_starved_by_an_endless_stream_of_smaller_work(half_life):
    tested = 0
    for seed in *SEEDS, 302:  # in that one, shares shift with every preemption of parts
        world, rng = World(seed, half_life), random.Random(seed)
        world.rules = replace(world.rules, hold_after=40)
        pool, simulation = world.empty_pool(), Simulation()
        wanted = ResourceRequest(rng.choice([2, 4, 4, 8]), workers=rng.choice([1, 1, 2]))
        if world.rules.gpu_sharing:
            wanted = rng.choice([wanted, ResourceRequest(1), ResourceRequest(1, gpu_part=75)])
        large = SchedulingRequest(0, rng.choice(world.projects), wanted, preemptible=rng.random() < 0.7, since=50)
        if not world.could_run(large):
            continue
        simulation.submit([SimulatedJob(large, [pool], 10)])
        smallest = ResourceRequest(1, gpu_part=50 if world.rules.gpu_sharing else 100)
        kinds = [
            SchedulingRequest(0, project, smallest, preemptible=draw > 0)
            for project in world.projects
            for draw in range(5)
        ]
        kinds = [kind for kind in kinds if world.could_run(kind)]
        for key in range(1, 800):
            small = rng.choice(kinds)._replace(id=key, since=2 * key, person=rng.randrange(3))
            simulation.submit([SimulatedJob(small, [pool], rng.uniform(20, 100))])
        project, charge, entitled_since = pool.branches[large.project], pool.shapes.size(wanted).charge, 50
        for now in simulation.steps():
            if any(holding.request.id == 0 for holding in simulation.started):
                tested += now > 50
                break
            pool.update_shares()
            if project.share < charge:
                entitled_since = max(now, large.since)
            if now > 1000 and project.share < charge:
                break
            # Its hold is due and then firm, the work that was there ends, and the last loan has its minimum runtime.
            assert now - entitled_since < FIRM_AFTER * 40 + 100 + 50 + 100, f"seed {seed}"
    assert tested >= 20
