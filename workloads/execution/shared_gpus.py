"""The life cycle of a GPU that workloads share: its first sharer makes it, and its last one releases it.

The scheduler says which attempts share a GPU, by their pool, node and `gpu_index`. The backend knows it by a key, which
each sharer keeps in `Attempt.shared_gpu` from before its launch until it has ended. A new key is saved before anything
is made for it, and is named after its first sharer. So a GPU that is being released is never confused with a new one.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from django.db.models import QuerySet

from core.db import locks
from quotas.models import Cluster
from quotas.scheduler.work import FIRST_UNBOUND_GPU_INDEX
from turnwell.quantities import WHOLE_GPU
from workloads.backends.plans import shared_gpu_key
from workloads.backends.protocol import Backend, BackendError
from workloads.lifecycle.dispatch import backend_of
from workloads.models import Attempt


@contextmanager
def joining(attempt: Attempt) -> Iterator[None]:
    """Sets a sharer's `shared_gpu`. Launch it within the block, where no other sharer can release that GPU."""
    if attempt.gpu_part == WHOLE_GPU:
        yield
        return
    with _gpu_locked(attempt):
        if not attempt.shared_gpu:
            sharers = _holders().filter(**_place_of(attempt)).exclude(shared_gpu="")
            key = sharers.values_list("shared_gpu", flat=True).first()
            _save_key(attempt, key or shared_gpu_key(attempt.key))
        yield


def leave(attempt: Attempt, backend: Backend) -> None:
    """Call this when the attempt's program has ended. It keeps its key until the GPU is others', or is released."""
    if not attempt.shared_gpu:
        return
    with _gpu_locked(attempt):
        has_sharers = _holders().filter(shared_gpu=attempt.shared_gpu).exclude(pk=attempt.pk).exists()
        if has_sharers or backend.release_gpu(attempt.namespace, attempt.shared_gpu):
            _save_key(attempt, "")


def release_leftovers(cluster_id: int) -> None:
    """Releases the shared GPUs that no live attempt holds, such as one whose creation was answered too late."""
    for cluster in Cluster.objects.filter(pk=cluster_id, error=""):
        backend = backend_of(cluster)
        with suppress(BackendError):  # the next sweep tries again
            # The backend is read first. A key that has no holder afterwards can never get one again.
            present = backend.shared_gpus()
            held = held_keys({key for _, key in present})
            for namespace, key in present:
                if key not in held:
                    backend.release_gpu(namespace, key)


def held_keys(keys: set[str]) -> set[str]:
    return set(_holders().filter(shared_gpu__in=keys).values_list("shared_gpu", flat=True))


def _holders() -> QuerySet[Attempt]:
    return Attempt.objects.filter(ended_at=None)


def _place_of(attempt: Attempt) -> dict[str, object]:
    """The columns in which the sharers of one GPU agree. Those of a new node learn its name at different times.

    Each pool numbers GPUs by itself, and a node that has changed pools can run the sharers of both.
    """
    place: dict[str, object] = {"pool": attempt.pool_id, "namespace": attempt.namespace, "gpu_index": attempt.gpu_index}
    if (attempt.gpu_index or 0) >= FIRST_UNBOUND_GPU_INDEX:
        return place
    return place | {"cluster": attempt.cluster_id, "nodes": attempt.nodes}


def _gpu_locked(attempt: Attempt) -> AbstractContextManager[bool]:
    return locks.exclusive(f"shared-gpu:{_place_of(attempt)}")


def _save_key(attempt: Attempt, key: str) -> None:
    attempt.shared_gpu = key
    Attempt.objects.filter(pk=attempt.pk).update(shared_gpu=key)
