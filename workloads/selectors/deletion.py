"""Says what deleting workloads would erase."""

from django.db.models import QuerySet, Sum

from turnwell.quantities import format_file_size
from turnwell.wording import ERASED_WITH_WORK
from workloads.models import Checkpoint, DataSource, Workload


def describe_deletion(subject: str, workloads: QuerySet[Workload]) -> str:
    """The question that the user must confirm. `subject` names the workloads, such as "this workspace"."""
    has_home = DataSource.objects.filter(home_of__in=workloads).exists()
    home = ", and its home folder with all the files in it" if has_home else ""
    sentences = [f"Delete {subject}? That erases its {ERASED_WITH_WORK}{home}."]
    stored = Checkpoint.objects.kept().filter(run__workload__in=workloads)
    stored_bytes = stored.aggregate(size=Sum("size"))["size"]
    if stored_bytes:
        sentences.append(f"Its checkpoints hold {format_file_size(stored_bytes)}.")
    sentences.append("Registered model versions stay. It cannot be undone.")
    return " ".join(sentences)
