"""Weeks of example history: made-up requests, played through the real scheduler."""

import random
from collections import defaultdict
from collections.abc import Collection
from datetime import UTC, datetime, timedelta
from math import ceil
from typing import NamedTuple

from django.utils import timezone

from quotas.models import Pool, PoolPrice
from quotas.scheduler.resources import ResourceRequest
from quotas.scheduler.simulation import RunOutcome, SimulatedJob, SimulatedRun, Simulation
from quotas.scheduler.state import PoolState
from quotas.scheduler.work import SchedulingRequest, format_node_names
from quotas.selectors.pool_state import empty_pool_state
from tenants.models import Account, Installation, Scope
from turnwell.gpu_amounts import split_gpus
from workloads.models import AbandonedWait, Attempt, LabelSet, TimelineEntry, Workload
from workloads.periodic.supply_history import save_supply
from workloads.specs.states import Outcome, State, Trigger

DAYS = 42
_KEY = "example"  # no other workload's id has a vowel
_MARK = "Made-up example history."


class Habit(NamedTuple):
    """How a project uses a pool."""

    project: str
    pool: str
    person: str
    names: tuple[str, ...]
    daily: float  # requests on a working day
    sizes: tuple[float, ...]  # in GPUs, over all workers
    hours: float
    busy: float
    gpus_per_node: int = 8
    within: str = ""  # for its gangs

    def request_for(self, size: float) -> ResourceRequest:
        gpus, gpu_part = split_gpus(min(size, self.gpus_per_node))
        workers = ceil(size / self.gpus_per_node)
        return ResourceRequest(gpus, workers=workers, gpu_part=gpu_part, within=self.within if workers > 1 else "")


_HABITS = (
    Habit("proteins", "a100", "scientist", ("fold-ensemble", "msa-embed", "binder-design"), 4, (4, 8, 8), 11, 0.82),
    Habit("climate", "a100", "scientist", ("downscale-eu", "ocean-emulator"), 2, (4, 8), 13, 0.74),
    Habit("climate", "a100", "student", ("rain-nowcast",), 1.5, (2, 4), 7, 0.55),
    Habit("courses", "a100", "student", ("homework-3", "thesis-baseline"), 5, (1, 1, 2), 4, 0.31),
    Habit("llm", "h100", "researcher", ("sft-7b", "eval-harness", "tokenizer-ablation"), 3, (2, 4, 4), 12, 0.86),
    Habit("llm", "h100", "lead", ("pretrain-3b",), 0.4, (16,), 30, 0.93),
    Habit("speech", "h100", "scientist", ("asr-finetune", "tts-vocoder"), 2.5, (2, 4), 9, 0.68),
    Habit("vision", "h100", "researcher", ("vit-sweep", "segmenter"), 2, (4, 8), 9, 0.77),
    Habit("vision", "a40", "researcher", ("augment-study", "label-check"), 4, (1, 2, 4), 8, 0.52),
    Habit("ranking", "h100", "engineer", ("ranker-nightly", "two-tower"), 2, (4, 8), 8, 0.71),
    Habit("courses", "l40s", "student", ("homework-4", "lab-exercise"), 6, (0.25, 0.25, 0.5), 6, 0.42),
    Habit("climate", "l40s", "scientist", ("storm-tracker",), 1, (4, 8), 10, 0.79, gpus_per_node=4, within="rack"),
)
_FAILING = 0.08
_GRANTS = {  # by the name of a workload
    **dict.fromkeys(["fold-ensemble", "msa-embed", "binder-design"], "example-health-114"),
    **dict.fromkeys(["downscale-eu", "ocean-emulator", "storm-tracker"], "example-climate-27"),
    **dict.fromkeys(["sft-7b", "pretrain-3b", "asr-finetune", "vit-sweep"], "example-foundation-9"),
}
_SAVES_EVERY = timedelta(minutes=45)
_NEVER_SAVES = "courses"  # a project
_PATIENCE = timedelta(hours=3)  # after which a second request, sent while the first one waits, is cancelled


def has_example_history() -> bool:
    return Workload.objects.filter(key=f"{_KEY}000").exists()


