import pytest

from turnwell.gpu_amounts import parse_gpus, split_gpus


@pytest.mark.parametrize(
    ("spellings", "amount"),
    [
        ([0.25, "0.25", ".25", "0.250", "1/4", "1 / 4", "25%", "25\xa0%", " +0.25 "], 0.25),
        ([1, 1.0, "1.0", "1.", "100%", "4/4"], 1),
        ([0, "0", "0.0", "0%"], 0),
    ],
)
def test_gpus_are_read_as_people_type_them(spellings, amount):
    assert {repr(parse_gpus(spelling)) for spelling in spellings} == {repr(amount)}


def test_every_hundredth_is_kept_exactly():
    assert [split_gpus(parse_gpus(part / 100)) for part in range(1, 101)] == [(1, part) for part in range(1, 101)]


@pytest.mark.parametrize(
    ("typed", "advice"),
    [
        ("0,5", "ambiguous. Write 0.5."),
        ("1.000", "ambiguous. Write 1000 or 1."),
        (0.333, "Ask for 0.33 or 0.34."),
        ("1/8", "Ask for 0.12 or 0.13."),
        (0.001, "Ask for 0.01."),
        (1.5, "Ask for 1 or 2, or for a part of one"),
        *((bad, "or a part of one GPU such as 0.25") for bad in (-0.5, "1/0", "half", True, [1], 1e400, 100_001, "")),
    ],
)
def test_other_amounts_are_refused_with_what_would_work(typed, advice):
    with pytest.raises(ValueError, match=advice):
        parse_gpus(typed)
