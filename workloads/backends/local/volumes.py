"""Volumes on the local backend. Each is a folder, whose size is not enforced."""

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from workloads.backends.local.sessions import LocalSession
from workloads.backends.plans import VolumePlan
from workloads.backends.protocol import ExecSession, Rejected, VolumeStatus


class LocalVolumes:
    """Implements `VolumeManager`."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, volume: VolumePlan) -> Path:
        return self.root / volume.key

    def check(self, volume: VolumePlan) -> VolumeStatus:
        if volume.nfs or volume.adopted_claim:
            raise Rejected("this portal runs local processes, and only Kubernetes mounts NFS and claims")
        return VolumeStatus(is_bound=True, size=volume.size, access=volume.access, storage_class=volume.storage_class)

    def reconcile(self, volume: VolumePlan) -> VolumeStatus:
        status = self.check(volume)
        self.folder(volume).mkdir(parents=True, exist_ok=True)
        return status

    def remove(self, volume: VolumePlan, *, erase: bool) -> None:
        if erase:
            shutil.rmtree(self.folder(volume), ignore_errors=True)

    def run(self, volume: VolumePlan, source: str, args: Sequence[str]) -> ExecSession:
        self.reconcile(volume)
        argv = [sys.executable, "-I", "-S", "-c", source, str(self.folder(volume)), *args]
        return LocalSession(argv, cwd="/", env={})
