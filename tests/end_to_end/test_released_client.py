"""The released SDK and CLI pass their own tests against today's portal."""

import subprocess
import sys

import pytest

from tests.support.portals import ROOT, clean_environment
from tests.support.release import check_out_release

# The release's tests start their portal and their commands with one program. This one takes only `demo` from today.
PROGRAM = """
import os, sys
os.environ["PYTHONPATH"] = {today!r} if sys.argv[1:2] == ["demo"] else {release!r}
os.execv(sys.executable, [sys.executable, "-P", "-m", "turnwell", *sys.argv[1:]])
"""
THEIR_PROGRAM = 'TURNWELL = [sys.executable, "-m", "turnwell"]'
THEIR_TESTS = ["test_sdk.py", "test_cli.py", "test_cli_day_to_day.py", "test_cli_for_administrators.py"]


@pytest.mark.exhaustive
def test_the_released_client_passes_its_own_tests(tmp_path):
    release = check_out_release(tmp_path / "release")
    program = tmp_path / "program.py"
    program.write_text(PROGRAM.format(today=str(ROOT), release=str(release)))
    support = release / "tests/support/portals.py"
    assert THEIR_PROGRAM in support.read_text()
    support.write_text(support.read_text().replace(THEIR_PROGRAM, f"TURNWELL = [sys.executable, {str(program)!r}]"))

    command = [sys.executable, "-m", "pytest", "-q", "--tb=short", *(f"tests/turnwell/{name}" for name in THEIR_TESTS)]
    done = subprocess.run(command, cwd=release, env=clean_environment(), capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0, done.stderr
