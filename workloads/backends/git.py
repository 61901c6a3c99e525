"""The command that checks a Git repository out into the current folder, on any backend."""

import re
from collections.abc import Iterable

from workloads.backends.plans import Repository

# A credential helper reads the login from the environment, so that it is in no argument and is not saved in the clone.
# Some servers refuse to serve a commit by its id, and then the branch's whole history is fetched to find it.
_SCRIPT = """
set -e
umask 0
answer='!f() { echo "username=$GIT_USERNAME"; echo "password=$GIT_PASSWORD"; }; f'
git -c init.defaultBranch=main init -q .
git remote add origin "$1"
fetch() { git -c credential.helper= -c credential.helper="$answer" fetch -q "$@"; }
if [ -z "$3" ]; then
  fetch --depth 1 origin "${2:-HEAD}"
else
  fetch --depth 1 origin "$3" 2>/dev/null || fetch origin "${2:-HEAD}"
fi
git checkout -q "${3:-FETCH_HEAD}"
echo "$4 $(git rev-parse HEAD)" >"$5"
"""
VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ALLOW_PROTOCOL": "http:https",
    # The folder may belong to another user, as an emptyDir does.
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}


def checkout_command(name: str, repository: Repository, report_file: str) -> list[str]:
    """The command writes the data source's name and the commit to `report_file`."""
    arguments = [repository.url, repository.revision, repository.commit, name, report_file]
    return ["sh", "-c", _SCRIPT, "checkout", *arguments]


def parse_commits(reports: Iterable[str]) -> dict[str, str]:
    """The commits that `checkout_command` has reported, by data source."""
    matches = (re.fullmatch(r"(\S+) ([0-9a-f]{40,64})", report.strip()) for report in reports)
    return {match[1]: match[2] for match in matches if match}


def login_variables(repository: Repository) -> dict[str, str]:
    return {f"GIT_{name.upper()}": value for name, value in repository.login.items()}
