"""What `log_model` makes, since MLflow 3."""

from typing import Any

from django.db.models import QuerySet

from experiments.mlflow import filters, messages
from experiments.mlflow.calls import Call, milliseconds, pairs
from experiments.mlflow.tracking import artifact_uri, experiment_id, runs_in
from experiments.models import LoggedModel
from tenants.models.installation import random_key
from turnwell.errors import Invalid, NotFound, quoted

MAX_MODELS = 10_000  # of one run
MAX_PAIRS = 5000  # of one model
_FIELDS = {"name": "name", "source_run_id": "run__key", "model_id": "key"}


def logged_model(call: Call, key: str) -> LoggedModel:
    if found := _visible(call).filter(key=key).first():
        return found
    raise NotFound(f"There is no logged model {quoted(key)}, or you may not see it.")


def create(call: Call) -> Any:
    asked = call.read(messages.NewLoggedModel)
    run = call.own_run(asked.source_run_id or call.reporter().key)
    if run.logged_models.count() >= MAX_MODELS:
        raise Invalid.at("", f"A run can log {MAX_MODELS:,} models.")
    return _changed(LoggedModel(key=f"m-{random_key(16)}", run=run, name=asked.name), asked)


def get(call: Call, key: str) -> Any:
    return {"model": _shown(logged_model(call, key))}


def change(call: Call, key: str) -> Any:
    asked = call.read(messages.LoggedModelChange)
    if not call.workload and [tag.key for tag in asked.tags] == ["mlflow.modelVersions"]:
        return get(call, key)  # a person's client notes that it has registered it, and the registry knows already
    call.reporter()
    return _changed(logged_model(call, key), asked)


def note_outputs(call: Call) -> None:
    asked = call.read(messages.Outputs)
    for output in asked.models:
        call.own_run(asked.run_id).logged_models.filter(key=output.model_id).update(step=output.step)


def search(call: Call) -> Any:
    asked = call.read(messages.Search)
    rows = _visible(call).filter(run__in=runs_in(call, asked.experiment_ids))
    for clause in filters.clauses_in(asked.filter):
        if clause.kind or clause.key not in _FIELDS:
            raise Invalid.at("filter", f"Logged models are found by {', '.join(_FIELDS)}.")
        rows = rows.filter(clause.on(_FIELDS[clause.key]))
    page, more = asked.page(rows.order_by("-pk"))
    return {"models": [_shown(each) for each in page], **more}


def _visible(call: Call) -> QuerySet[LoggedModel]:
    return LoggedModel.objects.filter(run__in=call.runs()).select_related("run__workload__project")


def _changed(model: LoggedModel, asked: messages.LoggedModelChange) -> Any:
    model.status = asked.status or model.status
    model.params |= messages.as_mapping(asked.params)
    model.tags |= messages.as_mapping(asked.tags)
    if len(model.params) + len(model.tags) > MAX_PAIRS:
        raise Invalid.at("", f"A model can have {MAX_PAIRS:,} parameters and tags.")
    model.save()
    return {"model": _shown(model)}


def _shown(model: LoggedModel) -> dict[str, Any]:
    info = {
        "model_id": model.key,
        "experiment_id": experiment_id(model.run.workload),
        "name": model.name,
        "creation_timestamp_ms": milliseconds(model.created_at),
        "last_updated_timestamp_ms": milliseconds(model.created_at),
        "artifact_uri": artifact_uri(model.run, model.path),
        "status": model.status,
        "source_run_id": model.run.key,
        "tags": pairs(model.tags),
    }
    return {"info": info, "data": {"params": pairs(model.params)}}