def make_history() -> None:
    """For the example organisation, before anything has run in it."""
    now, chance = timezone.now(), random.Random(0)
    first = (now - timedelta(days=DAYS)).replace(hour=0, minute=0, second=0, microsecond=0)
    for model in Pool, Scope:
        model.objects.update(created_at=first)
    PoolPrice.objects.filter(starts_at__gt=first).update(starts_at=first)
    currency = Installation.objects.get().currency
    pools = {pool.name: pool for pool in Pool.objects.all()}
    projects = {project.name: project for project in Scope.objects.projects()}
    people = {person.name.partition("@")[0]: person for person in Account.objects.people()}
    states = {name: empty_pool_state(pool) for name, pool in pools.items()}
    for name, state in states.items():
        save_supply(pools[name], state, first)
    asked, simulation = sorted(_requests(first, chance)), Simulation(restart_cost=300)
    for index, (at, habit, gpus, seconds) in enumerate(asked):
        request = SchedulingRequest(index, projects[habit.project].pk, habit.request_for(gpus), since=at)
        simulation.submit([SimulatedJob(request, [states[habit.pool]], seconds)])
    guaranteed_waits = _play(simulation, states.values(), until=now.timestamp())
    exit_times = _exit_times(simulation.runs)
    runs = defaultdict[int, list[SimulatedRun]](list)
    for run in simulation.runs:
        if run.end <= now.timestamp():
            runs[run.job].append(run)
    label_sets = {name: LabelSet.objects.for_labels({"grant": grant}) for name, grant in _GRANTS.items()}
    workloads, attempts, events = list[Workload](), list[Attempt](), list[TimelineEntry]()
    for index in sorted(key for key, own in runs.items() if own[-1].ending is RunOutcome.FINISHED):
        (at, habit, gpus, _), pool = asked[index], pools[asked[index][1].pool]
        name = chance.choice(habit.names)
        workload = Workload(key=f"{_KEY}{len(workloads):03x}", name=f"{name} (example)", label_set=label_sets.get(name))
        workload.project, workload.requester, workload.pool = projects[habit.project], people[habit.person], pool
        workload.kind, workload.created_at = "training", _moment(at)
        wanted = habit.request_for(gpus)
        workload.gpus = wanted.gpus
        workload.gpu_part = wanted.gpu_part
        workload.workers = wanted.workers
        workload.within = wanted.within
        workload.command = ["python3", "-c", f"print({_MARK!r})"]
        workloads.append(workload)
        events.append(TimelineEntry(workload=workload, at=workload.created_at, kind=Trigger.SUBMIT, message=_MARK))
        for played in runs[index]:
            # A replay's victims exit at once. Real ones take a moment, for which their successor waits.
            delay = max(exit_times.get((node, played.start), 0) for node in played.nodes)
            run = played._replace(start=min(played.start + delay, played.end))
            attempt = _attempt(workload, run, habit, chance, currency)
            if (index, played.start) in guaranteed_waits:
                attempt.guaranteed_wait = guaranteed_waits[index, played.start] + run.start - played.start
            attempts.append(attempt)
            events.append(
                TimelineEntry(
                    workload=workload,
                    at=_moment(run.start),
                    kind=Trigger.START,
                    message=f"Running on {format_node_names(run.nodes)}.",
                )
            )
            events.append(TimelineEntry(workload=workload, at=_moment(run.end), kind="note", message=attempt.reason))
    long_waits = [attempt for attempt in attempts if attempt.waited > _PATIENCE.total_seconds()]
    abandoned = [_abandoned_wait(attempt, len(workloads) + number) for number, attempt in enumerate(long_waits[::10])]
    for wait in abandoned:
        workloads.append(wait.workload)
        events.append(TimelineEntry(workload=wait.workload, at=wait.since, kind=Trigger.SUBMIT, message=_MARK))
    Workload.objects.bulk_create(workloads)
    Attempt.objects.bulk_create(attempts)
    AbandonedWait.objects.bulk_create(abandoned)
    TimelineEntry.objects.bulk_create(events)


def _abandoned_wait(attempt: Attempt, number: int) -> AbandonedWait:
    """A copy of the attempt's workload, which waited beside it until its owner gave up."""
    since = attempt.admitted_at - timedelta(seconds=attempt.waited)
    until = since + _PATIENCE
    copied = "name", "kind", "project", "requester", "pool", "gpus", "gpu_part", "workers", "command"
    workload = Workload(
        key=f"{_KEY}{number:03x}",
        state=State.CANCELLED,
        reason=f"Cancelled while it was queued. {_MARK}",
        created_at=since,
        ended_at=until,
        **{field: getattr(attempt.workload, field) for field in copied},
    )
    return AbandonedWait(
        workload=workload,
        project=attempt.project,
        requester=attempt.requester,
        path=attempt.path,
        pool=attempt.pool,
        gpus=attempt.used_gpus,
        since=since,
        until=until,
    )


