"""Removes from a run's storage what is no longer kept. Safe to run twice, late, or after a crash."""

from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.db.models import Q
from django.utils import timezone

from experiments import retention
from experiments.models import Trial
from experiments.storage import Files, Gone
from experiments.waking import tidy_soon
from tenants.locks import exclusive
from turnwell.errors import Refusal, Unavailable
from turnwell.experiments.methods import Kind
from workloads.erasing import may_erase
from workloads.models import Checkpoint, Run

RETRY = timedelta(minutes=10)


def tidy(run_id: int) -> None:
    with exclusive(f"tidy:{run_id}", wait=False) as held:
        run = Run.objects.select_related("workload__project", "source").filter(pk=run_id).first()
        if not held or not run:
            return
        with transaction.atomic():
            _discard(run)
        try:
            _erase(run)
        except Refusal:
            Run.objects.filter(pk=run_id).update(check_at=timezone.now() + RETRY)
        else:  # if it has been asked for again meanwhile, it stays due
            Run.objects.filter(pk=run_id, check_at=run.check_at).update(check_at=None)


def _discard(run: Run) -> None:
    trial = Trial.objects.select_related("experiment").filter(workload__key=run.key).first()
    checkpoints = retention.match_with_reports(run, trial.experiment.metric if trial else "")
    kept = set() if run.workload.deleted_at else _kept(checkpoints, trial)
    kept |= {*run.checkpoints.exclude(versions=None), *run.checkpoints.awaited()}
    Checkpoint.objects.filter(pk__in=[each.pk for each in checkpoints if each not in kept]).update(is_discarded=True)
    live = run.workload.attempts.filter(ended_at=None).values("number")
    run.parts.filter(is_arriving=True).exclude(attempt__in=live).update(is_arriving=False)


def _kept(checkpoints: list[Checkpoint], trial: Trial | None) -> set[Checkpoint]:
    """While it may run again, all that is in its folder stays."""
    present = [each for each in checkpoints if each.is_present]
    if not trial:
        return retention.with_fallbacks(present, checkpoints)
    experiment = trial.experiment
    rules, better = experiment.config.file.checkpoint_storage, experiment.smaller_is_better
    latest = retention.latest_of(checkpoints, rules.save_trial_latest)
    is_over = experiment.is_final or (trial.outcome and experiment.config.method.kind is not Kind.POPULATION)
    kept = retention.with_fallbacks(latest if is_over else [*present, *latest], checkpoints)
    if not experiment.is_final:
        most = max(rules.save_trial_best, rules.save_experiment_best)
        return kept.union(retention.best_of(checkpoints, most, smaller_is_better=better))
    rivals = experiment.checkpoints().exclude(metric=None)[: rules.save_experiment_best]
    return kept.union(retention.best_of(checkpoints, rules.save_trial_best, smaller_is_better=better), rivals)


def _erase(run: Run) -> None:
    unwanted = list(run.parts.filter(Q(checkpoint=None, is_arriving=False) | Q(checkpoint__is_discarded=True)))
    is_forgotten = run.workload.deleted_at and not (run.versions.exists() or run.checkpoints.kept().exists())
    if (unwanted or is_forgotten) and not may_erase():
        raise Unavailable("A backup is being made.")
    with suppress(Gone):
        for path in [""] if is_forgotten else [part.folder for part in unwanted]:
            Files(run).delete(path)
    run.parts.filter(pk__in=[part.pk for part in unwanted]).delete()
    run.checkpoints.filter(is_discarded=True, parts=None).delete()
    if run.workload.is_final and (benefactors := list(run.inherited.values_list("run", flat=True))):
        with transaction.atomic():
            run.inherited.clear()
            tidy_soon(Run.objects.filter(pk__in=benefactors))
    if is_forgotten:
        run.delete()
