"""Policies: what a project's work must keep to. The site's, every department's above it and its own hold at once."""

from collections.abc import Container, Iterable, Iterator
from dataclasses import dataclass

from core.db.sql import fetch_by_ids
from quotas.rules.labels import LabelRules, is_subset, name_values
from quotas.specs.image_names import spellings
from tenants.models import Scope
from tenants.models.scopes import lineage_of
from turnwell.errors import FieldErrors, quoted
from turnwell.quantities import format_count, format_duration, rounded_gpus


@dataclass(frozen=True)
class Policy:
    scopes: list[Scope]  # from the top down

    @classmethod
    def for_scope(cls, scope: Scope) -> "Policy":
        return cls.for_path(scope.path)

    @classmethod
    def for_path(cls, path: str) -> "Policy":
        return cls(sorted(fetch_by_ids(Scope, lineage_of(path)), key=lambda scope: scope.depth))

    @property
    def protected_aliases(self) -> set[str]:
        return {name for scope in self.scopes for name in scope.policy_protected_aliases}

    @property
    def storage_classes(self) -> list[str] | None:
        """Those that every list allows, in the order of the nearest. None if no policy has a list."""
        lists = [scope.policy_storage_classes for scope in self.scopes if scope.policy_storage_classes]
        return [name for name in lists[-1] if all(name in allowed for allowed in lists)] if lists else None

    def time_limit(self, asked: int | None) -> int | None:
        """The limit that was asked for, or else the nearest default, capped by every maximum."""
        if asked:
            return asked
        defaults = [scope.policy_default_time_limit for scope in self.scopes if scope.policy_default_time_limit]
        maximums = [scope.policy_max_time_limit for scope in self.scopes if scope.policy_max_time_limit]
        return min(defaults[-1:] + maximums, default=None)

    def priority(self, asked: str | None) -> str:
        """The priority that was asked for, or else the first of normal, low and high that every policy allows."""
        if asked:
            return asked
        for name in "normal", "low", "high":
            if all(name in scope.policy_priorities for scope in self.scopes if scope.policy_priorities):
                return name
        return "normal"

    def check(self, errors: FieldErrors, time_limit: int | None, priority: str | None) -> None:
        """A `time_limit` of None passes no maximum. A `priority` of None is not checked."""
        for scope in reversed(self.scopes):
            longest = scope.policy_max_time_limit
            if longest and (not time_limit or time_limit > longest):
                allows = f"{_policy_name(scope)} allows at most {format_duration(longest)}."
                errors.add("time_limit", f"{allows} Ask for that or less.")
            if priority and scope.policy_priorities and priority not in scope.policy_priorities:
                errors.add("priority", f"{_policy_name(scope)} allows only {' and '.join(scope.policy_priorities)}.")

    def check_program(self, errors: FieldErrors, image: str, gpus: float) -> None:
        for scope in reversed(self.scopes):
            prefixes = scope.policy_image_prefixes
            if image and prefixes and not any(has_allowed_prefix(name, prefixes) for name in spellings(image)):
                errors.add("image", f"{_policy_name(scope)} allows only images under {', '.join(prefixes)}.")
            most_gpus = scope.policy_gpus_per_person
            if most_gpus is not None and gpus > most_gpus:
                allows = f"{_policy_name(scope)} allows a person {format_count(most_gpus, 'GPU')} at a time"
                errors.add("resources.gpus", f"{allows}; this needs {rounded_gpus(gpus)}.")


def has_allowed_prefix(image: str, prefixes: Iterable[str]) -> bool:
    """A prefix ends where a part of the name does: nvcr.io admits nvcr.io/x, and not nvcr.io.example.com/x."""
    return ".." not in image and any(
        image.startswith(prefix) and (prefix[-1] in "/:@" or image[len(prefix) : len(prefix) + 1] in "/:@")
        for prefix in prefixes
    )


def check_tightens(scope: Scope, changed: Iterable[str], unchecked: Container[tuple[str, str]] = ()) -> None:
    """Refuses a policy that is looser than one above it.

    Only the `changed` columns are checked, so a department can tighten over what is set inside it. `unchecked` has the
    kinds and lowercase names of the scopes above whose policies are not compared.
    """
    errors = FieldErrors()
    changed = set(changed)
    default = scope.policy_default_time_limit
    longest = scope.policy_max_time_limit
    if default and longest and default > longest:
        errors.add("policy.default_time_limit", f"That is more than the maximum of {format_duration(longest)}.")
    checked = [
        above for above in Policy.for_scope(scope).scopes[:-1] if (above.kind, above.name.lower()) not in unchecked
    ]
    if changed & {"labels", "policy_label_values"}:
        LabelRules([*checked, scope] if "labels" in changed else [scope]).check(errors, scope.labels)
    for above in checked:
        for field, allowed in _looser_fields(scope, above):
            if f"policy_{field}" in changed:
                message = f"{_policy_name(above)} allows {allowed}. What is inside it can only tighten that."
                errors.add(f"policy.{field}", message)
    errors.raise_if_any()


def _looser_fields(scope: Scope, above: Scope) -> Iterator[tuple[str, str]]:
    """The fields in which the scope's policy allows more than that of `above`, with what `above` allows."""
    longest = above.policy_max_time_limit
    if longest and (scope.policy_default_time_limit or 0) > longest:
        yield "default_time_limit", format_duration(longest)
    if longest and (scope.policy_max_time_limit or 0) > longest:
        yield "max_time_limit", format_duration(longest)
    most_gpus = above.policy_gpus_per_person
    if most_gpus is not None and (scope.policy_gpus_per_person or 0) > most_gpus:
        yield "gpus_per_person", str(most_gpus)
    priorities = above.policy_priorities
    if priorities and set(scope.policy_priorities) - set(priorities):
        yield "priorities", ", ".join(priorities)
    classes = above.policy_storage_classes
    if classes and set(scope.policy_storage_classes) - set(classes):
        yield "storage_classes", ", ".join(classes)
    prefixes = above.policy_image_prefixes
    if prefixes and not all(has_allowed_prefix(prefix, prefixes) for prefix in scope.policy_image_prefixes):
        yield "image_prefixes", ", ".join(prefixes)
    for key, values in above.policy_label_values.items():
        if not is_subset(scope.policy_label_values.get(key, ()), values):
            yield "label_values", f"only {name_values(values)} for the label {quoted(key)}"


def _policy_name(scope: Scope) -> str:
    return f"The policy of {scope.label}"
