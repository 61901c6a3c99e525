"""Waits for work, or follows its log, and says meanwhile how it is doing."""

import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from turnwell.cli.output import say, standing
from turnwell.cli.portal import connection_of
from turnwell.errors import Unavailable

if TYPE_CHECKING:
    from turnwell import Client
    from turnwell.records import Workload

FINAL = ("succeeded", "failed", "cancelled", "rejected")


@contextmanager
def leaving_it_running(key: str, noun: str = "workload") -> Iterator[None]:
    prefix = "turnwell" if noun == "workload" else f"turnwell {noun}"
    again = f"`{prefix} {'logs -f' if noun == 'workload' else 'wait'} {key}` follows it again"
    try:
        yield
    except (KeyboardInterrupt, BrokenPipeError) as stop:
        say(f"\n{noun.capitalize()} {key} carries on. {again}, and `{prefix} cancel {key}` stops it.", aside=True)
        if isinstance(stop, BrokenPipeError):
            raise  # click then ends quietly
        sys.exit(1)
    except Unavailable as away:
        raise Unavailable(f"{away.detail} That does not stop the {noun}: {again}.") from None


class Narrator:
    """Says on standard error how a workload or an experiment is doing, whenever that changes."""

    def __init__(self, except_in: Collection[str]) -> None:
        self.except_in = except_in
        self.said = ""

    def __call__(self, work: Any) -> None:
        line = f"{work['state']}: {work['reason']} {standing(work, estimate=False)}".strip()
        if line != self.said and work["state"] not in self.except_in:
            say(line, aside=True)
            self.said = line


def until_final(collection: Any, key: str, noun: str = "workload") -> Any:
    with leaving_it_running(key, noun):
        return collection.wait(key, check=False, on_change=Narrator(except_in=FINAL))


def print_log(portal: "Client", key: str, attempt: int | None, choice: Mapping[str, Any]) -> None:
    from turnwell.sdk.following import LogReader

    sys.stdout.buffer.writelines(LogReader(connection_of(portal), key, attempt, choice).new())


def follow_log(
    portal: "Client", key: str, attempt: int | None, choice: Mapping[str, Any], *, from_start: bool = False
) -> "Workload":
    """Returns the workload once it has ended."""
    from turnwell.sdk.following import LogReader

    narrate = Narrator(except_in=["running"])
    with leaving_it_running(key):
        for part in LogReader(connection_of(portal), key, attempt, choice).follow(from_start=from_start):
            if isinstance(part, bytes):
                sys.stdout.buffer.write(part)
                sys.stdout.buffer.flush()
            elif isinstance(part, int):
                say(f"--- attempt {part} ---", aside=True)
            else:
                narrate(workload := part)
    return workload
