"""Rebuilds the request of a stored workload, for a retry, a rerun, a filled-in form or a template.

A workload stores its request with the environment's values and the portal's defaults filled in. Those are told apart
from what its requester wrote, so that choosing another environment replaces them and nothing else.
A *program* is the workers or the launcher. Each of the two has an environment of its own.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

from tenants.models import Account
from turnwell.overlays import apply_overlay, lowercase_keys
from turnwell.references import PERSONAL, split_ownership
from workloads.backends.plans import MPI
from workloads.models import Environment, Preset, Workload
from workloads.models.catalog import Use
from workloads.selectors.environments import LAUNCHER, PORTAL, WORKERS, inherited_values, paths_of, values_at
from workloads.selectors.workload_files import array_of, document_of, resources_of
from workloads.storage.lost_pins import require_pins_hold
from workloads.storage.pins import pinned_fields

Document = dict[str, Any]
Item = TypeVar("Item", Environment, Preset)


class EarlierRequest:
    def __init__(self, workload: Workload, submitter: Account | None = None) -> None:
        """`submitter` is whoever submits the request again, by default the workload's own requester."""
        self.workload = array_of(workload) if workload.is_task else workload
        self._is_by_requester = submitter is not None and submitter.pk == workload.requester_id
        self._full_document = document_of(workload, submitter)
        self._filled_in: dict[str, list[str]] = workload.filled_in or self._infer_filled_in()

    def with_changes(self, changes: Document) -> Document:
        """The request with `changes` laid over it. It keeps its copy of an environment unless they name another."""
        project = self.workload.project
        if str(changes.get("project") or project.name).lower() == project.name.lower():
            require_pins_hold(pinned_fields(self.workload), project, replaced=changes)
        document = apply_overlay(self._requesters_fields(), changes)
        if changes.keys() & {"array", "each"} and "only_indexes" not in changes:
            document.pop("only_indexes", None)  # they were chosen among the earlier indexes
        for program in WORKERS, LAUNCHER:
            program_changes = lowercase_keys(program_in(changes, program) or {})
            if "environment" not in program_changes:
                self.fill_inherited(document, program, program_changes)
        return document

    def with_names(self) -> Document:
        """The request as somebody would write it today, naming its preset and each environment that has not changed."""
        document = self._requesters_fields() | {"resources": self._resources_with_preset()}
        for program in WORKERS, LAUNCHER:
            fields = program_in(document, program)
            if fields is not None and self._is_environment_unchanged(program, fields):
                fields["environment"] = self.environment_name(program)
        return document

    def as_template(self) -> Document:
        """Like `with_names`, with the values of an environment that has changed or gone written out."""
        document = self.with_names()
        for program in WORKERS, LAUNCHER:
            if "environment" not in (program_in(document, program) or {}):
                self.fill_inherited(document, program)
        return _without_empty_fields(document)

    def environment_name(self, program: str) -> str:
        if program == WORKERS:
            return self.workload.environment
        return (self.workload.launcher or {}).get("environment", "")

    def inherited_by(self, program: str) -> Document:
        """What the program inherited from its environment when the workload was submitted."""
        return values_at(program_in(self._full_document, program) or {}, self._filled_in.get(program, []))

    def original_environment(self, program: str) -> Environment:
        """An unsaved copy of the environment as it was, as far as the workload used it."""
        values = {"keep_entrypoint": False, **self.inherited_by(program)}
        environment = Environment(name=self.environment_name(program), **values)
        # The command was suitable for MPI when it was inherited, so it must count as suitable again.
        if self.workload.framework == MPI:
            environment.use = [Use.DISTRIBUTED]
        return environment

    def fill_inherited(self, document: Document, program: str, changes: Mapping[str, Any] | None = None) -> None:
        """Fills the inherited values into what `document` leaves open, except those that `changes` set to null."""
        changes = changes or {}
        fields = program_in(document, program)
        if fields is None or not isinstance(fields.get("env") or {}, dict):
            return  # there is no launcher, or validation will refuse the variables
        inherited = inherited_values(self.original_environment(program), fields, program)
        cleared = {field for field, value in changes.items() if value is None}
        kept = {field: value for field, value in inherited.items() if field not in cleared}
        changed_variables = changes.get("env") or {}
        variables = {name: value for name, value in kept.get("env", {}).items() if name not in changed_variables}
        variables |= fields.get("env") or {}
        fields.update(kept, env=variables)

    def copy_origins_to(self, new: Workload) -> None:
        """Lets a new workload remember which of its values are inherited, and from which environment and preset."""
        old = self.workload
        if not new.environment:
            new.environment = self._record_inherited(WORKERS, new, _workers_values(new), old.image)
        if new.launcher and old.launcher and not new.launcher["environment"]:
            new.launcher["environment"] = self._record_inherited(LAUNCHER, new, new.launcher, old.launcher["image"])
        if resources_of(new) == resources_of(old) and not new.preset:
            new.preset = old.preset
        runs_the_same = (new.main_words, new.image) == (old.main_words, old.image)
        if runs_the_same and "name" in new.filled_in[PORTAL] and "name" in self._filled_in[PORTAL]:
            new.name = old.name  # the old name may have been derived from the environment's

    def _record_inherited(self, program: str, new: Workload, values: Document, old_image: str) -> str:
        """Records which of the `values` are still inherited. Returns the environment's name, if it still applies."""
        inherited = self.inherited_by(program)
        kept = [path for path in paths_of(inherited) if values_at(values, [path]) == values_at(inherited, [path])]
        new.filled_in[program] = kept
        is_all_replaced = bool(inherited) and not kept
        return self.environment_name(program) if values["image"] == old_image and not is_all_replaced else ""

    def _requesters_fields(self) -> Document:
        own = _without_paths(self._full_document, [*self._filled_in[WORKERS], *self._filled_in[PORTAL]])
        if "launcher" in own:
            own["launcher"] = _without_paths(own["launcher"], self._filled_in.get(LAUNCHER, []))
        return own

    def _current_environment(self, program: str) -> Environment | None:
        name = self.environment_name(program)
        return self._current_item(Environment, name)

    def _current_item(self, model: type[Item], name: str) -> Item | None:
        """A personal item is named again only for its owner. Others, and templates, get its values written out."""
        if not name:
            return None
        is_own = self._is_by_requester and split_ownership(name)[0] == PERSONAL
        owner = self.workload.requester if is_own else None
        return model.objects.usable_by(owner, self.workload.project).called(name).first()

    def _is_environment_unchanged(self, program: str, own_fields: Document) -> bool:
        environment = self._current_environment(program)
        if environment is None:
            return False
        return inherited_values(environment, own_fields, program) == self.inherited_by(program)

    def _resources_with_preset(self) -> Document:
        """The preset's name, with the sizes that differ from it today. It is left out if it would add a size."""
        sizes = self._full_document["resources"]
        name = self.workload.preset
        preset = self._current_item(Preset, name)
        if not preset:
            return sizes
        preset_sizes = resources_of(preset)
        if preset_sizes.keys() - sizes.keys():
            return sizes
        overrides = {field: size for field, size in sizes.items() if size != preset_sizes.get(field)}
        return {"preset": preset.recorded_name} | overrides

    def _infer_filled_in(self) -> dict[str, list[str]]:
        """For stored workloads without `filled_in`: a value that the environment has today counts as inherited."""
        paths = ["image"] if self.workload.environment else []
        environment = self._current_environment(WORKERS)
        if environment:
            current = inherited_values(environment, {"kind": self.workload.kind}, WORKERS)
            for path in paths_of(current):
                if values_at(self._full_document, [path]) == values_at(current, [path]):
                    paths.append(path)
        return {WORKERS: paths, PORTAL: []}


def program_in(document: Document, program: str) -> Document | None:
    """The fields of the workers or the launcher in a workload file."""
    fields = document if program == WORKERS else document.get("launcher")
    return fields if isinstance(fields, dict) else None


def _workers_values(workload: Workload) -> Document:
    fields = "image", "command", "keep_entrypoint", "env", "working_dir", "port"
    return {field: getattr(workload, field) for field in fields}


def _without_paths(fields: Document, paths: list[str]) -> Document:
    variables = {name: value for name, value in fields.get("env", {}).items() if f"env.{name}" not in paths}
    return {field: value for field, value in fields.items() if field not in paths} | {"env": variables}


def _without_empty_fields(document: Document) -> Document:
    """An empty `outputs` stays, because it means "keep nothing" and a missing one means the default."""
    kept = {field: value for field, value in document.items() if field == "outputs" or value not in ([], {})}
    if "launcher" in kept:
        kept["launcher"] = _without_empty_fields(kept["launcher"])
    return kept
