"""Removes from a run's storage what is no longer kept. Safe to run twice, late, or after a crash."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from core.db.locks import exclusive
from experiments.controller import checkpoint_retention
from experiments.models import Trial
from turnwell.errors import Refusal
from turnwell.experiments.methods import SearchKind
from workloads.backends.agent.shared_folder import LIVE_FOLDER
from workloads.models import Checkpoint, Run
from workloads.storage.cleanup import erase_run_folder, erase_unused
from workloads.storage.runs import schedule_cleanup
from workloads.storage.sizes import list_earlier_artifacts, measure_run

RETRY_DELAY = timedelta(minutes=10)


def clean_up_run(run_id: int) -> None:
    with exclusive(f"tidy:{run_id}", wait=False) as is_locked:
        run = Run.objects.select_related("workload__project", "source").filter(pk=run_id).first()
        if not is_locked or not run:
            return
        with transaction.atomic():
            _discard_checkpoints(run)
        measure_run(run)
        try:
            _erase_files(run)
        except Refusal:
            Run.objects.filter(pk=run_id).update(check_at=timezone.now() + RETRY_DELAY)
        else:  # if another clean-up was requested meanwhile, `check_at` has changed and the run stays due
            Run.objects.filter(pk=run_id, check_at=run.check_at).update(check_at=None)


def _discard_checkpoints(run: Run) -> None:
    trial = Trial.objects.select_related("experiment").filter(workload__key=run.key).first()
    checkpoints = checkpoint_retention.match_with_reports(run, trial.experiment.metric if trial else "")
    run.refresh_from_db(fields=["generation"])
    kept = set() if run.workload.deleted_at else _checkpoints_to_keep(run, checkpoints, trial)
    kept |= {*run.checkpoints.exclude(versions=None), *run.checkpoints.awaited()}
    kept = checkpoint_retention.with_companions(kept, checkpoints)
    Checkpoint.objects.filter(pk__in=[saved.pk for saved in checkpoints if saved not in kept]).update(is_discarded=True)


def _checkpoints_to_keep(run: Run, checkpoints: list[Checkpoint], trial: Trial | None) -> set[Checkpoint]:
    """While a workload may run again, its whole folder stays. A held-back checkpoint stays until a later save."""
    held_back = {saved for saved in checkpoints if saved.held_back and saved.generation >= run.generation}
    checkpoints = [saved for saved in checkpoints if not saved.held_back]
    resumable = checkpoint_retention.with_fallbacks([saved for saved in checkpoints if saved.is_present], checkpoints)
    if any(saved.generation == run.generation and not saved.is_complete for saved in resumable):
        resumable.update(saved for saved in checkpoints if saved.replaced_in == run.generation)
    if not trial:
        return held_back | resumable
    experiment = trial.experiment
    rules = experiment.config.file.checkpoint_storage
    smaller_is_better = experiment.smaller_is_better
    kept = checkpoint_retention.with_fallbacks(
        checkpoint_retention.latest_checkpoints(checkpoints, rules.save_trial_latest), checkpoints
    )
    kept.update(held_back, checkpoint_retention.unnumbered_checkpoints(checkpoints))
    is_over = experiment.is_final or (trial.outcome and experiment.config.method.kind is not SearchKind.POPULATION)
    if not is_over:
        kept |= resumable
    if not experiment.is_final:
        count = max(rules.save_trial_best, rules.save_experiment_best)
        return kept.union(
            checkpoint_retention.best_checkpoints(checkpoints, count, smaller_is_better=smaller_is_better)
        )
    experiment_best = experiment.checkpoints().exclude(metric=None)[: rules.save_experiment_best]
    best = checkpoint_retention.best_checkpoints(
        checkpoints, rules.save_trial_best, smaller_is_better=smaller_is_better
    )
    return kept.union(best, (saved for saved in experiment_best if saved.run_id == run.pk))


def _erase_files(run: Run) -> None:
    workload = run.workload
    is_unneeded = workload.deleted_at and not (run.versions.exists() or run.checkpoints.kept().exists())
    if is_unneeded:
        erase_run_folder(run)
        run.parts.only("pk").delete()
        run.checkpoints.all().delete()
    else:
        erase_unused(run)
        list_earlier_artifacts(run)
    is_done_with_volume = workload.deleted_at or (
        workload.is_trial and workload.is_final and not workload.storage_problem
    )
    if is_done_with_volume and not is_unneeded and run.source and run.source.is_claim:
        erase_run_folder(run, LIVE_FOLDER)  # the folder holds links to what the rules have just erased
    # Only a trial releases the checkpoints that it started from. Another workload passes them on if it is resumed.
    is_finished_trial = workload.is_trial and workload.is_final
    source_run_ids = list(run.inherited.values_list("run", flat=True)) if is_finished_trial else []
    if source_run_ids:
        with transaction.atomic():
            run.inherited.clear()
            schedule_cleanup(Run.objects.filter(pk__in=source_run_ids))
    if is_unneeded:
        measure_run(run)  # a model version may have gone since it was measured
        run.delete()
