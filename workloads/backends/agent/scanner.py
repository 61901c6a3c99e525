"""Lists the files that are to be stored: all of the checkpoint folder, and a selection of the working folder."""

import os
import stat
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from workloads.backends.agent.config import AgentConfig, OutputFolder
from workloads.backends.agent.file_names import step_of
from workloads.backends.agent.manifest import DELETED, FILE, FOLDER, LINK, MAX_FILES, FileState, FileStates, top_name

_CACHES = {"__pycache__", ".cache", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".triton"}
_ENVIRONMENTS = {".venv", "node_modules", ".tox", ".nox", ".pixi"}
_ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


@dataclass
class Scan:
    files: FileStates = field(default_factory=dict)
    unreadable: dict[str, str] = field(default_factory=dict)  # the cause, by path
    skipped: list[str] = field(default_factory=list)  # caches and environments
    over_limit: list[str] = field(default_factory=list)
    unmatched_patterns: list[str] = field(default_factory=list)


def scan_folder(root: str, should_skip: Callable[[str], bool] = lambda path: False) -> Scan:
    """`should_skip` is asked about each top-level entry, and each folder below."""
    scan = Scan()
    for name in _list_names(root, "", scan):
        _add_tree(root, name, scan, should_skip)
    return scan


def scan_checkpoints(root: str) -> Scan:
    """Leaves out the top-level entries that end in .tmp, and those that hold only folders."""
    scan = scan_folder(root, lambda path: "/" not in path and path.endswith(".tmp"))
    scan.skipped.clear()
    _drop_empty_steps(scan)
    tops_with_files = {top_name(path) for path, state in scan.files.items() if state.kind != FOLDER}
    scan.files = {path: state for path, state in scan.files.items() if top_name(path) in tops_with_files}
    return scan


def scan_outputs(root: str, folder: OutputFolder, code: FileStates, config: AgentConfig) -> Scan:
    """`code` is what the folder held before the program started."""
    if folder.patterns is not None:
        return _scan_patterns(root, folder.patterns)

    def is_cache_or_environment(path: str) -> bool:
        name = path.rpartition("/")[2]
        if name in _CACHES:
            return True
        if config.is_workspace or path in code:
            return False
        return name in _ENVIRONMENTS or _is_environment(f"{root}/{path}")

    scan = scan_folder(root, is_cache_or_environment)
    unscanned_prefixes = tuple(f"{path}/" for path in [*scan.skipped, *scan.unreadable])
    deleted = [path for path in code.keys() - scan.files.keys() if not f"{path}/".startswith(unscanned_prefixes)]
    scan.files = {path: state for path, state in scan.files.items() if code.get(path) != state}
    scan.files.update(dict.fromkeys(deleted, FileState(DELETED)))
    _enforce_file_limit(scan)
    _enforce_size_limit(scan, config.max_output_size)
    if not config.is_workspace:
        _drop_empty_steps(scan)
    return scan


def read_state(full_path: str) -> FileState | None:
    """None for a socket, a pipe or a device. No link is followed."""
    file_stat = os.lstat(full_path)
    mode = file_stat.st_mode
    if stat.S_ISREG(mode):
        return FileState(FILE, size=file_stat.st_size, mode=mode & 0o777, modified=max(0, file_stat.st_mtime_ns))
    if stat.S_ISLNK(mode):
        return FileState(LINK, link=os.readlink(full_path))
    return FileState(FOLDER) if stat.S_ISDIR(mode) else None


def _drop_empty_steps(scan: Scan) -> None:
    """A program makes a step's folder before its files, and would take an empty one for its latest checkpoint."""
    steps_by_folder = {path: step_of(path) for path, state in scan.files.items() if state.kind == FOLDER}
    if not any(steps_by_folder.values()):
        return
    steps_with_files = {step_of(path) for path in scan.files.keys() - steps_by_folder.keys()}
    for path, step in steps_by_folder.items():
        if step and step not in steps_with_files:
            del scan.files[path]


def _is_environment(full_path: str) -> bool:
    return os.path.isdir(full_path) and any(os.path.lexists(f"{full_path}/{name}") for name in _ENVIRONMENT_MARKERS)


def _list_names(root: str, path: str, scan: Scan) -> list[str]:
    try:
        return os.listdir(f"{root}/{path}")
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        scan.unreadable[path or "."] = str(error.strerror).lower()
        return []


def _add_tree(root: str, top: str, scan: Scan, should_skip: Callable[[str], bool]) -> None:
    """Stops just past the limit on files, so that a data set is not walked to its end."""
    pending = [top]
    count = 0
    while pending and count <= MAX_FILES:
        path = pending.pop()
        try:
            state = read_state(f"{root}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            continue
        except OSError as error:
            scan.unreadable[path] = str(error.strerror).lower()
            continue
        if not state:
            continue
        if (state.kind == FOLDER or path == top) and should_skip(path):
            scan.skipped.append(path)
            continue
        if state.link.startswith(f"{root}/"):  # the link is made relative, so that it also works in a download
            state = FileState(LINK, link=os.path.relpath(state.link, os.path.dirname(f"{root}/{path}")))
        scan.files[path] = state
        count += 1
        if state.kind == FOLDER:
            pending += [f"{path}/{name}" for name in _list_names(root, path, scan)]


def _scan_patterns(root: str, patterns: list[str]) -> Scan:
    scan = Scan()
    for pattern in patterns:
        segments = [segment for segment in pattern.split("/") if segment not in ("", ".")]
        matches = _glob(root, "", segments or ["*"], scan)
        for path in matches:
            if path not in scan.files:
                _add_tree(root, path, scan, should_skip=lambda path: False)
        if not matches:
            scan.unmatched_patterns.append(pattern)
    return scan


def _glob(root: str, folder: str, segments: list[str], scan: Scan) -> list[str]:
    """Matches as `glob` does, except that no link is followed: one may lead into a volume of data."""
    segment, *rest = segments
    is_recursive = segment == "**"
    names = _list_names(root, folder, scan)
    matches = _glob(root, folder, rest or ["*"], scan) if is_recursive else []
    for name in names:
        if not (is_recursive or name == segment or fnmatchcase(name, segment)):
            continue
        path = f"{folder}/{name}" if folder else name
        if not rest:
            matches.append(path)
        elif not os.path.islink(f"{root}/{path}"):
            matches += _glob(root, path, segments if is_recursive else rest, scan)
    return matches


def _enforce_file_limit(scan: Scan) -> None:
    """Leaves out the top-level entries with the most files, until the rest is within the limit."""
    counts = Counter(map(top_name, scan.files))
    while counts.total() > MAX_FILES:
        [(name, _)] = counts.most_common(1)
        scan.over_limit.append(name)
        del counts[name]
    scan.files = {path: state for path, state in scan.files.items() if top_name(path) in counts}


def _enforce_size_limit(scan: Scan, max_size: int) -> None:
    """Leaves out the largest files. The rest of their steps goes too, or a part of a step would be restored."""
    files = scan.files
    excess = sum(state.size for state in files.values()) - max_size
    if excess <= 0:
        return
    dropped_steps = set()
    for path in sorted(files, key=lambda path: -files[path].size):
        excess -= files.pop(path).size
        scan.over_limit.append(path)
        dropped_steps.add(step_of(path))
        if excess <= 0:
            break
    dropped_steps.discard(None)
    scan.files = {path: state for path, state in files.items() if step_of(path) not in dropped_steps}
