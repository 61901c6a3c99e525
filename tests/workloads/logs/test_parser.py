"""What the parser makes of a kubelet's replies, with a clock that the test moves."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.rotating_logs import SECOND, rfc3339
from workloads.backends.kubernetes.log_parser import LogParser

START = 1_800_000_000 * SECOND


def line(seconds, text):
    return f"{rfc3339(START + int(seconds * SECOND))} {text}".encode()


def shown(slices):
    return "".join(("<gap>" if piece.gap else "") + piece.data.decode() for piece in slices)


@given(st.lists(st.integers(1, 60), min_size=1))
def test_a_reply_reads_the_same_wherever_the_network_cuts_it(sizes):
    reply = line(1, "one\n") + line(1, "\n") + line(2, "x" * 1200 + "\n") + line(3, "z")
    parser, slices, start = LogParser(""), [], 0
    for size in [*sizes, len(reply)]:
        slices += parser.feed(reply[start : start + size])
        start += size
    slices += parser.end_poll(ended_at=None)
    assert shown(slices) == "one\n\n" + "x" * 1200 + "\nz"


@pytest.mark.parametrize(
    ("looks", "first_line", "expected"),
    [([], 2, "first\n"), ([], 600, "<gap>first\n"), ([60, 590], 600, "first\n"), ([60], 600, "<gap>first\n")],
)
def test_a_late_first_line_is_marked_only_if_nobody_was_looking_before_it(looks, first_line, expected):
    def parser_at(seconds, cursor):
        return LogParser(cursor, started_at=START, clock=lambda: START + seconds * SECOND)

    cursor = ""
    for seconds in looks:
        [empty] = parser_at(seconds, cursor).end_poll(ended_at=None)
        cursor = empty.cursor
    assert shown(parser_at(650, cursor).feed(line(first_line, "first\n"))) == expected


def test_a_reply_may_begin_with_the_unstamped_rest_of_a_line_from_an_earlier_second():
    [first] = LogParser("").feed(line(0.9, "a long line\n") + line(1.2, "next\n"))
    parser = LogParser(first.cursor)
    assert shown(parser.feed(b" line\n" + line(1.2, "next\n") + line(2, "new\n"))) == "new\n"
    assert not parser.error


def test_a_cursor_that_an_earlier_release_stored_goes_on():
    parser = LogParser(f"{START + SECOND} 4")
    assert shown(parser.feed(line(1, "one\n") + line(2, "two\n"))) == "two\n"


@pytest.mark.parametrize(("after_pause", "expected"), [(False, "<gap>later\n"), (True, "later\n")])
def test_a_jump_in_time_is_a_gap_only_in_a_stream_that_has_fallen_behind(after_pause, expected):
    parser = LogParser("", clock=lambda: START)
    parser.begin_response(follow=True)
    history = line(-100, "x" * 2**20 + "\n") + line(-50, "a pause before the stream began\n") + line(1, "now\n")
    assert "<gap>" not in shown(parser.feed(history))
    assert shown(parser.feed(line(20, "later\n"), after_pause=after_pause)) == expected


@pytest.mark.parametrize(("first_line_at", "expected"), [(1, "new\n"), (30, "<gap>new\n"), (70, "new\n")])
def test_a_renewed_stream_has_a_gap_only_if_a_whole_file_fits_into_its_stall(first_line_at, expected):
    now = START
    parser = LogParser("", clock=lambda: now)
    assert shown([*parser.feed(line(0, "old\n")), *parser.end_stream()]) == "old\n"
    now += 60 * SECOND
    parser.begin_response(follow=True)
    assert shown(parser.feed(line(first_line_at, "new\n"))) == expected


@pytest.mark.parametrize(("first_line_at", "expected"), [(61, "new\n"), (600, "<gap>new\n")])
def test_a_file_that_a_stream_saw_empty_is_trusted_only_for_a_moment_afterwards(first_line_at, expected):
    parser = LogParser("", clock=lambda: START + 60 * SECOND)
    list(parser.feed(line(0, "old\n")))
    list(parser.end_stream())
    parser.begin_response(follow=True)
    [empty] = parser.end_stream()
    assert shown(LogParser(empty.cursor).feed(line(first_line_at, "new\n"))) == expected
