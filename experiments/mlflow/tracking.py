"""Handlers for experiments and runs. To MLflow, a project is an experiment too, with the runs of all its workloads."""

from django.db.models import Q, QuerySet
from django.utils import timezone

from core.json_numbers import json_number
from experiments.metrics.points import read_points
from experiments.mlflow import filters, messages
from experiments.mlflow.calls import ApiCall, JsonObject, key_value_list, to_milliseconds
from experiments.models import Experiment, Label
from experiments.services.runs import add_run, log_metrics, set_labels
from tenants.models import Scope
from turnwell.errors import Forbidden, NotFound, quoted
from workloads.models import Run, Workload
from workloads.storage.runs import get_or_create_run

NAME_TAG = "mlflow.runName"
PARENT_TAG = "mlflow.parentRunId"
MAX_EXPERIMENTS = 5000
_RUN_PREFETCHES = "labels", "series", "logged_models", "workload__requester"


def experiment_id(workload: Workload) -> str:
    return workload.experiment_key or str(workload.project_id)


def artifact_uri(run: Run, path: str = "artifacts") -> str:
    return f"mlflow-artifacts:/{experiment_id(run.workload)}/{run.key}/{path}"


def get_experiment(call: ApiCall) -> JsonObject:
    """A workload gets its own experiment, whichever it names. Its client would refuse to start the run in another."""
    key = call.parse(messages.ExperimentId).experiment_id
    if call.workload:
        return {"experiment": _experiment_json(experiment_id(call.workload), call.workload.project.name, call.workload)}
    return {"experiment": _first_or_not_found(_visible_experiments(call, Q(pk=_project_id(key)), Q(key=key)), key)}


def get_experiment_by_name(call: ApiCall) -> JsonObject:
    name = call.parse(messages.ExperimentName).name
    if call.workload:
        return {"experiment": _experiment_json(experiment_id(call.workload), name, call.workload)}
    project, _, own = name.partition("/")
    by_name = Q(project__name__iexact=project) & (Q(key=own) | Q(name=own))
    return {
        "experiment": _first_or_not_found(
            _visible_experiments(call, Q(name__iexact=name), by_name | Q(key=name) | Q(name=name)), name
        )
    }


def create_experiment(call: ApiCall) -> JsonObject:
    if not call.workload:
        raise Forbidden("Experiments are made with `turnwell experiment create`. Here, name a project or one of those.")
    return {"experiment_id": experiment_id(call.workload)}


def search_experiments(call: ApiCall) -> JsonObject:
    message = call.parse(messages.SearchRequest)
    if call.workload:
        visible = [_experiment_json(experiment_id(call.workload), call.workload.project.name, call.workload)]
    else:
        visible = _visible_experiments(call, of_projects=Q(), of_experiments=Q())
    matching = [experiment for experiment in visible if filters.name_matches(message.filter, experiment["name"])]
    page, next_page = message.paginate(matching)
    return {"experiments": page, **next_page}


def get_run(call: ApiCall) -> JsonObject:
    return {"run": _run_json(call.run(call.parse(messages.RunRequest).run_id))}


def create_run(call: ApiCall) -> JsonObject:
    """A trial stays one run, since the searcher reads only that one, unless it starts a nested run."""
    workload = call.require_workload()
    message = call.parse(messages.NewRun)
    tags = messages.as_mapping(message.tags)
    if workload.is_trial and PARENT_TAG not in tags:
        run = get_or_create_run(workload)
        tags.pop(NAME_TAG, None)
    else:
        run = add_run(workload, message.run_name or tags.get(NAME_TAG, "")[:250])
    _set_tags(run, tags)
    return {"run": _run_json(run)}


def update_run(call: ApiCall) -> JsonObject:
    message = call.parse(messages.RunUpdate)
    run = call.writable_run(message.run_id)
    run.name = message.run_name or run.name
    run.status = message.status or run.status
    run.ended_at = None if run.status in ("RUNNING", "SCHEDULED") else run.ended_at or timezone.now()
    run.save(update_fields=["name", "status", "ended_at"])
    return {"run_info": _run_info_json(run)}


def log_metric(call: ApiCall) -> None:
    log_metrics(call.writable_run(call.parse(messages.RunRequest).run_id), messages.parse_points([call.body]))


def log_parameter(call: ApiCall) -> None:
    message = call.parse(messages.PairRequest)
    set_labels(call.writable_run(message.run_id), Label.Kind.PARAM, {message.key: message.value})


def set_tag(call: ApiCall) -> None:
    message = call.parse(messages.PairRequest)
    _set_tags(call.writable_run(message.run_id), {message.key: message.value})


def delete_tag(call: ApiCall) -> None:
    message = call.parse(messages.PairRequest)
    call.writable_run(message.run_id).labels.filter(kind=Label.Kind.TAG, key=message.key).delete()


