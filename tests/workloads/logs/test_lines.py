"""A log's numbered lines, their search and their error, through the API, the SDK and the command line."""

import random
from urllib.parse import urlencode

import pytest
from django.core.files.storage import FileSystemStorage, default_storage

from portal.settings.storages import storages_setting
from tests.support.buckets import new_bucket
from tests.support.in_process_cli import run_cli
from tests.support.stored_logs import admitted, end, write
from workloads import logs
from workloads.logs import PART_BYTES
from workloads.logs.lines import queries
from workloads.logs.lines.layout import Position, Screen
from workloads.logs.lines.reader import LineReader
from workloads.logs.lines.rendering import plain_text
from workloads.logs.lines.search import LineSearch
from workloads.models import Attempt
from workloads.models.logs import LogPart

TRACEBACK = ["Traceback (most recent call last):", '  File "train.py", line 9', "    step()", "KeyError: 'loss'"]
TORCHRUN = [*TRACEBACK[:3], "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: ", "====="]


def step(number):
    return f"INFO step {number} {'.' * 80}"


def steps(start, end):
    return "".join(step(n).replace("INFO", "\x1b[32mINFO\x1b[0m") + "\n" for n in range(start, end + 1))


@pytest.fixture
def attempt(cast, workers):
    return admitted(cast, workers)


@pytest.fixture
def ask(cast):
    def ask(action, status=200, **query):
        key = Attempt.objects.last().workload.key
        return cast.owner.expect(status, "GET", f"workloads/{key}/logs/{action}/?{urlencode(query)}")

    return ask


@pytest.fixture
def opened(monkeypatch):
    """The numbers of the parts that are read from the storage."""
    numbers = []
    open_file = FileSystemStorage.open
    monkeypatch.setattr(
        FileSystemStorage, "open", lambda own, name: numbers.append(int(name[-6:])) or open_file(own, name)
    )
    return numbers


def numbered(lines):
    return [(line["number"], line["text"]) for line in lines]


def numbers(lines):
    return [line["number"] for line in lines]


def test_any_lines_are_read_from_only_the_parts_that_hold_them(attempt, ask, opened):
    write(attempt, steps(1, 9000))
    write(attempt, steps(9001, 20_000) + "unfinished")
    assert numbered(ask("lines", start=6000, limit=2)["lines"]) == [(6000, step(6000)), (6001, step(6001))]
    assert opened == [2]
    assert numbered(ask("lines", start=2000, end=6000, limit=5000)["lines"]) == [
        (n, step(n)) for n in range(2000, 6001)
    ]
    assert numbers(ask("lines", end=100, limit=2)["lines"]) == [99, 100]
    last = ask("lines", limit=1)
    assert (last["line_count"], last["is_complete"], numbered(last["lines"])) == (
        20_001,
        False,
        [(20_001, "unfinished")],
    )
    assert ask("lines", start=20_002)["lines"] == []


@pytest.mark.parametrize("in_bucket", [False, pytest.param(True, marks=[pytest.mark.s3, pytest.mark.exhaustive])])
def test_a_log_without_an_index_gets_the_same_one_when_it_is_read(attempt, ask, in_bucket, settings, tmp_path, request):
    if in_bucket:
        settings.STORAGES = storages_setting(tmp_path, new_bucket(request.getfixturevalue("s3")))
    write(attempt, steps(1, 12_000))
    end(attempt)
    index = LogPart.objects.order_by("number").values_list("number", "last_line", "rewritten_lines")
    as_written = list(index)
    LogPart.objects.all().delete()
    assert numbered(ask("search", text="step 7777 ")["matches"]) == [(7777, step(7777))]
    assert (list(index.all()), len(as_written)) == (as_written, 4)
    logs.empty_logs([attempt.workload_id])
    assert not LogPart.objects.exists()


def test_bars_that_are_drawn_again_and_again_cost_only_their_last_parts(attempt, ask, opened):
    def inner(count):
        return "".join(f"\n\rstep {number} {'#' * 500}\x1b[A" for number in range(count))

    write(attempt, f"start\n\repoch 1{inner(2000)}\repoch 2{inner(6000)}")
    reply = ask("lines")
    assert numbered(reply["lines"]) == [(1, "start"), (2, "epoch 2"), (3, f"step 5999 {'#' * 500}")]
    assert len(opened) <= 5 < LogPart.objects.count() / 2
    assert [numbers(ask("search", text=text)["matches"]) for text in ("epoch 2", "epoch 1")] == [[2], []]


