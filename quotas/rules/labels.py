"""Which labels a project's work gets by default, which it must have, and which values they may take."""

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from functools import cached_property

from tenants.models import Scope
from turnwell.errors import FieldErrors, quoted

_MAX_VALUES_NAMED = 20


class LabelRules:
    def __init__(self, scopes: Sequence[Scope]) -> None:
        """`scopes` are the project and those above it, from the top down."""
        self.scopes = scopes

    @cached_property
    def required(self) -> dict[str, Scope]:
        """By key, the nearest scope that requires the label."""
        return {key: scope for scope in self.scopes for key in scope.policy_required_labels}

    @cached_property
    def allowed(self) -> dict[str, list[str]]:
        """By key, the values that every policy allows. The highest policy's spelling counts, so that reports agree."""
        allowed: dict[str, list[str]] = {}
        for scope in self.scopes:
            for key, values in scope.policy_label_values.items():
                folded = {value.casefold() for value in values}
                allowed[key] = [value for value in allowed.get(key, values) if value.casefold() in folded]
        return allowed

    @cached_property
    def defaults(self) -> dict[str, str]:
        """For each key, the nearest default that is allowed. A required label that can have only one value has it."""
        defaults = {key: values[0] for key, values in self.allowed.items() if len(values) == 1 and key in self.required}
        for scope in self.scopes:
            defaults |= self.among_allowed(scope.labels)
        return defaults

    def among_allowed(self, labels: Mapping[str, str]) -> dict[str, str]:
        """Those of the labels whose values are allowed, as the policy spells them."""
        spellings = {key: self._spelling(key, value) for key, value in labels.items()}
        return {key: value for key, value in spellings.items() if value}

    def check(self, errors: FieldErrors, labels: Mapping[str, str]) -> None:
        """An empty value stands for a label that the work would lack."""
        for key, value in labels.items():
            if value and not self._spelling(key, value):
                errors.add(f"labels.{key}", self._not_allowed(key, value))
            elif not value and key in self.required:
                errors.add(f"labels.{key}", self._missing(key))

    def _spelling(self, key: str, value: str) -> str:
        if key not in self.allowed:
            return value
        return next((allowed for allowed in self.allowed[key] if allowed.casefold() == value.casefold()), "")

    def _missing(self, key: str) -> str:
        requires = f"The policy of {self.required[key].label} requires the label {quoted(key)}."
        return f"{requires} {self._choices(key) if key in self.allowed else 'Give it a value.'}"

    def _not_allowed(self, key: str, value: str) -> str:
        scope = next(
            scope
            for scope in reversed(self.scopes)
            if key in scope.policy_label_values and not is_subset([value], scope.policy_label_values[key])
        )
        refusal = f"The policy of {scope.label} does not allow {quoted(value)} for the label {quoted(key)}."
        return f"{refusal} {self._choices(key, near=value)}"

    def _choices(self, key: str, near: str = "") -> str:
        values = self.allowed[key]
        if not values:
            return "The policies above this project have no value for it in common. Ask an administrator."
        if len(values) > _MAX_VALUES_NAMED:
            values = list(dict.fromkeys([*get_close_matches(near, values), *values]))
        return f"Choose from {name_values(values)}."


def name_values(values: Sequence[str]) -> str:
    others = len(values) - _MAX_VALUES_NAMED
    named = ", ".join(f"'{value}'" for value in values[:_MAX_VALUES_NAMED])
    return f"{named}, and {others:,} more" if others > 0 else named


def is_subset(values: Iterable[str], allowed: Iterable[str]) -> bool:
    return {value.casefold() for value in values} <= {value.casefold() for value in allowed}


def limits_as_tightly(label_values: Mapping[str, list[str]], bound: Mapping[str, list[str]]) -> bool:
    return all(key in label_values and is_subset(label_values[key], values) for key, values in bound.items())
