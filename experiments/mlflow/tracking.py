"""Experiments and runs. To MLflow a project is an experiment too, which has all the runs of its workloads."""

from collections.abc import Iterable
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from experiments.metrics.points import for_json, points_of
from experiments.mlflow import filters, messages
from experiments.mlflow.calls import Call, milliseconds, pairs
from experiments.models import Experiment, Label
from experiments.services.runs import add_run, log_metrics, set_labels
from tenants.models import Scope
from turnwell.errors import Forbidden, NotFound, quoted
from workloads.models import Run, Workload
from workloads.storage.runs import get_or_create_run

NAME_TAG, PARENT_TAG = "mlflow.runName", "mlflow.parentRunId"
MAX_EXPERIMENTS = 5000
_IN_FULL = "labels", "series", "logged_models", "workload__requester"


def experiment_id(workload: Workload) -> str:
    return workload.experiment_key if workload.is_trial else str(workload.project_id)


def artifact_uri(run: Run, path: str = "artifacts") -> str:
    return f"mlflow-artifacts:/{experiment_id(run.workload)}/{run.key}/{path}"


def get_experiment(call: Call) -> Any:
    """Whichever a workload names, it gets its own. Its client would refuse to start the run in any other."""
    key = call.read(messages.ExperimentId).experiment_id
    if call.workload:
        return {"experiment": _experiment(experiment_id(call.workload), call.workload.project.name, call.workload)}
    return {"experiment": _one(_visible(call, Q(pk=_number(key)), Q(key=key)), key)}


def get_experiment_by_name(call: Call) -> Any:
    name = call.read(messages.ExperimentName).name
    if call.workload:
        return {"experiment": _experiment(experiment_id(call.workload), name, call.workload)}
    project, _, own = name.partition("/")
    by_name = Q(project__name__iexact=project) & (Q(key=own) | Q(name=own))
    return {"experiment": _one(_visible(call, Q(name__iexact=name), by_name | Q(key=name) | Q(name=name)), name)}


def create_experiment(call: Call) -> Any:
    if not call.workload:
        raise Forbidden("Experiments are made with `turnwell experiment create`. Here, name a project or one of those.")
    return {"experiment_id": experiment_id(call.workload)}


def search_experiments(call: Call) -> Any:
    asked, own = call.read(messages.Search), call.workload
    found = [_experiment(experiment_id(own), own.project.name, own)] if own else _visible(call, Q(), Q())
    page, more = asked.page([each for each in found if filters.name_matches(asked.filter, each["name"])])
    return {"experiments": page, **more}


def get_run(call: Call) -> Any:
    return {"run": _run(call.run(call.read(messages.OfRun).run_id))}


def create_run(call: Call) -> Any:
    """A trial stays one run, so that the search hears it, unless it nests another."""
    workload, asked = call.reporter(), call.read(messages.NewRun)
    tags = messages.as_mapping(asked.tags)
    is_same = workload.is_trial and PARENT_TAG not in tags
    run = get_or_create_run(workload) if is_same else add_run(workload, asked.run_name or tags.get(NAME_TAG, "")[:250])
    _set_tags(run, {key: value for key, value in tags.items() if not (is_same and key == NAME_TAG)})
    return {"run": _run(run)}


def update_run(call: Call) -> Any:
    asked = call.read(messages.RunUpdate)
    run = call.own_run(asked.run_id)
    run.name, run.status = asked.run_name or run.name, asked.status or run.status
    run.ended_at = None if run.status in ("RUNNING", "SCHEDULED") else run.ended_at or timezone.now()
    run.save(update_fields=["name", "status", "ended_at"])
    return {"run_info": _info(run)}


def log_metric(call: Call) -> None:
    log_metrics(call.own_run(call.read(messages.OfRun).run_id), messages.points_in([call.body]))


def log_parameter(call: Call) -> None:
    asked = call.read(messages.OnePair)
    set_labels(call.own_run(asked.run_id), Label.Kind.PARAM, {asked.key: asked.value})


def set_tag(call: Call) -> None:
    asked = call.read(messages.OnePair)
    _set_tags(call.own_run(asked.run_id), {asked.key: asked.value})


def delete_tag(call: Call) -> None:
    asked = call.read(messages.OnePair)
    call.own_run(asked.run_id).labels.filter(kind=Label.Kind.TAG, key=asked.key).delete()


def log_batch(call: Call) -> None:
    asked = call.read(messages.Batch)
    run, points = call.own_run(asked.run_id), messages.points_in(asked.metrics)
    log_metrics(run, points)  # first, so that too many parameters or tags cost no metric
    set_labels(run, Label.Kind.PARAM, messages.as_mapping(asked.params))
    _set_tags(run, messages.as_mapping(asked.tags))


