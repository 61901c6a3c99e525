"""The agent's two jobs: `restore` before the program starts, and `run` beside it."""

import json
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Protocol

from workloads.backends.agent.code import unpacked_code
from workloads.backends.agent.config import CHECKPOINTS, HOME, OUTPUTS, AgentConfig, OutputFolder
from workloads.backends.agent.manifest import printable
from workloads.backends.agent.metrics import MetricsFollower
from workloads.backends.agent.naming import is_log
from workloads.backends.agent.portal import Portal, Refused, TransferError
from workloads.backends.agent.processes import inodes_open_for_writing
from workloads.backends.agent.reporting import FinalReport, StatusReporter, sentence
from workloads.backends.agent.restoring import Restorer, StoredFolder, fetch_manifest, stored_folders
from workloads.backends.agent.review import Inodes, ProgramState
from workloads.backends.agent.saving import FolderSaver
from workloads.backends.agent.scanning import scan_checkpoints, scan_outputs
from workloads.backends.agent.shared_folder import prepare_shared_folder
from workloads.backends.agent.stopping import Stopper
from workloads.backends.agent.transfers import Transfers
from workloads.backends.agent.uploading import Uploader, VolumeUploader

LOOK_EVERY = 0.3  # these are seconds
OUTPUTS_EVERY = 2.0
MAX_PAUSE = 60
STORED_NAMES = "stored.json"  # beside the metrics file, for a program that deletes checkpoints once they are stored
_FETCHING = "fetching"  # the kind of a problem before the start
_SUBJECTS = {CHECKPOINTS: "Its checkpoints", OUTPUTS: "Its outputs", HOME: "The files in its home folder"}


class Program(Protocol):
    """The worker's own processes, as a backend finds them."""

    def pids(self) -> list[int]: ...

    def is_running(self) -> bool:
        """True also while it has yet to start."""


