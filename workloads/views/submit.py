"""The form for a new workload."""

from collections.abc import Collection
from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.form_fields import CheckboxListField, KeyValueField, MultilineField, SelectField, TextField
from core.http.uploads import Upload
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.auth.contents import require_contents
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.owned import distinct_names
from tenants.views.forms import SpecForm, handle_form
from turnwell.documents import write_document
from turnwell.quantities import format_count, format_cpu, format_memory
from turnwell.references import bare_name
from workloads.backends.plans import MPI, TORCH
from workloads.models import Credential, DataSource, Environment, Preset, Template, Workload
from workloads.models.workloads import JUPYTER, Priority, WorkloadKind
from workloads.selectors.earlier_requests import EarlierRequest, program_in
from workloads.selectors.environments import LAUNCHER, WORKERS, inherited_values
from workloads.selectors.workload_files import as_command, as_text, spelt, tidied
from workloads.services.code import receive_code
from workloads.services.dry_run import dry_run
from workloads.services.submission import submit
from workloads.specs.workloads import TRAINING_ONLY_FIELDS
from workloads.storage.lost_pins import lost_pins
from workloads.storage.pins import mounted_source, pinned_fields
from workloads.views.fields import CommandLine, Globs
from workloads.views.files import for_a_script

# The page shows these one below the other, at the end of its options. A new field needs no more than a place here.
_LAST_OPTIONS = "no_output_timeout", "checkpoints", "share"
_TRAINING_ONLY = "framework", "workers", "processes", "checkpoints", *TRAINING_ONLY_FIELDS
_AUTOMATIC = "automatic"
_HINTED = "image", "working_dir", "port", "command", "env", "gpus", "cpu", "memory"
_AS_IT_WAS = "(as it was)"  # the choice of an earlier workload's copy of its environment. No name has brackets
_ENVIRONMENT_FIELDS = {WORKERS: "environment", LAUNCHER: "launcher_environment"}
# Choosing another of these replaces the fields that the form was filled in with for the earlier choice.
_REPLACES = {
    "environment": ["image"],
    "preset": ["gpus", "cpu", "memory"],
    "launcher_environment": ["launcher_image"],
    "launcher_preset": ["launcher_cpu", "launcher_memory"],
}


