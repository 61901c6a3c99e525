"""The forms that create an experiment: from fields, from a file's text, or as a fork."""

from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render

from core.http.form_fields import CheckboxListField, MultilineField, SelectField, TextField, YamlField
from experiments.models import Experiment
from experiments.services import creation, forks
from experiments.specs.experiments import ExperimentSpec, ForkSpec
from experiments.views.experiments import fetch_experiment
from tenants.auth.callers import principal_of
from tenants.auth.contents import require_contents
from tenants.views.forms import describe_path, handle_form
from turnwell.documents import write_document
from turnwell.errors import FieldErrors, Invalid
from turnwell.experiments.config import apply_changes
from workloads.views.label_fields import LabelledForm
from workloads.views.project_form import ProjectForm

_SEARCHERS = [
    ("adaptive_asha", "Adaptive ASHA: stops weak trials early"),
    ("bayesian", "Bayesian: learns from earlier trials"),
    ("random", "Random"),
    ("grid", "Grid"),
    ("pbt", "Population-based training"),
    ("single", "A single trial"),
]
_EXAMPLE_HYPERPARAMETERS = (
    "lr: {type: log, base: 10, minval: -5, maxval: -1}\nbatch: {type: categorical, vals: [32, 64]}"
)
_POPULATION_DEFAULTS = {
    "replace_function": {"truncate_fraction": 0.25},
    "explore_function": {"resample_probability": 0.2, "perturb_factor": 0.2},
}
_TICKED = "data_sources", "credentials"
_SEARCHERS_BY_FIELD = {
    "max_trials": ("adaptive_asha", "bayesian", "random"),
    "max_time": ("adaptive_asha",),
    "population_size": ("pbt",),
    "num_rounds": ("pbt",),
    "length_per_round": ("pbt",),
}


class FileForm(ProjectForm):
    config = MultilineField("The experiment's file", "In Determined's format.", rows=22, strip=False, required=True)


class FieldsForm(LabelledForm):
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
    data_sources = CheckboxListField("Data sources", path="turnwell.data", widget=forms.CheckboxSelectMultiple)
    credentials = CheckboxListField(
        "Credentials", "Given as variables.", path="turnwell.credentials", widget=forms.CheckboxSelectMultiple
    )
    hyperparameters = YamlField(
        "Hyperparameters", "A plain value is a constant.", rows=5, example=_EXAMPLE_HYPERPARAMETERS, typed=True
    )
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
        self.fields["labels"].path = "turnwell.labels"
        self.add_label_fields()
        self.offer(
            {
                "environment": [("", "The default"), *self.choices.environments()],
                "pool": [("", "Any of the project's"), *self.choices.pools()],
                "data_sources": self.choices.data_sources(),
                "credentials": self.choices.credentials(),
            }
        )

    def document(self) -> dict[str, Any]:
        config = super().document()
        project = config.pop("project")
        code = config.pop("code")
        more_settings = config.pop("more") or {}
        if not isinstance(more_settings, dict):
            raise Invalid.at("more", "Expected a mapping, with lines like `name: value`.")
        searcher = config["searcher"]
        for field, searchers in _SEARCHERS_BY_FIELD.items():
            if searcher["name"] not in searchers:
                searcher[field] = None
        if searcher["name"] == "pbt":
            searcher.update(_POPULATION_DEFAULTS)
        hyperparameters = config.pop("hyperparameters") or {}
        # Applying the config as a change to nothing drops the fields that were left empty.
        filled = {key: value for key, value in apply_changes({}, config).items() if value}
        filled["hyperparameters"] = hyperparameters
        return {"project": project, "code": code, "config": apply_changes(filled, more_settings)}


def new_experiment(request: HttpRequest, as_file: bool = False) -> HttpResponse:
    return _handle_experiment_form(request, FileForm(request) if as_file else FieldsForm(request), original=None)


def fork_experiment(request: HttpRequest, key: str) -> HttpResponse:
    original = fetch_experiment(request, key)
    require_contents(principal_of(request), original.project)
    code = original.code.key if original.code else ""
    config = write_document(forks.document_with_current_names(original))
    initial = {"project": original.project.name, "config": config, "code": code}
    return _handle_experiment_form(request, FileForm(request, initial), original)


def _handle_experiment_form(request: HttpRequest, form: ProjectForm, original: Experiment | None) -> HttpResponse:
    if form.wants_project_parts:
        return form.render_project_parts()
    principal = principal_of(request)
    template = "experiments/new.html"

    def submit(document: dict[str, Any]) -> HttpResponse:
        try:
            spec = ExperimentSpec.parse(document)
            if original:
                spec = forks.spec_for_fork(principal, original, ForkSpec.parse(document), is_whole=True)
            if "dry_run" in request.POST:
                draft = creation.draft_experiment(principal, spec)
                return render(request, template, {"form": form, "original": original, "draft": draft})
            return redirect(creation.create_experiment(principal, spec, forked_from=original).url)
        except Invalid as invalid:
            raise _assign_errors_to_fields(invalid, form) from None

    return handle_form(request, form, submit, template, original=original)


def _assign_errors_to_fields(invalid: Invalid, form: ProjectForm) -> Invalid:
    """An error about a path that has no field of its own goes to the YAML field that holds it, and names the path."""
    ticked_paths = {field.path for name, field in form.fields.items() if name in _TICKED and form[name].value()}
    field_paths = {field.path or name for name, field in form.fields.items() if name not in _TICKED}
    problems = FieldErrors()
    for path, messages in invalid.errors.items():
        list_path = ".".join(path.split(".")[:2])  # turnwell.data.0 is an entry of turnwell.data
        prefix = ""
        if path in field_paths or list_path in ticked_paths:
            field_path = path
        else:
            if "config" in field_paths:
                field_path = "config"
            else:
                field_path = "hyperparameters" if path.startswith("hyperparameters") else "more"
            prefix = f"{describe_path(path)}: " if path else ""
        for message in messages:
            problems.add(field_path, prefix + message)
    return Invalid(problems.errors)