def log_batch(call: ApiCall) -> None:
    message = call.parse(messages.Batch)
    run = call.writable_run(message.run_id)
    points = messages.parse_points(message.metrics)
    log_metrics(run, points)  # first, so that too many parameters or tags cost no metric
    set_labels(run, Label.Kind.PARAM, messages.as_mapping(message.params))
    _set_tags(run, messages.as_mapping(message.tags))


def accept_and_ignore(call: ApiCall) -> None:
    """Autologging sends descriptions of data sets and more. None is kept, but an error would end the training."""
    call.require_workload()


def get_history(call: ApiCall) -> JsonObject:
    message = call.parse(messages.HistoryRequest)
    series = call.run(message.run_id).series.filter(key=message.metric_key).first()
    points = read_points(series, message.page_token, min(message.max_results, 25_000)) if series else []
    end = message.page_token + len(points)
    next_page = {"next_page_token": str(end)} if series and end < series.count else {}
    return {"metrics": [_metric_json(message.metric_key, *point) for point in points], **next_page}


def runs_in_experiments(call: ApiCall, experiment_ids: list[str]) -> QuerySet[Run]:
    projects = Q(workload__project__in=[_project_id(key) for key in experiment_ids])
    named = projects | Q(workload__as_trial__experiment__key__in=experiment_ids)
    return call.runs() if call.workload else call.runs().filter(named)


def search_runs(call: ApiCall) -> JsonObject:
    message = call.parse(messages.RunSearch)
    rows = filters.search_runs(runs_in_experiments(call, message.experiment_ids), message.filter, message.order_by)
    rows = rows.none() if message.run_view_type == "DELETED_ONLY" else rows
    page, next_page = message.paginate(rows.prefetch_related(*_RUN_PREFETCHES), limit=200)
    return {"runs": [_run_json(run) for run in page], **next_page}


def _set_tags(run: Run, tags: dict[str, str]) -> None:
    name = tags.pop(NAME_TAG, "")[:250]
    if name:
        run.name = name
        run.save(update_fields=["name"])
    set_labels(run, Label.Kind.TAG, tags)


def _project_id(key: str) -> int:
    return int(key) if key.isascii() and key.isdecimal() and len(key) < 10 else 0


def _visible_experiments(call: ApiCall, of_projects: Q, of_experiments: Q) -> list[JsonObject]:
    projects = Scope.objects.visible_to(call.principal).projects().filter(of_projects).order_by("name")
    experiments = Experiment.objects.visible_to(call.principal).filter(of_experiments).select_related("project")
    newest = experiments.only("key", "name", "created_at", "project__name").order_by("-pk")[:MAX_EXPERIMENTS]
    return [
        *(_experiment_json(str(project.pk), project.name, project) for project in projects),
        *(_experiment_json(row.key, f"{row.project.name}/{row.name}", row) for row in newest),
    ]


def _first_or_not_found(experiments: list[JsonObject], name: str) -> JsonObject:
    if not experiments:
        raise NotFound(f"There is no project or experiment {quoted(name)}, or you may not see it.")
    return experiments[0]


def _experiment_json(key: str, name: str, row: Workload | Scope | Experiment) -> JsonObject:
    return {
        "experiment_id": key,
        "name": name,
        "artifact_location": f"mlflow-artifacts:/{key}",
        "lifecycle_stage": "active",
        "creation_time": to_milliseconds(row.created_at),
    }


def _run_info_json(run: Run) -> JsonObject:
    """Once the workload has ended, its state overrides the status that its code reported."""
    workload = run.workload
    status = run.status
    ended_at = run.ended_at
    if workload.is_final and (run.key == workload.key or not ended_at):
        status = filters.STATUSES[workload.state]
        ended_at = workload.ended_at
    return {
        "run_id": run.key,
        "run_uuid": run.key,
        "run_name": run.name,
        "experiment_id": experiment_id(workload),
        "user_id": workload.requester.name,
        "status": status,
        "start_time": to_milliseconds(run.created_at),
        **({"end_time": to_milliseconds(ended_at)} if ended_at else {}),
        "artifact_uri": artifact_uri(run),
        "lifecycle_stage": "active",
    }


def _run_json(run: Run) -> JsonObject:
    labels = list(run.labels.all())
    params = {label.key: label.value for label in labels if label.kind == Label.Kind.PARAM}
    tags = {label.key: label.value for label in labels if label.kind == Label.Kind.TAG}
    metrics = [_metric_json(row.key, row.step, row.timestamp, row.last_value) for row in run.series.all()]
    built_in_tags = {NAME_TAG: run.name, "turnwell.workload": run.workload.key}
    return {
        "info": _run_info_json(run),
        "data": {"metrics": metrics, "params": key_value_list(params), "tags": key_value_list(tags | built_in_tags)},
        "inputs": {},
        "outputs": {
            "model_outputs": [{"model_id": model.key, "step": model.step} for model in run.logged_models.all()]
        },
    }


def _metric_json(key: str, step: int, timestamp: int, value: float) -> JsonObject:
    return {"key": key, "value": json_number(value), "timestamp": timestamp, "step": step}
