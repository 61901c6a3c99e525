"""A volume's files, through `tool.py`."""

import json
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from core.http.uploads import Upload
from tenants.specs.accounts import RunAsSpec
from turnwell.errors import Refusal, RetryLater, Unavailable, quoted
from workloads.backends.protocol import STDOUT, Denied, ExecSession
from workloads.models import DataSource
from workloads.storage.files.protocol import PAGE, FileInfo, FileListing
from workloads.storage.files.tool import CHUNK
from workloads.storage.volume_plans import translate_backend_errors, volume_manager_for, volume_plan

_TOOL = Path(__file__).with_name("tool.py").read_text()


class Volume:
    def __init__(self, source: DataSource, run_as: RunAsSpec) -> None:
        self.name, self.volumes = source.name, volume_manager_for(source)
        self.plan = replace(volume_plan(source), run_as=run_as)

    def list(self, path: str, cursor: str) -> FileListing:
        listed = self._do("list_folder", path, after=cursor, limit=PAGE)
        return FileListing([_info(**each) for each in listed["results"]], listed["cursor"])

    def read(self, path: str, limit: int | None = None, start: int = 0) -> tuple[int, Iterator[bytes]]:
        def size_then_bytes() -> Iterator[Any]:
            with closing(self._start("read", path, limit=limit, start=start)) as run:
                yield run.answer()["size"]
                yield from run.rest()

        reading = size_then_bytes()
        return next(reading), reading

    def write(self, path: str, upload: Upload, *, overwrite: bool) -> None:
        with closing(self._start("write", path, size=upload.size, overwrite=overwrite)) as run:
            run.answer()
            with suppress(BrokenPipeError):  # its answer says why
                while data := upload.read(CHUNK):
                    run.session.send(data)
            run.answer()

    def make_folder(self, path: str) -> None:
        self._do("make_folder", path)

    def rename(self, path: str, to: str) -> None:
        self._do("rename", to, source=path)

    def delete(self, path: str, *, recursive: bool) -> None:
        self._do("delete", path, recursive=recursive)

    def _do(self, operation: str, path: str, **arguments: Any) -> dict[str, Any]:
        with closing(self._start(operation, path, **arguments)) as run:
            return run.answer()

    def _start(self, operation: str, path: str, **arguments: Any) -> "_Run":
        subject, args = f"The files of {self.name} cannot be reached", json.dumps({"path": path, **arguments})
        with translate_backend_errors(subject):
            try:
                return _Run(self.volumes.run(self.plan, _TOOL, [operation, args]), path)
            except Denied as error:
                raise RetryLater(f"{subject}: {error}.") from None


class _Run:
    def __init__(self, session: ExecSession, path: str) -> None:
        self.session, self.path = session, path
        self.output, self.pending, self.complaint = session.output(), b"", b""

    def answer(self) -> dict[str, Any]:
        while b"\n" not in self.pending:
            channel, data = next(self.output, (0, b""))
            if not channel:
                last = self.complaint.decode(errors="replace").strip().rpartition("\n")[2] or "the connection broke"
                raise Unavailable(f"The volume did not answer: {last}.")
            if channel == STDOUT:
                self.pending += data
            else:
                self.complaint = (self.complaint + data)[-1000:]
        line, _, self.pending = self.pending.partition(b"\n")
        answer = json.loads(line)
        if "error" in answer:
            refusal = Refusal(f"{quoted('/' + answer.get('path', self.path))} {answer['error']}.")
            refusal.status = answer["status"]
            raise refusal
        return answer

    def rest(self) -> Iterator[bytes]:
        yield self.pending
        yield from (data for channel, data in self.output if channel == STDOUT)

    def close(self) -> None:
        self.session.end_input()
        self.session.close()


def _info(name: str, kind: str, size: int | None = None, modified: float = 0) -> FileInfo:
    at = datetime.fromtimestamp(modified, UTC) if 0 < modified < 2**37 else None
    return FileInfo(name.encode(errors="replace").decode(), kind, size, at)
