"""Lists the files that are to be stored: all of the checkpoints' folder, and a selection of the working folder."""

import os
import stat
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from workloads.backends.agent.config import AgentConfig, OutputFolder
from workloads.backends.agent.manifest import DELETED, FILE, FOLDER, LINK, MAX_FILES, FileState, Listing, top_of
from workloads.backends.agent.naming import step_of

_CACHES = {"__pycache__", ".cache", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".triton"}
_ENVIRONMENTS = {".venv", "node_modules", ".tox", ".nox", ".pixi"}
_ENVIRONMENT_MARKERS = "pyvenv.cfg", "conda-meta"


@dataclass
class Scan:
    files: Listing = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # why, by path
    skipped: list[str] = field(default_factory=list)  # caches and environments
    over_limit: list[str] = field(default_factory=list)
    unmatched: list[str] = field(default_factory=list)  # patterns


def scan_folder(root: str, skips: Callable[[str], bool] = lambda path: False) -> Scan:
    scan = Scan()
    for name in _names_in(root, "", scan):
        _add_tree(root, name, scan, skips)
    return scan


def scan_checkpoints(root: str) -> Scan:
    scan = scan_folder(root, lambda path: "/" not in path and path.endswith(".tmp"))
    scan.skipped.clear()
    _drop_empty_steps(scan)
    filled = {top_of(path) for path, state in scan.files.items() if state.kind != FOLDER}
    scan.files = {path: state for path, state in scan.files.items() if top_of(path) in filled}
    return scan


def scan_outputs(root: str, folder: OutputFolder, code: Listing, config: AgentConfig) -> Scan:
    """`code` is what the folder held before the program started."""
    if folder.patterns is not None:
        return _scan_patterns(root, folder.patterns)

    def is_no_result(path: str) -> bool:
        name = path.rpartition("/")[2]
        if name in _CACHES:
            return True
        if config.is_workspace or path in code:
            return False
        return name in _ENVIRONMENTS or _is_environment(f"{root}/{path}")

    scan = scan_folder(root, is_no_result)
    hidden = tuple(f"{path}/" for path in [*scan.skipped, *scan.unreadable])
    deleted = [path for path in code.keys() - scan.files.keys() if not f"{path}/".startswith(hidden)]
    scan.files = {path: state for path, state in scan.files.items() if code.get(path) != state}
    scan.files.update(dict.fromkeys(deleted, FileState(DELETED)))
    _keep_within_limits(scan, config.max_output_size)
    if not config.is_workspace:
        _drop_empty_steps(scan)
    return scan


def state_at(place: str) -> FileState | None:
    """None for a socket, a pipe or a device. No link is followed."""
    facts = os.lstat(place)
    if stat.S_ISREG(facts.st_mode):
        return FileState(FILE, facts.st_size, facts.st_mode & 0o777, max(0, facts.st_mtime_ns))
    if stat.S_ISLNK(facts.st_mode):
        return FileState(LINK, link=os.readlink(place))
    return FileState(FOLDER) if stat.S_ISDIR(facts.st_mode) else None


def _drop_empty_steps(scan: Scan) -> None:
    """A program makes a step's folder before its files, and would take an empty one for its latest checkpoint."""
    folders = {path: step_of(path) for path, state in scan.files.items() if state.kind == FOLDER}
    if any(folders.values()):
        filled = {step_of(path) for path in scan.files.keys() - folders.keys()}
        for path, step in folders.items():
            if step and step not in filled:
                del scan.files[path]


def _is_environment(place: str) -> bool:
    return os.path.isdir(place) and any(os.path.lexists(f"{place}/{marker}") for marker in _ENVIRONMENT_MARKERS)


def _names_in(root: str, path: str, scan: Scan) -> list[str]:
    try:
        return os.listdir(f"{root}/{path}")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        scan.unreadable[path or "."] = str(error.strerror).lower()
        return []


def _add_tree(root: str, top: str, scan: Scan, skips: Callable[[str], bool]) -> None:
    """It gives up on a tree just past the limit on files, so that a data set is not walked to its end."""
    waiting, count = [top], 0
    while waiting and count <= MAX_FILES:
        path = waiting.pop()
        try:
            state = state_at(f"{root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            scan.unreadable[path] = str(error.strerror).lower()
            continue
        if not state:
            continue
        if (state.kind == FOLDER or path == top) and skips(path):
            scan.skipped.append(path)
            continue
        if state.link.startswith(f"{root}/"):  # made relative, so that it also holds in a download
            state = state._replace(link=os.path.relpath(state.link, os.path.dirname(f"{root}/{path}")))
        scan.files[path] = state
        count += 1
        if state.kind == FOLDER:
            waiting += [f"{path}/{name}" for name in _names_in(root, path, scan)]


def _scan_patterns(root: str, patterns: list[str]) -> Scan:
    scan = Scan()
    for pattern in patterns:
        names = [name for name in pattern.split("/") if name not in ("", ".")]
        found = _matches(root, "", names or ["*"], scan)
        for path in found:
            if path not in scan.files:
                _add_tree(root, path, scan, lambda path: False)
        if not found:
            scan.unmatched.append(pattern)
    return scan


def _matches(root: str, folder: str, names: list[str], scan: Scan) -> list[str]:
    """As `glob` does, except that no link is followed: one may lead into a volume of data."""
    first, rest = names[0], names[1:]
    inside = _names_in(root, folder, scan)
    found = _matches(root, folder, rest or ["*"], scan) if first == "**" else []
    for name in inside:
        path = f"{folder}/{name}" if folder else name
        if first != "**" and name != first and not fnmatchcase(name, first):
            continue
        if not rest:
            found.append(path)
        elif not os.path.islink(f"{root}/{path}"):
            found += _matches(root, path, names if first == "**" else rest, scan)
    return found


def _keep_within_limits(scan: Scan, max_size: int) -> None:
    """The most crowded folders go first, and then the largest files. A step goes whole, or a part would come back."""
    counts = Counter(map(top_of, scan.files))
    while counts.total() > MAX_FILES:
        [(name, _)] = counts.most_common(1)
        scan.over_limit.append(name)
        del counts[name]
    files = {path: state for path, state in scan.files.items() if top_of(path) in counts}
    excess = sum(state.size for state in files.values()) - max_size
    steps = set()
    for path in sorted(files, key=lambda path: -files[path].size) if excess > 0 else ():
        if excess <= 0:
            break
        excess -= files.pop(path).size
        scan.over_limit.append(path)
        steps.add(step_of(path))
    steps.discard(None)
    scan.files = {path: state for path, state in files.items() if not steps or step_of(path) not in steps}
