"""Prepares a checkpoint folder that lies on a ReadWriteMany volume, where the last attempt's files still are."""

import os
import time

from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.manifest import FOLDER
from workloads.backends.agent.portal_client import TransferError
from workloads.backends.agent.restorer import Restorer, StoredFolder, remove_path
from workloads.backends.agent.review import ProgramState, Reviewer
from workloads.backends.agent.scanner import scan_checkpoints
from workloads.backends.agent.transfers import Transfers

LIVE_FOLDER = "live"  # the checkpoint folder's name in the run's folder


def prepare_shared_folder(config: AgentConfig, transfers: Transfers, stored: StoredFolder) -> None:
    """The first worker does the work, and the others wait for its marker file."""
    marker = f"ready-{config.attempt}"
    if config.worker:
        _wait_for_marker(config.run_dir, marker)
        return
    os.makedirs(config.checkpoint_dir, exist_ok=True)
    _move_incomplete_files_aside(config, stored)
    Restorer(config, transfers, config.checkpoint_dir, stored).restore(keep_newer=True)
    remove_path(f"{config.run_dir}/ready-{config.attempt - 1}")
    with open(f"{config.run_dir}/{marker}", "w"):
        pass


def _wait_for_marker(folder: str, marker: str) -> None:
    """Lists the folder each time, since NFS caches the absence of a file but not of a name in a fresh listing."""
    deadline = time.monotonic() + 5
    while not (os.path.isdir(folder) and marker in os.listdir(folder)):
        if time.monotonic() > deadline:
            raise TransferError("worker 0 has not prepared the checkpoints' folder")
        time.sleep(0.1)


def _move_incomplete_files_aside(config: AgentConfig, stored: StoredFolder) -> None:
    """Whole changes stay, even if their node was lost before they were recorded. Nothing is deleted."""
    root = config.checkpoint_dir
    current = scan_checkpoints(root).files
    reviewer = Reviewer(root, is_outputs=False)
    changes = reviewer.review(current, stored.files, ProgramState.ENDED, open_inodes=lambda: ())
    for path in changes.changed:
        is_rejected = path in stored.rejected and stored.rejected[path].version == current[path].version
        if is_rejected and current[path].kind != FOLDER:
            changes.held[reviewer.group_of(path)] = "the portal has held it back"
    for path in sorted(changes.held_paths & changes.changed):
        if os.path.lexists(f"{root}/{path}"):
            target = f"{config.run_dir}/incomplete/attempt-{config.attempt - 1}/{path}"
            os.makedirs(os.path.dirname(target), exist_ok=True)
            remove_path(target)
            os.rename(f"{root}/{path}", target)
