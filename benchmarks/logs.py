"""Times opening and searching a log of a million coloured lines: through the API, the command line and the page.

eval "$(NODES=0 bin/services up)"; .venv/bin/python benchmarks/logs.py

The web server, PostgreSQL and Chromium are real. The log is stored by the code that stores a worker's output.
"""

import argparse
import os
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import django

sys.path.insert(0, str(Path(__file__).parents[1]))

AIM_SECONDS = 1
RARE = "WARNING loss is nan"  # It spans a colour code, and is on one line near the end.
SEARCHES = {"a rare match": RARE, "a common match": "INFO step", "no match": "segmentation fault"}
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 212, in <module>\nRuntimeError: CUDA error\n'

Timings = dict[str, list[float]]


def training_output(count: int) -> Iterator[str]:
    """Lines of 130 bytes with six colour codes each, as loguru or colorlog write them."""
    numbers = random.Random(0)
    for step in range(1, count + 1):
        clock = f"\x1b[2m2026-03-01 {step // 3600 % 24:02}:{step // 60 % 60:02}:{step % 60:02}\x1b[0m"
        if step == count * 9 // 10:
            yield f"{clock} \x1b[33mWARNING\x1b[0m loss is nan, skipping the batch\n"
            continue
        metrics = f"loss=\x1b[1;36m{numbers.random():.4f}\x1b[0m lr=3.0e-04 grad_norm={9 * numbers.random():.3f}"
        yield f"{clock} \x1b[32mINFO\x1b[0m step {step} epoch {step // 5000} {metrics} tokens/s={41_000 + step % 977}\n"


def store_log(count: int) -> tuple[str, str]:
    """Returns the address of the owner of a failed workload, and the workload's id."""
    from django.test.utils import setup_test_environment

    from portal.sitefile.apply import apply_site
    from quotas.models import Cluster
    from quotas.services.nodes import record_contact
    from tenants.auth.principal import Principal
    from tests.support import stored_logs
    from tests.support.cast import SITE, Caller
    from tests.support.workers import Workers
    from turnwell.documents import read_document
    from workloads.models import Attempt

    setup_test_environment()
    apply_site(Principal.system(), read_document(SITE.encode()))
    record_contact(Cluster.objects.get())
    owner = Caller.named("owner")
    key = owner.submit()
    Workers().schedule()
    attempt = Attempt.objects.get()
    lines = training_output(count)
    while batch := "".join(islice(lines, 20_000)):
        stored_logs.write(attempt, batch)
    stored_logs.write(attempt, TRACEBACK)
    stored_logs.end(attempt, "failed", culprit=0)
    print(f"{count:,} lines, {attempt.logs.get().size / 1e6:.0f} MB")
    return owner.account.name, key


def timed(action: Callable[[], object], rounds: int) -> list[float]:
    times = []
    for _ in range(rounds):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return times


def time_api(owner: Any, key: str, count: int, rounds: int) -> Timings:
    from workloads.models.logs import LogPart

    def read(query: str) -> None:
        assert len(owner.get(f"workloads/{key}/logs/lines/?styles=true&{query}")["lines"]) > 10

    def read_without_index() -> None:
        LogPart.objects.all().delete()
        read("limit=300")

    def search(text: str) -> None:
        path = f"workloads/{key}/logs/search/?context=3&text={text}"
        reply = owner.get(path)
        while reply["next"] and not reply["matches"]:
            reply = owner.get(f"{path}&cursor={reply['next']}")
        assert bool(reply["matches"]) == (text != SEARCHES["no match"])

    read("limit=300")  # The server's first request imports much.
    return {
        "open": timed(partial(read, "error=true&limit=300"), rounds),
        "a line in the middle": timed(partial(read, f"start={count // 2}&limit=300"), rounds),
        **{name: timed(partial(search, text), rounds) for name, text in SEARCHES.items()},
        "the first open of a log without an index": timed(read_without_index, rounds),
    }


