"""The form for a new workload. It gathers a workload file, which is then validated like any other."""

from typing import Any, TypeVar

from django import forms
from django.contrib import messages
from django.http import HttpRequest

from core.http.form_fields import CheckboxListField, KeyValueField, MultilineField, SelectField, TextField, YamlField
from tenants.auth.callers import principal_of
from tenants.auth.contents import require_contents
from tenants.auth.roles import Permission
from turnwell.errors import NotFound
from workloads.backends.plans import MPI, RAY, SLURM, TORCH
from workloads.models import Environment, Preset, Template, Workload
from workloads.models.workloads import JUPYTER, Priority, WorkloadKind
from workloads.selectors.catalog import first_templates
from workloads.selectors.earlier_requests import EarlierRequest, program_in
from workloads.selectors.environments import LAUNCHER, WORKERS, inherited_values
from workloads.selectors.workload_files import format_mount, resources_of
from workloads.specs.arrays import ARRAY_FIELDS
from workloads.specs.workloads import TRAINING_ONLY_FIELDS
from workloads.storage.lost_pins import lost_pins
from workloads.storage.pins import mounted_source, pinned_fields
from workloads.views.fields import (
    CommandLineField,
    EntrypointField,
    GlobListField,
    LineListField,
    PrerequisiteListField,
)
from workloads.views.label_fields import LabelledForm
from workloads.views.project_choices import Choices

Item = TypeVar("Item", Environment, Preset)

_MAX_TEMPLATES_SHOWN = 8
# The page shows these one below the other, at the end of its options. A field that is listed here needs no HTML.
_LAST_OPTIONS = "labels", "keep_entrypoint", "no_output_timeout", "share"
# The fields in each of the page's sections that start collapsed.
_COLLAPSED_SECTIONS = {
    "size": ["pool", "cpu", "memory", "disk"],
    "script": ["script"],
    "array": list(ARRAY_FIELDS),
    "data": ["code", "pip", "data_sources", "credentials", "outputs", "resume_from"],
    "steps": ["after", "inputs"],
    "options": [
        *("env", "working_dir", "priority", "preemptible", "time_limit", "max_restarts", "grace_period"),
        *("checkpoints", *_LAST_OPTIONS),
    ],
}
_TRAINING_ONLY = "framework", "workers", "within", "processes", "checkpoints", *TRAINING_ONLY_FIELDS
_WORKSPACE_ONLY = "tool", "port", "idle_timeout"
_AUTOMATIC = "automatic"
_NO_DISK = "none set aside"
# The fields whose placeholders show what the chosen environment or preset would give them.
_HINTED = "image", "working_dir", "port", "command", "env", "gpus", "gpu_memory", "cpu", "memory", "disk"
# The choice of an environment as an earlier workload had it. No real name contains brackets.
_AS_IT_WAS = "(as it was)"
_ENVIRONMENT_FIELDS = {WORKERS: "environment", LAUNCHER: "launcher_environment"}
# Choosing another of these replaces the fields that the form was filled in with for the earlier choice.
_REPLACES = {
    "environment": ["image"],
    "preset": ["gpus", "gpu_memory", "cpu", "memory", "disk"],
    "launcher_environment": ["launcher_image"],
    "launcher_preset": ["launcher_cpu", "launcher_memory", "launcher_disk"],
}


