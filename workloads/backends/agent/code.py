"""Unpacks a workload's code, and records it, so that the agent can tell which files are the program's results."""

import json
import os
import shutil
import tarfile
from collections.abc import Mapping
from contextlib import suppress
from typing import IO

from workloads.backends.agent.config import OUTPUTS, AgentConfig
from workloads.backends.agent.manifest import DELETED, FOLDER, FileState, Listing
from workloads.backends.agent.restoring import remove, stored_folders, widened
from workloads.backends.agent.scanning import scan_folder

ARCHIVE = "code.tgz"  # where the backend puts it, in the agent's own folder


def unpack_code(config: AgentConfig, links: Mapping[str, str]) -> str:
    """Returns why it could not. `links` are to be made beside the code, and are no results either."""
    try:
        with open(f"{config.state_dir}/{ARCHIVE}", "rb") as archive:
            _unpack(config, archive, links)
        os.unlink(archive.name)
    except OSError as error:
        return f"its code could not be unpacked: {error.strerror}"
    return ""


def make_links(links: Mapping[str, str]) -> None:
    """A file that has a link's name is left alone."""
    for link, target in links.items():
        if os.path.islink(link):
            os.unlink(link)
        if not os.path.exists(link):
            os.symlink(target, link)


def _unpack(config: AgentConfig, archive: IO[bytes], links: Mapping[str, str]) -> None:
    """The portal checked the archive when it was sent. Restored outputs are already in the folder.

    They win over the code that they were written beside. Other code wins over them: it is why the work runs again.
    """
    stored = stored_folders(config)[OUTPUTS]
    folder = next((folder.path for folder in config.outputs if folder.kind == OUTPUTS), "")
    prefix = f"{folder}/".removeprefix(f"{config.code_dir}/")
    restored = {f"{prefix}{path}": state for path, state in stored.files.items()}
    superseded = {} if stored.yields_to_code else restored
    members: Listing = {}
    with tarfile.open(fileobj=archive, mode="r|gz") as code:
        for member in code:
            path = os.path.normpath(member.name)
            if path in superseded and superseded[path].kind != FOLDER:
                members[path] = FileState(DELETED)  # equal to no file, so the output goes on counting as changed
            elif not _is_below_a_file(path, superseded):
                _extract(code, member, f"{config.code_dir}/{path}", config.widens_modes)
                restored.pop(path, None)
    make_links(links)
    unpacked = scan_folder(config.code_dir).files
    members |= {path: state for path, state in unpacked.items() if path not in restored}
    with open(f"{config.state_dir}/code.json", "w") as file:
        file.write(json.dumps(members))


def unpacked_code(config: AgentConfig) -> Listing:
    with suppress(FileNotFoundError), open(f"{config.state_dir}/code.json") as file:
        return {path: FileState(*state) for path, state in json.load(file).items()}
    return {}


def _is_below_a_file(path: str, outputs: Listing) -> bool:
    while path := os.path.dirname(path):
        if path in outputs and outputs[path].kind not in (FOLDER, DELETED):
            return True
    return False


def _extract(code: tarfile.TarFile, member: tarfile.TarInfo, place: str, widens_modes: bool) -> None:
    if member.isdir():
        if not os.path.isdir(place):
            remove(place)
        os.makedirs(place, exist_ok=True)
        return
    os.makedirs(os.path.dirname(place), exist_ok=True)
    remove(place)
    if member.issym():
        os.symlink(member.linkname, place)
    elif content := code.extractfile(member):
        with open(place, "wb") as file:
            shutil.copyfileobj(content, file)
        os.chmod(place, widened(member.mode) if widens_modes else member.mode)
