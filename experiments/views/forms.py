"""A new experiment: from fields, from a file's text, or as a fork."""

import hashlib
import json
import secrets
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from core.http.form_fields import MultilineField, SelectField, TextField, YamlField
from experiments.models import Experiment
from experiments.services import creation
from experiments.specs.experiments import ExperimentSpec, ForkSpec
from experiments.views.experiments import experiment_for
from quotas.models import Pool
from tenants.auth.callers import principal_of
from tenants.auth.contents import require_contents
from tenants.auth.roles import Permission
from tenants.models import Scope
from tenants.models.owned import distinct_names
from tenants.views.forms import SpecForm, handle_form
from turnwell.documents import write_document
from turnwell.errors import FieldErrors, Invalid
from turnwell.experiments.config import changed
from workloads.models import Environment

_SEARCHERS = [
    ("adaptive_asha", "Adaptive ASHA: stops weak trials early"),
    ("bayesian", "Bayesian: learns from earlier trials"),
    ("random", "Random"),
    ("grid", "Grid"),
    ("pbt", "Population-based training"),
    ("single", "A single trial"),
]
_RANGES = "lr: {type: log, base: 10, minval: -5, maxval: -1}\nbatch: {type: categorical, vals: [32, 64]}"
_POPULATION = {
    "replace_function": {"truncate_fraction": 0.25},
    "explore_function": {"resample_probability": 0.2, "perturb_factor": 0.2},
}
_ONLY_FOR = {
    "max_trials": ("adaptive_asha", "bayesian", "random"),
    "max_time": ("adaptive_asha",),
    "population_size": ("pbt",),
    "num_rounds": ("pbt",),
    "length_per_round": ("pbt",),
}


class _Form(SpecForm):
    project = SelectField("Project")
    code = TextField("Code", widget=forms.HiddenInput)

    def __init__(self, request: HttpRequest, initial: dict[str, Any] | None = None) -> None:
        principal = principal_of(request)
        principal.require_somewhere(Permission.SUBMIT)
        super().__init__(request, initial)
        self.nonce = request.POST.get("nonce") or secrets.token_hex(16)
        projects = Scope.objects.allowing(principal, Permission.SUBMIT).projects().filter(archived=False)
        self.fields["project"].widget.choices = list(projects.order_by("name").values_list("name", "name"))


class FileForm(_Form):
    config = MultilineField("The experiment's file", "In Determined's format.", rows=22, strip=False, required=True)


class FieldsForm(_Form):
    name = TextField("Name", example="learning-rate")
    entrypoint = MultilineField(
        "Command",
        "A shell runs it. A trial's values are in TURNWELL_HPARAMS, and replace {{name}} here.",
        rows=1,
        example="python train.py --lr {{lr}}",
    )
    environment = SelectField("Environment", path="turnwell.environment")
    image = TextField("Or an image", path="environment.image", code=True)
    pool = SelectField("Pool", path="resources.resource_pool")
    slots = TextField("GPUs for each trial", path="resources.slots_per_trial", example="1")
    hyperparameters = YamlField("Hyperparameters", "A plain value is a constant.", rows=5, example=_RANGES, typed=True)
    searcher = SelectField("Searcher", "", _SEARCHERS, path="searcher.name")
    metric = TextField("Metric", "As the script logs it.", path="searcher.metric", example="loss", code=True)
    goal = SelectField("Better is", "", [("true", "Smaller"), ("false", "Larger")], path="searcher.smaller_is_better")
    max_trials = TextField("Trials", path="searcher.max_trials", example="32")
    at_once = TextField("At a time", path="searcher.max_concurrent_trials", example="automatic")
    max_time = TextField("Last step", "Of a trial that is not stopped.", path="searcher.max_time", example="100")
    population_size = TextField("Population", path="searcher.population_size", example="8")
    num_rounds = TextField("Rounds", path="searcher.num_rounds", example="5")
    length_per_round = TextField("Steps in a round", path="searcher.length_per_round", example="20")
    more = YamlField("More settings", "Any other part of an experiment's file.", example="max_restarts: 0", typed=True)

    def __init__(self, request: HttpRequest) -> None:
        super().__init__(request)
        principal = principal_of(request)
        environments = list(Environment.objects.visible_to(principal).select_related("scope").order_by("name", "pk"))
        pools = Pool.objects.visible_to(principal).in_use().order_by("name").values_list("name", "name")
        names = distinct_names(environments)
        self.fields["environment"].widget.choices = [("", "The default"), *((name, name) for name in names)]
        self.fields["pool"].widget.choices = [("", "Any of the project's"), *pools]

    def document(self) -> dict[str, Any]:
        config = super().document()
        own, more, searcher = (
            {key: config.pop(key) for key in ("project", "code")},
            config.pop("more"),
            config["searcher"],
        )
        searcher |= {field: None for field, names in _ONLY_FOR.items() if searcher["name"] not in names}
        searcher |= _POPULATION if searcher["name"] == "pbt" else {}
        if not isinstance(more or {}, dict):
            raise Invalid.at("more", "Expected a mapping, with lines like `name: value`.")
        space = {"hyperparameters": config.pop("hyperparameters") or {}}
        filled = {key: value for key, value in changed({}, config).items() if value}
        return own | {"config": changed(filled | space, more or {})}


def new_experiment(request: HttpRequest, as_file: bool = False) -> HttpResponse:
    return _page(request, FileForm(request) if as_file else FieldsForm(request), None)


def fork_experiment(request: HttpRequest, key: str) -> HttpResponse:
    original = experiment_for(request, key)
    require_contents(principal_of(request), original.project)
    code = original.code.key if original.code else ""
    config = write_document(creation.with_present_names(original))
    initial = {"project": original.project.name, "config": config, "code": code}
    return _page(request, FileForm(request, initial), original)


def _page(request: HttpRequest, form: _Form, original: Experiment | None) -> HttpResponse:
    principal, template = principal_of(request), "experiments/new.html"

    def act(document: dict[str, Any]) -> HttpResponse:
        try:
            entry = ExperimentSpec.parse(document)
            if original:
                entry = creation.forked(principal, original, ForkSpec.parse(document), is_whole=True)
            if "dry_run" in request.POST:
                return render(
                    request, template, {"form": form, "original": original, "draft": creation.draft(principal, entry)}
                )
            # A double click sends the same form twice. Going back and changing it makes a new request.
            key = hashlib.sha256(json.dumps([form.nonce, document], default=str).encode()).hexdigest()
            return redirect(creation.create(principal, entry, original, f"form:{key}").url)
        except Invalid as invalid:
            raise _with_paths(invalid, form) from None

    return handle_form(request, form, act, template, original=original)


def _with_paths(invalid: Invalid, form: _Form) -> Invalid:
    """An error about something inside a box of YAML says where in there."""
    own = {field.path or name for name, field in form.fields.items()}
    problems = FieldErrors()
    for path, messages in invalid.errors.items():
        box = "config" if "config" in own else "hyperparameters" if path.startswith("hyperparameters") else "more"
        for message in messages:
            problems.add(*((path, message) if path in own else (box, f"{path}: {message}".removeprefix(": "))))
    return Invalid(problems.errors)
