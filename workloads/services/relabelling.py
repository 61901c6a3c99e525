"""Corrects the labels of a workload, in any state.

The attempts that began in the present month, in every time zone, follow the correction. Earlier ones keep the labels
that they had, because a closed month never changes.
"""

from collections.abc import Mapping
from datetime import datetime

from django.db.models import Q

from quotas.rules.labels import LabelRules
from quotas.rules.policies import Policy
from tenants.auth.principal import Principal
from tenants.services import audit
from turnwell.errors import FieldErrors
from turnwell.labels import MAX_LABELS, format_labels
from turnwell.quantities import format_count
from workloads import signals
from workloads.accounting.reports.corrections import start_of_open_usage
from workloads.lifecycle.stopping import lock_released_tasks
from workloads.models import Attempt, LabelSet, Workload
from workloads.selectors.environments import PORTAL
from workloads.selectors.labels import default_path, own_labels
from workloads.services.changes import add_change_to_timeline


def relabel(principal: Principal, workload: Workload, changes: Mapping[str, str]) -> None:
    """Lays `changes` over a locked workload's labels. An empty value removes one. The caller checks the right."""
    workload.require_no_task("Change the labels of the array, which changes those of all its tasks.")
    old = workload.labels
    new = _checked_labels(workload, {key: value for key, value in changes.items() if value != old.get(key, "")})
    if new == old:
        return
    changed_keys = sorted(key for key in old.keys() | new.keys() if old.get(key) != new.get(key))
    if workload.filled_in:
        no_defaults = set(map(default_path, changed_keys))
        workload.filled_in[PORTAL] = [path for path in workload.filled_in[PORTAL] if path not in no_defaults]
    workload.label_set = LabelSet.objects.for_labels(new)
    workload.save(update_fields=["label_set", "filled_in"])
    if workload.is_array:
        lock_released_tasks(workload)
        workload.tasks.update(label_set=workload.label_set, filled_in=workload.filled_in)

    month_start = start_of_open_usage()
    moved, kept = _relabel_attempts(workload, month_start)
    details = {"labels": {key: new.get(key) for key in changed_keys}, "attempts": moved}
    before = {"labels": {key: old.get(key) for key in changed_keys}}
    audit.record(principal, "workload.relabel", workload.key, workload.project, before, details)
    old_text, new_text = (format_labels(labels) or "none" for labels in (old, new))
    message = f"{principal.name} changed the labels from {old_text} to {new_text}."
    if kept:
        attempts = f"{format_count(kept, 'attempt')} that began before {month_start:%Y-%m-%d %H:%M} UTC"
        notice = f"Reports keep the earlier labels for {attempts}, because a closed month never changes."
        workload.notices += (notice,)
        message += f" {notice}"
    add_change_to_timeline(principal, workload, message)
    signals.changed.send(Workload, workloads=[workload])


def _checked_labels(workload: Workload, changes: Mapping[str, str]) -> dict[str, str]:
    """A label that stays is not held against a policy that has tightened since."""
    rules = LabelRules(Policy.for_scope(workload.project).scopes)
    errors = FieldErrors()
    rules.check(errors, changes)
    if sum(map(bool, (own_labels(workload) | dict(changes)).values())) > MAX_LABELS:
        errors.add("labels", f"A workload can have {MAX_LABELS} labels of its own. Remove some.")
    errors.raise_if_any()
    kept = {key: value for key, value in workload.labels.items() if key not in changes}
    return dict(sorted((kept | rules.among_allowed(changes)).items()))


def _relabel_attempts(workload: Workload, month_start: datetime) -> tuple[int, int]:
    """Returns how many attempts have followed the workload, and how many have not."""
    attempts = Attempt.objects.filter(Q(workload__group=workload.key) if workload.is_array else Q(workload=workload))
    moved = attempts.filter(admitted_at__gte=month_start).update(label_set=workload.label_set)
    return moved, attempts.filter(admitted_at__lt=month_start).count()
