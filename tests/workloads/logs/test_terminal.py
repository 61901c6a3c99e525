"""What a terminal would show for a program's output."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from tqdm import tqdm

from workloads.logs.lines.layout import Position, Screen
from workloads.logs.lines.rendering import last_draws, plain_text, render
from workloads.logs.lines.styles import PLAIN, describe


def written_lines(*pieces):
    screen = Screen(Position())
    for piece in pieces:
        screen.feed(piece, is_whole_part=False)
    return [last_draws(bytes(screen.lines.get(number, b""))) for number in range(1, screen.position.last_line + 1)]


def shown(output):
    return [plain_text(line) for line in written_lines(output.encode())]


@pytest.mark.parametrize(
    ("output", "lines"),
    [
        ("one\r\ntwo\n", ["one", "two", ""]),
        (" 10%\r 50%\r100%", ["100%"]),
        ("a long line\rshort", ["shortg line"]),
        ("a long line\r\x1b[Kshort", ["short"]),
        ("a long line\x1b[2K\x1b[1Gshort", ["short"]),
        ("abcdef\x1b[3D\x1b[1K", ["    ef"]),
        ("1/9 [=>..]" + "\b" * 10 + "9/9 [====]", ["9/9 [====]"]),
        ("a\x1b[3Cb", ["a   b"]),
        ("a: 1\nb: 1\n\x1b[2Aa: 2\nb: 2\n", ["a: 2", "b: 2", ""]),
        ("first\nab\x1b[AX\x1b[BY", ["fiXst", "ab Y"]),
        ("a\nb\nc\x1b[2F\x1b[Jd", ["d", "", ""]),
        ("kept\n\x1b[2J\x1b[Hnext", ["kept", "next"]),
        ("top\x1b[99A\rTOP\x1b[99B!", ["TOP!"]),
        ("\x1b[?25l\x1b]0;title\x07\x1b]8;;http://x\x1b\\link\x1b]8;;\x1b\\\x1b(B\x07\x00\x9b", ["link"]),
        ("cut off \x1b[38;5", ["cut off "]),
        ("a\x1b[999999999Cb", ["a" + " " * 999 + "b"]),
    ],
)
def test_output_is_shown_as_a_terminal_shows_it(output, lines):
    assert shown(output) == lines


def test_nested_tqdm_bars_keep_one_line_each():
    output = io.StringIO()
    options = {"file": output, "mininterval": 0, "bar_format": "{desc} {n}/{total}"}
    for epoch in tqdm(range(3), desc="epoch", **options):
        for step in tqdm(range(40), desc="step", leave=False, **options):
            if (epoch, step) == (1, 25):
                assert shown(output.getvalue()) == ["epoch 1/3", "step 25/40"]
    print("done", file=output)
    assert [line.strip() for line in shown(output.getvalue())] == ["epoch 3/3", "done", ""]


@pytest.mark.parametrize(
    ("codes", "fields"),
    [
        ("31", {"color": "#f0605a"}),
        ("1;92", {"bold": True, "color": "#68dc85"}),
        ("38;5;208;4", {"color": "#ff8700", "underline": True}),
        ("38:2::250:200:100", {"color": "#fac864"}),
        ("48;2;0;0;90;3", {"background": "#00005a", "italic": True}),
        ("7", {"color": "#0d1116", "background": "#d7dde4"}),
        ("1;31;22;39", {}),
        ("38;5;999", {}),
        ("38;5;16", {"color": "#808080"}),  # Black would be lost on the dark background.
    ],
)
def test_colour_codes_become_a_spans_fields(codes, fields):
    spans, style = render(f"\x1b[{codes}mtext\x1b[0m".encode(), PLAIN)
    assert ([(span.text, describe(span.style)) for span in spans], style) == ([("text", fields)], PLAIN)


@settings(max_examples=150)
@given(st.lists(st.sampled_from([*"aé\r\n\b\x1b[];012ABCDGJKm\x07", "\x1b[", "\x1b[A", "38;"])), st.integers(0, 30))
def test_no_control_code_shows_and_a_cut_changes_nothing(pieces, cut):
    output = "".join(pieces).encode()
    lines = written_lines(output)
    assert len(written_lines(output[:cut], output[cut:])) == len(lines)
    for line in lines:
        spans, _ = render(line, PLAIN)
        assert "".join(span.text for span in spans) == plain_text(line)
        assert plain_text(line).isprintable()
