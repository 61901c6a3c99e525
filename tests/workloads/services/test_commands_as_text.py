"""No shell runs a `command`, so shell code in one is refused and not passed on as arguments."""

import pytest

from quotas.specs.fabric import SidecarSpec
from turnwell.errors import Invalid
from workloads.specs.shell_warnings import shell_text_warnings
from workloads.specs.workloads import EnvironmentSpec, WorkloadSpec


def parse(**fields):
    return WorkloadSpec.parse({"project": "llm", **fields})


@pytest.mark.parametrize(
    "text",
    [
        "python a.py\npython b.py",
        "python a.py\r\n\r\n  'python' b.py\r\n",
        "python a.py \\\n\npython b.py",
        "# first\npython a.py",
        "cd src && python a.py",
        "python a.py||true",
        "python a.py | tee log",
        "python a.py >log 2>&1",
        "python a.py < input",
        "cd src; python a.py",
        "tensorboard & python a.py",
    ],
)
def test_shell_code_is_refused_naming_script(text):
    with pytest.raises(Invalid, match="`script`") as refusal:
        parse(command=text)
    assert list(refusal.value.errors) == ["command"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\npython a.py\n\n", ["python", "a.py"]),
        ("python \\\n  a.py", ["python", "a.py"]),
        ("python \\ \r\n  a.py", ["python", "a.py"]),
        ("train\n  --lr 1\r\n\n\t-v", ["train", "--lr", "1", "-v"]),
        ("sh -c 'a && b\nc > d' \"e|f\" \\;", ["sh", "-c", "a && b\nc > d", "e|f", ";"]),
        ("get https://example.com/?a=1&b=$B", ["get", "https://example.com/?a=1&b=$B"]),
        (["a", "&&", "b\nc", ">"], ["a", "&&", "b\nc", ">"]),
    ],
)
def test_one_program_with_its_arguments_is_taken(text, words):
    assert parse(command=text).command == words


def test_the_same_holds_wherever_a_command_is_text():
    for read in (
        lambda: parse(args="--lr 1 > log"),
        lambda: parse(launcher={"command": "cd x && mpirun y"}),
        lambda: EnvironmentSpec.parse({"name": "a", "command": "a\nb"}),
        lambda: SidecarSpec.parse({"name": "a", "image": "a", "command": "a | b"}),
    ):
        with pytest.raises(Invalid, match="No shell runs a command"):
            read()
    assert parse(args="one\ntwo").args == ["one", "two"]


@pytest.mark.parametrize("command", ["LR=1 python a.py", ["echo a && echo b"], ["python a.py"], ["cd /src; ./run"]])
def test_a_first_word_that_names_no_program_is_refused(command):
    with pytest.raises(Invalid, match=r"taken for the program's name.*`script`"):
        parse(command=command)


@pytest.mark.parametrize(
    "words",
    [["echo", word] for word in ("$(date)", "`date`", "*.py", "--out=$HOME/a", "~/data", "&&")] + [["python src/a.py"]],
)
def test_what_a_shell_would_have_read_gets_a_warning(words):
    [warning] = shell_text_warnings(words)
    assert repr(words[-1]) in warning


@pytest.mark.parametrize(
    "words",
    [
        ["sh", "-c", "$RUN *.py"],
        ["python", "-c", "print(2*3)"],
        ["/opt/my app/run", "${TURNWELL_WORKER}", "--lr=1"],
        [],
    ],
)
def test_code_and_plain_arguments_get_no_warning(words):
    assert shell_text_warnings(words) == []


def test_a_dry_run_gives_the_warnings_of_a_submission(cast):
    request = {"project": "llm", "command": "echo $(date) *.py"}
    [warning] = cast.owner.expect(200, "POST", "workloads/dry-run/", request)["warnings"]
    assert "'$(date)'" in warning
    assert cast.owner.expect(201, "POST", "workloads/", request)["warnings"] == [warning]