@pytest.mark.parametrize("seed", range(3))
def test_wherever_the_parts_end_each_line_reads_as_in_the_whole_log(attempt, monkeypatch, seed):
    for module in "store", "reading", "lines.reader":
        monkeypatch.setattr(f"workloads.logs.{module}.PART_BYTES", 61)
    forms = ["\r{}", "\n\r{}\x1b[A", "\n\n\r{}\x1b[2A", "\r\x1b[K\x1b[1m{}\x1b[0m\n"]
    drawn = random.Random(seed).choices(forms, weights=[2, 30, 5, 1], k=800)
    output = "".join(form.format(f"é{number:03}") for number, form in enumerate(drawn)).encode()
    write(attempt, output)
    whole = Screen(Position())
    whole.feed(output, is_whole_part=False)
    for number in range(1, LineReader(attempt, 0).line_count + 1):
        reader = LineReader(attempt, 0)
        [line] = reader.read(range(number, number + 1))
        assert line.text == plain_text(whole.lines[number])
        sections = LineSearch(reader, line.text or "é").sections(range(number, number + 1))
        assert [match.line for section in sections for match in section.matches] == ([line] if line.text else [])


def test_an_offset_gives_only_the_lines_that_have_changed(attempt, ask):
    write(attempt, steps(1, 100) + "outer 1\ninner 1\n")
    offset = ask("lines")["next_offset"]
    assert ask("lines", offset=offset)["lines"] == []
    write(attempt, "\x1b[2Aouter 2\n\n\nhalf")
    reply = ask("lines", offset=offset)
    assert numbered(reply["lines"]) == [(101, "outer 2"), (102, "inner 1"), (103, ""), (104, "half")]
    write(attempt, " a line\n" + steps(105, 4000))
    lines = ask("lines", offset=reply["next_offset"], limit=5000)["lines"]
    assert numbered([lines[0], lines[-1]]) == [(104, "half a line"), (4000, step(4000))]


def test_a_colour_lasts_over_lines_and_responses(attempt, ask):
    write(attempt, "\x1b[31mone\ntwo\x1b[0m <b>\n")
    [line] = ask("lines", start=2, styles=True)["lines"]
    assert line["spans"] == [{"text": "two", "color": "#f0605a"}, {"text": " <b>"}]


def test_endless_lines_are_broken_and_responses_stay_small(attempt, ask):
    write(attempt, b"x" * (8 * PART_BYTES + 5))
    reply = ask("lines", start=1)
    assert (reply["line_count"], [len(line["text"]) for line in reply["lines"]]) == (9, [PART_BYTES] * 5)


@pytest.mark.parametrize("is_indexed", [True, False])
def test_numbers_stay_when_the_size_limit_erases_the_middle(attempt, ask, settings, is_indexed):
    settings.MAX_LOG_SIZE = 2 * PART_BYTES
    for start in range(1, 20_000, 5000):
        write(attempt, steps(start, start + 4999))
        logs.erase_parts()
    assert LogPart.objects.count() == 3
    if not is_indexed:
        LogPart.objects.all().delete()
    marker, match = ask("search", text="step 19999 ")["matches"]
    assert marker["text"].startswith("[Turnwell: the output after line 2,508 is left out here.")
    assert match["number"] == 19_999 if is_indexed else match["number"] < 7000
    assert numbered(ask("lines", start=match["number"], limit=1)["lines"]) == [(match["number"], step(19_999))]
    assert numbered(ask("lines", start=2509, limit=1)["lines"]) == numbered([marker])
    assert numbers(ask("lines", end=marker["number"] - 1, limit=1)["lines"]) == [2508]


def test_a_search_finds_what_is_shown_with_its_context(attempt, ask):
    write(attempt, steps(1, 5000) + "gone\r\x1b[KÉchec\x1b]8;;x\x07 \x1b[1mtotal\n")
    [match] = ask("search", text="info STEP 2508 ", context=1)["matches"]  # It lies in two parts.
    assert numbered([*match["before"], match, *match["after"]]) == [(n, step(n)) for n in (2507, 2508, 2509)]
    found = {text: numbers(ask("search", text=text)["matches"]) for text in ("échec total", "32m", "gone", ".*")}
    assert found == {"échec total": [5001], "32m": [], "gone": [], ".*": []}


def test_a_search_finds_text_that_the_border_of_two_parts_cuts(attempt, ask):
    write(attempt, b"\n" + b"." * (PART_BYTES - 7) + b"nee\x1b[31mdle\n")
    assert numbers(ask("search", text="needle")["matches"]) == [2]


@pytest.mark.parametrize("backward", [False, True])
@pytest.mark.parametrize("seconds", [0, 60])
def test_a_search_goes_on_from_its_cursor_through_all_workers(cast, workers, ask, monkeypatch, backward, seconds):
    monkeypatch.setattr(queries, "SEARCH_SECONDS", seconds)
    attempt = admitted(cast, workers, workers=2)
    for worker in 0, 1:
        write(attempt, steps(1, 6000), worker)
    query = {"text": "000 .", "worker": "all", "limit": 4, "backward": backward}
    replies = [ask("search", **query)]
    while replies[-1]["next"]:
        replies.append(ask("search", **query, cursor=replies[-1]["next"]))
    found = [(match["worker"], match["number"]) for reply in replies for match in reply["matches"]]
    assert found == sorted([(worker, n) for worker in "01" for n in range(1000, 6001, 1000)], reverse=backward)
    assert len(replies) == (3 if seconds else 6)


