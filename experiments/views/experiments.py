"""The list of experiments, an experiment's page, and the comparison of its trials."""

import math
from collections.abc import Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.http.pagination import NAME_SORT, PAGE_SIZE, sorted_page
from experiments.metrics.curves import curve_of
from experiments.models import Experiment, Series, Trial
from experiments.services import control
from experiments.specs.experiments import ExperimentFilter
from experiments.views.charts import COLOURS, Chart, Line, chart_of, parallels_of
from tenants.auth.callers import principal_of
from tenants.auth.contents import why_hidden
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.specs.accounts import Decision
from tenants.views.bulk import BulkAction, handle_bulk_action
from tenants.views.refusals import collecting_refusals
from turnwell.documents import write_document
from turnwell.experiments.entrypoints import as_word
from turnwell.experiments.space import Parameter, flattened
from turnwell.wording import ERASED_WITH_WORK
from workloads.models import Workload
from workloads.selectors.deletion import describe_deletion
from workloads.selectors.reviews import review_of
from workloads.specs.states import STATE_CHOICES, State

MAX_CURVES = 24
MAX_PARALLELS = 300
MAX_COLUMNS = 8  # of hyperparameters
MAX_METRICS = 12
MAX_CHECKPOINTS = 10
_BULK = {
    "cancel": BulkAction(control.cancel, "cancelled", "Their trials are stopped, and no more start."),
    "pause": BulkAction(control.pause, "paused", "Their trials are stopped, and go on from their checkpoints later."),
    "resume": BulkAction(control.resume, "resumed", "Their trials go back into the queue."),
    "delete": BulkAction(
        control.delete, "deleted", f"Their trials' {ERASED_WITH_WORK} go for good. Registered model versions stay."
    ),
}


def experiment_for(request: HttpRequest, key: str) -> Experiment:
    return Experiment.objects.visible_to(principal_of(request)).with_related().fetch(key)


def experiment_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    query = {name: value for name, value in request.GET.items() if value and name in ExperimentFilter.model_fields}
    rows = (
        Experiment.objects.visible_to(principal).with_related().matching(**ExperimentFilter.parse(query).model_dump())
    )
    context = {
        **sorted_page(request, rows, NAME_SORT | {"state": ["state"], "project": ["project__name"]}),
        "query": query,
        "states": STATE_CHOICES,
        "projects": Scope.objects.visible_to(principal).projects().order_by("name").values_list("name", flat=True),
        "bulk_actions": _BULK if principal.can_somewhere(Permission.SUBMIT) else (),
    }
    return render(request, "experiments/list.html", context)


@require_POST
def act_on_many(request: HttpRequest) -> HttpResponse:
    return handle_bulk_action(
        request, Experiment.objects.visible_to(principal_of(request)).with_related(), _BULK, "experiment"
    )


def experiment_page(request: HttpRequest, key: str, status: int = 200) -> HttpResponse:
    principal, experiment = principal_of(request), experiment_for(request, key)
    first, searched = experiment.first_workload(), experiment.config.space.searched
    trials = experiment.trials.select_related("workload", "parent")
    ranked = list(trials.exclude(metric=None).order_by(experiment.best_first(), "number")[:MAX_PARALLELS])
    others = trials.filter(heard__gt=0).order_by("outcome", "-number")[:MAX_CURVES]
    drawn = list(dict.fromkeys([*ranked[:COLOURS], *others, *ranked]))[:MAX_CURVES] or list(trials[:MAX_CURVES])
    names = _metrics_of(drawn, experiment)
    shows_contents = principal.can_read_contents(experiment.project)
    metric = request.GET.get("metric") or next(iter(names), experiment.metric)
    context = {
        "experiment": experiment,
        "first": first,
        "actions": control.actions_for(principal, experiment, first),
        "deletion": _deletion(experiment) if experiment.is_final else "",
        "may_fork": principal.can(Permission.SUBMIT, experiment.project),
        "metrics": names,
        "metric": metric,
        "chart": _chart(request, metric, drawn, 120),
        "expired": _count_expired(drawn),
        "parallels": parallels_of(searched, ranked, experiment.metric),
        "best_values": experiment.best and [(each.name, _cell(each, experiment.best)) for each in searched],
        "checkpoints": experiment.checkpoints().prefetch_related("versions__model__project")[:MAX_CHECKPOINTS],
        "checkpoint_count": experiment.checkpoints().count(),
        "best_checkpoint": experiment.best
        and experiment.checkpoints().filter(run__workload=experiment.best.workload).first(),
        "live_path": f"{experiment.url}?{request.GET.urlencode()}",
        "settings": write_document(experiment.document) if shows_contents else "",
        "why_hidden": "" if shows_contents else why_hidden(experiment.project),
        "review": review_of(first) if experiment.state == State.AWAITING_APPROVAL else None,
        "is_waiting": experiment.state == State.AWAITING_APPROVAL,
        **_table(request, experiment, searched[:MAX_COLUMNS]),
    }
    return render(request, "experiments/detail.html", context, status=status)


