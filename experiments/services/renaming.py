"""Follows the renaming of a project or a pool in unfinished experiments."""

from experiments.models import Experiment
from quotas.models import Pool
from tenants.models import Scope
from workloads.services.renaming import with_new_name


def follow_rename(row: Scope | Pool, old_name: str, **_: object) -> None:
    """An experiment makes its next trials from a workload file, which names its project and its pools."""
    for pk, template in Experiment.objects.filter(ended_at=None).values_list("pk", "template"):
        renamed = with_new_name(template, row, old_name)
        if renamed != template:
            Experiment.objects.filter(pk=pk).update(template=renamed)