def take_and_forget(call: Call) -> None:
    """Autologging sends data sets' descriptions and more, and a refusal would end the training."""
    call.reporter()


def get_history(call: Call) -> Any:
    asked = call.read(messages.History)
    series = call.run(asked.run_id).series.filter(key=asked.metric_key).first()
    points = points_of(series, asked.page_token, min(asked.max_results, 25_000)) if series else []
    read = asked.page_token + len(points)
    more = {"next_page_token": str(read)} if series and read < series.count else {}
    return {"metrics": [_metric(asked.metric_key, *point) for point in points], **more}


def runs_in(call: Call, experiment_ids: list[str]) -> QuerySet[Run]:
    projects = Q(workload__project__in=[_number(key) for key in experiment_ids])
    named = projects | Q(workload__as_trial__experiment__key__in=experiment_ids)
    return call.runs() if call.workload else call.runs().filter(named)


def search_runs(call: Call) -> Any:
    asked = call.read(messages.RunSearch)
    rows = filters.runs_found(runs_in(call, asked.experiment_ids), asked.filter, asked.order_by)
    rows = rows.none() if asked.run_view_type == "DELETED_ONLY" else rows
    page, more = asked.page(rows.prefetch_related(*_IN_FULL), 200)
    return {"runs": [_run(run) for run in page], **more}


def _set_tags(run: Run, tags: dict[str, str]) -> None:
    if name := tags.pop(NAME_TAG, "")[:250]:
        run.name = name
        run.save(update_fields=["name"])
    set_labels(run, Label.Kind.TAG, tags)


def _number(key: str) -> int:
    return int(key) if key.isascii() and key.isdecimal() and len(key) < 10 else 0


def _visible(call: Call, of_projects: Q, of_experiments: Q) -> list[dict[str, Any]]:
    projects = Scope.objects.visible_to(call.principal).projects().filter(of_projects).order_by("name")
    experiments = Experiment.objects.visible_to(call.principal).filter(of_experiments).select_related("project")
    newest = experiments.only("key", "name", "created_at", "project__name").order_by("-pk")[:MAX_EXPERIMENTS]
    return [
        *(_experiment(str(each.pk), each.name, each) for each in projects),
        *(_experiment(each.key, f"{each.project.name}/{each.name}", each) for each in newest),
    ]


def _one(found: Iterable[dict[str, Any]], name: str) -> dict[str, Any]:
    for each in found:
        return each
    raise NotFound(f"There is no project or experiment {quoted(name)}, or you may not see it.")


def _experiment(key: str, name: str, row: Any) -> dict[str, Any]:
    return {
        "experiment_id": key,
        "name": name,
        "artifact_location": f"mlflow-artifacts:/{key}",
        "lifecycle_stage": "active",
        "creation_time": milliseconds(row.created_at),
    }


def _info(run: Run) -> dict[str, Any]:
    """How a workload has ended counts for more than what its code said."""
    workload, status, ended_at = run.workload, run.status, run.ended_at
    if workload.is_final and (run.key == workload.key or not ended_at):
        status, ended_at = filters.STATUSES[workload.state], workload.ended_at
    return {
        "run_id": run.key,
        "run_uuid": run.key,
        "run_name": run.name,
        "experiment_id": experiment_id(workload),
        "user_id": workload.requester.name,
        "status": status,
        "start_time": milliseconds(run.created_at),
        **({"end_time": milliseconds(ended_at)} if ended_at else {}),
        "artifact_uri": artifact_uri(run),
        "lifecycle_stage": "active",
    }


def _run(run: Run) -> dict[str, Any]:
    labels = list(run.labels.all())
    params, tags = ({each.key: each.value for each in labels if each.kind == kind} for kind in Label.Kind)
    metrics = [_metric(each.key, each.step, each.timestamp, each.last_value) for each in run.series.all()]
    own = {NAME_TAG: run.name, "turnwell.workload": run.workload.key}
    return {
        "info": _info(run),
        "data": {"metrics": metrics, "params": pairs(params), "tags": pairs(tags | own)},
        "inputs": {},
        "outputs": {"model_outputs": [{"model_id": each.key, "step": each.step} for each in run.logged_models.all()]},
    }


def _metric(key: str, step: int, timestamp: int, value: float) -> dict[str, Any]:
    return {"key": key, "value": for_json(value), "timestamp": timestamp, "step": step}