@pytest.mark.parametrize(
    ("lines", "outcome", "error"),
    [
        ([*TRACEBACK, "", *TORCHRUN], "failed", (1, 4)),
        ([f"[rank1]: {line}" for line in TRACEBACK], "failed", (1, 4)),
        ([*TRACEBACK, "Exception ignored in: <function __del__>", *TRACEBACK], "failed", (1, 4)),
        ([f" 45%|##  | {TRACEBACK[0]}", TRACEBACK[1], "KeyboardInterrupt", "bye"], "failed", (1, 3)),
        (["start", *TRACEBACK, *["cleaning up"] * 30_000], "failed", (2, 5)),
        (["start", *TRACEBACK, *["training on"] * 1000], "out_of_memory", None),
        (["terminate called", "  what(): c10::CUDAError: illegal access", "bye"], "failed", (2, 2)),
        (["Segmentation fault"], "failed", None),
        (TRACEBACK, "succeeded", None),
    ],
)
def test_the_error_is_that_of_the_worker_that_failed(cast, workers, ask, lines, outcome, error):
    attempt = admitted(cast, workers, workers=2)
    write(attempt, "\n".join([*TRACEBACK[:3], "ConnectionError: a peer has gone\n"]), 0)
    write(attempt, "\n".join([*lines, ""]), 1)
    end(attempt, "succeeded" if outcome == "succeeded" else "failed", culprit=1)
    Attempt.objects.update(outcome=outcome)
    reply = ask("lines", error=True)
    assert reply["worker"] == ("0" if outcome == "succeeded" else "1")
    assert reply["error"] == (error and {"start": error[0], "end": error[1]})
    assert (error[0] if error else reply["line_count"]) in numbers(reply["lines"])


@pytest.mark.parametrize(
    ("action", "query", "said"),
    [
        ("lines", {"start": 5, "end": 4}, "lies before the first"),
        ("lines", {"limit": 5001}, "from 1 to 5,000"),
        ("lines", {"offset": "1,2"}, "next_offset"),
        ("lines", {"attempt": 2}, "has had 1 attempt"),
        ("search", {"text": " "}, "text"),
        ("search", {"text": "a", "cursor": "7:1"}, "another worker"),
    ],
)
def test_a_bad_request_is_told_why(attempt, ask, action, query, said):
    assert said in ask(action, 400, **query)["detail"]


def test_the_viewer_is_told_that_a_part_is_missing(cast, attempt):
    write(attempt, steps(1, 3000))
    default_storage.delete(f"logs/{attempt.key}/0-000000")
    response = cast.owner.browser.get(f"{attempt.workload.url}logs/lines/?start=1")
    assert (response.status_code, "missing from the portal's storage" in response.json()["detail"]) == (404, True)


def test_the_command_prints_ranges_matches_and_the_error(cast, workers, live_server, monkeypatch):
    monkeypatch.setattr("turnwell.sdk.log_lines._LINES_AT_ONCE", 2)
    monkeypatch.setattr("turnwell.sdk.log_lines._MATCHES_AT_ONCE", 1)
    attempt = admitted(cast, workers, workers=2)
    write(attempt, "a\n\x1b[1mhit\x1b[0m\nhit\nb\nc\nd\nhit\n", 0)
    write(attempt, "\n".join(["hit", *TRACEBACK, ""]), 1)
    end(attempt, "failed", culprit=1)

    def printed(*options):
        return run_cli(live_server, cast.owner, "logs", attempt.workload.key, *options).splitlines()

    assert printed("--lines", "2-6") == ["hit", "hit", "b", "c", "d"]
    assert printed("--tail", "3", "-n") == ["5:c", "6:d", "7:hit"]
    assert printed("--search", "HIT", "-C", "1", "-n") == ["1-a", "2:hit", "3:hit", "4-b", "--", "6-d", "7:hit"]
    assert printed("--search", "hit", "--lines", "1-2", "-n", "--worker", "all") == ["[0] 2:hit", "[1] 1:hit"]
    assert printed("--error") == TRACEBACK
    assert printed("--lines", "99") == ["The log has no line 99."]


@pytest.mark.parametrize(
    ("middle", "expected"),
    [
        (TRACEBACK, ["Its error, from line 21 of its log:", *(f"| {line}" for line in TRACEBACK)]),
        (["no traceback"], ["Its last output:", *(f"| {step(number)}" for number in range(31, 41))]),
    ],
)
def test_why_prints_the_error_or_else_the_last_lines_without_control_codes(
    cast, attempt, live_server, middle, expected
):
    write(attempt, steps(1, 20) + "\n".join([*middle, steps(21, 40)]))
    end(attempt, "failed")
    printed = run_cli(live_server, cast.owner, "why", attempt.workload.key).splitlines()
    assert [line.strip() for line in printed if line.startswith("  ")] == expected
