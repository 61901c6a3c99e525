import codecs
import json
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from turnwell.documents import MAX_BYTES, read_document, read_json, write_document
from turnwell.errors import Invalid

CLEAN = "name: café\nresources:\n  gpus: 2\nscript: |\n  a\n  b\n"
READ = {"name": "café", "resources": {"gpus": "2"}, "script": "a\nb\n"}


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.encode("utf-16"),
        codecs.BOM_UTF16_BE + CLEAN.replace("\n", "\r\n").encode("utf-16-be"),
        f"\n\n---\n{CLEAN}\n---\n".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert read_document(data) == READ


def test_only_a_plain_null_is_null():
    assert read_document(b"a: null\nb: 'null'\nc:\nd: ''\ne: ~") == {
        "a": None,
        "b": "null",
        "c": None,
        "d": "",
        "e": None,
    }


def test_anchors_and_merges_work():
    document = read_document(b"a: &size {gpus: 8, cpu: 4}\nb: {<<: *size, cpu: 2}")
    assert document["b"] == {"gpus": "8", "cpu": "2"}


def test_tags_build_no_objects():
    assert read_document(b"a: !!python/object/apply:os.getpid []") == {"a": []}


def bomb():
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, 20)]
    return "\n".join(lines).encode()


REFUSALS = {
    "The file is empty": b"# nothing\n",
    "Line 2, column 1: 'a' is given twice": b"a: 1\na: 2",
    "Line 2, column 1: .* tab": b"a:\n\tb: 1",
    "Line 2, .*not valid YAML": b"a: [1\nb: 2",
    "2 YAML documents": b"a: 1\n---\na: 2",
    "Line 2: this is not UTF-8": "a: 1\nb: café".encode("cp1252"),
    "Line 3, column 1: a no-break space": CLEAN.replace("  g", "\xa0\xa0g").encode(),
    "no anchor is named 'a'": b"a: &a [*a]",
    "not valid YAML": b"a: \x00",
    "nested deeper": b"[" * 100_000,
    "limit of 200,000 values": bomb(),
    "Line 3, .*nested deeper": b"a: &a %s\nb: [*a]\nc: %s" % (b"[" * 20 + b"]" * 20, b"[" * 20 + b"*a" + b"]" * 20),
    "longer than the limit of 8 MiB": b"a: &a %s\nb: [%s]" % (b"x" * 100_000, b"*a, " * 100),
    "an escape such as": b'a: "\\UFFFFFFFF"',
    "a %YAML line": b"%YAML 1.7\n---\na: 1",
    "larger than the limit": b"#" * (MAX_BYTES + 1),
}


@pytest.mark.parametrize("message", REFUSALS)
def test_a_broken_file_is_refused_with_the_cause(message):
    with pytest.raises(Invalid, match=message):
        read_document(REFUSALS[message])


def test_a_no_break_space_inside_a_value_is_kept():
    assert read_document("a:\n  - b: c\xa0d".encode()) == {"a": [{"b": "c\xa0d"}]}


@given(
    st.dictionaries(
        st.text("ab \xa0:#-", min_size=1),
        st.text(st.sampled_from("a1 \n\r\t:#'\"\\-é\x85\xa0\u2028\ufeff~"), max_size=200),
        min_size=1,
    )
)
def test_what_is_written_reads_back_the_same(mapping):
    assert read_document(write_document({"env": mapping}).encode()) == {"env": mapping}


def test_of_several_merges_the_first_wins():
    assert read_document(b"a: &a {x: 1}\nb: &b {x: 2, y: 2}\nc: {<<: [*a, *b]}")["c"] == {"x": "1", "y": "2"}


TRICKY = st.text('"\\[]{},:aé😀')
VALUES = st.recursive(
    TRICKY | st.integers() | st.none(),
    lambda inner: st.lists(inner, min_size=1) | st.dictionaries(TRICKY, inner, min_size=1),
    max_leaves=20,
)


def measured(value):
    """How many values it is, and how deep."""
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else []
    sizes = [measured(each) for each in inner]
    return 1 + sum(count for count, _ in sizes), max((depth + 1 for _, depth in sizes), default=0)


@given(VALUES, st.sampled_from(["utf-8", "utf-8-sig"]))
def test_json_is_measured_exactly_whatever_its_strings_hold(value, encoding):
    data, (count, depth) = json.dumps([value], ensure_ascii=False).encode(encoding), measured([value])
    with patch.multiple("turnwell.documents", MAX_JSON_VALUES=count, MAX_DEPTH=depth):
        assert read_json(data) == [value]
    with patch("turnwell.documents.MAX_JSON_VALUES", count - 1), pytest.raises(Invalid, match="values"):
        read_json(data)
    with patch("turnwell.documents.MAX_DEPTH", depth - 1), pytest.raises(Invalid, match="deeper"):
        read_json(data)


def test_a_body_that_is_not_utf8_is_refused_with_the_cause():
    with pytest.raises(Invalid, match="not UTF-8"):
        read_json('{"a": 1}'.encode("utf-16"))


def test_a_script_is_written_as_a_block():
    assert write_document({"script": "a\nb | c\n"}) == "script: |\n  a\n  b | c\n"


@given(st.text("a -#:|\n\t"))
def test_text_of_several_lines_is_read_as_it_was_written(text):
    document = {"script": text, "args": [text], "launcher": {"script": text}}
    assert read_document(write_document(document).encode()) == document
