"""A workload's outputs, for those who may see them. A viewer sees what there is, and not what is in it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime

from tenants.principal import Principal
from tenants.roles import Permission
from turnwell.errors import Conflict, NotFound, quoted, suggest
from workloads.models import Workload
from workloads.services.sharing import may_enter, require_entry
from workloads.storage.downloads import Member, members_at, read_member
from workloads.storage.outputs import outputs_of
from workloads.storage.stores import RunFiles


@dataclass(frozen=True)
class OutputFile:
    path: str
    size: int
    link: str
    modified_at: datetime | None
    is_incomplete: bool


class WorkloadOutputs:
    """A workspace's are as private as the workspace itself."""

    def __init__(self, principal: Principal, workload: Workload) -> None:
        if workload.is_workspace:
            require_entry(principal, workload)
        self.principal = principal
        self.workload = workload
        self.stored = outputs_of(workload)

    def files(self, path: str = "") -> list[OutputFile]:
        """At `path` and below it, in the order of their paths."""
        members = self._members(path) if path else self._members_or_none(path)
        return [
            OutputFile(
                path=member.name,
                size=member.size,
                link=member.link,
                modified_at=datetime.fromtimestamp(member.modified / 1e9, UTC) if member.modified else None,
                is_incomplete=member.name in self.stored.incomplete,
            )
            for member in sorted(members, key=lambda member: member.name)
        ]

    def archive(self, path: str) -> tuple[RunFiles, list[Member]]:
        self.principal.require(Permission.SUBMIT, self.workload.project)
        members = self._members(path)
        assert self.stored.run
        return RunFiles(self.stored.run), members

    def read(self, path: str) -> tuple[int, Iterator[bytes]]:
        files, members = self.archive(path)
        if members[0].name != path:
            raise Conflict(f"{quoted(path or '/')} is a folder. Download it as a tar.")
        return members[0].size, read_member(files, members[0])

    def _members_or_none(self, path: str) -> list[Member]:
        return members_at(path, lambda _: self.stored.files)

    def _members(self, path: str) -> list[Member]:
        if members := self._members_or_none(path):
            return members
        if path and self.stored.files:
            raise NotFound(
                f"Its outputs have no file at {quoted(path)}. {suggest(path, list(self.stored.files)[:2000])}"
            )
        raise NotFound(f"Workload {self.workload.key} has no outputs. {why_no_outputs(self.workload)}")


def may_list_outputs(principal: Principal, workload: Workload) -> bool:
    return not workload.is_workspace or may_enter(principal, workload)


def why_no_outputs(workload: Workload) -> str:
    if workload.outputs == []:
        return "Its request says to keep none."
    if workload.outputs is None and not workload.code_id:
        return "It was sent no code, so only what its request names in `outputs` is kept."
    if workload.storage_problem:
        return workload.storage_problem
    if not workload.is_final:
        return "What it writes in its working folder is stored as it runs."
    return "Nothing matched its `outputs`." if workload.outputs else "It wrote nothing in its working folder."
