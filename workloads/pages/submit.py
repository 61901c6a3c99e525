"""The form for a new workload."""

import hashlib
import json
import secrets
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from quotas.models import Pool
from tenants.callers import principal_of
from tenants.models import Scope
from tenants.pages.forms import Choice, EntryForm, Lines, Pairs, Text, form_page
from tenants.roles import Permission
from turnwell.quantities import counted, format_cpu, format_memory
from workloads.models import Environment, Preset
from workloads.models.workloads import Kind, Priority
from workloads.services.dry_run import dry_run
from workloads.services.submission import submit

_AUTOMATIC = "automatic"


class WorkloadForm(EntryForm):
    aliases = {"resources": "preset"}
    OPTIONAL = "env", "working_dir", "workers", "priority", "preemptible", "time_limit", "max_restarts", "grace_period"

    kind = Text("Kind", widget=forms.RadioSelect(choices=Kind.choices), initial=Kind.TRAINING)
    project = Choice("Project")
    name = Text("Name", example="nccl-test")
    environment = Choice("Environment")
    image = Text("Or an image", example="nvcr.io/nvidia/nemo:25.02", code=True)
    command = Lines("Command", "Empty: the environment's, or the image's own. No shell runs it.", rows=1)
    args = Lines("Arguments", "Added after the command.", rows=1)
    preset = Choice("Preset", path="resources.preset")
    pool = Choice("Pool")
    gpus = Text("GPUs", path="resources.gpus", example="the preset's, or 0")
    cpu = Text("CPUs", path="resources.cpu", example=_AUTOMATIC)
    memory = Text("Memory", path="resources.memory", example=_AUTOMATIC)
    env = Pairs("Variables", "One to a line. The project's members can read them.", example="NCCL_DEBUG=INFO")
    working_dir = Text("Working folder", code=True)
    workers = Text("Workers", "1 is a standard workload. Several start together.", example="1")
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

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        principal = principal_of(request)
        principal.require_somewhere(Permission.SUBMIT)
        self.nonce = request.POST.get("nonce") or secrets.token_hex(16)
        projects = (
            Scope.objects.allowing(principal, Permission.SUBMIT).projects().filter(archived=False).order_by("name")
        )
        environments = Environment.objects.visible_to(principal).order_by("name")
        presets = Preset.objects.visible_to(principal).order_by("gpus", "name")
        pools = Pool.objects.visible_to(principal).order_by("pk")
        choices = {
            "project": [(project.name, project.name) for project in projects],
            "environment": [("", "None"), *((each.name, _titled(each)) for each in environments)],
            "preset": [("", "None"), *((preset.name, _sized(preset)) for preset in presets)],
            "pool": [("", "Any of the project's"), *((pool.name, _titled(pool)) for pool in pools)],
        }
        for name, offered in choices.items():
            self.fields[name].widget.choices = offered
        self.has_projects = bool(choices["project"])

    def options_are_used(self) -> bool:
        return any(
            self[name].errors or self[name].value() not in (None, "", self.fields[name].initial)
            for name in self.OPTIONAL
        )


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
            context = {"form": form, "forecast": dry_run(principal_of(request), document)}
            return render(request, "workloads/new.html", context)
        # A double click sends the same form twice. Going back and changing it makes a new request.
        key = hashlib.sha256(json.dumps([form.nonce, document]).encode()).hexdigest()
        return redirect(submit(principal_of(request), document, f"form:{key}").url)

    return form_page(request, form, act, "workloads/new.html")