class Agent:
    def __init__(self, config: AgentConfig) -> None:
        self.config = config
        self.portal = Portal(config.url, config.token)
        self.transfers = Transfers(self.portal)
        self.stop_wanted = threading.Event()
        self.has_ended = threading.Event()
        self.savers: dict[str, FolderSaver] = {}
        self.reporter = StatusReporter(config, self.portal, self._settled_at)
        self.failures: list[str] = []
        self.failed_fetches = 0
        self.moment = ProgramState.ENDED
        self.open_at_the_end: Inodes = ()

    def restore(self) -> str:
        """Returns why it could not."""
        config = self.config

        def restore_all() -> None:
            if config.restores:
                fetch_manifest(config, self.portal)
            stored = stored_folders(config)
            if config.run_dir:
                prepare_shared_folder(config, self.transfers, stored[CHECKPOINTS])
            elif config.checkpoint_dir:
                Restorer(config, self.transfers, config.checkpoint_dir, stored[CHECKPOINTS]).restore()
            for folder in config.outputs:
                if folder.path:
                    os.makedirs(folder.path, exist_ok=True)
                    Restorer(config, self.transfers, folder.path, stored[folder.kind]).restore(keeps_newer=True)

        def restore_or_report() -> None:
            try:
                restore_all()
            except Refused:
                raise
            except TransferError as error:
                self._report_failure_to_fetch(error)
                raise

        cause = self._persistently(restore_or_report, time.monotonic() + config.upload_timeout)
        self.reporter.set_problem(_FETCHING, "")
        return cause and f"its stored files could not be fetched: {cause}"

    def restore_working_folder(self, root: str) -> str:
        """For one inside the image, which exists only once the program's container does."""
        restorer = Restorer(self.config, self.transfers, root, stored_folders(self.config)[OUTPUTS])
        deadline = time.monotonic() + self.config.upload_timeout
        return self._persistently(lambda: restorer.restore(keeps_newer=True), deadline)

    def run(self, program: Program) -> FinalReport:
        """Returns once the program has ended and its files are stored, or the time for that is over."""
        threads = []
        if self.config.url:
            _start(self.reporter.keep_reporting)
            threads = [_start(partial(self._keep_saving, saver, program)) for saver in self.savers.values()]
            threads.append(_start(self._keep_sending_metrics))
        self._await_end(program)
        self.has_ended.set()
        for thread in threads:
            thread.join()
        self.reporter.close()
        return self._final_report()

    def make_savers(self, working_folder: str = "") -> None:
        """Before `run`. A backend that can does so before the program starts, so that no rename goes unseen."""
        config, stored = self.config, stored_folders(self.config)
        # Of a folder that all workers share, one agent takes care.
        if config.checkpoint_dir and not (config.run_dir and config.worker):
            uploader = self._uploader(CHECKPOINTS, config.checkpoint_dir)
            scan = partial(scan_checkpoints, config.checkpoint_dir)
            self.savers[CHECKPOINTS] = FolderSaver(config, CHECKPOINTS, uploader, scan, stored[CHECKPOINTS])
        for folder in config.outputs:
            if root := folder.path or working_folder:
                self.savers[folder.kind] = self._outputs_saver(folder, root, stored[folder.kind])

    def _outputs_saver(self, folder: OutputFolder, root: str, stored: StoredFolder) -> FolderSaver:
        code = unpacked_code(self.config) if root == self.config.code_dir else {}
        scan = partial(scan_outputs, root, folder, code, self.config)
        return FolderSaver(self.config, folder.kind, self._uploader(folder.kind, root), scan, stored)

    def _uploader(self, kind: str, root: str) -> Uploader:
        owner = {"worker": self.config.worker, "folder": kind}
        if kind == CHECKPOINTS and self.config.run_dir:
            return VolumeUploader(self.transfers, root, owner, self.config.run_dir)
        return Uploader(self.transfers, root, owner, f"{self.config.state_dir}/staging-{kind}")

    def _await_end(self, program: Program) -> None:
        while program.is_running():
            if self.stop_wanted.wait(0.05):
                self._stop(program)
                break
        self.reporter.is_running = False
        if self.config.run_dir and self.config.is_gang and self.config.url:
            self._await_other_workers()

    def _stop(self, program: Program) -> None:
        def note_open_files() -> None:
            self.open_at_the_end = inodes_open_for_writing(program.pids())

        saving = [saver for saver in self.savers.values() if saver.reviewer.note_signal()]
        was_handled = Stopper(program.pids, self.config.grace_period).stop(note_open_files)
        if was_handled:
            self.open_at_the_end = ()
            self.moment = ProgramState.STOPPED if saving else ProgramState.SAVED

    def _await_other_workers(self) -> None:
        """The first worker's agent looks at a shared folder for the last time when nobody writes to it any more."""
        deadline = time.monotonic() + self.config.upload_timeout
        self._persistently(self.reporter.send, deadline)
        self.reporter.has_news.set()
        while not self.config.worker and self.reporter.others_are_running and not self.stop_wanted.wait(0.1):
            pass
        deadline = time.monotonic() + self.config.grace_period
        while not self.config.worker and self.reporter.others_are_running and time.monotonic() < deadline:
            time.sleep(0.1)

    def _keep_saving(self, saver: FolderSaver, program: Program) -> None:
        subject, failed = _SUBJECTS[saver.kind], 0
        least_pause = OUTPUTS_EVERY if saver.is_outputs else LOOK_EVERY
        while not self.has_ended.is_set():
            began, began_working = time.monotonic(), time.thread_time()
            try:
                self._save(saver, ProgramState.RUNNING, lambda: inodes_open_for_writing(program.pids()))
                failed = 0
            except Exception as error:
                failed += 1
                if failed > 1:  # one broken connection is no news
                    self._report_failure(saver.kind, error)
            # Looking takes at most a tenth of a core. Outputs that change all the time take a tenth of the time.
            cost = time.monotonic() - began if saver.is_outputs else time.thread_time() - began_working
            self.has_ended.wait(
                max(least_pause, min(failed, 10), min(10 * cost, MAX_PAUSE if saver.is_outputs else 10))
            )

        def save_for_the_last_time() -> None:
            try:
                self._save(saver, self.moment, lambda: self.open_at_the_end)
            except TransferError as error:
                self._report_failure(saver.kind, error)
                raise

        cause = self._persistently(save_for_the_last_time, time.monotonic() + self.config.upload_timeout)
        if cause or saver.problem:
            self.failures.append(f"{subject} were not all stored: {cause or saver.problem}.")

    def _save(self, saver: FolderSaver, moment: ProgramState, open_inodes: Callable[[], Inodes]) -> None:
        saved_before = saver.saved_at
        saver.save(moment, open_inodes)
        problem = saver.problem and f"{_SUBJECTS[saver.kind]} are not all stored: {saver.problem}."
        self.reporter.set_problem(saver.kind, problem or self._omission(saver))
        if saver.saved_at != saved_before and saver.kind == CHECKPOINTS:
            self._publish_stored_names(saver.names)
            self._note_links_that_lead_out(saver)
            if self.config.is_gang:
                self.reporter.has_news.set()

    def _note_links_that_lead_out(self, saver: FolderSaver) -> None:
        roots = tuple(f"{each.uploader.root}/" for each in self.savers.values())
        for path, state in saver.stored.items():
            if state.link and not is_log(path):
                target = os.path.normpath(os.path.join(saver.uploader.root, os.path.dirname(path), state.link))
                if not f"{target}/".startswith(roots):
                    link = f"{printable(path)} in its checkpoints' folder is a link to {printable(target)}"
                    self.reporter.note(f"{link}. Only the link is stored.")
                    return

    def _report_failure_to_fetch(self, error: TransferError) -> None:
        patience = f"{self.config.upload_timeout / 60:.3g} minutes"
        text = f"Its stored files cannot be fetched: {error}. This is tried again for {patience}."
        self.reporter.set_problem(_FETCHING, text, is_store_at_fault=True)
        self.failed_fetches += 1
        if self.failed_fetches % 10 == 2:  # one broken connection is no news
            with suppress(TransferError):
                self.reporter.send()

    def _report_failure(self, kind: str, error: Exception) -> None:
        """A failing store is one problem, however many folders wait for it."""
        subject = "Its files" if isinstance(error, TransferError) else _SUBJECTS[kind]
        patience = f"{self.config.upload_timeout / 60:.3g} minutes after its program has ended"
        text = f"{subject} cannot be stored: {_cause(error)}. This is tried again until {patience}."
        self.reporter.set_problem(kind, text, is_store_at_fault=isinstance(error, TransferError))

    def _publish_stored_names(self, names: set[str]) -> None:
        place = f"{self.config.reports_dir}/{STORED_NAMES}"
        with suppress(OSError):
            with open(f"{place}.tmp", "w") as file:
                json.dump(sorted(names), file)
            os.replace(f"{place}.tmp", place)

    def _keep_sending_metrics(self) -> None:
        follower = MetricsFollower(self.config, self.portal, self.reporter.note)
        while not self.has_ended.is_set():
            try:
                follower.send(is_last=False)
            except TransferError:
                self.has_ended.wait(1)
            self.has_ended.wait(LOOK_EVERY)
        deadline = time.monotonic() + self.config.upload_timeout
        if cause := self._persistently(lambda: follower.send(is_last=True), deadline):
            self.failures.append(f"Its last metrics were not stored: {cause}.")

    def _persistently(self, action: Callable[[], object], deadline: float) -> str:
        """Returns why it gave up. It starts no try after the deadline, but finishes one that is under way."""
        while True:
            try:
                action()
            except Exception as error:
                if not isinstance(error, TransferError) or isinstance(error, Refused) or time.monotonic() > deadline:
                    return _cause(error)
            else:
                return ""
            time.sleep(1)

    def _settled_at(self) -> int:
        saver = self.savers.get(CHECKPOINTS)
        return saver.settled_at if saver else 0

    def _omission(self, saver: FolderSaver) -> str:
        if not (paths := saver.last_scan.over_limit):
            return ""
        limit = f"{self.config.max_output_size / 2**30:.3g} GiB or 100,000 files"
        return (
            f"{_SUBJECTS[saver.kind]} pass the limit of {limit}, so these are left out: {_listed(paths)}. "
            "To keep them, name them in `outputs`, or write them to a volume."
        )

    def _final_report(self) -> FinalReport:
        omissions = []
        for saver in self.savers.values():
            if not self.config.url:
                if saver.scan().files and not (saver.kind == CHECKPOINTS and self.config.run_dir):
                    omissions.append(f"{_SUBJECTS[saver.kind]} were not stored: pods have no address for the portal.")
                continue
            omissions.append(self._omission(saver))
            if skipped := [path for path in saver.last_scan.skipped if not path.endswith("__pycache__")]:
                self.reporter.note(f"Caches and environments were left out of its outputs: {_listed(skipped)}.")
            if saver.last_scan.unmatched:
                self.reporter.note(f"Nothing matched these `outputs`: {_listed(saver.last_scan.unmatched)}.")
        failure = sentence(" ".join(self.failures))
        return FinalReport(failure, sentence(" ".join(filter(None, omissions))), list(self.reporter.notes))


def _start(action: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=action, daemon=True)
    thread.start()
    return thread


def _cause(error: Exception) -> str:
    if isinstance(error, TransferError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        name = f"{printable(os.path.basename(str(error.filename)))}: " if error.filename else ""
        return f"{name}{error.strerror.lower()}"
    return f"the agent failed with {error!r}"


def _listed(paths: list[str]) -> str:
    more = f" and {len(paths) - 5:,} more" if len(paths) > 5 else ""
    return ", ".join(printable(path)[:80] for path in sorted(paths)[:5]) + more
