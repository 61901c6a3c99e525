"""The form for a new workload."""

import hashlib
import json
import secrets
import shlex
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from quotas.models import Pool
from tenants.callers import principal_of
from tenants.models import Scope
from tenants.pages.forms import Choice, EntryForm, Lines, Pairs, Several, Text, form_page
from tenants.roles import Permission
from turnwell.documents import write_document
from turnwell.quantities import counted, format_cpu, format_memory
from workloads.backends.plans import MPI, TORCH
from workloads.models import Credential, DataSource, Environment, Preset, Template, Workload
from workloads.models.workloads import JUPYTER, Kind, Priority
from workloads.pages.files import for_a_script
from workloads.services.code import receive_code
from workloads.services.dry_run import dry_run
from workloads.services.submission import submit
from workloads.streaming import Upload
from workloads.workload_files import as_command, as_text, document_of, spelt, tidied

_AUTOMATIC = "automatic"
_HINTED = "image", "working_dir", "port", "command", "env", "gpus", "cpu", "memory"


class Globs(Lines):
    """A list of globs, one to a line. Empty leaves the default, and `[]` is the empty list."""

    def prepare_value(self, value: Any) -> Any:
        return ("\n".join(value) or "[]") if isinstance(value, list) else value

    def place(self, document: dict[str, Any], path: str, value: Any) -> None:
        globs = [line for line in value.split("\n") if line.strip()]
        document[path] = [] if globs == ["[]"] else globs or None


