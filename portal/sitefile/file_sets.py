"""Several site files that are applied as one, and the way back from an entry of the whole to its file."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any, NamedTuple

from pydantic import AfterValidator, Field

from portal.sitefile.specs import SINGLE_VALUE_SECTIONS, SiteFile, refuse_duplicates
from turnwell.errors import FieldErrors, Invalid
from turnwell.schema import Flag, Spec, single_line
from turnwell.site_files import MAX_FILES, SUFFIXES

FilePath = Annotated[str, single_line(1000), Field(min_length=1), AfterValidator(posixpath.normpath)]
_LIST_SECTIONS = "|".join(section for section in SiteFile.model_fields if section not in SINGLE_VALUE_SECTIONS)
_ENTRY_IN_MESSAGE = re.compile(rf"(?<![\w.'-])((?:{_LIST_SECTIONS})\.\d+)((?:\.\w+)*)")


class NamedSiteFile(Spec):
    null_is_absent = True

    path: FilePath | None = Field(
        default=None, description="By which the file is known. A single file can do without, and is then not recorded."
    )
    content: SiteFile


class SiteFiles(Spec):
    null_is_absent = True

    files: Annotated[list[NamedSiteFile], Field(min_length=1, max_length=MAX_FILES)]
    folders: Annotated[list[FilePath], Field(max_length=MAX_FILES)] = Field(
        default=[], description="The folders that are given whole. A file that has gone from one counts as empty."
    )
    repository: Annotated[str, single_line(1000)] = Field(
        default="", description="Keeps these files apart from others that have the same paths."
    )
    prune: Flag = Field(default=False, description="Whether to remove what the files made, and no longer hold.")


class _Origin(NamedTuple):
    file_index: int
    path: str  # of the entry, in its own file


class FileSet:
    def __init__(self, document: object) -> None:
        spec = SiteFiles.parse(document)
        _check_paths(spec)
        self.paths = [file.path or "" for file in spec.files]
        self.folders = spec.folders
        self.repository = spec.repository
        self.prunes = spec.prune
        self._origins: dict[str, _Origin] = {}  # by the path of each entry in `site`
        self.site = self._merge(spec)
        with self.locating_errors({}):
            refuse_duplicates(self.site)

    def covers(self, path: str) -> bool:
        """Whether a file of this path is among these, or would be if it had not gone from its folder."""
        return path in self.paths or any(_is_inside(path, folder) for folder in self.folders)

    def file_of(self, entry_path: str) -> str:
        origin = self._origins.get(entry_path)
        return self.paths[origin.file_index] if origin else ""

    def naming_files(self, message: str) -> str:
        """Where a message names an entry by its place in the whole, it is given its place in its own file."""

        def in_own_file(match: re.Match[str]) -> str:
            origin = self._origins.get(match[1])
            return f"{origin.path}{match[2]} in {self.paths[origin.file_index]}" if origin else match[0]

        return _ENTRY_IN_MESSAGE.sub(in_own_file, message) if len(self.paths) > 1 else message

    @contextmanager
    def locating_errors(self, added_labels: Mapping[str, str]) -> Iterator[None]:
        """Gives errors their paths in the request. `added_labels` names the entries that a prune has added, by path."""
        try:
            yield
        except Invalid as invalid:
            errors = FieldErrors()
            for path, messages in invalid.errors.items():
                section, _, rest = path.partition(".")
                entry_path = section if section in SINGLE_VALUE_SECTIONS else f"{section}.{rest.partition('.')[0]}"
                field = path.removeprefix(entry_path)
                origin = self._origins.get(entry_path)
                for message in map(self.naming_files, messages):
                    if origin:
                        errors.add(f"files.{origin.file_index}.content.{origin.path}{field}", message)
                    elif entry_path in added_labels:
                        what = field.removeprefix(".") or "fields"
                        errors.add("", f"The {what} of {added_labels[entry_path]} cannot be pruned. {message}")
                    else:
                        errors.add(path, message)
            raise Invalid(errors.errors) from None

    def _merge(self, spec: SiteFiles) -> SiteFile:
        sections: dict[str, Any] = defaultdict(list)
        errors = FieldErrors()
        for file_index, file in enumerate(spec.files):
            for section, value in file.content.given(*SiteFile.model_fields).items():
                if section not in SINGLE_VALUE_SECTIONS:
                    for index, entry in enumerate(value):
                        self._origins[f"{section}.{len(sections[section])}"] = _Origin(file_index, f"{section}.{index}")
                        sections[section].append(entry)
                elif section in sections:
                    message = f"{self.file_of(section)} has `{section}` too. Keep it in one file."
                    errors.add(f"files.{file_index}.content.{section}", message)
                else:
                    self._origins[section] = _Origin(file_index, section)
                    sections[section] = value
        errors.raise_if_any()
        return SiteFile().model_copy(update=sections)


def _check_paths(spec: SiteFiles) -> None:
    errors = FieldErrors()
    paths = set()
    for index, file in enumerate(spec.files):
        if not file.path and (spec.prune or len(spec.files) > 1):
            errors.add(f"files.{index}.path", "A file needs a path to be pruned, or to be applied with others.")
        elif file.path in paths:
            errors.add(f"files.{index}.path", f"{file.path} is given twice.")
        paths.add(file.path or "")
    for index, folder in enumerate(spec.folders):
        if not any(path and _is_inside(path, folder) for path in paths):
            errors.add(
                f"folders.{index}", f"No file is in {folder}. To prune all that it made, give a file with `{{}}`."
            )
    errors.raise_if_any()


def _is_inside(path: str, folder: str) -> bool:
    """A hidden file is never read from a folder, so it has not gone from it."""
    if folder == ".":
        is_below = not re.match(r"/|[A-Za-z]:/", path)
        inner_path = path
    else:
        prefix = f"{folder.rstrip('/')}/"
        is_below = path.startswith(prefix)
        inner_path = path.removeprefix(prefix)
    is_hidden = any(part.startswith(".") for part in inner_path.split("/"))
    return is_below and not is_hidden and path.lower().endswith(SUFFIXES)