def _play(simulation: Simulation, pools: Collection[PoolState], until: float) -> dict[tuple[int, float], float]:
    """Runs the simulation. Returns the waits within guarantees, by the job and the start of its run."""
    waits = {}
    fitting_since: dict[int, float] = {}
    for moment in simulation.steps():
        if moment > until:
            break
        for allocation in simulation.started:
            request = allocation.request
            project = simulation.jobs[request.id].pools[0].branches[request.project]
            if request.id in fitting_since or project.has_guarantee_for(0):
                waits[request.id, moment] = moment - fitting_since.get(request.id, moment)
        fitting_since = {
            request.id: fitting_since.get(request.id, moment)
            for pool in pools
            for request in pool.queue.values()
            if pool.branches[request.project].has_guarantee_for(pool.shapes.size(request.wanted).charge)
        }
    return waits


def _exit_times(runs: list[SimulatedRun]) -> dict[tuple[str, float], float]:
    """Made-up seconds that preempted work takes to exit, by its node and the moment of the preemption."""
    chance = random.Random(0)
    preempted = [run for run in runs if run.ending is RunOutcome.PREEMPTED]
    return {(node, run.end): chance.uniform(5, 30) for run in preempted for node in run.nodes}


def _requests(first: datetime, chance: random.Random) -> list[tuple[float, Habit, float, float]]:
    """Mostly in working hours, and few at weekends."""
    found = []
    for day in (first + timedelta(days=number) for number in range(DAYS + 1)):
        for habit in _HABITS:
            for _ in range(round(habit.daily * (0.3 if day.weekday() > 4 else 1) * chance.uniform(0.2, 1.8))):
                at = day.timestamp() + 3600 * chance.triangular(6, 22, 11)
                found.append(
                    (at, habit, chance.choice(habit.sizes), 3600 * habit.hours * chance.lognormvariate(-0.2, 0.6))
                )
    return found


def _attempt(workload: Workload, run: SimulatedRun, habit: Habit, chance: random.Random, currency: str) -> Attempt:
    """Also takes its workload to where the attempt leaves it."""
    number, began, ended = workload.preemptions + 1, _moment(run.start), _moment(run.end)
    attempt = Attempt(workload=workload, number=number, key=f"{workload.key}-{number}", nodes=list(run.nodes))
    attempt.project, attempt.requester = workload.project, workload.requester
    attempt.pool, attempt.cluster_id, attempt.price = workload.pool, workload.pool.cluster_id, workload.pool.price
    attempt.path = workload.project.path
    attempt.label_set = workload.label_set
    attempt.currency = "" if attempt.price is None else currency
    size = run.pool.shapes.size(workload.wanted)
    attempt.gpus, attempt.cpu, attempt.memory, _ = size.per_worker
    attempt.gpu_part = size.gpu_part
    attempt.gpu_index = run.gpu_index
    attempt.usage_gpus = run.pool.shapes.usage_of(size) if size.is_part else None
    attempt.domains = run.pool.topology.spans_of(run.nodes) if run.pool.topology else None
    attempt.admitted_at = attempt.started_at = began
    attempt.waited = max(0, (began - (workload.ended_at or workload.created_at)).total_seconds())
    attempt.charge = run.charge
    attempt.gpu_seconds = attempt.used_gpus * (ended - began).total_seconds()
    attempt.busy = min(0.99, habit.busy * chance.uniform(0.8, 1.15))
    attempt.ended_at = workload.ended_at = ended
    if run.ending is RunOutcome.PREEMPTED:
        attempt.outcome, attempt.reason = Outcome.PREEMPTED, "Preempted: other work needed the room."
        workload.preemptions += 1
    else:
        attempt.exit_code = int(chance.random() < _FAILING)
        attempt.outcome = workload.state = State.FAILED if attempt.exit_code else State.SUCCEEDED
        attempt.reason = f"{'Failed' if attempt.exit_code else 'Finished'} with exit code {attempt.exit_code}."
    if attempt.outcome != Outcome.SUCCEEDED:
        attempt.saved_until = began if habit.project == _NEVER_SAVES else ended - (ended - began) % _SAVES_EVERY
    workload.ran_for += (ended - began).total_seconds()
    workload.reason = f"{attempt.reason} {_MARK}"
    return attempt


def _moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)