def compare(request: HttpRequest, key: str) -> HttpResponse:
    experiment = experiment_for(request, key)
    numbers = [int(each) for each in request.GET.getlist("trial") if each.isdecimal() and len(each) < 9]
    rows = experiment.trials.select_related("workload").order_by(experiment.best_first(), "number")
    trials = list((rows.filter(number__in=numbers[:1000]) if numbers else rows)[:COLOURS])
    values = [flattened(trial.hyperparameters) for trial in trials]
    table = [(name, [_shown(each.get(name)) for each in values]) for name in values[0]] if values else []
    context = {
        "experiment": experiment,
        "trials": trials,
        "is_cut": len(set(numbers)) > COLOURS,
        "differing": [(name, cells) for name, cells in table if len(set(cells)) > 1],
        "shared": [(name, cells[0]) for name, cells in table if len(set(cells)) == 1],
        "charts": [_chart(request, name, trials, 150) for name in _metrics_of(trials, experiment)],
        "expired": _count_expired(trials),
    }
    return render(request, "experiments/compare.html", context)


@require_POST
def act(request: HttpRequest, key: str, action: str) -> HttpResponse:
    experiment = experiment_for(request, key)
    with collecting_refusals(request) as refusals:
        services: dict[str, Any] = {
            "pause": control.pause,
            "resume": control.resume,
            "cancel": control.cancel,
            "delete": control.delete,
            "revoke": partial(control.revoke, decision=Decision()),
        }
        services[action](principal_of(request), experiment)
    if refusals:
        return experiment_page(request, key, refusals[0].status)
    if action == "delete":
        messages.success(request, f"Experiment {experiment.name} is deleted.")
    return redirect("/experiments/" if action == "delete" else experiment.url)


def _deletion(experiment: Experiment) -> str:
    workloads = Workload.objects.filter(as_trial__experiment=experiment)
    return describe_deletion("this experiment with all its trials", workloads)


def _series_of(trials: Sequence[Trial]) -> Any:
    return Series.objects.filter(run__key__in=[trial.workload.key for trial in trials])


def _count_expired(trials: Sequence[Trial]) -> int:
    return _series_of(trials).filter(is_expired=True).values("run").distinct().count()


def _metrics_of(trials: Sequence[Trial], experiment: Experiment) -> list[str]:
    names = (
        _series_of(trials).exclude(key=experiment.config.method.time_metric).values_list("key", flat=True).distinct()
    )
    return sorted(names, key=lambda name: (name != experiment.metric, name))[:MAX_METRICS]


def _chart(request: HttpRequest, metric: str, trials: Sequence[Trial], stretches: int) -> Chart | None:
    kept = _series_of(trials).filter(key=metric, is_expired=False).select_related("run")
    series = {each.run.key: each for each in kept}
    curves = [
        (Line(f"Trial {trial.number}", trial.workload.url), curve_of(series[trial.workload.key], stretches=stretches))
        for trial in trials
        if trial.workload.key in series
    ]
    return chart_of(metric, curves, is_log=request.GET.get("scale") == "log")


def _table(request: HttpRequest, experiment: Experiment, columns: Sequence[Parameter]) -> dict[str, Any]:
    """What has no value comes last, whichever way it is sorted."""
    keys: dict[str, Any] = {name: attrgetter(name) for name in ("number", "outcome", "metric", "progress")}
    keys |= {f"value-{index}": partial(_sortable, each) for index, each in enumerate(columns)}
    asked = request.GET.get("sort", "")
    sort = asked if asked.removeprefix("-") in keys else "metric" if experiment.smaller_is_better else "-metric"
    key = keys[sort.removeprefix("-")]
    trials = experiment.trials.order_by("number").only(
        "experiment", "number", "outcome", "metric", "progress", "values"
    )
    known = sorted((trial for trial in trials if key(trial) is not None), key=key, reverse=sort.startswith("-"))
    page = Paginator(known + [trial for trial in trials if key(trial) is None], PAGE_SIZE).get_page(
        request.GET.get("page")
    )
    full = experiment.trials.select_related("workload", "parent").in_bulk([trial.pk for trial in page])
    labels = ["Trial", "State", experiment.metric, "Progress", *(each.name for each in columns)]
    return {
        "page": page,
        "headings": [
            (label, f"-{name}" if sort == name else name, {name: "ascending", f"-{name}": "descending"}.get(sort))
            for name, label in zip(keys, labels, strict=True)
        ],
        "rows": [(full[trial.pk], [_cell(each, trial) for each in columns]) for trial in page],
    }


def _sortable(parameter: Parameter, trial: Trial) -> tuple[float, str]:
    value = parameter.value_in(trial.hyperparameters)
    return (value, "") if isinstance(value, int | float) else (math.inf, as_word(value))


def _cell(parameter: Parameter, trial: Trial) -> str:
    return _shown(parameter.value_in(trial.hyperparameters))


def _shown(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else as_word(value)[:200]
