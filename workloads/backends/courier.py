"""Carries a worker's checkpoints and its metrics file to the portal, and brings checkpoints back before it starts.

In a pod it runs in the workload's own image, so it keeps to the standard library of Python 3.7.
"""

from __future__ import annotations

import json
import os
import signal
import stat
import struct
import sys
import threading
import time
from contextlib import suppress
from typing import Any, Callable, Mapping

URL, TOKEN = "TURNWELL_COURIER_URL", "TURNWELL_COURIER_TOKEN"
CHECKPOINT_DIR, METRICS_FILE = "TURNWELL_CHECKPOINT_DIR", "TURNWELL_METRICS_FILE"
EARLIER_STEPS = "TURNWELL_COURIER_STEPS"  # after which lines without a step are counted
ROUTE = "/api/courier/"
STORED = "stored.json"  # beside the metrics file: what the portal has, by name

LOOK_EVERY = 0.3  # these are seconds
QUIET_SPELL = 3
RESTLESS = 60  # after which an entry that is rewritten all the time is taken between two writes
PATIENCE = 900  # with a portal that does not answer, before the worker's start and after its end
MAX_LINE = 2**20
_MOVED_FROM, _MOVED_TO = 0x40, 0x80


class Refused(Exception):
    """Asking again would not help."""


class Portal:
    def __init__(self, url: str, token: str) -> None:
        self.url, self.token = url, token

    def open(self, method: str, route: str, data: Any = None, size: int = 0, **query: Any) -> Any:
        """Raises OSError where it is worth another try."""
        from http.client import HTTPException
        from urllib import error, parse, request

        kind = "application/octet-stream" if method == "PUT" else "application/json"
        headers = {"Authorization": f"Bearer {self.token}", "Content-Length": str(size), "Content-Type": kind}
        address = f"{self.url}{ROUTE}{route}?{parse.urlencode(query, errors='replace')}"
        try:
            return request.urlopen(request.Request(address, data, headers, method=method), timeout=300)
        except error.HTTPError as answer:
            said = f"it answers {answer.code}"
            with suppress(ValueError, KeyError, TypeError):
                said = json.load(answer)["detail"].rstrip(".")
            raise (OSError if answer.code >= 500 or answer.code in (408, 429) else Refused)(said) from None
        except HTTPException:
            raise OSError("the connection broke") from None

    def call(self, method: str, route: str, body: Any = None) -> Any:
        data = b"" if body is None else json.dumps(body).encode()
        with self.open(method, route, data, len(data)) as answer:
            try:
                return json.load(answer)
            except Exception:
                raise OSError("its answer broke off, or is not Turnwell's") from None


class Renames:
    """Hears of NAME.tmp becoming NAME, where the system can tell. Elsewhere an entry just has to go quiet."""

    def __init__(self, folder: str) -> None:
        self.events, self.leaving = -1, 0
        with suppress(ImportError, OSError, AttributeError):
            import ctypes

            system = ctypes.CDLL(None)
            self.events = system.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
            system.inotify_add_watch(self.events, os.fsencode(folder), _MOVED_FROM | _MOVED_TO)

    def new(self) -> set[str]:
        names = set()
        with suppress(OSError):
            data = os.read(self.events, 2**20)
            while data:
                _, mask, cookie, length = struct.unpack_from("iIII", data)
                name, data = os.fsdecode(data[16 : 16 + length].rstrip(b"\0")), data[16 + length :]
                if mask & _MOVED_FROM and name.endswith(".tmp"):
                    self.leaving = cookie
                elif mask & _MOVED_TO and cookie == self.leaving:
                    names.add(name)
        return names


def contents(folder: str, path: str) -> list[dict[str, Any]]:
    """Of one entry, each folder before what is in it. No link is followed."""
    facts = os.lstat(os.path.join(folder, path))
    if stat.S_ISLNK(facts.st_mode):
        return [{"path": path, "link": os.readlink(os.path.join(folder, path))}]
    if stat.S_ISDIR(facts.st_mode):
        inside = sorted(os.listdir(os.path.join(folder, path)))
        return [{"path": path}] + [each for name in inside for each in contents(folder, f"{path}/{name}")]
    file = {"path": path, "size": facts.st_size, "modified": facts.st_mtime_ns, "mode": facts.st_mode & 0o777}
    return [file] if stat.S_ISREG(facts.st_mode) else []


class _Exactly:
    """A file that may change while it is sent, as a body of the length that was announced."""

    def __init__(self, file: Any, size: int) -> None:
        self.file, self.left = file, size

    def read(self, size: int) -> bytes:
        size = min(max(size, 2**20), self.left)
        self.left -= size
        return self.file.read(size).ljust(size, b"\0")


