"""Tells the portal how storing goes, while the program runs and when it has ended."""

import json
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field

from workloads.backends.agent.config import AgentConfig
from workloads.backends.agent.portal import Portal, TransferError

_MAX_SENTENCE = 600
_RETRY = 5  # these are seconds
_GANG_HEARTBEAT = 20


@dataclass(frozen=True)
class FinalReport:
    """Reaches the portal through the backend, since the agent itself may be unable to."""

    failure: str = ""  # why files that should be stored are not
    omission: str = ""  # which results were left out by a limit or a setting
    notes: list[str] = field(default_factory=list)  # for the timeline

    def to_json(self) -> str:
        """It fits the 4 KiB of a container's termination message."""
        fields = asdict(self)
        while len(text := json.dumps(fields, ensure_ascii=False)) > 1300 and fields["notes"]:
            fields["notes"].pop()
        return text

    @classmethod
    def from_json(cls, text: str) -> "FinalReport | None":
        with suppress(ValueError, TypeError):
            return cls(**json.loads(text))
        return None


def sentence(text: str) -> str:
    """Short enough for a report, and storable in PostgreSQL."""
    short = text if len(text) <= _MAX_SENTENCE else f"{text[:_MAX_SENTENCE]}..."
    return short.encode(errors="replace").decode().replace("\0", "?")


class StatusReporter:
    def __init__(self, config: AgentConfig, portal: Portal, settled_at: Callable[[], int]) -> None:
        self.config = config
        self.portal = portal
        self.settled_at = settled_at
        self.problems: dict[str, str] = {}  # by the kind of folder
        self.is_store_at_fault = False
        self.notes: list[str] = []
        self.sent_notes: set[str] = set()
        self.is_running = True
        self.others_are_running = True
        self.is_closed = False
        self.has_news = threading.Event()

    def note(self, text: str) -> None:
        text = sentence(text)
        if text not in self.notes and text not in self.sent_notes:
            self.notes.append(text)
            self.has_news.set()

    def set_problem(self, kind: str, text: str, *, is_store_at_fault: bool = False) -> None:
        if self.problems.get(kind, "") != sentence(text):
            self.problems = self.problems | {kind: sentence(text)}
            self.is_store_at_fault = is_store_at_fault
            self.has_news.set()

    def keep_reporting(self) -> None:
        """A lone worker reports only what is new. In a gang, a save may wait for word from every worker."""
        while not self.is_closed:
            self.has_news.clear()
            try:
                is_awaited = self.send()
            except TransferError:
                time.sleep(_RETRY)
                continue
            time.sleep(0.5)
            self.has_news.wait(
                0.5 if is_awaited or self.is_closed else _GANG_HEARTBEAT if self.config.is_gang else None
            )

    def close(self) -> None:
        self.is_closed = True
        self.has_news.set()

    def send(self) -> bool:
        """Returns whether the portal wants to hear again soon."""
        notes = list(self.notes)
        status = {
            "worker": self.config.worker,
            "problem": " ".join(filter(None, dict.fromkeys(self.problems.values()))),
            "is_store_at_fault": self.is_store_at_fault,
            "notes": notes,
            "settled_at": self.settled_at(),
            "is_running": self.is_running,
        }
        answer = self.portal.call("POST", "status/", status)
        self.sent_notes.update(notes)
        self.notes = [note for note in self.notes if note not in self.sent_notes]
        self.others_are_running = answer["others_are_running"]
        return answer["has_pending_parts"] or not self.is_running