def time_commands(owner: Any, key: str, count: int, rounds: int) -> Timings:
    """The command prints every match, so its common one is on 5,000 lines."""
    commands = {
        "open": ["--error"],
        "a line in the middle": ["--lines", f"{count // 2}-{count // 2 + 300}"],
        **{name: ["--search", text, "-n", "-C", "3"] for name, text in SEARCHES.items()},
        "a common match": ["--search", "epoch 1 loss", "-n"],
        "a rare match, as written": ["--search", RARE],
    }
    return {name: timed(partial(owner.cli, "logs", key, *options), rounds) for name, options in commands.items()}


def time_page(url: str, sign_in_link: str, key: str, count: int, rounds: int) -> Timings:
    """From the navigation or the key press, until the wanted text is on the page."""
    from tests.support.browsing import launched

    with launched() as browser:
        page = browser.new_context(base_url=url).new_page()
        page.goto(sign_in_link)

        def wait_for(selector: str, text: str) -> None:
            condition = "([selector, text]) => document.querySelector(selector)?.textContent.includes(text)"
            page.wait_for_function(condition, arg=[selector, text])

        def open_at(query: str, text: str) -> None:
            page.goto(f"/workloads/{key}/{query}", wait_until="commit")
            wait_for("[role=log]", text)

        def search(text: str) -> None:
            page.keyboard.press("Enter")
            if text == SEARCHES["no match"]:
                wait_for("#log output", "No line")
            else:
                wait_for("[role=log] [aria-current]", text)

        timings = {
            "open": timed(partial(open_at, "", "RuntimeError"), rounds),
            "a line in the middle": timed(partial(open_at, f"?line={count // 2}", f"step {count // 2} "), rounds),
        }
        for name, text in SEARCHES.items():
            timings[name] = []
            for _ in range(rounds):
                open_at("", "RuntimeError")
                page.get_by_label("Search the log").fill(text)
                timings[name] += timed(partial(search, text), 1)
        return timings


def report(way: str, timings: Timings) -> bool:
    """Returns whether every median met the aim."""
    for name, times in timings.items():
        print(f"  {way}, {name}: median {statistics.median(times):.2f} s, most {max(times):.2f}", flush=True)
    return all(statistics.median(times) < AIM_SECONDS for times in timings.values())


def main() -> None:
    from tests.support.own_postgres import OwnPostgres

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--bucket", action="store_true", help="keep the log on an S3 server on this machine")
    options = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(OwnPostgres())
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        os.environ["TURNWELL_TEST_POSTGRES"] = postgres.url.removesuffix("/postgres")
        os.environ["DJANGO_SETTINGS_MODULE"] = "tests.settings"
        django.setup()
        from django.test import override_settings

        from portal.settings.storages import storages_setting
        from tests.support.buckets import address_of, new_bucket
        from tests.support.mock_api import kubeconfig_for
        from tests.support.portals import Production
        from tests.support.storage import s3_server
        from tests.support.waiting import free_port

        kubeconfig = kubeconfig_for(folder / "kubeconfig", free_port())  # The cluster is never asked.
        portal = stack.enter_context(Production(folder, postgres.url, kubeconfig))
        bucket = None
        if options.bucket:
            (folder / "s3").mkdir()
            bucket = new_bucket(stack.enter_context(s3_server(folder / "s3")))
            portal.environment["TURNWELL_FILES_BUCKET"] = address_of(bucket)
        portal.run("migrate")
        with override_settings(STORAGES=storages_setting(Path(portal.environment["TURNWELL_DATA_DIR"]), bucket)):
            email, key = store_log(options.lines)
        portal.spawn("serve")
        portal.await_health("serve")
        owner = portal.sign_in(email)
        link = portal.run("sign-in-link", email).stdout.strip()
        arguments = key, options.lines, options.rounds
        results = [
            report("API", time_api(owner, *arguments)),
            report("command", time_commands(owner, *arguments)),
            report("page", time_page(portal.url, link, *arguments)),
        ]
    sys.exit(0 if all(results) else f"A median was over {AIM_SECONDS} s.")


if __name__ == "__main__":
    main()
