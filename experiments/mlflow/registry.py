"""The model registry in MLflow's words. A workload's token reaches only the versions that come from that workload."""

from typing import Any

from experiments.mlflow import filters, messages
from experiments.mlflow.artifacts import located, versions_for
from experiments.mlflow.calls import Call, Exists, milliseconds, pairs
from experiments.mlflow.logged_models import logged_model
from experiments.models import RegisteredModel, Version
from experiments.models.registry import ModelQuerySet
from experiments.registry import services
from experiments.specs.experiments import Registration
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Forbidden, Invalid, quoted
from workloads.models import Run

MAX_MODELS = 5000
_FIELDS = {"name": "model__name", "run_id": "run__key"}


def create_model(call: Call) -> Any:
    asked = call.read(messages.OfModel)
    projects = [call.workload.project] if call.workload else list(_projects(call)[:2])
    if RegisteredModel.objects.filter(project__in=projects if call.workload else _projects(call)).called(asked.name):
        raise Exists(f"Model {asked.name} exists already.")
    if len(projects) != 1:  # its first version will tell the project
        return {"registered_model": {"name": asked.name}}
    return {
        "registered_model": _model(
            call, services.model_called(call.principal, projects[0], asked.name, asked.description)
        )
    }


def get_model(call: Call) -> Any:
    return {"registered_model": _model(call, _named(call))}


def update_model(call: Call) -> Any:
    _require_person(call)
    services.describe(call.principal, model := _named(call), call.read(messages.OfModel).description)
    return {"registered_model": _model(call, model)}


def delete_model(call: Call) -> None:
    _require_person(call)
    services.delete_model(call.principal, _named(call))


def search_models(call: Call) -> Any:
    asked, rows = call.read(messages.Search), _models(call).select_related("project").order_by("name", "pk")
    rows = rows.filter(versions__in=versions_for(call)).distinct() if call.workload else rows
    page, more = asked.page([each for each in rows[:MAX_MODELS] if filters.name_matches(asked.filter, each.name)], 100)
    return {"registered_models": [_model(call, each) for each in page], **more}


def get_latest_versions(call: Call) -> Any:
    return {"model_versions": _model(call, _named(call))["latest_versions"]}


def create_version(call: Call) -> Any:
    asked = call.read(messages.NewVersion)
    entry = Registration(model=asked.name, description=asked.description)
    run, path = _source(call, asked.source)
    return {
        "model_version": _version(
            services.register_files(call.principal, run, path, entry, messages.as_mapping(asked.tags))
        )
    }


def get_version(call: Call) -> Any:
    return {"model_version": _version(_chosen(call, call.read(messages.OfVersion).version))}


def update_version(call: Call) -> Any:
    asked = call.read(messages.OfVersion)
    services.describe(call.principal, version := _chosen(call, asked.version), asked.description)
    return {"model_version": _version(version)}


def delete_version(call: Call) -> None:
    services.delete_version(call.principal, _chosen(call, call.read(messages.OfVersion).version))


def search_versions(call: Call) -> Any:
    asked, rows = call.read(messages.Search), versions_for(call)
    for clause in (each for each in filters.clauses_in(asked.filter) if each.key != "mlflow.prompt.is_prompt"):
        if clause.kind or clause.key not in _FIELDS:
            raise Invalid.at("filter", f"Versions are found by {' and '.join(_FIELDS)}.")
        rows = rows.filter(clause.on(_FIELDS[clause.key]))
    page, more = asked.page(rows.order_by("-pk"))
    return {"model_versions": [_version(each) for each in page], **more}


def get_download_uri(call: Call) -> Any:
    return {"artifact_uri": _version(_chosen(call, call.read(messages.OfVersion).version))["source"]}


def get_alias(call: Call) -> Any:
    return {"model_version": _version(_chosen(call, call.read(messages.OfAlias).alias))}


def set_alias(call: Call) -> None:
    asked = call.read(messages.NewAlias)
    services.set_alias(call.principal, _chosen(call, asked.version), asked.alias)


def delete_alias(call: Call) -> None:
    alias = call.read(messages.OfAlias).alias
    services.remove_alias(call.principal, _chosen(call, alias).model, alias)


def _require_person(call: Call) -> None:
    if call.workload:
        raise Forbidden("A workload's token is good for its own versions alone. Use your own token.")


def _projects(call: Call) -> Any:
    call.principal.require_somewhere(Permission.SUBMIT)
    return Scope.objects.allowing(call.principal, Permission.SUBMIT).projects()


def _models(call: Call) -> ModelQuerySet:
    rows = RegisteredModel.objects.all()
    return rows.filter(project=call.workload.project) if call.workload else rows.visible_to(call.principal)


def _named(call: Call) -> RegisteredModel:
    return _models(call).fetch(call.read(messages.OfModel).name)


def _chosen(call: Call, which: str) -> Version:
    version = _named(call).version(which)
    if call.workload and version.run.workload != call.workload:
        raise Forbidden("That version is another workload's, and this token is good for its own alone. Use yours.")
    return version


def _source(call: Call, source: str) -> tuple[Run, str]:
    scheme, _, path = source.partition(":/")
    if scheme == "models" and path.startswith("m-"):
        model = logged_model(call, path.rstrip("/"))
        return model.run, model.path
    if scheme == "runs":
        key, _, inner = path.partition("/")
        path = f"0/{key}/artifacts/{inner}"
    elif scheme != "mlflow-artifacts":
        raise Invalid.at("source", f"{quoted(source)} is not in this portal. Log it as an artifact or a model first.")
    return located(call, path)


def _model(call: Call, model: RegisteredModel) -> dict[str, Any]:
    own = versions_for(call).filter(model=model)
    aliases = model.aliases.filter(version__in=own.order_by()).values_list("name", "version__number")
    return {
        "name": model.name,
        "description": model.description,
        "creation_timestamp": milliseconds(model.created_at),
        "last_updated_timestamp": milliseconds(model.changed_at),
        "latest_versions": [_version(each) for each in own[:1]],
        "aliases": [{"alias": name, "version": str(number)} for name, number in aliases],
        "tags": pairs({"turnwell.project": model.project.name}),
    }


def _version(version: Version) -> dict[str, Any]:
    return {
        "name": version.model.name,
        "version": str(version.number),
        "description": version.description,
        "creation_timestamp": milliseconds(version.created_at),
        "last_updated_timestamp": milliseconds(version.created_at),
        "user_id": version.creator.name,
        "current_stage": "None",
        "status": "READY",
        "source": f"mlflow-artifacts:/versions/{version.pk}",
        "run_id": version.run.key,
        "aliases": version.alias_names,
        "tags": pairs(version.tags),
    }
