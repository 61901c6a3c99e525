"""Asking again for what a workload asked for: as a retry, a rerun, a filled-in form or a template.

A workload holds its request with the environment's values and the portal's defaults filled in. Those are told apart
from what its requester wrote, so that choosing another environment replaces them and nothing else.
"""

from collections.abc import Mapping
from typing import Any

from tenants.models import Account
from turnwell.overlays import apply_overlay, lowercase_keys
from workloads.backends.plans import MPI
from workloads.models import Environment, Preset, Workload
from workloads.models.catalog import Use
from workloads.selectors.environments import LAUNCHER, PORTAL, WORKERS, inherited_values, paths_of, values_at
from workloads.selectors.workload_files import document_of, spelt
from workloads.storage.lost_pins import require_pins_hold
from workloads.storage.pins import pinned_fields

Document = dict[str, Any]


class EarlierRequest:
    def __init__(self, workload: Workload, asker: Account | None = None) -> None:
        """`asker` is whoever asks again, by default the workload's own requester."""
        self.workload = workload
        self._whole = document_of(workload, asker)
        self._filled_in: dict[str, list[str]] = workload.filled_in or self._guess_filled_in()

    def with_changes(self, changes: Document) -> Document:
        """The request with `changes` laid over it. It keeps its copy of an environment unless they name another."""
        project = self.workload.project
        if str(changes.get("project") or project.name).lower() == project.name.lower():
            require_pins_hold(pinned_fields(self.workload), project, replaced=changes)
        document = apply_overlay(self._own(), changes)
        for program in WORKERS, LAUNCHER:
            changed = lowercase_keys(program_in(changes, program) or {})
            if "environment" not in changed:
                self.add_copy(document, program, changed)
        return document

    def with_names(self) -> Document:
        """The request as somebody would write it today, naming its preset and each environment that has not changed."""
        document = self._own() | {"resources": self._resources()}
        for program in WORKERS, LAUNCHER:
            fields = program_in(document, program)
            if fields is not None and self._is_current(program, fields):
                fields["environment"] = self.environment_name(program)
        return document

    def as_template(self) -> Document:
        """Like `with_names`, with the values of an environment that has changed or gone written out."""
        document = self.with_names()
        for program in WORKERS, LAUNCHER:
            if "environment" not in (program_in(document, program) or {}):
                self.add_copy(document, program)
        return _without_empty_fields(document)

    def environment_name(self, program: str) -> str:
        if program == WORKERS:
            return self.workload.environment
        return (self.workload.launcher or {}).get("environment", "")

    def copy_of(self, program: str) -> Document:
        """What the workers or the launcher took from their environment when the workload was submitted."""
        return values_at(program_in(self._whole, program) or {}, self._filled_in.get(program, []))

    def copied_environment(self, program: str) -> Environment:
        """The environment as it was, as far as the workload used it. It is not saved."""
        environment = Environment(name=self.environment_name(program), **self.copy_of(program))
        if self.workload.framework == MPI:  # its command suited MPI then
            environment.use = [Use.DISTRIBUTED]
        return environment

    def add_copy(self, document: Document, program: str, changes: Mapping[str, Any] | None = None) -> None:
        """Fills the copy of the environment into what `document` leaves open, less what `changes` set to null."""
        fields, changes = program_in(document, program), changes or {}
        if fields is None or not isinstance(fields.get("env") or {}, dict):
            return  # there is no launcher, or validation will refuse the variables
        copy = inherited_values(self.copied_environment(program), fields, program)
        copy = {field: value for field, value in copy.items() if changes.get(field, True) is not None}
        named = changes.get("env") or {}
        variables = {name: value for name, value in copy.get("env", {}).items() if name not in named}
        fields |= copy | {"env": variables | (fields.get("env") or {})}

    def pass_on_origins(self, again: Workload) -> None:
        """Lets a new workload remember which of its values are copies, and of which environment and preset."""
        before = self.workload
        if not again.environment:
            again.environment = self._pass_on_copy(WORKERS, again, _program_values(again), before.image)
        if again.launcher and before.launcher and not again.launcher["environment"]:
            name = self._pass_on_copy(LAUNCHER, again, again.launcher, before.launcher["image"])
            again.launcher["environment"] = name
        if again.wanted[:3] == before.wanted[:3] and not again.preset:
            again.preset = before.preset
        runs_the_same = (again.main_words, again.image) == (before.main_words, before.image)
        if runs_the_same and "name" in again.filled_in[PORTAL] and "name" in self._filled_in[PORTAL]:
            again.name = before.name  # which may have come from the environment's

    def _pass_on_copy(self, program: str, again: Workload, values: Document, earlier_image: str) -> str:
        """Records which of the `values` are still copies. Returns the environment's name, if it still fits."""
        copy = self.copy_of(program)
        kept = [path for path in paths_of(copy) if values_at(values, [path]) == values_at(copy, [path])]
        again.filled_in[program] = kept
        was_taken_away = bool(copy) and not kept
        return self.environment_name(program) if values["image"] == earlier_image and not was_taken_away else ""

    def _own(self) -> Document:
        """Only the fields that its requester gave."""
        own = _without(self._whole, [*self._filled_in[WORKERS], *self._filled_in[PORTAL]])
        if "launcher" in own:
            own["launcher"] = _without(own["launcher"], self._filled_in.get(LAUNCHER, []))
        return own

    def _environment_today(self, program: str) -> Environment | None:
        name = self.environment_name(program)
        return Environment.objects.usable_in(self.workload.project).called(name).first() if name else None

    def _is_current(self, program: str, own_fields: Document) -> bool:
        environment = self._environment_today(program)
        return environment is not None and inherited_values(environment, own_fields, program) == self.copy_of(program)

    def _resources(self) -> Document:
        """Its preset, with the sizes that differ from it today. Without the preset, if that would add a size."""
        sizes, name = self._whole["resources"], self.workload.preset
        preset = Preset.objects.usable_in(self.workload.project).called(name).first() if name else None
        if not preset:
            return sizes
        given = {"gpus": preset.gpus, **spelt(preset.cpu, preset.memory)}
        if given.keys() - sizes.keys():
            return sizes
        return {"preset": preset.name} | {field: size for field, size in sizes.items() if size != given.get(field)}

    def _guess_filled_in(self) -> dict[str, list[str]]:
        """For a workload from before this was recorded: a value that its environment has today came from there."""
        paths = ["image"] if self.workload.environment else []
        if environment := self._environment_today(WORKERS):
            today = inherited_values(environment, {"kind": self.workload.kind}, WORKERS)
            paths += [path for path in paths_of(today) if values_at(self._whole, [path]) == values_at(today, [path])]
        return {WORKERS: paths, PORTAL: []}


def program_in(document: Document, program: str) -> Document | None:
    """The fields of the workers or the launcher in a workload file."""
    fields = document if program == WORKERS else document.get("launcher")
    return fields if isinstance(fields, dict) else None


def _program_values(workload: Workload) -> Document:
    fields = "image", "command", "env", "working_dir", "port"
    return {field: getattr(workload, field) for field in fields}


def _without(program: Document, paths: list[str]) -> Document:
    variables = {name: value for name, value in program.get("env", {}).items() if f"env.{name}" not in paths}
    return {field: value for field, value in program.items() if field not in paths} | {"env": variables}


def _without_empty_fields(document: Document) -> Document:
    """An empty `outputs` stays, since it means something other than leaving it out."""
    kept = {field: value for field, value in document.items() if field == "outputs" or value not in ([], {})}
    return kept | ({"launcher": _without_empty_fields(kept["launcher"])} if "launcher" in kept else {})
