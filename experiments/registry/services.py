"""The model registry. Whoever may submit in a project may add to its models, and delete what they added."""

from collections.abc import Mapping

from django.db import transaction
from django.utils import timezone

from core.db import locks
from experiments.models import Alias, RegisteredModel, Version
from experiments.registry.downloads import stored_under
from experiments.registry.origins import copy_origin
from experiments.specs.experiments import Registration
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.services import audit
from tenants.services.dependents import lock_for_new_dependents
from turnwell.errors import Conflict, Invalid, NotFound, quoted
from workloads.models import Checkpoint, DataSource, Run
from workloads.storage.downloads import require_content, resolve_link
from workloads.storage.runs import lock_checkpoints, schedule_cleanup


@transaction.atomic
def model_called(principal: Principal, project: Scope, name: str, description: str = "") -> RegisteredModel:
    """The one that `fetch` finds by this name. It is made if there is none."""
    principal.require(Permission.SUBMIT, project)
    locks.lock(f"models:{project.pk}")
    models = RegisteredModel.objects.filter(project=project)
    prefix, _, rest = name.partition(".")
    own = rest if prefix.lower() == project.name.lower() else name
    if not (model := models.called(own).first() or models.called(name).first()):
        model = RegisteredModel.objects.create(project=project, name=name, description=description)
        audit.record(principal, "model.create", name, project)
    return model


@transaction.atomic
def register_checkpoint(principal: Principal, checkpoint: Checkpoint, entry: Registration) -> Version:
    lock_for_new_dependents()
    lock_checkpoints(checkpoint.run)
    checkpoint = Checkpoint.objects.kept().fetch(checkpoint.key)
    if checkpoint.held_back:
        raise Conflict(
            f"Checkpoint {checkpoint.name} is incomplete, so it cannot be registered: {checkpoint.held_back}. "
            f"`turnwell checkpoint list {checkpoint.run.workload.key}` shows the others."
        )
    checkpoint = resolve_link(checkpoint)
    require_content(checkpoint)
    return _add_version(principal, entry, Version(run=checkpoint.run, checkpoint=checkpoint))


def register_files(principal: Principal, run: Run, path: str, entry: Registration, tags: Mapping[str, str]) -> Version:
    principal.require(Permission.SUBMIT, run.workload.project)
    if not stored_under(run, path):
        raise Invalid.at("source", f"Run {run.key} has no files at {quoted(path.removeprefix('artifacts/'))}.")
    with transaction.atomic():
        lock_for_new_dependents()
        return _add_version(principal, entry, Version(run=run, path=path, tags=dict(tags)))


@transaction.atomic
def describe(principal: Principal, subject: RegisteredModel | Version, description: str) -> None:
    model = subject.model if isinstance(subject, Version) else subject
    _change(principal, model, "describe", {"description": description})
    subject.description = description
    subject.save(update_fields=["description"])


@transaction.atomic
def set_alias(principal: Principal, version: Version, name: str) -> None:
    """An alias that another version has is moved."""
    _change(principal, version.model, "alias", {"alias": name, "version": version.number})
    Alias.objects.update_or_create(model=version.model, name=name, defaults={"version": version})


@transaction.atomic
def remove_alias(principal: Principal, model: RegisteredModel, name: str) -> None:
    _change(principal, model, "unalias", {"alias": name})
    if not model.aliases.filter(name=name.lower()).delete()[0]:
        raise NotFound(f"Model {model.name} has no alias {quoted(name)}.")


def may_delete(principal: Principal, version: Version) -> bool:
    return principal.can(_needed_to_delete(principal, version), version.model.project)


@transaction.atomic
def delete_version(principal: Principal, version: Version) -> None:
    """Its checkpoint is then under the rules for keeping again."""
    principal.require(_needed_to_delete(principal, version), version.model.project)
    _change(principal, version.model, "delete-version", {"version": version.number})
    schedule_cleanup(Run.objects.filter(pk=version.run_id))
    version.delete()


@transaction.atomic
def delete_model(principal: Principal, model: RegisteredModel) -> None:
    _change(principal, model, "delete", {})
    for version in model.versions.all():
        delete_version(principal, version)
    model.delete()


def _needed_to_delete(principal: Principal, version: Version) -> Permission:
    return Permission.SUBMIT if principal.account == version.creator else Permission.MANAGE_WORKLOADS


def _change(principal: Principal, model: RegisteredModel, action: str, details: Mapping[str, object]) -> None:
    principal.require(Permission.SUBMIT, model.project)
    locks.lock(f"models:{model.project_id}")
    if not RegisteredModel.objects.filter(pk=model.pk).update(changed_at=timezone.now()):
        raise NotFound(f"Model {model.name} has been deleted.")
    audit.record(principal, f"model.{action}", model.name, model.project, new=details)


def _add_version(principal: Principal, entry: Registration, version: Version) -> Version:
    assert principal.account
    run, workload = version.run, version.run.workload
    sources = DataSource.objects.exclude(state=DataSource.State.REMOVING)
    if run.place == Run.Place.SOURCE and not sources.filter(pk=run.source_id or 0).exists():
        raise Conflict("The data source that kept these files has been deleted, so they cannot be registered.")
    model = version.model = model_called(principal, workload.project, entry.model)
    model.last_number = version.number = model.last_number + 1
    model.save(update_fields=["last_number"])
    version.creator = principal.account
    version.description = entry.description
    copy_origin(version)
    version.save()
    _change(principal, model, "register", {"version": version.number, "workload": workload.key})
    if entry.alias:
        set_alias(principal, version, entry.alias)
    return version
