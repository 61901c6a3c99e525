"""Handlers for MLflow's model registry. A workload's token reaches only the versions that come from that workload."""

from django.db.models import QuerySet

from experiments.mlflow import filters, messages
from experiments.mlflow.artifacts import locate_artifact, visible_versions
from experiments.mlflow.calls import AlreadyExists, ApiCall, JsonObject, key_value_list, to_milliseconds
from experiments.mlflow.logged_models import fetch_logged_model
from experiments.models import RegisteredModel, Version
from experiments.models.registry import ModelQuerySet
from experiments.registry import services
from experiments.specs.registry import Registration
from tenants.auth.roles import Permission
from tenants.models import Scope
from turnwell.errors import Forbidden, Invalid, quoted
from workloads.models import Run

MAX_MODELS = 5000
_FILTER_FIELDS = {"name": "model__name", "run_id": "run__key"}


def create_model(call: ApiCall) -> JsonObject:
    message = call.parse(messages.ModelRequest)
    projects = [call.workload.project] if call.workload else list(_submittable_projects(call)[:2])
    if RegisteredModel.objects.filter(project__in=projects if call.workload else _submittable_projects(call)).called(
        message.name
    ):
        raise AlreadyExists(f"Model {message.name} exists already.")
    if len(projects) != 1:  # the model is created with its first version, which decides the project
        return {"registered_model": {"name": message.name}}
    return {
        "registered_model": _model_json(
            call, services.get_or_create_model(call.principal, projects[0], message.name, message.description)
        )
    }


def get_model(call: ApiCall) -> JsonObject:
    return {"registered_model": _model_json(call, _fetch_model(call))}


def update_model(call: ApiCall) -> JsonObject:
    _require_person(call)
    model = _fetch_model(call)
    services.set_description(call.principal, model, call.parse(messages.ModelRequest).description)
    return {"registered_model": _model_json(call, model)}


def delete_model(call: ApiCall) -> None:
    _require_person(call)
    services.delete_model(call.principal, _fetch_model(call))


def search_models(call: ApiCall) -> JsonObject:
    message = call.parse(messages.SearchRequest)
    rows = _visible_models(call).select_related("project").order_by("name", "pk")
    if call.workload:
        rows = rows.filter(versions__in=visible_versions(call)).distinct()
    matching = [model for model in rows[:MAX_MODELS] if filters.name_matches(message.filter, model.name)]
    page, next_page = message.paginate(matching, limit=100)
    return {"registered_models": [_model_json(call, model) for model in page], **next_page}


def get_latest_versions(call: ApiCall) -> JsonObject:
    return {"model_versions": _model_json(call, _fetch_model(call))["latest_versions"]}


def create_version(call: ApiCall) -> JsonObject:
    message = call.parse(messages.NewVersion)
    registration = Registration(model=message.name, description=message.description)
    run, path = _locate_source(call, message.source)
    version = services.register_files(call.principal, run, path, registration, messages.as_mapping(message.tags))
    return {"model_version": _version_json(version)}


def get_version(call: ApiCall) -> JsonObject:
    return {"model_version": _version_json(_fetch_version(call, call.parse(messages.VersionRequest).version))}


def update_version(call: ApiCall) -> JsonObject:
    message = call.parse(messages.VersionRequest)
    version = _fetch_version(call, message.version)
    services.set_description(call.principal, version, message.description)
    return {"model_version": _version_json(version)}


def delete_version(call: ApiCall) -> None:
    services.delete_version(call.principal, _fetch_version(call, call.parse(messages.VersionRequest).version))


def search_versions(call: ApiCall) -> JsonObject:
    message = call.parse(messages.SearchRequest)
    rows = visible_versions(call)
    for clause in filters.parse_clauses(message.filter):
        if clause.key == "mlflow.prompt.is_prompt":  # MLflow's client adds this to leave prompts out
            continue
        if clause.kind or clause.key not in _FILTER_FIELDS:
            raise Invalid.at("filter", f"Versions are found by {' and '.join(_FILTER_FIELDS)}.")
        rows = rows.filter(clause.condition(_FILTER_FIELDS[clause.key]))
    page, next_page = message.paginate(rows.order_by("-pk"))
    return {"model_versions": [_version_json(version) for version in page], **next_page}


def get_download_uri(call: ApiCall) -> JsonObject:
    return {"artifact_uri": _version_json(_fetch_version(call, call.parse(messages.VersionRequest).version))["source"]}


def get_alias(call: ApiCall) -> JsonObject:
    return {"model_version": _version_json(_fetch_version(call, call.parse(messages.AliasRequest).alias))}


def set_alias(call: ApiCall) -> None:
    message = call.parse(messages.NewAlias)
    services.set_alias(call.principal, _fetch_version(call, message.version), message.alias)


def delete_alias(call: ApiCall) -> None:
    alias = call.parse(messages.AliasRequest).alias
    services.remove_alias(call.principal, _fetch_version(call, alias).model, alias)


def _require_person(call: ApiCall) -> None:
    if call.workload:
        raise Forbidden("A workload's token can change only its own versions, not the model. Use a personal API token.")


def _submittable_projects(call: ApiCall) -> QuerySet[Scope]:
    call.principal.require_somewhere(Permission.SUBMIT)
    return Scope.objects.allowing(call.principal, Permission.SUBMIT).projects()


def _visible_models(call: ApiCall) -> ModelQuerySet:
    rows = RegisteredModel.objects.all()
    return rows.filter(project=call.workload.project) if call.workload else rows.visible_to(call.principal)


def _fetch_model(call: ApiCall) -> RegisteredModel:
    return _visible_models(call).fetch(call.parse(messages.ModelRequest).name)


def _fetch_version(call: ApiCall, reference: str) -> Version:
    version = _fetch_model(call).version(reference)
    if call.workload and version.run.workload != call.workload:
        raise Forbidden("This workload's token cannot use another workload's version. Use a personal API token.")
    return version


def _locate_source(call: ApiCall, source: str) -> tuple[Run, str]:
    scheme, _, path = source.partition(":/")
    if scheme == "models" and path.startswith("m-"):
        model = fetch_logged_model(call, path.rstrip("/"))
        return model.run, model.path
    if scheme == "runs":
        key, _, inner = path.partition("/")
        path = f"0/{key}/artifacts/{inner}"
    elif scheme != "mlflow-artifacts":
        raise Invalid.at("source", f"{quoted(source)} is not in this portal. Log it as an artifact or a model first.")
    return locate_artifact(call, path)


def _model_json(call: ApiCall, model: RegisteredModel) -> JsonObject:
    versions = visible_versions(call).filter(model=model)
    aliases = model.aliases.filter(version__in=versions.order_by()).values_list("name", "version__number")
    return {
        "name": model.name,
        "description": model.description,
        "creation_timestamp": to_milliseconds(model.created_at),
        "last_updated_timestamp": to_milliseconds(model.changed_at),
        "latest_versions": [_version_json(version) for version in versions[:1]],
        "aliases": [{"alias": name, "version": str(number)} for name, number in aliases],
        "tags": key_value_list({"turnwell.project": model.project.name}),
    }


def _version_json(version: Version) -> JsonObject:
    return {
        "name": version.model.name,
        "version": str(version.number),
        "description": version.description,
        "creation_timestamp": to_milliseconds(version.created_at),
        "last_updated_timestamp": to_milliseconds(version.created_at),
        "user_id": version.creator.name,
        "current_stage": "None",
        "status": "READY",
        "source": f"mlflow-artifacts:/versions/{version.pk}",
        "run_id": version.run.key,
        "aliases": version.alias_names,
        "tags": key_value_list(version.tags),
    }
