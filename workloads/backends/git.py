"""The command that checks a repository out, in its working folder."""

from workloads.backends.plans import Repository

# The login is answered from the environment, so that it is in no argument and is not saved with the clone.
_SCRIPT = """
set -e
umask 0
answer='!f() { echo "username=$GIT_USERNAME"; echo "password=$GIT_PASSWORD"; }; f'
git -c init.defaultBranch=main init -q .
git remote add origin "$1"
git -c credential.helper= -c credential.helper="$answer" fetch -q --depth 1 origin "${2:-HEAD}"
git checkout -q FETCH_HEAD
"""
VARIABLES = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ALLOW_PROTOCOL": "http:https",
    # The folder may belong to another user, as an emptyDir does.
    "GIT_CONFIG_COUNT": "1",
    "GIT_CONFIG_KEY_0": "safe.directory",
    "GIT_CONFIG_VALUE_0": "*",
}


def checkout_command(repository: Repository) -> list[str]:
    return ["sh", "-c", _SCRIPT, "checkout", repository.url, repository.revision]


def login_variables(repository: Repository) -> dict[str, str]:
    return {f"GIT_{name.upper()}": value for name, value in repository.login.items()}
