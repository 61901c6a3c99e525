import pytest

from tests.support.cast import python
from workloads.logs.search import matching_lines

COLOURED = "\x1b[32mINFO\x1b[0m step 1"


@pytest.mark.parametrize(
    "line",
    [
        COLOURED,
        "\x1b[1;38:5:208mINFO\x1b(B\x1b[m step 1",
        "\x1b[2K\x1b[?25lINFO \x1b]8;;file:///train.py\x1b\\step\x1b]8;;\x07 1",
        "loading\rINFO \x1b[1mSTEP\x1b[22m 1",
    ],
)
def test_a_search_finds_what_a_terminal_shows(line):
    written = f"other\n{line}\nINFO stop\n".encode()
    assert b"".join(matching_lines([written[:12], written[12:]], "INFO step", "")).decode() == f"{line}\n"


def test_a_search_does_not_find_the_colour_codes_themselves(cast, workers):
    key = cast.owner.submit(command=python(f"print({COLOURED!r}); print('took 32ms')"))
    workers.until(key, "succeeded")
    assert cast.owner.log(key, "search=32m") == "took 32ms\n"
    assert cast.owner.log(key, "search=INFO+step&worker=all") == f"[0] {COLOURED}\n"


def test_a_search_folds_the_case_of_any_letter():
    assert b"".join(matching_lines(["Straße\nÉTÉ\n".encode()], "STRASSE", "")).decode() == "Straße\n"
