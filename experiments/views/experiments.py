"""The list of experiments, and an experiment's page."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from operator import attrgetter
from typing import Any

from django.contrib import messages
from django.core.paginator import Paginator
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from core.charts import COLOURS
from core.http.pagination import NAME_SORT, PAGE_SIZE, sorted_page
from experiments.metrics.curves import build_curves
from experiments.metrics.names import rank_metrics
from experiments.models import Experiment, Series, Trial
from experiments.selectors.filters import EXPERIMENT_FILTERS
from experiments.services import control
from experiments.tensorboard.selection import offers_tensorboard
from experiments.views.charts import Chart, Line, build_chart, build_parallel_plot
from tenants.auth.callers import principal_of
from tenants.auth.contents import why_hidden
from tenants.auth.principal import Principal
from tenants.auth.roles import Permission
from tenants.services.bulk_actions import MAX_BULK_ROWS, BulkAction
from tenants.specs.accounts import Decision
from tenants.views.bulk import handle_bulk_action
from tenants.views.list_filters import describe_unseen_scope, filter_rows, project_names
from tenants.views.refusals import collecting_refusals
from turnwell.documents import write_document
from turnwell.experiments.entrypoints import format_value
from turnwell.experiments.space import Parameter
from turnwell.wording import ERASED_WITH_WORK
from workloads.lifecycle.stopping import acts_for
from workloads.models import Workload
from workloads.selectors.chains import chain_of
from workloads.selectors.deletion import describe_deletion
from workloads.selectors.reviews import review_of
from workloads.specs.states import STATE_CHOICES, UNFINISHED, State
from workloads.views.deleted import explains_deletion
from workloads.views.workloads import stop_comment

MAX_CURVES = 24
MAX_PARALLEL_LINES = 300
MAX_COLUMNS = 8  # of hyperparameters
MAX_METRICS = 12
MAX_CHECKPOINTS = 10
_BULK_ACTIONS = {
    "cancel": BulkAction(
        control.cancel_experiment,
        partial(control.make_check, "cancel"),
        "cancelled",
        "Their trials are stopped, and no more start.",
        takes_comment=True,
    ),
    "pause": BulkAction(
        control.pause_experiment,
        partial(control.make_check, "pause"),
        "paused",
        "Their trials are stopped, and go on from their checkpoints later.",
        takes_comment=True,
    ),
    "resume": BulkAction(
        control.resume_experiment,
        partial(control.make_check, "resume"),
        "resumed",
        "Their trials go back into the queue.",
    ),
    "delete": BulkAction(
        control.delete_experiment,
        partial(control.make_check, "delete"),
        "deleted",
        f"Their trials' {ERASED_WITH_WORK} go for good. Registered model versions stay.",
    ),
}


def fetch_experiment(request: HttpRequest, key: str) -> Experiment:
    return Experiment.objects.visible_to(principal_of(request)).with_related().fetch(key)


def experiment_list(request: HttpRequest) -> HttpResponse:
    principal = principal_of(request)
    visible = Experiment.objects.visible_to(principal).with_related()
    filtered = filter_rows(request, principal, visible, EXPERIMENT_FILTERS, request.GET)
    page = sorted_page(request, filtered.rows, NAME_SORT | {"state": ["state"], "project": ["project__name"]})
    context = {
        **page,
        "query": filtered.query,
        "errors": filtered.errors,
        "time_zone": filtered.time_zone,
        "unseen": "" if page["rows"] or filtered.errors else describe_unseen_scope(principal, filtered.query),
        "states": [(UNFINISHED, "Not ended"), *STATE_CHOICES],
        "requesters": [(principal.name, "Mine")],
        "projects": project_names(principal),
        "bulk_actions": _BULK_ACTIONS if principal.can_somewhere(Permission.SUBMIT) else (),
        "bulk_limit": MAX_BULK_ROWS,
    }
    return render(request, "experiments/list.html", context, status=filtered.status)


@require_POST
def bulk_action(request: HttpRequest) -> HttpResponse:
    rows = Experiment.objects.visible_to(principal_of(request)).with_related()
    return handle_bulk_action(request, rows, EXPERIMENT_FILTERS, _BULK_ACTIONS, "experiment")


@explains_deletion(Experiment, "experiment")
def experiment_detail(request: HttpRequest, key: str, status: int = 200) -> HttpResponse:
    principal = principal_of(request)
    experiment = fetch_experiment(request, key)
    first = experiment.first_workload()
    best = experiment.best
    searched = experiment.config.space.searched
    trials = experiment.trials.select_related("workload", "parent")
    ranked = list(trials.exclude(metric=None).order_by(experiment.best_first(), "number")[:MAX_PARALLEL_LINES])
    others = trials.filter(points_read__gt=0).order_by("outcome", "-number")[:MAX_CURVES]
    # The best trials get the colours. Live and recent trials come next, and other ranked ones fill the rest.
    drawn = list(dict.fromkeys([*ranked[:COLOURS], *others, *ranked]))[:MAX_CURVES] or list(trials[:MAX_CURVES])
    names = _metric_names(drawn, experiment)
    shows_contents = principal.can_read_contents(experiment.project)
    metric = request.GET.get("metric") or next(iter(names), experiment.metric)
    context = {
        "experiment": experiment,
        "first": first,
        "is_of_other": not acts_for(principal, experiment.requester),
        "actions": control.actions_for(principal, experiment, first),
        "deletion": _describe_deletion(experiment) if experiment.is_final else "",
        "offers_tensorboard": offers_tensorboard(principal, experiment.project, experiment.trials.values("workload")),
        "may_fork": principal.can(Permission.SUBMIT, experiment.project) and experiment.project.is_open,
        "metrics": names[:MAX_METRICS],
        "metric_count": len(names),
        "metric": metric,
        "chart": _trials_chart(request, metric, drawn),
        "expired": _count_expired(drawn),
        "parallels": build_parallel_plot(searched, ranked, experiment.metric),
        "best_values": best and [(parameter.name, _format_parameter(parameter, best)) for parameter in searched],
        "checkpoints": experiment.checkpoints().prefetch_related("versions__model__project")[:MAX_CHECKPOINTS],
        "checkpoint_count": experiment.checkpoints().count(),
        "best_checkpoint": best and experiment.checkpoints().filter(run__workload=best.workload).first(),
        "live_path": f"{experiment.url}?{request.GET.urlencode()}",
        "settings": write_document(experiment.document) if shows_contents else "",
        "why_hidden": "" if shows_contents else why_hidden(experiment.project),
        "review": review_of(first) if experiment.state == State.AWAITING_APPROVAL else None,
        "is_waiting": experiment.state == State.AWAITING_APPROVAL,
        **_trial_table(request, experiment, searched[:MAX_COLUMNS]),
        "chain": chain_of(principal, experiment),
    }
    return render(request, "experiments/detail.html", context, status=status)


@require_POST
def experiment_action(request: HttpRequest, key: str, action: str) -> HttpResponse:
    experiment = fetch_experiment(request, key)
    with collecting_refusals(request) as refusals:
        comment = stop_comment(request)
        services: dict[str, Callable[[Principal, Experiment], None]] = {
            "pause": partial(control.pause_experiment, comment=comment),
            "resume": control.resume_experiment,
            "cancel": partial(control.cancel_experiment, comment=comment),
            "delete": control.delete_experiment,
            "revoke": partial(control.revoke_experiment, decision=Decision(comment=comment)),
        }
        services[action](principal_of(request), experiment)
    if refusals:
        return experiment_detail(request, key, refusals[0].status)
    if action == "delete":
        messages.success(request, f"Experiment {experiment.name} is deleted.")
        return redirect("experiments")
    return redirect(experiment.url)


def _describe_deletion(experiment: Experiment) -> str:
    workloads = Workload.objects.filter(as_trial__experiment=experiment)
    return describe_deletion("this experiment with all its trials", workloads)


def _series_of(trials: Sequence[Trial]) -> QuerySet[Series]:
    return Series.objects.filter(run__key__in=[trial.workload.key for trial in trials])


def _count_expired(trials: Sequence[Trial]) -> int:
    return _series_of(trials).filter(is_expired=True).values("run").distinct().count()


def _metric_names(trials: Sequence[Trial], experiment: Experiment) -> list[str]:
    names = (
        _series_of(trials).exclude(key=experiment.config.method.time_metric).values_list("key", flat=True).distinct()
    )
    return rank_metrics(names, first=experiment.metric)


def _trials_chart(request: HttpRequest, metric: str, trials: Sequence[Trial]) -> Chart | None:
    kept = _series_of(trials).filter(key=metric, is_expired=False).select_related("run")
    series = {row.run.key: row for row in kept}
    drawn = [trial for trial in trials if trial.workload.key in series]
    lines = [Line(f"Trial {trial.number}", trial.workload.url) for trial in drawn]
    curves = build_curves([series[trial.workload.key] for trial in drawn], buckets=120)
    return build_chart(metric, list(zip(lines, curves, strict=True)), is_log=request.GET.get("scale") == "log")


def _trial_table(request: HttpRequest, experiment: Experiment, columns: Sequence[Parameter]) -> dict[str, object]:
    """Sorts in Python, since hyperparameters are stored as text. Trials without a value come last either way."""
    sort_keys: dict[str, Callable[[Trial], Any]] = {
        name: attrgetter(name) for name in ("number", "outcome", "metric", "progress")
    }
    sort_keys |= {f"value-{index}": partial(_sort_value, parameter) for index, parameter in enumerate(columns)}
    sort = request.GET.get("sort", "")
    if sort.removeprefix("-") not in sort_keys:
        sort = "metric" if experiment.smaller_is_better else "-metric"
    sort_key = sort_keys[sort.removeprefix("-")]

    trials = experiment.trials.order_by("number").only(
        "experiment", "number", "outcome", "metric", "progress", "values"
    )
    with_value = [trial for trial in trials if sort_key(trial) is not None]
    with_value.sort(key=sort_key, reverse=sort.startswith("-"))
    without_value = [trial for trial in trials if sort_key(trial) is None]
    page = Paginator(with_value + without_value, PAGE_SIZE).get_page(request.GET.get("page"))
    whole_trials = experiment.trials.select_related("workload", "parent").in_bulk([trial.pk for trial in page])

    labels = ["Trial", "State", experiment.metric, "Progress", *(parameter.name for parameter in columns)]
    headings = []
    for name, label in zip(sort_keys, labels, strict=True):
        next_sort = f"-{name}" if sort == name else name
        direction = {name: "ascending", f"-{name}": "descending"}.get(sort)
        headings.append((label, next_sort, direction))
    rows = []
    for trial in page:
        rows.append((whole_trials[trial.pk], [_format_parameter(parameter, trial) for parameter in columns]))
    return {"page": page, "headings": headings, "rows": rows}


def _sort_value(parameter: Parameter, trial: Trial) -> tuple[float, str]:
    value = parameter.value_in(trial.hyperparameters)
    return (value, "") if isinstance(value, int | float) else (math.inf, format_value(value))


def _format_parameter(parameter: Parameter, trial: Trial) -> str:
    return _format_value(parameter.value_in(trial.hyperparameters))


def _format_value(value: object) -> str:
    return f"{value:.4g}" if isinstance(value, float) else format_value(value)[:200]
