"""An earlier release of Turnwell, taken from Git's history."""

import subprocess

import pytest

from tests.support.portals import ROOT

FORMAT_1 = "5d52a82c30bc0f1244cad3cbc830dfa64664f23a"


def check_out_release(folder, commit=FORMAT_1):
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip("this checkout lacks the history that has the release")
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder
