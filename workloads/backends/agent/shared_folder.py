"""Prepares a checkpoints' folder that lies on a ReadWriteMany volume, where the last attempt's files still are."""

import os
import time

from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.manifest import FOLDER
from workloads.backends.agent.portal import TransferError
from workloads.backends.agent.restoring import Restorer, StoredFolder, remove
from workloads.backends.agent.review import ProgramState, Reviewer
from workloads.backends.agent.scanning import scan_checkpoints
from workloads.backends.agent.transfers import Transfers

LIVE_FOLDER = "live"  # in the run's folder


def prepare_shared_folder(config: AgentConfig, transfers: Transfers, stored: StoredFolder) -> None:
    """The first worker does the work, and the others wait for it."""
    marker = f"{config.run_dir}/ready-{config.attempt}"
    if config.worker:
        deadline = time.monotonic() + 5
        while not _is_listed(marker):
            if time.monotonic() > deadline:
                raise TransferError("worker 0 has not prepared the checkpoints' folder")
            time.sleep(0.1)
        return
    os.makedirs(config.checkpoint_dir, exist_ok=True)
    _set_aside_incomplete(config, stored)
    Restorer(config, transfers, config.checkpoint_dir, stored).restore(keeps_newer=True)
    remove(f"{config.run_dir}/ready-{config.attempt - 1}")
    with open(marker, "w"):
        pass


def _is_listed(marker: str) -> bool:
    """NFS caches the absence of a file, but not of a name in a fresh listing."""
    folder, name = os.path.split(marker)
    return os.path.isdir(folder) and name in os.listdir(folder)


def _set_aside_incomplete(config: AgentConfig, stored: StoredFolder) -> None:
    """Whole changes stay, even if their node was lost before they were recorded. Nothing is deleted."""
    root = config.checkpoint_dir
    current = scan_checkpoints(root).files
    reviewer = Reviewer(root, is_outputs=False)
    verdict = reviewer.review(current, stored.files, ProgramState.ENDED, tuple)
    for path in verdict.changed:
        is_rejected = path in stored.rejected and stored.rejected[path].version == current[path].version
        if is_rejected and current[path].kind != FOLDER:
            verdict.held[reviewer.group_of(path)] = "the portal has held it back"
    unwanted = verdict.held_paths & verdict.changed
    for path in sorted(unwanted):
        if os.path.lexists(f"{root}/{path}"):
            target = f"{config.run_dir}/incomplete/attempt-{config.attempt - 1}/{path}"
            os.makedirs(os.path.dirname(target), exist_ok=True)
            remove(target)
            os.rename(f"{root}/{path}", target)
