"""Records an experiment's changes of state, a stop by somebody else, and the revocation of its approval."""

from django.dispatch import receiver

from events.models import Event
from events.recording.writing import non_empty, record_events, state_phrase
from events.specs import event_types
from experiments import signals
from experiments.models import Experiment


@receiver(signals.state_changed)
def on_state_changed(experiment: Experiment, previous_state: str, **_: object) -> None:
    detail = f"Experiment {experiment.name} {state_phrase(experiment.state)}. {experiment.summary}"
    event_type = f"experiment.{experiment.state}"
    record_events([_experiment_event(experiment, event_type, detail, **non_empty(previous_state=previous_state))])


@receiver(signals.stopped_by_other)
def on_stopped_by_other(experiment: Experiment, message: str, actor: str, **_: object) -> None:
    detail = f"Experiment {experiment.name}: {message}"
    event_type = event_types.EXPERIMENT_STOPPED_BY_OTHER
    record_events([_experiment_event(experiment, event_type, detail, reason=message, **non_empty(actor=actor))])


@receiver(signals.approval_revoked)
def on_approval_revoked(experiment: Experiment, actor: str, **_: object) -> None:
    detail = f"Experiment {experiment.name}: {experiment.reason}"
    event = _experiment_event(
        experiment, event_types.APPROVAL_DECIDED, detail, subject="experiment", decision="revoked", actor=actor
    )
    record_events([event])


def _experiment_event(experiment: Experiment, event_type: str, detail: str, **extra_data: str) -> Event:
    return Event(
        type=event_type,
        scope_id=experiment.project_id,
        requester_id=experiment.requester_id,
        experiment=experiment.key,
        page=experiment.url,
        data={
            "id": experiment.key,
            "name": experiment.name,
            "state": experiment.state,
            "reason": experiment.summary,
            "failed_trials": experiment.failed_trials,
            "trials_without_result": experiment.trials_without_result,
            "detail": detail,
            "experiment": experiment.key,
            **extra_data,
        },
    )