class WorkloadForm(SpecForm):
    aliases = {"resources": "preset", "launcher": "launcher_command", "launcher.resources": "launcher_preset"}
    # The parts of the page that start closed.
    FOLDED = {
        "size": "pool cpu memory",
        "script": "script",
        "data": "code data_sources credentials outputs resume_from",
        "options": "env working_dir priority preemptible time_limit max_restarts grace_period "
        + " ".join(_LAST_OPTIONS),
    }

    again: Workload | None = None
    earlier: EarlierRequest | None = None  # the request of `again`

    kind = TextField("Kind", widget=forms.RadioSelect(choices=WorkloadKind.choices), initial=WorkloadKind.TRAINING)
    project = SelectField("Project")
    name = TextField("Name", example="nccl-test")
    environment = SelectField("Environment")
    image = TextField("Or an image", example="nvcr.io/nvidia/nemo:25.02", code=True)
    command = CommandLine("Command", "Empty: the environment's, or the image's own. No shell runs it.", rows=1)
    script = MultilineField(
        "Script", "In place of the command. A shell runs it, and stops at the first error.", rows=4, strip=False
    )
    args = CommandLine("Arguments", 'Added after the command. A script has them as "$@".', rows=1)
    preset = SelectField("Preset", path="resources.preset")
    pool = SelectField("Pool")
    gpus = TextField("GPUs", path="resources.gpus", example="0")
    cpu = TextField("CPUs", path="resources.cpu", example=_AUTOMATIC)
    memory = TextField("Memory", path="resources.memory", example=_AUTOMATIC)
    env = KeyValueField(
        "Variables",
        "One to a line; put a value of several lines in quotes. The project's members can read them.",
        example="NCCL_DEBUG=INFO",
    )
    working_dir = TextField("Working folder", code=True)
    framework = SelectField(
        "Runs as", "", [("", "Standard"), (TORCH, "Distributed: PyTorch"), (MPI, "Distributed: MPI")]
    )
    workers = TextField("Workers", "They start together, and fail together.", example="1")
    processes = TextField("Processes on each", example="one for each GPU")
    launcher_command = CommandLine(
        "Its command", "It needs no hostfile.", path="launcher.command", rows=1, example="mpirun python train.py"
    )
    launcher_script = MultilineField("Or a script for it", path="launcher.script", rows=2, strip=False)
    launcher_args = CommandLine("Its arguments", path="launcher.args", rows=2)
    launcher_environment = SelectField("Its environment", path="launcher.environment")
    launcher_image = TextField("Or an image for it", path="launcher.image", example="the workers'", code=True)
    launcher_preset = SelectField("Its preset", path="launcher.resources.preset")
    launcher_cpu = TextField("Its CPUs", path="launcher.resources.cpu", example=_AUTOMATIC)
    launcher_memory = TextField("Its memory", path="launcher.resources.memory", example=_AUTOMATIC)
    launcher_env = KeyValueField("Its variables", "On top of the workers'.", path="launcher.env", rows=1)
    tool = SelectField("Tool", "", [(JUPYTER, "JupyterLab"), ("", "Its command's")], initial=JUPYTER)
    port = TextField("Port", "Where its web tool listens.", example="JupyterLab's")
    idle_timeout = TextField("Stop when idle for", example="the pool's time")
    data_sources = CheckboxListField("Data sources", path="data", widget=forms.CheckboxSelectMultiple)
    credentials = CheckboxListField("Credentials", "Given as variables.", widget=forms.CheckboxSelectMultiple)
    code = TextField("Code", widget=forms.HiddenInput)
    outputs = Globs(
        "Outputs to keep",
        "Paths or globs in the working folder, one to a line. [] keeps nothing.",
        rows=2,
        example="with code, all that is new or changed",
    )
    resume_from = TextField(
        "Start with the files of", "The id of an ended workload, for its checkpoints and outputs.", code=True
    )
    priority = SelectField(
        "Priority", "Counts inside the project only.", [("", "Normal, if allowed"), *Priority.choices]
    )
    preemptible = SelectField(
        "Preemptible",
        "Only preemptible work can borrow.",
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
        principal = principal_of(request)
        principal.require_somewhere(Permission.SUBMIT)
        self.templates = Template.objects.visible_to(principal).select_related("scope").order_by("name", "pk")
        self.origin, document = self._start(request)
        super().__init__(request, self._shown(document))
        latest = (
            Workload.objects.filter(requester=principal.account).order_by("-pk").values_list("project__name", flat=True)
        )
        projects = (
            Scope.objects.allowing(principal, Permission.SUBMIT).projects().filter(archived=False).order_by("name")
        )
        self.initial.setdefault("project", projects.filter(name=latest.first()).values_list("name", flat=True).first())
        self.environments = _by_name(Environment.objects.visible_to(principal).order_by("name", "pk"))
        self.presets = _by_name(Preset.objects.visible_to(principal).order_by("gpus", "name", "pk"))
        sources = _by_name(DataSource.objects.visible_to(principal).filter(home_of=None).order_by("name", "pk"))
        credentials = list(Credential.objects.visible_to(principal).nameable().select_related("scope"))
        pools = Pool.objects.visible_to(principal).in_use().order_by("pk")
        choices = {
            "data_sources": [(name, f"{name}: {row.default_path or row.bucket_url}") for name, row in sources.items()],
            "checkpoints": [("", "The portal's storage")]
            + [(name, name) for name, source in sources.items() if source.is_writable],
            "credentials": _credential_choices(credentials),
            "project": list(projects.values_list("name", "name")),
            "environment": [("", "None"), *((name, _titled(name, row)) for name, row in self.environments.items())],
            "preset": [("", "None"), *((name, _sized(name, preset)) for name, preset in self.presets.items())],
            "pool": [("", "Any of the project's"), *((pool.name, _titled(pool.name, pool)) for pool in pools)],
        }
        choices["launcher_environment"] = [("", "The workers'"), *choices["environment"][1:]]
        choices["launcher_preset"] = [("", "None")] + [
            (name, _sized(name, preset)) for name, preset in self.presets.items() if not preset.gpus
        ]
        self.has_projects = bool(choices["project"])
        self._offer_copies(choices)
        for name, offered in choices.items():
            self._offer(name, offered)
        for name, replaced in _REPLACES.items():
            self.fields[name].widget.attrs["data-replaces"] = " ".join(replaced)
        self.may_carry_on = bool(self.again and self.again.is_final)
        self.carries_on = self.may_carry_on and "resume" in request.POST

    def last_options(self) -> list[tuple[forms.BoundField, bool]]:
        """Each field, with whether the page hides it for a workspace."""
        return [(self[name], name in _TRAINING_ONLY) for name in _LAST_OPTIONS]

    def template_names(self) -> list[str]:
        return distinct_names(list(self.templates))

    def _offer_copies(self, choices: dict[str, list[tuple[str, str]]]) -> None:
        """Where the earlier workload's environment has changed or gone, the form starts on its copy of that."""
        for program, name in _ENVIRONMENT_FIELDS.items():
            if self.earlier and self.earlier.copy_of(program) and not self.initial.get(name):
                label = self.earlier.environment_name(program) or "Its environment"
                choices[name].insert(1, (_AS_IT_WAS, f"{label}, as the earlier workload had it"))
                self.initial[name] = _AS_IT_WAS

    def _offer(self, name: str, offered: list[tuple[str, str]]) -> None:
        """Also offers what the form starts from, since a browser would quietly send another choice in its place."""
        labels = dict(offered)
        spellings = {value.lower(): value for value in labels}
        start = self.initial.get(name) or []
        if isinstance(start, list):
            self.initial[name] = start = [spellings.get(value.lower(), value) for value in start] or None
            # Browsers send ticked boxes in the page's order, and the order of buckets and credentials counts.
            labels = {value: _label_for_ticked(value, labels) for value in start or []} | labels
        else:
            self.initial[name] = start = spellings.get(start.lower(), start)
            labels.setdefault(start, _label_for_other(start, labels))
        self.fields[name].widget.choices = list(labels.items())

    def _start(self, request: HttpRequest) -> tuple[str, dict[str, Any]]:
        """What the form is filled in from, in words and as a workload file."""
        principal = principal_of(request)
        if key := request.GET.get("from"):
            self.again = workload = Workload.objects.visible_to(principal).fetch(key)
            require_contents(principal, workload.project)
            self.earlier = EarlierRequest(workload, principal.account)
            if request.method == "GET":
                for detail in dict.fromkeys(
                    lost.detail for lost in lost_pins(pinned_fields(workload), workload.project)
                ):
                    messages.warning(request, detail)
            document = self.earlier.with_names()
            return f"workload {workload.name}", document | {"data": _short_mounts(workload, document.get("data", []))}
        if name := request.GET.get("template"):
            template = self.templates.fetch(name)
            require_contents(principal, template.scope)
            document = {"project": template.scope.name_if("project"), **template.workload}
            return f"template {template.name}", document | {"data": list(map(as_text, document.get("data", [])))}
        return "", {}

    def _shown(self, document: dict[str, Any]) -> dict[str, Any]:
        shown: dict[str, Any] = {"tool": ""} if document.get("kind") == WorkloadKind.WORKSPACE else {}
        for name, field in self.base_fields.items():
            value: Any = document
            for part in (getattr(field, "path", "") or name).split("."):
                value = (value or {}).get(part)
            if name in ("pool", "share") and value:
                value = ", ".join(value)
            if value not in (None, [], {}) or (name, value) == ("outputs", []):
                shown[name] = str(value).lower() if isinstance(value, bool) else value
        return shown

    def choices_shown(self) -> dict[str, str]:
        """For each environment and preset, the choice that the fields beside it go with. forms.js keeps this up."""
        return {name: self.data.get(f"{name}_shown", self.initial.get(name) or "") for name in _REPLACES}

    def clean(self) -> None:
        """Without JavaScript, the earlier choice's image or sizes come back beside the new choice. They give way."""
        super().clean()
        for name, shown in self.choices_shown().items():
            if self.cleaned_data.get(name) not in ("", shown):
                for replaced in _REPLACES[name]:
                    if self.cleaned_data.get(replaced) == str(self.initial.get(replaced)):
                        self.cleaned_data[replaced] = ""

    def document(self) -> dict[str, Any]:
        """Without the parts that the page has hidden."""
        document = super().document()
        is_workspace = document["kind"] == WorkloadKind.WORKSPACE
        hidden = list(_TRAINING_ONLY) if is_workspace else ["tool", "port", "idle_timeout"]
        hidden += ["launcher"] if is_workspace or document["framework"] != MPI else []
        hidden += [] if document["framework"] else ["processes"]
        if self.again and self.carries_on:
            document["resume_from"] = self.again.key
        document["pool"] = document["pool"] and document["pool"].split(", ")
        document["share"] = document["share"] and document["share"].replace(",", " ").split()
        document = {field: None if field in hidden else value for field, value in document.items()}
        self._add_copies(document)
        return document

    def _add_copies(self, document: dict[str, Any]) -> None:
        """As in a rerun, a new image goes with the rest of the earlier workload's environment."""
        for program, name in _ENVIRONMENT_FIELDS.items():
            fields = program_in(document, program)
            if not self.earlier or not fields or not fields["environment"]:
                continue
            is_unchanged = fields["environment"] == self.initial.get(name)
            if is_unchanged and (fields["environment"] == _AS_IT_WAS or fields["image"]):
                fields["environment"] = None
                self.earlier.add_copy(document, program)

    def in_use(self) -> dict[str, bool]:
        """Whether something is set or wrong, for each folded part."""
        return {
            part: any(self[name].errors or self[name].value() for name in names.split())
            for part, names in self.FOLDED.items()
        }

    def hints(self) -> dict[str, str]:
        """What the chosen environment and preset give to the fields that are left empty."""
        hints = {name: self.fields[name].widget.attrs.get("placeholder", "") for name in _HINTED}
        chosen = self["environment"].value()
        environment = self.environments.get(chosen) or self._nearest(Environment, chosen)
        if environment and not principal_of(self.request).can_read_contents(environment.scope):
            environment = None
        if self.earlier and chosen == _AS_IT_WAS:
            environment = self.earlier.copied_environment(WORKERS)
        if environment:
            kind = self["kind"].value()
            in_view = "tool" if kind == WorkloadKind.WORKSPACE else "framework"
            asked = {"kind": kind, in_view: self[in_view].value(), "code": self["code"].value()}
            taken = inherited_values(environment, asked, WORKERS)
            hints |= {name: str(self.fields[name].prepare_value(value)) for name, value in taken.items()}
        chosen = self["preset"].value()
        if preset := self.presets.get(chosen) or self._nearest(Preset, chosen):
            hints |= {"gpus": str(preset.gpus)} | spelt(preset.cpu, preset.memory)
        return hints

    def _nearest(self, model: Any, name: str | None) -> Any:
        """What a name that several have leads to in the chosen project."""
        project_name = self["project"].value() or ""
        if not name or not f"{name}{project_name}".isprintable():
            return None
        project = Scope.objects.visible_to(principal_of(self.request)).projects().called(project_name).first()
        return project and model.objects.usable_in(project).called(name).first()


def _by_name(rows: Any) -> dict[str, Any]:
    """Rows of one name are told apart as OWNER.NAME."""
    found = list(rows.select_related("scope"))
    return dict(zip(distinct_names(found), found, strict=True))


def _label_for_other(value: str, offered: Collection[str]) -> str:
    """For what the form starts from, where that is not among its choices as it is written."""
    if ", " in value:  # several pools
        return value
    if not any(bare_name(name).lower() == bare_name(value).lower() for name in offered):
        return f"{value} (not available)"
    return value if "." in value else f"{value} (the project's nearest)"


def _label_for_ticked(value: str, offered: Collection[str]) -> str:
    has_namesakes = "." not in value and any(name.lower().endswith(f".{value.lower()}") for name in offered)
    return _label_for_other(value, offered) if has_namesakes else value


def _short_mounts(workload: Workload, written: list[str]) -> list[str]:
    """Without the path where that is the source's usual one, so that each ticks the source's own box."""
    mounts = []
    for mount, text in zip(workload.mounts, written, strict=True):
        source = mounted_source(workload.project, mount)
        mounts.append(text.removesuffix(f":{source.default_path}") if source else text)
    return mounts


def _credential_choices(credentials: list[Credential]) -> list[tuple[str, str]]:
    """All of one name are offered, each by a reference that fits no other."""
    own = [credential for credential in credentials if credential.is_personal]
    shared = [credential for credential in credentials if not credential.is_personal]
    own_names = {credential.name.lower() for credential in own}
    shared_names = {credential.name.lower() for credential in shared}
    choices = []
    for credential in own:
        has_rival = credential.name.lower() in shared_names
        choices.append((credential.reference if has_rival else credential.name, f"{credential.name} (yours)"))
    for credential, name in zip(shared, distinct_names(shared), strict=True):
        choices.append((credential.reference if name.lower() in own_names else name, f"{name} (shared)"))
    return sorted(choices, key=lambda choice: bare_name(choice[0]).lower())


def _titled(name: str, row: Environment | Pool) -> str:
    return f"{name}: {row.title}" if row.title else name


def _sized(name: str, preset: Preset) -> str:
    parts = [
        format_count(preset.gpus, "GPU"),
        *([f"{format_cpu(preset.cpu)} CPU"] if preset.cpu else []),
        *([format_memory(preset.memory)] if preset.memory else []),
    ]
    return f"{name}: {', '.join(parts)}"


def new_workload(request: HttpRequest) -> HttpResponse:
    form = WorkloadForm(request)

    def act(document: dict[str, Any]) -> HttpResponse:
        if "dry_run" in request.POST:
            return render(request, "workloads/new.html", _preview(form, document))
        return redirect(submit(principal_of(request), document, after=form.again).url)

    return handle_form(request, form, act, "workloads/new.html")


@require_POST
def preview(request: HttpRequest) -> HttpResponse:
    """What the form shows beside itself, while it is being filled in."""
    form, template = WorkloadForm(request), "workloads/preview.html"
    written = _written(form.document()) if form.is_valid() else {}
    shown = form.run_action(lambda document: render(request, template, _preview(form, document)), saves=False)
    return shown or render(request, template, {"form": form, **written})


def _preview(form: WorkloadForm, document: dict[str, Any]) -> dict[str, Any]:
    return {"form": form, "forecast": dry_run(principal_of(form.request), document), **_written(document)}


def _written(document: dict[str, Any]) -> dict[str, str]:
    return {"as_file": write_document(tidied(document)), "as_command": as_command(tidied(document))}


@require_POST
def upload_code(request: HttpRequest) -> HttpResponse:
    def store() -> HttpResponse:
        code = receive_code(principal_of(request), request.GET.get("project", ""), Upload(request))
        return JsonResponse({"id": code.key, "files": code.files})

    return for_a_script(request, store)


send_code = upload_code  # MOVED
