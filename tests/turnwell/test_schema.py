import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portal.sitefile.specs import SiteFile
from turnwell.errors import Invalid
from workloads.specs.workloads import WorkloadSpec


def test_field_names_and_choices_match_in_any_case():
    entry = WorkloadSpec.parse({"Project": "llm", "PRIORITY": "High", "Resources": {"GPUs": "2"}, "env": {"Ab": "Cd"}})
    assert (entry.priority, entry.resources.gpus, entry.env) == ("high", 2, {"Ab": "Cd"})


def test_an_unknown_field_points_to_the_right_one_at_any_depth():
    with pytest.raises(Invalid) as refusal:
        SiteFile.parse({"pool": [], "projects": [{"name": "a", "quota": {"name": {"guarantee": 1}}}]})
    assert refusal.value.errors == {
        "projects.0.quota.name.guarantee": ["Unknown field 'guarantee'. Did you mean 'guaranteed'?"],
        "pool": ["Unknown field 'pool'. Did you mean 'pools'?"],
    }


@pytest.mark.parametrize(
    "text",
    ["a 'b c' \"d e\"", 'x -x A="Ring,Tree"', "a \\\n b", "a 'b\\\nc'", r'a "\$HOME \\ \" \n"', "a '' b\\ c", "a b#c"],
)
def test_a_command_is_split_as_the_shell_would(text):
    by_shell = subprocess.run(["sh", "-c", f"printf '%s\\0' {text}"], capture_output=True, text=True).stdout
    assert WorkloadSpec.parse({"project": "p", "command": text}).command == by_shell.split("\0")[:-1]


scalars = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=[]))
keys = st.sampled_from([*WorkloadSpec.model_fields, *SiteFile.model_fields, "gpus", "quota", "node"]) | st.text(
    max_size=3
)
anything = st.recursive(scalars, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(keys, inner, max_size=4))


@given(st.dictionaries(keys, anything, max_size=4))
@pytest.mark.parametrize("entry", [WorkloadSpec, SiteFile])
def test_any_input_is_taken_or_refused_in_words(entry, document):
    try:
        outcome = entry.parse(document).model_dump_json()
    except Invalid as refusal:
        outcome = refusal.detail
    assert outcome.encode()
