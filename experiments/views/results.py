"""What a workload has reported: its curves, its checkpoints and its artifacts."""

import posixpath

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.downloads import download_response
from core.http.form_fields import TextField
from experiments.metrics.artifact_paths import artifact_path
from experiments.metrics.curves import curve_of
from experiments.models import Label, Series, Trial
from experiments.registry.downloads import checkpoint_response, require_files
from experiments.registry.services import register_checkpoint
from experiments.services.checkpoints import delete_checkpoint
from experiments.specs.experiments import CurveQuery, Registration
from experiments.views.charts import COLOURS, Line, chart_of
from tenants.auth.callers import principal_of
from tenants.auth.roles import Permission
from tenants.views.forms import SpecForm, handle_form
from workloads.models import Checkpoint, Run, Workload
from workloads.services.control import may_control
from workloads.storage.downloads import checkpoint_members
from workloads.storage.stores import RunFiles

MAX_CHARTS, MAX_CHARTS_IN_BRIEF = 12, 4
MAX_ROWS = 200


class RegistrationForm(SpecForm):
    model = TextField("Model", "A new name makes a new model in this project.", required=True)
    alias = TextField("Alias", "It moves here from any other version.", example="production")
    description = TextField("Description")


def results_page(request: HttpRequest, key: str) -> HttpResponse:
    """With `brief`, it is the part that a workload's own page shows."""
    workload, is_brief = Workload.objects.visible_to(principal_of(request)).fetch(key), "brief" in request.GET
    asked = CurveQuery.parse({name: request.GET.get(name) or None for name in CurveQuery.model_fields})
    trial = Trial.objects.select_related("experiment", "parent__workload").filter(workload=workload).first()
    every = Series.objects.filter(run__workload=workload).select_related("run")
    first = trial.experiment.metric if trial else ""
    names = sorted(set(every.values_list("key", flat=True)), key=lambda name: (name != first, name))
    chosen = [name for name in names if asked.metric.lower() in name.lower()]
    chosen = [asked.metric] if asked.metric in names else chosen[: MAX_CHARTS_IN_BRIEF if is_brief else MAX_CHARTS]
    charts = []
    for name in chosen:
        series = list(every.filter(key=name).order_by("pk")[:COLOURS])
        curves = [
            (Line(each.run.name), curve_of(each, asked.start, asked.end)) for each in series if not each.is_expired
        ]
        charts.append((chart_of(name, curves, is_log=request.GET.get("scale") == "log"), series[0]))
    checkpoints = Checkpoint.objects.kept().filter(run__workload=workload).prefetch_related("versions__model__project")
    context = {
        "workload": workload,
        "trial": trial,
        "is_brief": is_brief,
        "charts": [(chart, series) for chart, series in charts if chart or series.is_expired],
        "names": names[:1000],
        "checkpoints": checkpoints.order_by("-pk")[: 5 if is_brief else MAX_ROWS],
        "parameters": Label.objects.filter(run__key=workload.key, kind=Label.Kind.PARAM).order_by("pk")[:MAX_ROWS],
        "runs": workload.runs.prefetch_related("logged_models").order_by("pk")[:MAX_ROWS],
    }
    return render(request, "experiments/results_part.html" if is_brief else "experiments/results.html", context)


def artifacts(request: HttpRequest, key: str) -> HttpResponse | StreamingHttpResponse:
    principal = principal_of(request)
    run, path = Run.objects.visible_to(principal).fetch(key), artifact_path(request.GET.get("path", ""))
    if "download" in request.GET:
        require_files(principal, run)
        return download_response(request, path, *RunFiles(run).read(path))
    context = {
        "run": run,
        "path": path,
        "above": posixpath.dirname(path),
        "files": RunFiles(run).children(path)[:2000],
        "may_open": principal.can(Permission.SUBMIT, run.workload.project),
    }
    return render(request, "experiments/artifacts.html", context)


def checkpoint_page(request: HttpRequest, key: str) -> HttpResponse:
    principal, checkpoint = principal_of(request), _checkpoint(request, key)
    workload, members = checkpoint.run.workload, checkpoint_members(checkpoint)
    return handle_form(
        request,
        RegistrationForm(request),
        lambda document: redirect(register_checkpoint(principal, checkpoint, Registration.parse(document)).model.url),
        "experiments/checkpoint.html",
        checkpoint=checkpoint,
        workload=workload,
        files=members[:MAX_ROWS],
        folders=sorted({"/".join(member.stored.split("/")[:2]) for member in members if member.stored})[:4],
        more_files=len(members[MAX_ROWS:]),
        may_open=principal.can(Permission.SUBMIT, workload.project),
        may_delete=may_control(principal, workload) and workload.is_final and not checkpoint.versions.exists(),
    )


def download_checkpoint(request: HttpRequest, key: str) -> StreamingHttpResponse:
    return checkpoint_response(request, principal_of(request), _checkpoint(request, key))


@require_POST
def remove_checkpoint(request: HttpRequest, key: str) -> HttpResponse:
    checkpoint = _checkpoint(request, key)
    delete_checkpoint(principal_of(request), checkpoint)
    messages.success(request, f"Checkpoint {checkpoint.name} is deleted.")
    return redirect(checkpoint.run.workload.url)


def _checkpoint(request: HttpRequest, key: str) -> Checkpoint:
    return Checkpoint.objects.visible_to(principal_of(request)).fetch(key)
