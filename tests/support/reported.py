"""Gives a workload metrics and parameters without running it."""

from experiments.metrics.points import Point, record_points
from experiments.models import Label
from experiments.services.runs import set_labels
from workloads.models import Workload
from workloads.storage.runs import get_or_create_run


def report(key, parameters=None, run=None, **curves):
    """A curve is a list of values, for the steps from 1. Returns the key."""
    run = run or get_or_create_run(Workload.objects.get(key=key))
    if parameters:
        set_labels(run, Label.Kind.PARAM, parameters)
    if curves:
        points = {name: [Point(step, step, value) for step, value in enumerate(curves[name], 1)] for name in curves}
        record_points(run, points)
    return key
