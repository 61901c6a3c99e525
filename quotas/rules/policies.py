"""What a project's work must keep to: the tightest of what it and each department above it have set."""

from collections.abc import Container, Iterable
from dataclasses import dataclass

from django.db.models import QuerySet

from core.db.statements import prepared
from tenants.models import Scope
from turnwell.errors import FieldErrors
from turnwell.quantities import format_count, format_duration


@dataclass(frozen=True)
class Policy:
    scopes: list[Scope]  # from the top down

    @classmethod
    def for_scope(cls, scope: Scope) -> "Policy":
        return cls(_from_the_top(scope.lineage))

    def time_limit(self, asked: int | None) -> int | None:
        """Without one, the nearest default; and where there is a maximum, never none."""
        if asked:
            return asked
        defaults = [scope.policy_default_time_limit for scope in self.scopes if scope.policy_default_time_limit]
        most = [scope.policy_max_time_limit for scope in self.scopes if scope.policy_max_time_limit]
        return min(defaults[-1:] + most, default=None)

    def priority(self, asked: str | None) -> str:
        """Without one, the first of these that is allowed."""
        lists = [scope.policy_priorities for scope in self.scopes if scope.policy_priorities]
        allowed = (name for name in ("normal", "low", "high") if all(name in each for each in lists))
        return asked or next(allowed, "normal")

    def check(self, problems: FieldErrors, time_limit: int | None, priority: str | None) -> None:
        """A `priority` of None is not checked."""
        for scope in reversed(self.scopes):
            if (most := scope.policy_max_time_limit) and (time_limit or most + 1) > most:
                problems.add(
                    "time_limit", f"{_who(scope)} allows at most {format_duration(most)}. Ask for that or less."
                )
            if priority and scope.policy_priorities and priority not in scope.policy_priorities:
                problems.add("priority", f"{_who(scope)} allows only {' and '.join(scope.policy_priorities)}.")

    def check_program(self, problems: FieldErrors, image: str, gpus: int) -> None:
        for scope in reversed(self.scopes):
            prefixes = scope.policy_image_prefixes
            if image and prefixes and not has_allowed_prefix(image, prefixes):
                problems.add("image", f"{_who(scope)} allows only images under {', '.join(prefixes)}.")
            if (most := scope.policy_gpus_per_person) is not None and gpus > most:
                allows = f"{_who(scope)} allows a person {format_count(most, 'GPU')} at a time"
                problems.add("resources.gpus", f"{allows}; this needs {gpus}.")

    of = for_scope  # MOVED


@prepared
def _from_the_top(keys: list[int]) -> QuerySet[Scope]:
    return Scope.objects.filter(pk__in=keys).order_by("path")


def has_allowed_prefix(image: str, prefixes: Iterable[str]) -> bool:
    """A prefix ends where a part of the name does: nvcr.io admits nvcr.io/x, and not nvcr.io.example.com/x."""
    return ".." not in image and any(
        image.startswith(prefix) and (prefix[-1] in "/:@" or image[len(prefix) : len(prefix) + 1] in "/:@")
        for prefix in prefixes
    )


def check_tightens(scope: Scope, changed: Iterable[str], unchecked: Container[tuple[str, str]] = ()) -> None:
    """Only what has `changed` is checked, so a department can tighten over what is set inside it.

    `unchecked` has the kinds and lowercase names of those above it whose policies it is not compared with.
    """
    problems, changed = FieldErrors(), set(changed)
    default, most = scope.policy_default_time_limit, scope.policy_max_time_limit
    if default and most and default > most:
        problems.add("policy.default_time_limit", f"That is more than the maximum of {format_duration(most)}.")
    for above in Policy.for_scope(scope).scopes[:-1]:
        if (above.kind, above.name.lower()) in unchecked:
            continue
        longest, gpus = above.policy_max_time_limit, above.policy_gpus_per_person
        looser = {
            "default_time_limit": longest and (default or 0) > longest and format_duration(longest),
            "max_time_limit": longest and (most or 0) > longest and format_duration(longest),
            "gpus_per_person": gpus is not None and (scope.policy_gpus_per_person or 0) > gpus and str(gpus),
            "priorities": set(scope.policy_priorities) - set(above.policy_priorities)
            and ", ".join(above.policy_priorities),
            "image_prefixes": not all(
                has_allowed_prefix(prefix, above.policy_image_prefixes) for prefix in scope.policy_image_prefixes
            )
            and ", ".join(above.policy_image_prefixes),
        }
        for field, bound in looser.items():
            if bound and f"policy_{field}" in changed:
                problems.add(
                    f"policy.{field}", f"{_who(above)} allows {bound}. What is inside it can only tighten that."
                )
    problems.refuse()


def _who(scope: Scope) -> str:
    return f"The policy of {scope.label}"
