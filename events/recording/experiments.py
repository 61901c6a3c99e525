from typing import Any

from django.dispatch import receiver

from events.models import Event
from events.recording.writing import if_any, in_words, record
from events.specs import event_types
from experiments import signals
from experiments.models import Experiment


@receiver(signals.moved)
def on_move(experiment: Experiment, before: str, **_: Any) -> None:
    detail = f"Experiment {experiment.name} {in_words(experiment.state)}. {experiment.summary}"
    record([_about(experiment, f"experiment.{experiment.state}", detail, **if_any(previous_state=before))])


@receiver(signals.revoked)
def on_revoking(experiment: Experiment, actor: str, **_: Any) -> None:
    detail = f"Experiment {experiment.name}: {experiment.reason}"
    record(
        [
            _about(
                experiment, event_types.APPROVAL_DECIDED, detail, subject="experiment", decision="revoked", actor=actor
            )
        ]
    )


def _about(experiment: Experiment, type_: str, detail: str, **more: Any) -> Event:
    data: dict[str, Any] = {
        "id": experiment.key,
        "name": experiment.name,
        "state": experiment.state,
        "reason": experiment.summary,
    }
    data |= {"failed_trials": experiment.failed_trials, "trials_without_result": experiment.trials_without_result}
    return Event(
        type=type_,
        scope_id=experiment.project_id,
        requester_id=experiment.requester_id,
        experiment=experiment.key,
        page=experiment.url,
        data=data | {"detail": detail, "experiment": experiment.key, **more},
    )