class WorkloadForm(EntryForm):
    aliases = {"resources": "preset", "launcher": "launcher_command", "launcher.resources": "launcher_preset"}
    # The parts of the page that start closed.
    FOLDED = {
        "size": "pool cpu memory",
        "script": "script",
        "data": "code data_sources credentials outputs resume_from",
        "options": "env working_dir priority preemptible time_limit max_restarts grace_period "
        "no_output_timeout checkpoints",
    }

    again: Workload | None = None

    kind = Text("Kind", widget=forms.RadioSelect(choices=Kind.choices), initial=Kind.TRAINING)
    project = Choice("Project")
    name = Text("Name", example="nccl-test")
    environment = Choice("Environment")
    image = Text("Or an image", example="nvcr.io/nvidia/nemo:25.02", code=True)
    command = Lines("Command", "Empty: the environment's, or the image's own. No shell runs it.", rows=1)
    script = Lines(
        "Script", "In place of the command. A shell runs it, and stops at the first error.", rows=4, strip=False
    )
    args = Lines("Arguments", 'Added after the command. A script has them as "$@".', rows=1)
    preset = Choice("Preset", path="resources.preset")
    pool = Choice("Pool")
    gpus = Text("GPUs", path="resources.gpus", example="0")
    cpu = Text("CPUs", path="resources.cpu", example=_AUTOMATIC)
    memory = Text("Memory", path="resources.memory", example=_AUTOMATIC)
    env = Pairs("Variables", "One to a line. The project's members can read them.", example="NCCL_DEBUG=INFO")
    working_dir = Text("Working folder", code=True)
    framework = Choice("Runs as", "", [("", "Standard"), (TORCH, "Distributed: PyTorch"), (MPI, "Distributed: MPI")])
    workers = Text("Workers", "They start together, and fail together.", example="1")
    processes = Text("Processes on each", example="one for each GPU")
    launcher_command = Lines(
        "Its command", "It needs no hostfile.", path="launcher.command", rows=1, example="mpirun python train.py"
    )
    launcher_script = Lines("Or a script for it", path="launcher.script", rows=2, strip=False)
    launcher_args = Lines("Its arguments", path="launcher.args", rows=2)
    launcher_environment = Choice("Its environment", path="launcher.environment")
    launcher_image = Text("Or an image for it", path="launcher.image", example="the workers'", code=True)
    launcher_preset = Choice("Its preset", path="launcher.resources.preset")
    launcher_cpu = Text("Its CPUs", path="launcher.resources.cpu", example=_AUTOMATIC)
    launcher_memory = Text("Its memory", path="launcher.resources.memory", example=_AUTOMATIC)
    launcher_env = Pairs("Its variables", "On top of the workers'.", path="launcher.env", rows=1)
    tool = Choice("Tool", "", [(JUPYTER, "JupyterLab"), ("", "Its command's")], initial=JUPYTER)
    port = Text("Port", "Where its web tool listens.", example="JupyterLab's")
    idle_timeout = Text("Stop when idle for", example="the pool's time")
    data_sources = Several("Data sources", path="data", widget=forms.CheckboxSelectMultiple)
    credentials = Several("Credentials", "Given as variables.", widget=forms.CheckboxSelectMultiple)
    code = Text("Code", widget=forms.HiddenInput)
    outputs = Globs(
        "Outputs to keep",
        "Paths or globs in the working folder, one to a line. [] keeps nothing.",
        rows=2,
        example="with code, all that is new or changed",
    )
    resume_from = Text(
        "Start with the files of", "The id of an ended workload, for its checkpoints and outputs.", code=True
    )
    priority = Choice("Priority", "Counts inside the project only.", [("", "Normal, if allowed"), *Priority.choices])
    preemptible = Choice(
        "Preemptible",
        "Only preemptible work can borrow.",
        [("", "Yes for training, no for a workspace"), ("true", "Yes"), ("false", "No")],
    )
    time_limit = Text(
        "Time limit", "Running time, such as 4h. Short work may start sooner.", example="the project's default"
    )
    max_restarts = Text("Restarts", "After its own failures.", example="0")
    grace_period = Text("Grace period", "Time to save its state when it is stopped.", example="the pool's")
    no_output_timeout = Text("Restart when silent for", "If no worker has written anything.", example="never")
    checkpoints = Choice("Keep checkpoints in", "Whoever can open a data source can read what is kept there.")

    def __init__(self, request: HttpRequest) -> None:
        principal = principal_of(request)
        principal.require_somewhere(Permission.SUBMIT)
        self.templates = Template.objects.visible_to(principal).order_by("name")
        self.origin, document = self._start(request)
        super().__init__(request, self._shown(document))
        latest = (
            Workload.objects.filter(requester=principal.account).order_by("-pk").values_list("project__name", flat=True)
        )
        self.initial.setdefault("project", latest.first())
        self.nonce = request.POST.get("nonce") or secrets.token_hex(16)
        projects = (
            Scope.objects.allowing(principal, Permission.SUBMIT).projects().filter(archived=False).order_by("name")
        )
        environments = Environment.objects.visible_to(principal).order_by("name")
        presets = Preset.objects.visible_to(principal).order_by("gpus", "name")
        self.environments = {each.name: each for each in environments}
        self.presets = {each.name: each for each in presets}
        pools = Pool.objects.visible_to(principal).order_by("pk")
        sources = DataSource.objects.visible_to(principal).filter(home_of=None).order_by("name")
        secret = Credential.objects.visible_to(principal).filter(kind__in=[Credential.Kind.ENV, Credential.Kind.S3])
        stores = [each for each in sources if each.is_writable]
        choices = {
            "data_sources": [(each.name, f"{each.name}: {each.default_path or each.bucket_url}") for each in sources],
            "checkpoints": [("", "The portal's storage"), *((each.name, each.name) for each in stores)],
            "credentials": [(name, name) for name in sorted(set(secret.values_list("name", flat=True)))],
            "project": list(projects.values_list("name", "name")),
            "environment": [("", "None"), *((each.name, _titled(each)) for each in environments)],
            "preset": [("", "None"), *((preset.name, _sized(preset)) for preset in presets)],
            "pool": [("", "Any of the project's"), *((pool.name, _titled(pool)) for pool in pools)],
        }
        choices["launcher_environment"] = [("", "The workers'"), *choices["environment"][1:]]
        choices["launcher_preset"] = [("", "None"), *((each.name, _sized(each)) for each in presets if not each.gpus)]
        for name, offered in choices.items():
            # What it starts from may have more than is offered: a path of its own for a mount, or several pools.
            value = self[name].value() or []
            extra = [each for each in (value if isinstance(value, list) else [value]) if each not in dict(offered)]
            offered += [(each, each) for each in extra if name in ("data_sources", "credentials", "pool")]
            self.fields[name].widget.choices = offered
        self.may_carry_on = bool(self.again and self.again.is_final)
        self.carries_on = self.may_carry_on and "resume" in request.POST
        self.has_projects = bool(choices["project"])

    def _start(self, request: HttpRequest) -> tuple[str, dict[str, Any]]:
        """What the form is filled in from, in words and as a workload file."""
        if key := request.GET.get("from"):
            workload = Workload.objects.visible_to(principal_of(request)).fetch(key)
            self.again = workload
            document = document_of(workload)
            sources = DataSource.objects.filter(name__in=[mount["source"] for mount in workload.data])
            usual = {f"{each.name}:{each.default_path}": each.name for each in sources}
            document["data"] = [usual.get(text, text) for text in map(as_text, workload.data)]
            return f"workload {workload.name}", document
        if name := request.GET.get("template"):
            template = self.templates.fetch(name)
            document = {"project": template.scope.name_if("project"), **template.workload}
            return f"template {template.name}", document | {"data": list(map(as_text, document.get("data", [])))}
        return "", {}

    def _shown(self, document: dict[str, Any]) -> dict[str, Any]:
        shown: dict[str, Any] = {"tool": ""} if document.get("kind") == Kind.WORKSPACE else {}
        for name, field in self.base_fields.items():
            value: Any = document
            for part in (getattr(field, "path", "") or name).split("."):
                value = (value or {}).get(part)
            if name.endswith(("command", "args")) and value:
                value = shlex.join(value)
            elif name == "pool" and value:
                value = ", ".join(value)
            if value not in (None, [], {}) or (name, value) == ("outputs", []):
                shown[name] = str(value).lower() if isinstance(value, bool) else value
        return shown

    def document(self) -> dict[str, Any]:
        """Without the parts that the page has hidden."""
        document = super().document()
        is_workspace = document["kind"] == Kind.WORKSPACE
        hidden = (
            ["framework", "workers", "processes", "checkpoints", "no_output_timeout"]
            if is_workspace
            else ["tool", "port", "idle_timeout"]
        )
        hidden += ["launcher"] if is_workspace or document["framework"] != MPI else []
        hidden += [] if document["framework"] else ["processes"]
        if self.again and self.carries_on:
            document["resume_from"] = self.again.key
        document["pool"] = document["pool"] and document["pool"].split(", ")
        return {field: None if field in hidden else value for field, value in document.items()}

    def in_use(self) -> dict[str, bool]:
        """Whether something is set or wrong, for each folded part."""
        return {
            part: any(self[name].errors or self[name].value() for name in names.split())
            for part, names in self.FOLDED.items()
        }

    def hints(self) -> dict[str, str]:
        """What the chosen environment and preset give to the fields that are left empty."""
        hints = {name: self.fields[name].widget.attrs.get("placeholder", "") for name in _HINTED}
        if environment := self.environments.get(self["environment"].value()):
            given = {name: getattr(environment, name) for name in ("image", "working_dir", "port")}
            given |= {
                "command": shlex.join(environment.command),
                "env": self.fields["env"].prepare_value(environment.env),
            }
            hints |= {name: str(value) for name, value in given.items() if value}
        if preset := self.presets.get(self["preset"].value()):
            hints |= {"gpus": str(preset.gpus)} | spelt(preset.cpu, preset.memory)
        return hints


