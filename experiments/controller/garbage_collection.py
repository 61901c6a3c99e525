"""Removes from a run's storage what is no longer kept. Safe to run twice, late, or after a crash."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from core.db.locks import exclusive
from experiments.models import Trial
from experiments.registry import checkpoint_retention
from turnwell.errors import Refusal
from turnwell.experiments.methods import Kind
from workloads.backends.agent.shared_folder import LIVE_FOLDER
from workloads.models import Checkpoint, Run
from workloads.storage.erasing import erase_run_folder, erase_unused
from workloads.storage.runs import schedule_cleanup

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
    checkpoints = checkpoint_retention.match_with_reports(run, trial.experiment.metric if trial else "")
    run.refresh_from_db(fields=["generation"])
    kept = set() if run.workload.deleted_at else _kept(run, checkpoints, trial)
    kept |= {*run.checkpoints.exclude(versions=None), *run.checkpoints.awaited()}
    kept = checkpoint_retention.with_companions(kept, checkpoints)
    Checkpoint.objects.filter(pk__in=[each.pk for each in checkpoints if each not in kept]).update(is_discarded=True)


def _kept(run: Run, checkpoints: list[Checkpoint], trial: Trial | None) -> set[Checkpoint]:
    """While it may run again, all that is in its folder stays. What was held back stays until a later save."""
    held_back = {each for each in checkpoints if each.held_back and each.generation >= run.generation}
    checkpoints = [each for each in checkpoints if not each.held_back]
    resumable = checkpoint_retention.with_fallbacks([each for each in checkpoints if each.is_present], checkpoints)
    if any(each.generation == run.generation and not each.is_complete for each in resumable):
        resumable.update(each for each in checkpoints if each.replaced_in == run.generation)
    if not trial:
        return held_back | resumable
    experiment = trial.experiment
    rules, better = experiment.config.file.checkpoint_storage, experiment.smaller_is_better
    kept = checkpoint_retention.with_fallbacks(
        checkpoint_retention.latest_of(checkpoints, rules.save_trial_latest), checkpoints
    )
    kept.update(held_back, checkpoint_retention.not_provably_steps(checkpoints))
    is_over = experiment.is_final or (trial.outcome and experiment.config.method.kind is not Kind.POPULATION)
    if not is_over:
        kept |= resumable
    if not experiment.is_final:
        most = max(rules.save_trial_best, rules.save_experiment_best)
        return kept.union(checkpoint_retention.best_of(checkpoints, most, smaller_is_better=better))
    rivals = experiment.checkpoints().exclude(metric=None)[: rules.save_experiment_best]
    best = checkpoint_retention.best_of(checkpoints, rules.save_trial_best, smaller_is_better=better)
    return kept.union(best, (rival for rival in rivals if rival.run_id == run.pk))


def _erase(run: Run) -> None:
    workload = run.workload
    is_forgotten = workload.deleted_at and not (run.versions.exists() or run.checkpoints.kept().exists())
    if is_forgotten:
        erase_run_folder(run)
        run.parts.only("pk").delete()
        run.checkpoints.all().delete()
    else:
        erase_unused(run)
    is_done_with_volume = workload.deleted_at or (
        workload.is_trial and workload.is_final and not workload.storage_problem
    )
    if is_done_with_volume and not is_forgotten and run.source and run.source.is_claim:
        erase_run_folder(run, LIVE_FOLDER)  # it holds links to what the rules have just erased
    # A workload that resumed from another passes the same checkpoints on, if it is resumed in turn.
    if workload.is_trial and workload.is_final and (benefactors := list(run.inherited.values_list("run", flat=True))):
        with transaction.atomic():
            run.inherited.clear()
            schedule_cleanup(Run.objects.filter(pk__in=benefactors))
    if is_forgotten:
        run.delete()
