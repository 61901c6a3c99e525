"""GPU-seconds since a moment, by project, without reading a year of attempts for it."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta

from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from workloads.ledger import Stretch
from workloads.models import Attempt, Spending

_SETTLED_AFTER = timedelta(minutes=10)  # and a sum is made anew as often


def spent_since(since: datetime, now: datetime, projects: Collection[int]) -> dict[int, float]:
    stretch, spent = Stretch(since, now), defaultdict[int, float](float)
    attempts = stretch.attempts()
    if noted := Spending.objects.filter(since=since).first():
        spent.update((int(project), seconds) for project, seconds in noted.gpu_seconds.items())
        attempts = Attempt.objects.filter(Q(ended_at=None) | Q(ended_at__gt=noted.until)).order_by()
    for project, seconds in _by_project(attempts.filter(project__in=list(projects)), stretch).items():
        spent[project] += seconds
    return {project: spent[project] for project in projects if project in spent}


def note_spending(starts: Collection[datetime]) -> None:
    """Each sum is made from attempts alone, and never from the one before, so none can drift."""
    until = timezone.now() - _SETTLED_AFTER
    Spending.objects.exclude(since__in=starts).delete()
    fresh = Spending.objects.filter(until__gt=until - _SETTLED_AFTER).values_list("since", flat=True)
    for since in {each for each in starts if each < until} - set(fresh):
        stretch = Stretch(since, until)
        sums = _by_project(Attempt.objects.filter(ended_at__gte=since, ended_at__lte=until), stretch)
        Spending.objects.update_or_create(since=since, defaults={"until": until, "gpu_seconds": sums})


def forget_spending_without(attempt: Attempt) -> None:
    """For one that has just been found to have ended, which after an outage can be long ago."""
    if attempt.ended_at and attempt.ended_at <= timezone.now() - _SETTLED_AFTER:
        Spending.objects.filter(until__gte=attempt.ended_at).delete()


def _by_project(attempts: QuerySet[Attempt], stretch: Stretch) -> dict[int, float]:
    rows = attempts.filter(charges_gpus=True).order_by().values_list("project")
    return dict(rows.annotate(seconds=Sum(stretch.charged)))
