"""Gives a new workload its labels: those of its request, over the defaults of its project."""

from collections.abc import Mapping, Sequence

from quotas.rules.labels import LabelRules
from turnwell.errors import FieldErrors
from workloads.models import LabelSet, Workload
from workloads.selectors.environments import PORTAL
from workloads.selectors.labels import default_path


def fill_in_labels(
    workload: Workload, asked: Mapping[str, str], rules: LabelRules, errors: FieldErrors, *, is_lenient: bool
) -> None:
    """The set stays unsaved until `save_label_sets`, so that a dry run writes nothing.

    With `is_lenient`, no label is required, and a value that is not allowed is left out.
    """
    own = rules.among_allowed(asked)
    labels = rules.defaults | own
    if not is_lenient:
        rules.check(errors, dict.fromkeys(rules.required, "") | rules.defaults | dict(asked))
    if labels:
        workload.label_set = LabelSet(values=labels)
        workload.filled_in[PORTAL] += [default_path(key) for key in labels if key not in own]


def save_label_sets(workloads: Sequence[Workload]) -> None:
    """Workloads with equal labels share one row, and those without any cost no query."""
    saved: dict[tuple[tuple[str, str], ...], LabelSet | None] = {}
    for workload in workloads:
        pairs = tuple(workload.labels.items())
        if pairs not in saved:
            saved[pairs] = LabelSet.objects.for_labels(workload.labels)
        workload.label_set = saved[pairs]