class Courier:
    def __init__(self, variables: Mapping[str, str], worker: int) -> None:
        self.portal, self.worker = Portal(variables[URL], variables[TOKEN]), worker
        self.folder, self.metrics = variables[CHECKPOINT_DIR], variables[METRICS_FILE]
        self.record = os.path.join(os.path.dirname(self.metrics), STORED)
        self.renames = Renames(self.folder)
        self.stored: dict[str, Any] = {}
        with suppress(OSError, ValueError), open(self.record) as record:
            self.stored = json.load(record)
        self.seen: dict[str, tuple[Any, float, float]] = {}  # contents, when they last changed, and since when unsent
        self.complete: dict[str, Any] = {}  # these two have an entry's contents when it was renamed, or refused
        self.refused: dict[str, Any] = {}
        self.offset, self.lines, self.earlier_steps = 0, 0, int(variables.get(EARLIER_STEPS, 0))
        self.batch: dict[str, Any] = {}
        self.notes: list[str] = []

    def restore(self) -> str:
        """Returns why it could not."""
        return self._persistently(self._restore, "its checkpoints could not be fetched")

    def run(self, is_working: Callable[[], bool], pause: Callable[[float], object] = time.sleep) -> None:
        """Returns once the worker has ended and all that it left is sent."""
        chores = [
            threading.Thread(target=self._accompany, args=(send, is_working, pause, what), daemon=True)
            for send, what in ((self._send_metrics, "metrics"), (self._send_checkpoints, "checkpoints"))
        ]
        for chore in chores:
            chore.start()
        for chore in chores:
            chore.join()

    def _accompany(self, send: Callable[[bool], None], is_working: Callable[[], bool], pause: Any, what: str) -> None:
        while is_working():
            began = time.process_time()
            try:
                send(False)
            except (OSError, Refused):
                pause(1)
            pause(max(LOOK_EVERY, min(10, 10 * (time.process_time() - began))))
        self._note(self._persistently(lambda: send(True), f"Its last {what} could not be stored"))

    def _persistently(self, action: Callable[[], None], failure: str) -> str:
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                action()
                return ""
            except (OSError, Refused) as error:
                if isinstance(error, Refused) or time.monotonic() > deadline:
                    return f"{failure} through {self.portal.url}: {getattr(error, 'reason', error)}"
            time.sleep(1)

    def _note(self, note: str) -> None:
        if note and len(self.notes) < 5:
            self.notes.append(f"{note[:500]}.".encode(errors="replace").decode().replace("\0", "?"))

    def _restore(self) -> None:
        for entry in self.portal.call("GET", "checkpoints/")["results"]:
            if entry["name"] in self.stored:
                continue
            # Links come last, so that nothing is written through one.
            for file in sorted(entry["files"], key=lambda file: "link" in file):
                self._fetch(entry["id"], file, os.path.join(self.folder, file["path"]))
            written = max(file.get("modified", 0) for file in entry["files"])
            if written:  # scripts tell the newest by a folder's own time
                os.utime(os.path.join(self.folder, entry["name"]), ns=(written, written), follow_symlinks=False)
            self._remember(entry["name"], contents(self.folder, entry["name"]))

    def _fetch(self, checkpoint: str, file: dict[str, Any], place: str) -> None:
        if "link" in file:
            with suppress(FileExistsError):
                os.symlink(file["link"], place)
        elif "size" not in file:
            os.makedirs(place, exist_ok=True)
        else:
            with self.portal.open("GET", f"checkpoints/{checkpoint}/", path=file["path"]) as answer:  # noqa: SIM117
                with open(place, "wb") as copy:
                    for data in iter(lambda: answer.read(2**20), b""):
                        copy.write(data)
            if os.path.getsize(place) != file["size"]:
                raise OSError("the connection broke")
            os.chmod(place, file["mode"] | 0o666)  # the worker may be another user
            os.utime(place, ns=(file["modified"], file["modified"]))

    def _remember(self, name: str, files: Any) -> None:
        self.stored[name] = files
        if files is None:
            del self.stored[name]
        with open(f"{self.record}.tmp", "w") as record:
            json.dump(self.stored, record)
        os.replace(f"{self.record}.tmp", self.record)

    def _send_checkpoints(self, is_last: bool) -> None:
        entries, now, renamed = {}, time.monotonic(), self.renames.new()
        names = [name for name in self._names() if not name.endswith(".tmp")]
        for name in names:
            try:
                entries[name] = contents(self.folder, name)
            except OSError as error:  # unless the worker has ended, it is just being changed
                self._note(f"Checkpoint {name} was not stored: {error}" * is_last)
        self.complete.update({name: entries[name] for name in renamed & entries.keys()})
        for name in sorted(entries, key=lambda name: max([0] + [each.get("modified", 0) for each in entries[name]])):
            files = entries[name]
            before, changed_at, unsent_since = self.seen.get(name, (None, now, now))
            self.seen[name] = files, changed_at if files == before else now, unsent_since
            is_quiet = files == before and (now - changed_at >= QUIET_SPELL or now - unsent_since >= RESTLESS)
            if files == self.stored.get(name) or all(len(each) == 1 for each in files):
                del self.seen[name]
            elif files != self.refused.get(name) and (is_last or is_quiet or files == self.complete.get(name)):
                self._send_entry(name, files)
        # An entry that the worker has deleted is given up only once all that may replace it is written and stored.
        gone = sorted(self.stored.keys() - set(names))
        is_safe = len(entries) == len(names) and all(
            self.stored.get(name) == entries[name] for name in entries if name in self.seen
        )
        if gone and is_safe and set(names) == set(self._names()):
            self.portal.call("POST", "removals/", {"names": gone})
            for name in gone:
                self._remember(name, None)

    def _names(self) -> list[str]:
        try:
            return os.listdir(self.folder)
        except FileNotFoundError:
            return []

    def _send_entry(self, name: str, files: list[dict[str, Any]]) -> None:
        try:
            part = self.portal.call("POST", "parts/", {"name": name, "worker": self.worker, "files": files})["id"]
            for file in (file for file in files if "size" in file):
                with open(os.path.join(self.folder, file["path"]), "rb") as content:
                    body = _Exactly(content, file["size"])
                    self.portal.open("PUT", f"parts/{part}/", body, file["size"], path=file["path"]).close()
            if contents(self.folder, name) != files:
                return
            self.portal.call("POST", f"parts/{part}/", {"complete": files == self.complete.get(name)})
        except FileNotFoundError:
            return
        except (Refused, PermissionError) as error:
            self._note(f"Checkpoint {name} was not stored: {error}")
            self.refused[name] = files
        else:
            self._remember(name, files)

    def _send_metrics(self, is_last: bool) -> None:
        while self.batch or self._read_metrics(is_last):
            self._note(self.portal.call("POST", "metrics/", self.batch)["note"])
            self.batch = {}

    def _read_metrics(self, is_last: bool) -> bool:
        """A batch is kept until it has been taken, so that one that is sent twice is the same twice."""
        try:
            with open(self.metrics, "rb") as file:
                facts = os.fstat(file.fileno())
                self.offset = file.seek(self.offset if self.offset <= facts.st_size else 0)
                data = file.read(MAX_LINE)
        except OSError:
            return False
        whole = data[: data.rfind(b"\n") + 1] or (data if is_last or len(data) == MAX_LINE else b"")
        if whole:
            text = whole.decode("utf-8-sig", "replace")
            self.batch = {"text": text, "first_line": self.lines + 1, "timestamp": facts.st_mtime_ns // 10**6}
            self.batch["earlier_steps"] = self.earlier_steps
            self.offset, self.lines = self.offset + len(whole), self.lines + whole.count(b"\n")
        return bool(whole)


class _Neighbour:
    """The pod's main container, whose processes are the others that have the checkpoints' folder mounted."""

    def __init__(self, courier: Courier) -> None:
        self.courier, self.was_seen, self.born = courier, False, time.monotonic()

    def is_working(self) -> bool:
        for process in (name for name in os.listdir("/proc") if name.isdigit() and int(name) != os.getpid()):
            with suppress(OSError), open(f"/proc/{process}/mountinfo", errors="replace") as mounts:
                if f" {self.courier.folder} " in mounts.read():
                    self.was_seen = True
                    return True
        try:  # it has either ended already, or has yet to start
            return not self.was_seen and not self.courier.portal.call("GET", "attempt/")["has_started"]
        except (OSError, Refused):
            return time.monotonic() - self.born < 20


def main(job: str) -> int:
    os.umask(0)
    courier = Courier(os.environ, int(os.environ["TURNWELL_COURIER_WORKER"] or 0))
    if job == "restore":
        failure = said = courier.restore()
    else:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # the worker is about to save its last checkpoint
        courier.run(_Neighbour(courier).is_working)
        failure, said = "", " ".join(courier.notes)
    with suppress(OSError), open("/dev/termination-log", "w", errors="replace") as log:
        log.write(said)
    return int(bool(failure))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