class WorkloadForm(LabelledForm):
    aliases = {"resources": "preset", "launcher": "launcher_command", "launcher.resources": "launcher_preset"}

    shows_gpu_kinds = True
    earlier_workload: Workload | None = None  # the workload that the form is filled in from, if any
    earlier_request: EarlierRequest | None = None

    kind = TextField("Kind", widget=forms.RadioSelect(choices=WorkloadKind.choices), initial=WorkloadKind.TRAINING)
    name = TextField("Name", example="nccl-test")
    environment = SelectField("Environment")
    image = TextField("Or an image", example="nvcr.io/nvidia/nemo:25.02", code=True)
    command = CommandLineField("Command", "Empty: the environment's, or the image's own. No shell runs it.", rows=1)
    script = MultilineField(
        "Script", "In place of the command. A shell runs it, and stops at the first error.", rows=4, strip=False
    )
    args = CommandLineField("Arguments", 'Added after the command. A script has them as "$@".', rows=1)
    preset = SelectField("Preset", path="resources.preset")
    pool = SelectField("Pool")
    gpus = TextField("GPUs", path="resources.gpus", example="0")
    gpu_memory = TextField("GPU memory", path="resources.gpu_memory", example="any")
    cpu = TextField("CPUs", path="resources.cpu", example=_AUTOMATIC)
    memory = TextField("Memory", path="resources.memory", example=_AUTOMATIC)
    disk = TextField("Local disk", path="resources.disk", example=_NO_DISK)
    env = KeyValueField(
        "Variables",
        "One to a line; put a value of several lines in quotes. The project's members can read them.",
        example="NCCL_DEBUG=INFO",
    )
    working_dir = TextField("Working folder", code=True)
    keep_entrypoint = EntrypointField("Image's entrypoint", default="As its environment says")
    framework = SelectField(
        "Runs as",
        "",
        [
            ("", "Standard"),
            (TORCH, "Distributed: PyTorch"),
            (MPI, "Distributed: MPI"),
            (RAY, "Distributed: Ray"),
            (SLURM, "Slurm script"),
        ],
    )
    workers = TextField("Workers", "They start together, and fail together.", example="1")
    within = SelectField("Keep them within one", "They then wait until one such domain can hold them all.")
    processes = TextField("Processes on each", example="one for each GPU")
    array = TextField(
        "Indexes", "A task for each, with $TURNWELL_ARRAY_INDEX. %10 runs 10 at once.", example="0-99%10", code=True
    )
    each = YamlField(
        "Or lists of values", "A task for each combination. Write {{lr}} in the command.", example="lr: [0.1, 0.01]"
    )
    max_running = TextField("At most at once", example="all")
    only_indexes = TextField("Only these indexes", example="all", code=True)
    launcher_command = CommandLineField(
        "Its command", "It needs no hostfile.", path="launcher.command", rows=1, example="mpirun python train.py"
    )
    launcher_script = MultilineField("Or a script for it", path="launcher.script", rows=2, strip=False)
    launcher_args = CommandLineField("Its arguments", path="launcher.args", rows=2)
    launcher_environment = SelectField("Its environment", path="launcher.environment")
    launcher_image = TextField("Or an image for it", path="launcher.image", example="the workers'", code=True)
    launcher_preset = SelectField("Its preset", path="launcher.resources.preset")
    launcher_cpu = TextField("Its CPUs", path="launcher.resources.cpu", example=_AUTOMATIC)
    launcher_memory = TextField("Its memory", path="launcher.resources.memory", example=_AUTOMATIC)
    launcher_disk = TextField("Its local disk", path="launcher.resources.disk", example=_NO_DISK)
    launcher_env = KeyValueField("Its variables", "On top of the workers'.", path="launcher.env", rows=1)
    launcher_keep_entrypoint = EntrypointField(
        "Its image's entrypoint", default="As its environment says", path="launcher.keep_entrypoint"
    )
    tool = SelectField("Tool", "", [(JUPYTER, "JupyterLab"), ("", "Its command's")], initial=JUPYTER)
    port = TextField("Port", "Where its web tool listens.", example="JupyterLab's")
    idle_timeout = TextField("Stop when idle for", example="the pool's time")
    data_sources = CheckboxListField("Data sources", path="data", widget=forms.CheckboxSelectMultiple)
    credentials = CheckboxListField("Credentials", "Given as variables.", widget=forms.CheckboxSelectMultiple)
    pip = LineListField(
        "Python packages",
        "Installed on top of the image's: one requirement to a line, or a requirements file in the code.",
        rows=2,
        example="requirements.txt",
    )
    outputs = GlobListField(
        "Outputs to keep",
        "Paths or globs in the working folder, one to a line. [] keeps nothing.",
        rows=2,
        example="with code, all that is new or changed",
    )
    resume_from = TextField(
        "Start with the files of", "The id of an ended workload, for its checkpoints and outputs.", code=True
    )
    after = PrerequisiteListField(
        "Start after",
        "Ids of workloads, arrays or experiments that must succeed first. ID:failed or ID:ended waits for another end.",
        code=True,
    )
    inputs = LineListField(
        "Inputs",
        "One to a line: outputs:ID, checkpoints:ID or model:NAME@VERSION. Each gets a folder in $TURNWELL_INPUTS_DIR.",
        rows=2,
    )
    priority = SelectField(
        "Priority",
        "Counts inside the project only. At the same priority, teammates take turns.",
        [("", "Normal, if allowed"), *Priority.choices],
    )
    preemptible = SelectField(
        "Preemptible",
        "Only preemptible work can borrow. It can be moved even within the guarantee. Without GPUs, it can be moved "
        "or stopped for guaranteed work.",
        [("", "Yes for training, no for a workspace"), ("true", "Yes"), ("false", "No")],
    )
    time_limit = TextField(
        "Time limit", "Running time, such as 4h. Short work may start sooner.", example="the project's default"
    )
    max_restarts = TextField("Restarts", "After its own failures.", example="0")
    grace_period = TextField("Grace period", "Time to save its state when it is stopped.", example="the pool's")
    no_output_timeout = TextField("Restart when silent for", "If no worker has written anything.", example="never")
    checkpoints = SelectField("Keep checkpoints in", "Whoever can open a data source can read what is kept there.")
    share = TextField(
        "Share with", "Emails, or “project”. They can get inside it, and read its credentials.", example="nobody"
    )

    def __init__(self, request: HttpRequest) -> None:
        self.principal = principal_of(request)
        self.principal.require_somewhere(Permission.SUBMIT)
        self.is_origin_gone = False
        self.origin, document = self._starting_point(request)
        super().__init__(request, self._initial_from(document))

        choices = self._load_choices()
        self._offer_original_environments(choices)
        self.offer(choices)
        self.add_label_fields()
        for name, replaced in _REPLACES.items():
            self.fields[name].widget.attrs["data-replaces"] = " ".join(replaced)
        self.may_resume = bool(self.earlier_workload and self.earlier_workload.is_final)
        self.resumes = self.may_resume and "resume" in request.POST

    def _starting_point(self, request: HttpRequest) -> tuple[str, dict[str, Any]]:
        """What the form is filled in from: its description, and its workload file.

        A form that is sent holds all of its values, so it still works if its origin was deleted after it was opened.
        """
        try:
            return self._read_origin(request)
        except NotFound as missing:
            if request.method != "POST" and request.GET.get("from"):
                raise
            if request.method != "POST":
                messages.warning(request, f"The form is empty. {missing.detail}")
            self.is_origin_gone = True
            return "", {}

    def _read_origin(self, request: HttpRequest) -> tuple[str, dict[str, Any]]:
        if request.GET.get("from"):
            workload = Workload.objects.visible_to(self.principal).fetch(request.GET["from"])
            require_contents(self.principal, workload.project)
            self.earlier_workload = workload
            self.earlier_request = EarlierRequest(workload, self.principal.account)
            workload = self.earlier_request.workload  # for a task, its array
            if request.method == "GET":
                warnings = [lost.detail for lost in lost_pins(pinned_fields(workload), workload.project)]
                for warning in dict.fromkeys(warnings):
                    messages.warning(request, warning)
            document = self.earlier_request.with_names()
            document["data"] = _without_default_paths(workload, document.get("data", []))
            return f"workload {workload.name}", document
        if request.GET.get("template"):
            template = Template.objects.visible_to(self.principal).fetch(request.GET["template"])
            require_contents(self.principal, template.scope)
            document = {"project": template.scope.name_if("project"), **template.workload}
            document["data"] = [format_mount(mount) for mount in document.get("data", [])]
            return f"template {template.name}", document
        return "", {}

    def _initial_from(self, document: dict[str, Any]) -> dict[str, Any]:
        initial: dict[str, Any] = {"tool": ""} if document.get("kind") == WorkloadKind.WORKSPACE else {}
        for name, field in self.base_fields.items():
            value: Any = document
            for part in (getattr(field, "path", "") or name).split("."):
                value = (value or {}).get(part)
            if name in ("pool", "share") and value:
                value = ", ".join(value)
            if name == "pip" and isinstance(value, str):
                value = [f"-r {value}"]
            keeps_no_outputs = name == "outputs" and value == []
            if keeps_no_outputs or value not in (None, [], {}):
                initial[name] = str(value).lower() if isinstance(value, bool) else value
        return initial

    def _load_choices(self) -> dict[str, Choices]:
        environments = self.choices.environments()
        return {
            "data_sources": self.choices.data_sources(),
            "checkpoints": [("", "The portal's storage"), *self.choices.checkpoint_stores()],
            "credentials": self.choices.credentials(),
            "environment": [("", "None"), *environments],
            "preset": [("", "None"), *self.choices.presets()],
            "pool": [("", "Any of the project's"), *self.choices.pools()],
            "within": [("", "No rule: as close together as they fit"), *self.choices.topology_levels()],
            "launcher_environment": [("", "The workers'"), *environments],
            "launcher_preset": [("", "None"), *self.choices.presets(with_gpus=False)],
        }

    def _offer_original_environments(self, choices: dict[str, Choices]) -> None:
        """Where the earlier workload's environment has changed or gone, the form starts from the workload's copy."""
        earlier = self.earlier_request
        for program, name in _ENVIRONMENT_FIELDS.items():
            if earlier and earlier.inherited_by(program) and not self.initial.get(name):
                label = earlier.environment_name(program) or "Its environment"
                choices[name].insert(1, (_AS_IT_WAS, f"{label}, as the earlier workload had it"))
                self.initial[name] = _AS_IT_WAS

    def clean(self) -> None:
        """Without JavaScript, the previous choice's image or sizes come back beside a new choice. They are dropped."""
        super().clean()
        if self.is_origin_gone:
            self._refuse_what_needs_the_origin()
        for name, shown in self.choices_shown().items():
            if self.cleaned_data.get(name) in ("", shown):
                continue
            for replaced in _REPLACES[name]:
                if self.cleaned_data.get(replaced) == str(self.initial.get(replaced)):
                    self.cleaned_data[replaced] = ""

    def _refuse_what_needs_the_origin(self) -> None:
        gone = "The workload that this form was filled in from has been deleted"
        if "resume" in self.data:
            self.add_error(None, f"{gone}, with its files. Submit again to start from the beginning.")
        for name in _ENVIRONMENT_FIELDS.values():
            if self.cleaned_data.get(name) == _AS_IT_WAS:
                self.add_error(name, f"{gone}, with its copy of the environment. Choose another, or give an image.")

    def document(self) -> dict[str, Any]:
        """The workload file, without the fields that the page hides for the chosen kind and framework."""
        document = super().document()
        if self.earlier_workload and self.resumes:
            document["resume_from"] = self.earlier_workload.key
        if document["pool"]:
            document["pool"] = document["pool"].split(", ")
        if document["share"]:
            document["share"] = document["share"].replace(",", " ").split()
        for field in _hidden_fields(document) & document.keys():
            document[field] = None
        self._fill_inherited(document)
        return document

    def _fill_inherited(self, document: dict[str, Any]) -> None:
        """As in a rerun, a new image is combined with the rest of the earlier workload's environment."""
        for program, name in _ENVIRONMENT_FIELDS.items():
            fields = program_in(document, program)
            if not self.earlier_request or not fields or not fields["environment"]:
                continue
            is_unchanged = fields["environment"] == self.initial.get(name)
            if is_unchanged and (fields["environment"] == _AS_IT_WAS or fields["image"]):
                fields["environment"] = None
                self.earlier_request.fill_inherited(document, program)

    # The templates call the methods below.

    def last_options(self) -> list[tuple[forms.BoundField, bool]]:
        """Each field, with whether the page hides it for a workspace."""
        return [(self[name], name in _TRAINING_ONLY) for name in _LAST_OPTIONS]

    def templates_shown(self) -> list[tuple[str, str]]:
        """One more than the page shows, which tells it that there are others."""
        return first_templates(self.principal, _MAX_TEMPLATES_SHOWN + 1)

    def may_make_projects(self) -> bool:
        return self.principal.can_somewhere(Permission.ORGANISE)

    def choices_shown(self) -> dict[str, str]:
        """For each environment and preset, the choice that the fields beside it belong to. forms.js updates this."""
        return {name: self.data.get(f"{name}_shown", self.initial.get(name) or "") for name in _REPLACES}

    def open_sections(self) -> dict[str, bool]:
        """A collapsed section is opened if one of its fields has a value or an error."""
        return {
            section: any(self[name].errors or self[name].value() for name in names)
            for section, names in _COLLAPSED_SECTIONS.items()
        }

    def hints(self) -> dict[str, str]:
        """What the chosen environment and preset give to the fields that are left empty."""
        hints = {name: self.fields[name].widget.attrs.get("placeholder", "") for name in _HINTED}
        environment = self._chosen_environment()
        if environment:
            kind = self["kind"].value()
            variant = "tool" if kind == WorkloadKind.WORKSPACE else "framework"
            own_fields = {"kind": kind, variant: self[variant].value(), "code": self["code"].value()}
            for name, value in inherited_values(environment, own_fields, WORKERS).items():
                if name in hints:
                    hints[name] = str(self.fields[name].prepare_value(value))
        preset = self._find_in_project(Preset, "preset")
        if preset:
            hints |= {name: str(size) for name, size in resources_of(preset).items()}
        if (self["gpu_memory"].value() and hints["gpus"] == "0") or (preset and preset.is_sized_by_memory):
            hints["gpus"] = _AUTOMATIC
        return hints

    def _chosen_environment(self) -> Environment | None:
        """None also if the principal may not read the environment's contents."""
        name = self["environment"].value()
        if self.earlier_request and name == _AS_IT_WAS:
            return self.earlier_request.original_environment(WORKERS)
        environment = self._find_in_project(Environment, "environment")
        return environment if environment and self.principal.can_read_contents(environment.scope) else None

    def _find_in_project(self, model: type[Item], field_name: str) -> Item | None:
        name = self.printable_value(field_name)
        return model.objects.usable_by(self.principal.account, self.scope).called(name).first() if name else None


def _hidden_fields(document: dict[str, Any]) -> set[str]:
    is_workspace = document["kind"] == WorkloadKind.WORKSPACE
    hidden = set(_TRAINING_ONLY if is_workspace else _WORKSPACE_ONLY)
    if is_workspace or document["framework"] != MPI:
        hidden.add("launcher")
    if not document["framework"] or document["framework"] == RAY:
        hidden.add("processes")
    return hidden


def _without_default_paths(workload: Workload, written: list[str]) -> list[str]:
    """Drops a mount's path where that is the source's default, so that the mount ticks the source's own box."""
    mounts = []
    for mount, text in zip(workload.mounts, written, strict=True):
        source = mounted_source(workload.project, mount)
        mounts.append(text.removesuffix(f":{source.default_path}") if source else text)
    return mounts