def _titled(row: Environment | Pool) -> str:
    return f"{row.name}: {row.title}" if row.title else row.name


def _sized(preset: Preset) -> str:
    parts = [
        counted(preset.gpus, "GPU"),
        *([f"{format_cpu(preset.cpu)} CPU"] if preset.cpu else []),
        *([format_memory(preset.memory)] if preset.memory else []),
    ]
    return f"{preset.name}: {', '.join(parts)}"


def new_workload(request: HttpRequest) -> HttpResponse:
    form = WorkloadForm(request)

    def act(document: dict[str, Any]) -> HttpResponse:
        if "dry_run" in request.POST:
            return render(request, "workloads/new.html", _preview(form, document))
        # A double click sends the same form twice. Going back and changing it makes a new request.
        key = hashlib.sha256(json.dumps([form.nonce, document]).encode()).hexdigest()
        return redirect(submit(principal_of(request), document, f"form:{key}", after=form.again).url)

    return form_page(request, form, act, "workloads/new.html")


@require_POST
def preview(request: HttpRequest) -> HttpResponse:
    """What the form shows beside itself, while it is being filled in."""
    form, template = WorkloadForm(request), "workloads/preview.html"
    written = _written(form.document()) if form.is_valid() else {}
    shown = form.attempt(lambda document: render(request, template, _preview(form, document)), saves=False)
    return shown or render(request, template, {"form": form, **written})


def _preview(form: WorkloadForm, document: dict[str, Any]) -> dict[str, Any]:
    return {"form": form, "forecast": dry_run(principal_of(form.request), document), **_written(document)}


def _written(document: dict[str, Any]) -> dict[str, str]:
    return {"as_file": write_document(tidied(document)), "as_command": as_command(tidied(document))}


@require_POST
def send_code(request: HttpRequest) -> HttpResponse:
    def store() -> HttpResponse:
        code = receive_code(principal_of(request), request.GET.get("project", ""), Upload(request))
        return JsonResponse({"id": code.key, "files": code.files})

    return for_a_script(request, store)
